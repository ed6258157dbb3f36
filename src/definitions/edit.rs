//! The transaction that a change set commits through.
//!
//! Each change to a rule adds a revision that starts at the log's next sequence number. So it
//! applies at one point: what was written before it is judged by the rule as it was, however far
//! behind the shard is.

use std::time::Duration;

use sqlx::types::Json;
use tokio::sync::OwnedMutexGuard;
use watchword_engine::Plan;
use watchword_engine::compile::Compiled;
use watchword_engine::detect::Reason;
use watchword_engine::sources::HOME;

use super::feeds::Reading;
use super::place::Placing;
use super::{Error, Registry};
use crate::catalog::Resolver;
use crate::failpoint::failpoint;
use crate::firing::{self, Firing};
use crate::postgres::{PgTransaction, Purpose};
use crate::source::capture;
use crate::source::database::Database;
use crate::store::dispatches::Part;
use crate::store::filters::{self, Need};
use crate::store::rules::{self, Definition, Known, StoredRule, Watched};
use crate::store::{locks, shards, status};
use crate::task::boxed;

/// How long a commit waits for the shards, so that a reply shows the change that it answers.
const SETTLE: Duration = Duration::from_secs(1);
/// The same for `WHILE`, which has to read its table before the caller writes more to it.
const SCAN: Duration = Duration::from_secs(8);

pub struct Edit {
    pub tx: PgTransaction,
    /// Whether partial matches may be discarded.
    pub reset: bool,
    /// Whether a rule with a clock of its own starts afresh. Files that are applied leave it running.
    pub(super) resets_clock: bool,
    pub(super) registry: Registry,
    /// Written at the commit, so that a dry run installs nothing and holds up no shard.
    changed: Vec<Changed>,
    /// The ends of alerts whose rules go. They are stored last, as shards wait for that to commit.
    resolved: Vec<Firing>,
    /// Whether a rule that was written may begin by reading a table.
    may_scan: bool,
    turn: OwnedMutexGuard<()>,
}

struct Changed {
    name: String,
    before: Option<StoredRule>,
    definition: Definition,
    filters: Vec<Need>,
    /// Whether it reads the rows that a table holds, or is a part. It then needs a shard of its own.
    reads_tables: bool,
    /// Set if it is a part of a parent's rule.
    part: Option<Part>,
}

impl Registry {
    /// Waits for the one lock that all changes to definitions and to capture take.
    #[boxed]
    pub async fn begin(&self) -> Result<Edit, Error> {
        let turn = self.turn.clone().lock_owned().await;
        let mut tx = self.pool.for_purpose(Purpose::Edits).begin().await?;
        locks::definitions(&mut tx).await?;
        let registry = self.clone();
        Ok(Edit {
            tx,
            reset: false,
            resets_clock: false,
            registry,
            changed: Vec::new(),
            resolved: Vec::new(),
            may_scan: false,
            turn,
        })
    }

    /// One that knows all that is stored.
    pub async fn resolver(&self) -> sqlx::Result<Resolver> {
        Resolver::stored(&self.pool, &self.sources).await
    }
}

impl Edit {
    /// Creates or replaces a rule, or a part of a parent's rule, and gives whether that changes it.
    pub(super) async fn put_rule(
        &mut self,
        name: &str,
        text: &str,
        before: Option<StoredRule>,
        part: Option<Part>,
        compiled: Compiled,
        resolver: &Resolver,
    ) -> Result<bool, Error> {
        let Compiled { plan, exact, terms, warnings, .. } = compiled;
        let definition = Definition {
            source: text.into(),
            exact,
            shape: plan.shape(),
            terms: Json(terms),
            warnings: Json(warnings),
            steps: plan.step_names().map(String::from).collect(),
            watches: Json(capture::needs(&plan)),
            known: Json(Known::of(&plan, &resolver.catalog)),
            is_alert: plan.is_alert(),
        };
        // Whether a part may start afresh is for its parent to say.
        let resets =
            part.is_none() && before.as_ref().is_some_and(|rule| self.resets(rule, &definition));
        if resets && !self.reset {
            self.refuse_discarding(name).await?;
        }
        // A part gets a new version even for the same text, which turns down an earlier request that is late.
        let changes = resets
            || part.is_some()
            || before.as_ref().is_none_or(|rule| rule.definition != definition);
        if changes {
            // Those of another database follow in the notification agent's next round.
            let filters = capture::filters(&definition.watches, Some(&plan), HOME);
            let (name, reads_tables) = (name.into(), part.is_some() || plan.reads_tables());
            self.changed.push(Changed { name, before, definition, filters, reads_tables, part });
        }
        Ok(changes)
    }

