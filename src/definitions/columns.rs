//! Changing which columns a source leaves out, hides and reveals.

use std::collections::BTreeSet;

use watchword_engine::row::Table;
use watchword_engine::sources::HOME;

use super::kind::Kind;
use super::place::Placing;
use super::{Edit, Error};
use crate::catalog::{self, Resolver};
use crate::source::columns::{Lists, store_pins, stored_pins};
use crate::source::database::{List, Pin};
use crate::source::{INSTALLING, Registered, within};
use crate::store::{rules, shards, sweep};

/// A source's new lists, which have yet to take effect.
pub(super) struct Relisted {
    source: Registered,
    pins: Vec<Pin>,
    /// Whether stored firings may hold a value that is now hidden.
    hides_more: bool,
}

impl Edit {
    /// Stores a source's lists, unless they leave out a column that a rule needs. The rules that
    /// pass `is_put` are compiled against them elsewhere.
    pub(super) async fn list_columns(
        &mut self,
        source: &Registered,
        pins: Vec<Pin>,
        is_put: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Option<Relisted>, Error> {
        let name = source.name.as_str();
        let (old, new) = (stored_pins(&mut *self.tx, name).await?, Lists::of_pins(&pins));
        let is_excluded_there = match source.with_log() {
            Some(database) => Lists::of_pins(&database.excluded().await?).exclude_columns,
            None => Vec::new(),
        };
        store_pins(&mut self.tx, name, &pins).await?;
        let old = Lists::of_pins(&old);
        if old == new && is_excluded_there == new.exclude_columns {
            return Ok(None);
        }
        if pins.iter().any(|pin| pin.list == List::Exclude) {
            self.refuse_breaking(name, &pins, is_put).await?;
        }
        let hides_more = new.hide_columns.iter().any(|it| !old.hide_columns.contains(it))
            || old.reveal_columns.iter().any(|it| !new.reveal_columns.contains(it));
        Ok(Some(Relisted { source: source.clone(), pins, hides_more }))
    }

    async fn refuse_breaking(
        &mut self,
        source: &str,
        pins: &[Pin],
        is_put: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<(), Error> {
        let [mut before, mut after] =
            [(); 2].map(|()| Resolver::new(self.registry.sources.clone()));
        after.coming_columns.insert(source.into(), pins.to_vec());
        let mut broken = Vec::new();
        for rule in rules::list(&mut *self.tx, None, i64::MAX).await? {
            let exact = &rule.definition.exact;
            if is_put(&rule.name) || !rule.definition.is_on(source) {
                continue;
            }
            match after.compile(exact).await {
                // A rule that is broken already does not stand in the way.
                Err(catalog::Error::Refused(diagnostics))
                    if before.compile(exact).await.is_ok() =>
                {
                    broken.push((Kind::Rule.named(&rule.name), diagnostics));
                }
                Ok(_) | Err(catalog::Error::Refused(_)) => {}
                Err(other) => return Err(other.into()),
            }
        }
        Error::refuse_breaking(broken)
    }

    /// Has the triggers and the rules go by the new lists. A rule's plan may outlive its table, and
    /// its shard may be far behind, so every revision is told and the shard is loaded afresh.
    pub(super) async fn put_into_effect(&mut self, relisted: &Relisted) -> Result<(), Error> {
        let Relisted { source, pins, hides_more } = relisted;
        let (name, database) = (source.name.as_str(), source.database()?);
        if source.with_log().is_some() {
            let edits = within(name, INSTALLING, database.count_edit()).await?;
            within(name, INSTALLING, database.exclude(pins, edits)).await?;
        }
        let before = rules::all_known(&mut self.tx, name).await?;
        let mut after = before.clone();
        let tables = after.iter_mut().flat_map(|it| it.known.tables_mut());
        let is_there = |table: &&mut Table| table.source.as_deref().unwrap_or(HOME) == name;
        let mut tables = Vec::from_iter(tables.filter(is_there));
        within(name, INSTALLING, database.follow(pins, &mut tables)).await?;
        let changed = after.iter().zip(&before).filter(|(new, old)| new.known != old.known);
        let changed = Vec::from_iter(changed.map(|(new, _)| new));
        let (mut placing, mut held) = (Placing::default(), BTreeSet::new());
        for it in &changed {
            held.insert(placing.hold(&mut self.tx, (it.of_rule, it.shard)).await?);
        }
        for shard in held {
            shards::revoke(&mut self.tx, shard).await?;
        }
        for known in changed {
            rules::set_known(&mut self.tx, known).await?;
        }
        if *hides_more {
            sweep::ask(&mut self.tx).await?;
        }
        Ok(())
    }
}
