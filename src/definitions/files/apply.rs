//! Makes a change set of definitions that come from files.

use std::collections::BTreeMap;

use super::diff::Applied;
use super::secrets;
use crate::definitions::action::Action;
use crate::definitions::change::{Change, ChangeSet, Options, Warning};
use crate::definitions::kind::{Key, Kind, versions_in_files};
use crate::definitions::stored::Stored;
use crate::definitions::{Error, Registry};
use crate::keyring::Keyring;
use crate::store;

/// How often an apply starts again because someone else changed a definition meanwhile.
const TRIES: usize = 5;

impl Registry {
    /// Puts all that is `wanted`. With `prune`, it deletes the rest of what an export holds.
    pub async fn apply(
        &self,
        wanted: &BTreeMap<Key, Change>,
        options: Options,
        prune: bool,
    ) -> Result<Applied, Error> {
        for _ in 0..TRIES {
            let mut snapshot = store::snapshot(&self.pool).await?;
            let stored = Stored::load(&mut snapshot).await?;
            let basis = versions_in_files(&mut snapshot).await?;
            drop(snapshot);

            let (mut changes, mut warnings) = (wanted.clone(), Vec::new());
            for (key, change) in &mut changes {
                warnings.extend(
                    import(self.keyring(), &stored, key, change)
                        .map_err(|error| error.within(key))?,
                );
            }
            let mut unlisted: Vec<_> =
                basis.keys().filter(|key| !wanted.contains_key(key)).cloned().collect();
            if prune {
                let needed = tahs_of_broken_rules(&stored, &changes);
                let pruned = unlisted.drain(..).filter(|key| !needed.contains(key));
                changes.extend(pruned.map(|key| (key.clone(), Change::Delete(key.kind))));
            }
            let set = ChangeSet { changes, options, basis: Some(basis), ..ChangeSet::default() };
            let mut outcome = match self.carry_out(&set).await {
                Err(Error::Outdated | Error::Missing(_)) => continue,
                outcome => outcome?,
            };
            warnings.append(&mut outcome.warnings);
            outcome.warnings = warnings;
            return Ok(Applied::new(self.keyring(), &stored, outcome, unlisted, options.dry_run)?);
        }
        Err(Error::Outdated)
    }
}

/// Makes up for what a file loses: secrets, and the ends of its lines.
fn import(
    keyring: &Keyring,
    stored: &Stored,
    key: &Key,
    change: &mut Change,
) -> Result<Vec<Warning>, Error> {
    let is_same = |old: &str, new: &str| old.trim_end().lines().eq(new.trim_end().lines());
    let mut lacking = Vec::new();
    match change {
        Change::Action(body) => {
            let before = stored
                .actions
                .get(&key.name)
                .map(|row| Action::opened(row, keyring))
                .transpose()?;
            lacking = secrets::import(body, before.as_ref())?;
        }
        Change::Event(text) => {
            if let Some(old) = stored.events.get(&key.name).filter(|old| is_same(&old.source, text))
            {
                text.clone_from(&old.source);
            }
        }
        Change::Rule(text) => {
            let old = stored.rules.get(&key.name);
            if let Some(old) = old.filter(|old| is_same(&old.definition.source, text)) {
                let keep = if old.problem.is_some() { Change::BrokenRule } else { Change::Rule };
                *change = keep(old.definition.source.clone());
            }
        }
        _ => {}
    }
    let warn = |field: String| {
        let start = match field.as_str() {
            "secret" => {
                format!("it signs with a new secret, which is at /v1/actions/{}/secret", key.name)
            }
            _ => format!("it runs without its {field}"),
        };
        let message = format!(
            "{start}, as no export holds one; put yours once, or write it as \
             {{\"env\": \"WATCHWORD_SECRET_NAME\"}}"
        );
        Warning::plain(key, message)
    };
    Ok(lacking.into_iter().map(warn).collect())
}

/// A rule that does not compile cannot ask for its default TAHs, and is not to lose them for that.
fn tahs_of_broken_rules(stored: &Stored, changes: &BTreeMap<Key, Change>) -> Vec<Key> {
    let broken = changes.iter().filter(|(_, change)| matches!(change, Change::BrokenRule(_)));
    let rules = broken.filter_map(|(key, _)| stored.rules.get(&key.name));
    let terms = rules.flat_map(|rule| rule.definition.terms.iter()).filter(|term| !term.is_concept);
    terms.map(|term| Kind::Tah.named(&term.tah)).collect()
}