    pub(super) async fn refuse_discarding(&mut self, name: &str) -> Result<(), Error> {
        let has_caught_up = self.registry.catch_up_within(Database::PATIENCE).await;
        let rule = rules::get(&mut *self.tx, name).await?;
        match rule.map(|rule| rule.partial_matches + rule.waiting_events) {
            Some(count @ 1..) => Err(Error::WouldDiscard { rule: name.into(), count }),
            _ if !has_caught_up => Err(Error::Conflict(format!(
                "this changes the pattern of the rule {name:?}, and its partial matches cannot be counted \
                 while no trigger agent has caught up; try again, or add ?reset=true to discard them"
            ))),
            _ => Ok(()),
        }
    }

    pub async fn set_paused(&mut self, name: &str, paused: bool) -> Result<(), Error> {
        if let Some(rule) =
            rules::get(&mut *self.tx, name).await?.filter(|rule| rule.paused != paused)
        {
            Placing::default().hold(&mut self.tx, (rule.id, rule.shard)).await?;
            let home = self.registry.sources.home();
            let mark = if rule.marks_by_time { home.clock().await? } else { home.mark().await? };
            rules::set_paused(&mut self.tx, rule.id, paused).await?;
            rules::add_revision(&mut self.tx, rule.id, mark, false).await?;
        }
        Ok(())
    }

    pub async fn delete_rule(&mut self, name: &str) -> Result<(), Error> {
        let Some(rule) = rules::get(&mut *self.tx, name).await? else { return Ok(()) };
        let shard = Placing::default().hold(&mut self.tx, (rule.id, rule.shard)).await?;
        self.resolved.extend(firing::abandon(&mut self.tx, &rule, Reason::RuleDeleted).await?);
        rules::delete(&mut self.tx, rule.id).await?;
        filters::delete(&mut self.tx, rule.id).await?;
        shards::tell_agents(&mut self.tx).await?;
        Ok(shards::delete_if_empty(&mut self.tx, shard).await?)
    }

    /// Starts capture and stores the rules. Their shards wait from here to the commit.
    #[boxed]
    pub(super) async fn write_rules(mut self) -> Result<Edit, Error> {
        let changed = std::mem::take(&mut self.changed);
        let added = changed.iter().filter(|changed| changed.before.is_none()).count() as i64;
        let limit = self.registry.max_rules;
        if added > 0 && status::has_more_rules_than(&mut *self.tx, i64::from(limit) - added).await?
        {
            return Err(Error::Invalid(format!(
                "this would go over the limit of {limit} rules; delete some, or raise the server's --max-rules"
            )));
        }
        let readings = match self.install(&changed).await {
            Ok(readings) => readings,
            Err(error) => {
                let registry = self.registry.clone();
                drop(self);
                registry.take_back(&watches(&changed)).await;
                return Err(error);
            }
        };
        self.may_scan = changed.iter().any(|changed| changed.reads_tables);
        self.write_all(changed.into_iter().zip(readings).collect()).await?;
        Ok(self)
    }

    /// Commits, and gives the shards a moment to take their rules up.
    #[boxed]
    pub(super) async fn commit(mut self) -> Result<(), Error> {
        firing::store(&mut self.tx, &mut self.resolved, None).await?;
        let Edit { tx, registry, turn, may_scan, .. } = self;
        failpoint!("edit.before_commit");
        tx.commit().await?;
        failpoint!("edit.after_commit");
        drop(turn);
        registry.catch_up_within(if may_scan { SCAN } else { SETTLE }).await;
        Ok(())
    }

