//! The feed of a table that is polled.

use std::convert::Infallible;
use std::sync::Arc;

use watchword_engine::{Change, Stamp};

use super::feed::Reader;
use super::lane::{Item, Piece, What};
use crate::source::clock::clock_id;
use crate::source::database::{Error, Polled};
use crate::source::{Open, within};
use crate::store::merges::Position;
use crate::trigger::SILENCE;

/// In microseconds. A position can be large, and an older time only widens bounds after a restart.
const STORE_EVERY: i64 = 10_000_000;

pub(super) async fn read(
    reader: &mut Reader,
    open: &Open,
    (schema, table): (&str, &str),
    position: &mut Position,
) -> Result<Infallible, Error> {
    let Position::Poll { seen, at } = position else { return Err(super::misplaced()) };
    let (home, source) = (reader.sources.home().clone(), open.database()?);
    let (mut digest, mut stored_at) = (None, *at);
    loop {
        // Its columns and its settings may change at any time.
        let polling = reader.sources.polling(&open.name, schema, table).await?;
        let began = home.clock().await?;
        let now = Some(within(&open.name, SILENCE, source.digest(&polling, seen)).await?);
        let polled = match now == digest {
            true => Polled { rows: Vec::new(), seen: seen.clone(), is_complete: true },
            false => within(&open.name, SILENCE, source.poll(&polling, seen)).await?,
        };
        digest = now.filter(|_| polled.is_complete);
        // The rows appeared after the last complete poll began, and before this one ended.
        let ended = home.clock().await?.max(*at);
        let (name, time) = (Arc::<str>::from(polling.table.full_name()), at.midpoint(ended));
        let stamp = Stamp { clock: clock_id(&name), error: ended - time, ..Stamp::default() };
        let items = polled.rows.into_iter().map(|row| {
            let change = Change { stamp, ..Change::of_row(name.clone(), time, None, Some(row)) };
            Item { time: ended, what: What::Change(change.into()), mark: None }
        });
        let until = polled.is_complete.then_some(began);
        let is_due = polled.seen != *seen || began - stored_at > STORE_EVERY;
        (*seen, *at) = (polled.seen, until.unwrap_or(*at));
        stored_at = if is_due { began } else { stored_at };
        let end = is_due.then(|| Position::Poll { seen: seen.clone(), at: *at });
        reader.outlet.send(Piece { items: items.collect(), end, until, ..Piece::default() }).await;
        if polled.is_complete {
            reader.outlet.wanted().await;
        }
    }
}
