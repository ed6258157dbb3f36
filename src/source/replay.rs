//! The rows that a table holds as a source, for a backtest: each is an insert at its own time.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_postgres::SimpleQueryRow;
use tokio_util::task::AbortOnDropHandle;
use watchword_engine::detect::Replay;
use watchword_engine::row::{Layout, Row};
use watchword_engine::{Change, Time};

use super::database::{History, Wanted};
use super::{Abilities, Batch, Content, Demand, Item, Source, Watermark};
use crate::postgres::Error;
use crate::task::spawn;

/// A page holds about so many bytes, as far as the rows before it tell, and at most so many rows.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 4096;
const FIRST_PAGE: usize = 16;

type Fetch = AbortOnDropHandle<Result<Vec<SimpleQueryRow>, Error>>;

pub struct Replayed {
    /// Let go with the last row, which frees the table.
    history: Option<Arc<History>>,
    cursor: usize,
    table: Arc<str>,
    layout: Arc<Layout>,
    /// The database prints the next page while the last is decoded and judged.
    fetching: Option<Fetch>,
    page_rows: usize,
}

impl Source for Replayed {
    fn abilities(&self) -> Abilities {
        Abilities { recovers: false }
    }

    fn next<'a>(&'a mut self, _: &'a Demand) -> BoxFuture<'a, Result<Batch, Error>> {
        Box::pin(async { self.page().await.map_err(|error| unreadable(&self.table, error)) })
    }
}

impl Replayed {
    /// The time of a row that has none. It comes when its turn in its table does.
    pub const NO_TIME: Time = Time::MIN;
    /// The watermark after the last row.
    pub const END: Time = Time::MAX;

    /// Opens a cursor of `history`, and counts its rows. Open them all before any is read.
    pub async fn open(
        history: &Arc<History>,
        cursor: usize,
        wanted: &Wanted<'_>,
    ) -> Result<(Self, u64), Error> {
        let table = Arc::from(wanted.table.full_name());
        let count =
            history.open(cursor, wanted).await.map_err(|error| unreadable(&table, error))?;
        let (history, layout) = (Some(history.clone()), Arc::new(wanted.table.layout.clone()));
        Ok((Self { history, cursor, table, layout, fetching: None, page_rows: FIRST_PAGE }, count))
    }

    fn fetch(&self) -> Option<Fetch> {
        let (history, cursor, count) = (self.history.clone()?, self.cursor, self.page_rows);
        Some(AbortOnDropHandle::new(spawn(async move { history.fetch(cursor, count).await })))
    }

    async fn page(&mut self) -> Result<Batch, Error> {
        let rows = match self.fetching.take().or_else(|| self.fetch()) {
            Some(fetch) => fetch.await.map_err(|error| Error::Connection(error.to_string()))??,
            None => Vec::new(),
        };
        let has_more = rows.len() == self.page_rows;
        let widest = rows.iter().step_by(rows.len() / 16 + 1).map(size).max().unwrap_or_default();
        self.page_rows = (PAGE_BYTES / widest.max(1)).clamp(1, PAGE_ROWS.min(self.page_rows * 4));
        self.history.take_if(|_| !has_more);
        self.fetching = self.fetch();
        // Lets the request leave before this task has the core to itself.
        tokio::task::yield_now().await;
        let items: Option<VecDeque<_>> = rows.iter().map(|row| self.decode(row)).collect();
        let items = items.ok_or(Error::Refused("a row is not UTF-8, or is too large".into()))?;
        let watermark = (!has_more).then_some(Watermark { time: Self::END, error: 0, as_of: None });
        Ok(Batch { items, watermark, has_more, ..Batch::default() })
    }

    fn decode(&self, row: &SimpleQueryRow) -> Option<Item> {
        let fields = (1..row.len()).map_while(|at| row.try_get(at).ok());
        let decoded = Row::from_fields(self.layout.clone(), fields).ok()?;
        let time = row.try_get(0).ok()?.and_then(Replay::time).unwrap_or(Self::NO_TIME);
        let change = Change::of_row(self.table.clone(), time, None, Some(decoded));
        Some(Item { time, seq: 0, is_boundary: true, content: Content::Change(change.into()) })
    }
}

fn unreadable(table: &str, error: Error) -> Error {
    Error::Refused(format!("cannot read {table}: {error}"))
}

fn size(row: &SimpleQueryRow) -> usize {
    (0..row.len()).filter_map(|at| row.try_get(at).ok().flatten()).map(str::len).sum()
}
