//! The feed of a table that is polled.

use std::convert::Infallible;
use std::sync::Arc;

use watchword_engine::{Change, Stamp};

use super::feed::Reader;
use super::lane::{Item, Piece, What};
use crate::notification::Error;
use crate::source::clock::clock_id;
use crate::source::{Open, within};
use crate::store::merges::Position;
use crate::trigger::SILENCE;

pub(super) async fn read(
    reader: &mut Reader,
    open: &Open,
    (schema, table): (&str, &str),
    position: &mut Position,
) -> Result<Infallible, Error> {
    let Position::Poll { seen, at } = position else { return Err(super::misplaced()) };
    let (home, source) = (reader.sources.home().clone(), open.database()?);
    loop {
        // Its columns and its settings may change at any time.
        let polling = reader.sources.polling(&open.name, schema, table).await?;
        let began = home.clock().await?;
        let polled = within(&open.name, SILENCE, source.poll(&polling, seen)).await?;
        // The rows appeared after the last complete poll began, and before this one ended.
        let ended = home.clock().await?.max(*at);
        let (name, time) = (Arc::<str>::from(polling.table.full_name()), at.midpoint(ended));
        let stamp = Stamp { clock: clock_id(&name), error: ended - time, ..Stamp::default() };
        let items = polled.rows.into_iter().map(|row| {
            let change = Change { stamp, ..Change::of_row(name.clone(), time, None, Some(row)) };
            Item { time, what: What::Change(change.into()), mark: None }
        });
        let until = polled.is_complete.then_some(began);
        (*seen, *at) = (polled.seen, until.unwrap_or(*at));
        let end = Some(Position::Poll { seen: seen.clone(), at: *at });
        reader.outlet.send(Piece { items: items.collect(), end, until, ..Piece::default() }).await;
        if polled.is_complete {
            reader.outlet.wanted().await;
        }
    }
}
