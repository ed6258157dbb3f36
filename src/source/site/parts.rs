//! Which part of a rule a site runs, and keeping a site's parts as the stored rules need them.

use std::collections::BTreeMap;

use sqlx::PgConnection;
use watchword_engine::compile::{self, Part, Relaxed, Sends};

use super::{Ask, Install, Site, broken};
use crate::failpoint::failpoint;
use crate::postgres::Error;
use crate::source::{INSTALLING, Position, SitePosition, of_store, within};
use crate::store::feeds::{self, Feed};
use crate::store::rules::{self, Known, StoredRule};
use crate::store::{locks, sources};

/// One revision of a rule, as far as its parts depend on it: its exact text, and what that was checked against.
pub type Wording<'a> = (&'a str, &'a Known);

/// What `site` is to run while these revisions are in force or to come.
pub fn part_for(revisions: &[Wording<'_>], site: &str, most: Sends) -> Result<Part, Error> {
    let unsplit = |_| Error::Refused(format!("the rule cannot be split for the site {site}"));
    let part = |(exact, known): &Wording<'_>| compile::part(exact, &known.catalog(), site, most);
    let mut parts = revisions.iter().map(part).collect::<Result<Vec<_>, _>>().map_err(unsplit)?;
    parts.dedup();
    match parts.pop() {
        Some(last) if last.sends > Sends::Rows || parts.is_empty() => Ok(last),
        // Each must get its rows until the shard has passed it.
        _ => {
            let plan = |(exact, known): &Wording<'_>| compile::compile(exact, &known.catalog());
            let compiled =
                revisions.iter().map(plan).collect::<Result<Vec<_>, _>>().map_err(unsplit)?;
            Ok(compile::unfiltered(&Vec::from_iter(compiled.iter().map(|rule| &*rule.plan)), site))
        }
    }
}

/// What each site runs for a rule.
pub fn split(StoredRule { definition, feeds, .. }: &StoredRule) -> Vec<Part> {
    let wording = [(&*definition.exact, &*definition.known)];
    let parts = feeds.iter().filter_map(|feed| match feed {
        Feed::Site { source, sends } => part_for(&wording, source, *sends).ok(),
        _ => None,
    });
    parts.collect()
}

impl Site {
    /// Gives the part's life. `tx` keeps edits that use the source waiting. A caller that freezes and
    /// loses it replaces nothing that has been installed since.
    pub async fn install(
        &self,
        tx: &mut PgConnection,
        id: &str,
        part: Part,
        terms: &[Relaxed],
    ) -> Result<String, Error> {
        let Part { site, sends, text } = part;
        let terms = if sends == Sends::Firings { terms.to_vec() } else { Vec::new() };
        let replaces = within(&site, INSTALLING, self.version(id)).await?;
        locks::confirm(tx).await.map_err(of_store)?;
        failpoint!("upkeep.before_part");
        let ask = Ask::Install(Install { part: id.into(), sends, text, terms, replaces });
        within(&site, INSTALLING, self.ask(&ask)).await
    }

    /// What a change of the part is to [replace](Install::replaces).
    pub(super) async fn version(&self, id: &str) -> Result<Option<String>, Error> {
        match self.ask(&Ask::Version { part: id.into() }).await {
            // A site of 0.1.0 does not know the question.
            Err(Error::Refused(_)) => Ok(None),
            version => version.map(Some),
        }
    }

    /// Installs the parts that it lacks as the source `name`, and removes those that no rule has.
    pub(in crate::source) async fn reconcile(
        &self,
        tx: &mut PgConnection,
        name: &str,
    ) -> Result<(), Error> {
        let parent = sources::installation(&mut *tx).await.map_err(of_store)?;
        let installed: Vec<(String, String)> = self.ask(&Ask::Parts { parent }).await?;
        let (mut installed, mut outcome) = (BTreeMap::from_iter(installed), Ok(()));
        for (shard, feed, position) in feeds::of_source(&mut *tx, name).await.map_err(of_store)? {
            let (Feed::Site { sends, .. }, Position::Site(SitePosition { part: id, .. })) =
                (feed, position)
            else {
                continue;
            };
            let text = installed.remove(&id);
            let revisions = rules::revisions(&mut *tx, shard, 0).await.map_err(of_store)?;
            let Some(newest) = revisions.last() else { continue };
            let all = revisions.iter().map(|revision| (&*revision.exact, &*revision.known));
            let part = part_for(&Vec::from_iter(all), name, sends)?;
            if text.as_ref() != Some(&part.text) {
                outcome = outcome.and(self.install(tx, &id, part, &newest.terms).await.map(drop));
            }
        }
        for part in installed.into_keys() {
            let subject = self.subject(&format!("sent.{part}"));
            self.ask::<()>(&Ask::Remove { part, replaces: None }).await?;
            let purged = self.stream().await?.purge().filter(subject).await;
            purged.map_err(|error| broken("JetStream", error))?;
        }
        outcome
    }
}
