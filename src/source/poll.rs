//! A table that is polled, as a source.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use watchword_engine::detect::Gap;
use watchword_engine::{Change, Provenance, Stamp, Time};

use super::clock::clock_id;
use super::database::{Pace, Polled, Texts};
use super::{
    Batch, Content, Demand, Item, PollPosition, Position, SILENCE, Source, Sources, Watermark,
    within,
};
use crate::postgres::Error;

/// In microseconds. A position can be large, and an older time only widens bounds after a restart.
const STORE_EVERY: i64 = 10_000_000;

pub(super) struct Poll {
    sources: Sources,
    name: String,
    /// Its schema and its name.
    table: (String, String),
    position: PollPosition,
    /// Of the rows at the last complete poll.
    digest: Option<Vec<Texts>>,
    pace: Pace,
    stored_at: Time,
}

impl Source for Poll {
    fn next<'a>(&'a mut self, _: &'a Demand) -> BoxFuture<'a, Result<Batch, Error>> {
        Box::pin(self.poll())
    }

    fn rewind(&mut self, to: &Position) {
        if let Position::Poll(to) = to {
            (self.position, self.digest) = (to.clone(), None);
        }
    }
}

impl Poll {
    pub fn new(sources: &Sources, name: String, table: (String, String), at: PollPosition) -> Self {
        let (sources, pace) = (sources.clone(), Pace::default());
        Self { sources, name, table, digest: None, pace, stored_at: at.at, position: at }
    }

    async fn poll(&mut self) -> Result<Batch, Error> {
        let (name, home, PollPosition { seen, at }) =
            (&self.name, self.sources.home(), &mut self.position);
        // Its columns and its settings may change at any time.
        let polling = self.sources.polling(name, &self.table.0, &self.table.1).await?;
        let database = self.sources.get(name).await?.database()?.clone();
        // On a copy, so that what it finds is found again if the poll fails.
        let mut audited = seen.clone();
        let audit = database.audit(&polling, &mut audited, &mut self.pace);
        let missed = within(name, SILENCE, audit).await?;
        let (as_of, began) = (Some(Instant::now()), home.clock().await?);
        let digest = Some(within(name, SILENCE, database.digest(&polling, seen)).await?);
        let polled = match digest == self.digest {
            true => Polled { rows: Vec::new(), seen: audited, is_complete: true, doubt: None },
            false => within(name, SILENCE, database.poll(&polling, &audited)).await?,
        };
        // The rows appeared after the last complete poll began, and before this one ended.
        let ended = home.clock().await?.max(*at);
        self.digest = digest.filter(|_| polled.is_complete);
        let (table, time) = (Arc::<str>::from(polling.table.full_name()), at.midpoint(ended));
        let stamp = Stamp { clock: clock_id(&table), error: ended - time, ..Stamp::default() };
        let provenance = Provenance::from(stamp);
        let items = polled.rows.into_iter().map(|row| {
            let change = Change::of_row(table.clone(), time, None, Some(row));
            let change = Change { provenance: provenance.clone(), ..change };
            Item {
                time: ended,
                seq: 0,
                is_boundary: false,
                content: Content::Change(change.into()),
            }
        });
        // Nothing says when such rows came, but every wait that is still open takes this in.
        let is_lossy = !missed.is_empty() || polled.doubt.is_some();
        let gap = is_lossy.then(|| Gap { table: Some(table.clone()), ..Gap::of_all(*at, ended) });
        let errors =
            missed.into_iter().chain(polled.doubt).map(|why| Item::error(ended, None, why));
        let is_due = polled.seen != *seen || began - self.stored_at > STORE_EVERY;
        (*seen, *at) = (polled.seen, if polled.is_complete { began } else { *at });
        self.stored_at = if is_due { began } else { self.stored_at };
        Ok(Batch {
            items: items.chain(errors).collect(),
            gaps: gap.into_iter().collect(),
            end: is_due.then(|| Position::Poll(self.position.clone())),
            watermark: polled.is_complete.then_some(Watermark { time: began, error: 0, as_of }),
            has_more: !polled.is_complete,
            ..Batch::default()
        })
    }
}