    /// Commits without waiting for shards, for an edit that has put no rule.
    pub async fn end(mut self) -> Result<(), Error> {
        firing::store(&mut self.tx, &mut self.resolved, None).await?;
        Ok(self.tx.commit().await?)
    }

    async fn install(&mut self, changed: &[Changed]) -> Result<Vec<Reading>, Error> {
        let edited = changed.iter().filter(|changed| changed.before.is_some());
        self.watch(watches(changed), watches(edited)).await?;
        let mut readings = Vec::new();
        for Changed { before, definition, part, .. } in changed {
            readings.push(self.reading(before.as_ref(), definition, part.as_ref()).await?);
        }
        Ok(readings)
    }

    /// All the rules switch at one mark, so no row meets some as they were and others as they are.
    async fn write_all(&mut self, rules: Vec<(Changed, Reading)>) -> Result<(), Error> {
        let (mut placing, mut placed) = (Placing::default(), Vec::new());
        for (mut changed, reading) in rules {
            if let Some(rule) = &mut changed.before {
                rule.shard = placing.hold(&mut self.tx, (rule.id, rule.shard)).await?;
            }
            let Changed { before, definition, reads_tables, part, .. } = &changed;
            // State belongs to positions, so a rule that gets other feeds starts afresh.
            let kept = before.as_ref().filter(|rule| reading.keeps_place(rule));
            let restarts = before.as_ref().filter(|_| kept.is_none());
            if let Some(rule) = restarts {
                shards::revoke(&mut self.tx, rule.shard).await?;
                self.resolved.extend(firing::abandon(&mut self.tx, rule, Reason::RuleReset).await?);
            }
            let shard = match (&reading, kept) {
                (Reading::New(feeds), _) => {
                    shards::create(&mut self.tx, false, feeds, part.as_ref()).await?
                }
                (Reading::Kept, Some(rule)) => rule.shard,
                _ => self.place(&mut placing, kept, &definition.watches, *reads_tables).await?,
            };
            placed.push((shard, restarts.map(|rule| rule.id), changed, reading));
        }
        // After the shards were placed and locked, so that all that follows it is ahead of them.
        let home = self.registry.sources.home();
        let (mark, now) = tokio::try_join!(home.mark(), home.clock())?;
        let mut left = Vec::new();
        for (shard, restarts, changed, reading) in placed {
            let mark = match reading {
                Reading::Home => mark,
                Reading::Kept => now,
                Reading::New(_) => 0,
            };
            if let Some(id) = restarts {
                rules::restart(&mut self.tx, id, mark).await?;
            }
            left.extend(changed.before.as_ref().map(|rule| rule.shard).filter(|old| *old != shard));
            self.write(changed, shard, mark).await?;
        }
        for shard in left {
            shards::delete_if_empty(&mut self.tx, shard).await?;
        }
        Ok(filters::release(&mut self.tx).await?)
    }

    /// Whether a rule starts afresh under this definition.
    pub(super) fn resets(&self, rule: &StoredRule, definition: &Definition) -> bool {
        rule.definition.shape != definition.shape
            || self.reset && rule.problem.is_some()
            || self.resets_clock && Plan::shape_sorts_events(&definition.shape)
    }

    async fn write(&mut self, changed: Changed, shard: i32, mark: i64) -> Result<(), Error> {
        let Changed { name, before, definition, filters, part, .. } = changed;
        let version = before.as_ref().map_or(1, |rule| {
            let Definition { source, exact, .. } = &rule.definition;
            let is_reworded = (source, exact) != (&definition.source, &definition.exact);
            rule.version + i64::from(is_reworded || part.is_some())
        });
        let resets = before.as_ref().is_some_and(|rule| self.resets(rule, &definition));
        let id = rules::put(&mut self.tx, &name, (shard, version, mark), &definition).await?;
        filters::replace(&mut self.tx, id, &filters).await?;
        Ok(rules::add_revision(&mut self.tx, id, mark, resets).await?)
    }
}

fn watches<'c>(changed: impl IntoIterator<Item = &'c Changed>) -> Vec<&'c Watched> {
    changed.into_iter().flat_map(|changed| changed.definition.watches.iter()).collect()
}
