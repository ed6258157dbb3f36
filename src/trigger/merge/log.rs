//! The feed of a database's log.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use tokio::task::block_in_place;
use watchword_engine::Time;
use watchword_engine::sources::HOME;

use super::POLL;
use super::feed::{Clock, Reader};
use super::lane::{Item, Piece, What};
use crate::source::database::{Entry, Error, Page, TableName};
use crate::source::{Open, PATIENCE, within};
use crate::store::merges::Position;
use crate::trigger::SILENCE;
use crate::trigger::changes::Assembler;

/// Gathers the rows of statements, also across a lost connection.
pub(super) struct Statements(Assembler);

impl Statements {
    pub fn new(reader: &Reader, source: &str) -> Self {
        let source = (source != HOME).then(|| source.to_owned());
        let mut assembler = Assembler::of(source, reader.keeps_statement_rows);
        assembler.want(reader.plans.iter().map(Arc::as_ref));
        Self(assembler)
    }

    fn items(&mut self, entries: Vec<Entry>, clock: &Clock, floor: Time) -> VecDeque<Item> {
        let (mut items, mut entries) = (VecDeque::new(), entries.into_iter().peekable());
        while let Some(entry) = entries.next() {
            let (seq, written) = (entry.seq, entry.written_at.timestamp_micros());
            let (time, stamp) = clock.convert(written, Default::default());
            let (time, page) = (time.max(floor), self.0.page(vec![entry], false));
            let changes = page.changes.into_iter().map(|mut change| {
                let own = Arc::make_mut(&mut change);
                (own.written, own.stamp) = (time, stamp);
                What::Change(change)
            });
            let lost = page.lost.into_iter().map(|(_, table, op, why)| What::Lost(table, op, why));
            items.extend(changes.chain(lost).map(|what| Item {
                time: time + stamp.error,
                what,
                mark: None,
            }));
            let ends =
                entries.peek().is_none_or(|next| next.seq != seq) && !self.0.is_in_statement();
            if let Some(last) = items.back_mut().filter(|_| ends) {
                last.mark = Some(seq);
            }
        }
        items
    }
}

pub(super) async fn read(
    reader: &mut Reader,
    open: &Open,
    position: &mut Position,
    statements: &mut Statements,
) -> Result<Infallible, Error> {
    let Position::Log { reader: own, reads, cursor } = position else {
        return Err(super::misplaced());
    };
    let (name, source, tables) = (&open.name, open.database()?, tables(reader, &open.name));
    let at = |reads: i64, cursor| Position::Log { reader: own.clone(), reads, cursor };
    let (mut doorbell, mut secured_at) = (source.doorbell(), Instant::now());
    loop {
        // A connection that went to another server by itself gives no error to prompt this.
        if let Some(copy) = within(name, PATIENCE, source.recall(own, *reads, cursor)).await? {
            *cursor = copy;
            within(name, PATIENCE, source.secure(own, *reads, cursor)).await?;
            let message = format!(
                "the source {name} has lost transactions that were already read, as after a \
                 failover; the rule goes on from the last read that the source remembers"
            );
            reader.outlet.report(message, at(*reads, cursor.clone())).await;
        }
        let mut batch = within(name, SILENCE, source.read(cursor, &tables)).await?;
        let (clock, mut is_secured) = (reader.measure(open).await?, false);
        while let Some(page) = within(name, SILENCE, batch.next_page()).await? {
            let Page { entries, cursor: next, last } = page;
            let until = (last && batch.is_caught_up()).then(|| batch.clock().timestamp_micros());
            let mut piece = clock.reached(until);
            // Other tables' changes move the position only now and then, as that takes a commit.
            if !entries.is_empty()
                || until.is_none()
                || batch.is_new() && secured_at.elapsed() > POLL
                || is_secured
            {
                if !std::mem::replace(&mut is_secured, true) {
                    within(name, PATIENCE, source.secure(own, *reads + 1, &batch.end())).await?;
                    (*reads, secured_at) = (*reads + 1, Instant::now());
                }
                let items =
                    block_in_place(|| statements.items(entries, &clock, reader.outlet.floor()));
                statements.0.page(Vec::new(), last);
                *cursor = next.secured();
                let end = (!statements.0.is_in_statement()).then(|| at(*reads, cursor.clone()));
                piece = Piece {
                    items,
                    partly: Some(at(*reads, batch.partly().secured())),
                    end,
                    ..piece
                };
            }
            reader.outlet.send(piece).await;
        }
        if batch.is_caught_up() {
            tokio::select! {
                () = doorbell.wait(POLL) => {}
                () = reader.outlet.wanted() => {}
            }
        }
    }
}

fn tables(reader: &Reader, source: &str) -> Vec<TableName> {
    let all = reader.plans.iter().flat_map(|plan| plan.tables()).map(|watched| &watched.table);
    let own = all.filter(|table| {
        table.source.as_deref().unwrap_or(HOME) == source && table.polled.is_none()
    });
    let names =
        own.map(|table| TableName { schema: table.schema.clone(), name: table.name.clone() });
    BTreeSet::from_iter(names).into_iter().collect()
}
