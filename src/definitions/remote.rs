//! Keeps other databases and sites in step with the rules.
//!
//! Each source is tended under a lock of its own, which every edit that uses it shares. So a source
//! that hangs holds up no other, and nothing is removed that an edit is about to need.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use sqlx::PgConnection;
use watchword_engine::sources::HOME;

use super::feeds::{INSTALLING, Wording, install, part_for};
use super::{Error, Registry};
use crate::source::clock::Offset;
use crate::source::database::{self, Claimant, Database};
use crate::source::site::{Ask, Site};
use crate::source::{Link, Open, PATIENCE, within};
use crate::store::merges::{self, Feed, Position};
use crate::store::sources::{self, KIND, Standing};
use crate::store::{locks, rules};

impl Registry {
    /// Tends every source but the home database, and notes how each stands.
    pub async fn tend_sources(&self) -> Result<(), Error> {
        let all = sources::list(&self.pool, None, i64::MAX).await?;
        let others = all.iter().filter(|stored| stored.name != HOME).map(async |stored| {
            let (name, mut standing) = (&stored.name, Standing::default());
            let tended = self.look_at(name, &mut standing).await;
            standing.problem = tended.err().map(|error| error.to_string());
            match (&stored.standing.problem, &standing.problem) {
                (None, Some(why)) => {
                    tracing::warn!(source = name, why, "a source cannot be tended")
                }
                (Some(_), None) => tracing::info!(source = name, "a source works again"),
                _ => {}
            }
            sources::set_standing(&self.pool, name, &standing).await
        });
        Ok(join_all(others).await.into_iter().collect::<sqlx::Result<()>>()?)
    }

    async fn look_at(&self, name: &str, standing: &mut Standing) -> Result<(), Error> {
        let Some(open) = self.sources.find(name).await? else { return Ok(()) };
        // Once without the lock, which a source that is down would only keep from edits.
        open.clock().await?;
        let offset = Offset::measure(self.sources.home(), open.clock()).await?;
        standing.clock_offset_seconds = Some(offset.ahead() as f64 / 1e6);
        standing.clock_error_seconds = Some(offset.error() as f64 / 1e6);
        if let (Link::Database(source, _), false) = (&open.link, open.definition.read_only) {
            let health = within(name, PATIENCE, source.health()).await?;
            (standing.log_bytes, standing.is_switched_off) =
                (Some(health.log_bytes), !health.capturing);
        }
        self.tend_source(name).await
    }

    /// Makes what is installed at a source what the stored rules need.
    pub(super) async fn tend_source(&self, name: &str) -> Result<(), Error> {
        if name == HOME {
            return self.tend_capture().await;
        }
        let mut tx = self.pool.begin().await?;
        locks::resource_briefly(&mut tx, KIND, name).await?;
        if let Some(open) = self.sources.find(name).await? {
            self.reconcile(&mut tx, &open).await?;
        }
        Ok(tx.commit().await?)
    }

    /// The caller holds the source's lock.
    pub async fn reconcile(&self, tx: &mut PgConnection, open: &Open) -> Result<(), Error> {
        let work = async {
            match &open.link {
                Link::Database(..) if open.definition.read_only => Ok(()),
                Link::Database(source, _) => {
                    self.claim(&open.name, source).await?;
                    self.tend_log(tx, &open.name, source).await
                }
                Link::Site(site) => self.tend_parts(tx, &open.name, site).await,
            }
        };
        let passed_on = async {
            match work.await {
                Err(Error::Source(error)) => Err(error),
                other => Ok(other),
            }
        };
        within(&open.name, 2 * INSTALLING, passed_on).await?
    }

    /// Refuses a database that another Watchword, or another source of ours, looks after.
    pub async fn claim(&self, name: &str, source: &Database) -> Result<(), database::Error> {
        let own = self.sources.claim_of(name).await?;
        // One that was deleted while it was down has kept our claim.
        if let Claimant::Other(owner) = source.claimant().await?
            && let Some((_, old)) = owner.split_once('/').filter(|(id, _)| own.starts_with(id))
            && self.sources.find(old).await?.is_none()
        {
            source.release(&owner).await?;
        }
        let why = match source.claim(&own).await? {
            Claimant::Other(owner) if owner == own => return Ok(()),
            Claimant::Other(owner) => match (owner.split_once('/'), own.split_once('/')) {
                (Some((theirs, name)), Some((ours, _))) if theirs == ours => format!("is the source {name} already"),
                _ => "is a source of another Watchword; delete it there, or run `watchword uninstall` on it".into(),
            },
            _ => "is the home of a Watchword; join that one as a site, or watch it with read_only".into(),
        };
        Err(database::Error::Refused(format!("this database {why}")))
    }

    async fn tend_parts(
        &self,
        tx: &mut PgConnection,
        name: &str,
        site: &Site,
    ) -> Result<(), Error> {
        let parent = sources::installation(&mut *tx).await?;
        let installed: Vec<(String, String)> = site.ask(&Ask::Parts { parent }).await?;
        let (mut installed, mut outcome) = (BTreeMap::from_iter(installed), Ok(()));
        for (shard, feed, position) in merges::feeds_in(&mut *tx, name).await? {
            let (Feed::Site { sends, .. }, Position::Site { part: id, .. }) = (feed.0, position.0)
            else {
                continue;
            };
            let (text, revisions) =
                (installed.remove(&id), rules::revisions(&mut *tx, shard, 0).await?);
            let Some(newest) = revisions.last() else { continue };
            let all = revisions.iter().map(|own| Wording { exact: &own.exact, known: &own.known });
            let part = part_for(&Vec::from_iter(all), name, sends)?;
            if text.as_ref() != Some(&part.text) {
                outcome =
                    outcome.and(install(&self.sources, &id, part, &newest.terms).await.map(drop));
            }
        }
        for part in installed.into_keys() {
            let subject = site.subject(&format!("sent.{part}"));
            site.ask::<()>(&Ask::Remove { part }).await?;
            let purged = site.stream().await?.purge().filter(subject).await;
            purged.map_err(|error| crate::source::site::broken("JetStream", error))?;
        }
        outcome
    }
}
