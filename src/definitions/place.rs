//! Which shard a rule belongs to.
//!
//! A rule that reads more than the home log has its own. The rest begin in a quick shard, of which
//! there are as many as trigger agents, since every shard reads the log and commits. Rules on one
//! table begin together. From there the shards move them by what they cost.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::{PgConnection, PgExecutor};

use super::{Edit, Error, Registry};
use crate::failpoint::failpoint;
use crate::source::Position;
use crate::store::agents;
use crate::store::feeds::{self, Feed};
use crate::store::rules::{self, StoredRule, Watched};
use crate::store::shards::{self, Class};

/// What one edit has decided so far. It may put thousands of rules, while their shards wait.
#[derive(Default)]
pub(super) struct Placing {
    /// By schema and table, the shard of the new rules that share one.
    tables: BTreeMap<(String, String), i32>,
    touched: BTreeSet<i32>,
}

impl Placing {
    /// Locks the shard of a rule that was last seen in `shard`, and gives it. Until then it may move.
    pub async fn hold(
        &mut self,
        tx: &mut PgConnection,
        (rule, mut shard): (i64, i32),
    ) -> sqlx::Result<i32> {
        loop {
            if self.touched.insert(shard) {
                shards::touch(tx, shard).await?;
            }
            let last = std::mem::replace(&mut shard, rules::shard_of(tx, rule).await?);
            if last == shard {
                return Ok(shard);
            }
        }
    }
}

impl Edit {
    /// Finds or makes a rule's shard, and locks it. The shard that it was in is [held](Placing::hold).
    pub(super) async fn place(
        &mut self,
        placing: &mut Placing,
        before: Option<&StoredRule>,
        watches: &[Watched],
        reads_tables: bool,
    ) -> Result<i32, Error> {
        let shard = match before {
            Some(rule)
                if reads_tables && shards::shared(&mut *self.tx).await?.contains(&rule.shard) =>
            {
                branch(&mut self.tx, rule.shard, false).await?
            }
            Some(rule) => rule.shard,
            None if reads_tables => self.new_shard(false).await?,
            None => self.shared_shard(placing, watches).await?,
        };
        if placing.touched.insert(shard) {
            shards::touch(&mut self.tx, shard).await?;
        }
        Ok(shard)
    }

    async fn shared_shard(
        &mut self,
        placing: &mut Placing,
        watches: &[Watched],
    ) -> Result<i32, Error> {
        let tables =
            || watches.iter().map(|watched| (watched.schema.clone(), watched.table.clone()));
        let shard = match tables().find_map(|table| placing.tables.get(&table)) {
            Some(shard) => *shard,
            None => {
                let coming: Vec<_> = placing.tables.values().copied().collect();
                loop {
                    let Some(shard) = shards::best_for(&mut self.tx, watches, &coming).await?
                    else {
                        break self.new_shard(true).await?;
                    };
                    // Until it is locked, it may join another or change its class.
                    if !placing.touched.insert(shard)
                        || shards::touch(&mut self.tx, shard).await? == Some(Class::Quick)
                    {
                        break shard;
                    }
                }
            }
        };
        placing.tables.extend(tables().map(|table| (table, shard)));
        Ok(shard)
    }

    async fn new_shard(&mut self, is_shared: bool) -> Result<i32, Error> {
        let cursor = self.registry.sources.home().cursor_now().await?;
        let feeds = [(Feed::home_log(), Position::in_home_log(cursor))];
        Ok(shards::create(&mut self.tx, is_shared, &feeds, None).await?)
    }
}

impl Registry {
    /// Splits a shared shard in two, if there are more trigger agents than shared shards.
    pub async fn spread(&self) -> Result<(), Error> {
        // The first look takes no lock, as there is seldom anything to do.
        if choose(&mut *self.pool.acquire().await?).await?.is_none() {
            return Ok(());
        }
        let mut edit = self.begin().await?;
        let Some((shard, leaving)) = choose(&mut edit.tx).await? else { return edit.end().await };
        let new = branch(&mut edit.tx, shard, true).await?;
        shards::move_rules(&mut edit.tx, &leaving, [shard, new]).await?;
        failpoint!("split.before_commit");
        edit.end().await?;
        failpoint!("split.after_commit");
        tracing::info!(shard, new, rules = leaving.len(), "split a shard for another agent");
        Ok(())
    }
}

/// A new shard at the position of `shard`, to which the state of the rules that leave it belongs.
async fn branch(tx: &mut PgConnection, shard: i32, is_shared: bool) -> sqlx::Result<i32> {
    shards::revoke(tx, shard).await?;
    let feeds = feeds::of_shard::<Position>(&mut *tx, shard).await?;
    shards::create(tx, is_shared, &feeds, None).await
}

/// The shard to split, and the rules that leave it.
async fn choose(conn: &mut PgConnection) -> sqlx::Result<Option<(i32, Vec<i64>)>> {
    let shared = shards::shared(&mut *conn).await?;
    if agents::offering(&mut *conn).await? <= shared.len() as i64 {
        return Ok(None);
    }
    let mut splits = Vec::new();
    for shard in shared {
        splits.push((shard, smaller_half(groups(&mut *conn, shard).await?)));
    }
    splits.retain(|(_, leaving)| !leaving.is_empty());
    Ok(splits.into_iter().max_by_key(|(_, leaving)| leaving.len()))
}

/// A shard's rules, in groups that have no table in common.
async fn groups(db: impl PgExecutor<'_>, shard: i32) -> sqlx::Result<Vec<Vec<i64>>> {
    let mut groups: Vec<(BTreeSet<_>, Vec<i64>)> = Vec::new();
    for (watches, mut rules) in shards::sets(db, shard).await? {
        let read = BTreeSet::from_iter(watches.0.into_iter().map(|one| (one.schema, one.table)));
        let mut tables = read.clone();
        for (more, others) in groups.extract_if(.., |(theirs, _)| !theirs.is_disjoint(&read)) {
            tables.extend(more);
            rules.extend(others);
        }
        groups.push((tables, rules));
    }
    Ok(groups.into_iter().map(|(_, rules)| rules).collect())
}

fn smaller_half(mut groups: Vec<Vec<i64>>) -> Vec<i64> {
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let mut halves = [Vec::new(), Vec::new()];
    for group in groups {
        halves[0].extend(group);
        halves.sort_by_key(Vec::len);
    }
    std::mem::take(&mut halves[0])
}
