//! Fetches each table's rows a page ahead of the detector, and merges them by time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::try_join_all;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_postgres::SimpleQueryRow;
use watchword_engine::detect::Replay;
use watchword_engine::row::{Layout, Row};
use watchword_engine::{Change, Time};

use super::Task;
use crate::source::database::{History, Wanted};

/// A page holds about so many bytes, as far as the rows before it tell, and at most so many rows.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 4096;
const LOOK_AROUND: Duration = Duration::from_millis(250);
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// A row with no time comes when its turn in its table does.
type Timed = (Option<Time>, Row);

pub(super) struct Page {
    rows: Vec<Timed>,
    is_last: bool,
    /// The rows of the whole cursor.
    total: u64,
}

/// A queue for each table, and what merges them.
pub(super) fn queues(task: &Task) -> (Vec<mpsc::Sender<Page>>, Merge) {
    let queues = task.rule.compiled.plan.tables().iter().map(|watched| {
        let (sender, pages) = mpsc::channel(2);
        let (table, rows) = (watched.name.clone(), Vec::new().into_iter());
        (sender, Feed { table, pages, rows, is_last: false, total: 0, next: None })
    });
    let (senders, feeds) = queues.unzip();
    (senders, Merge { feeds })
}

/// Fills the queues. It gives way to a migration, which would hold up the application behind it.
pub(super) async fn all(history: &History, task: &Task, to: Vec<mpsc::Sender<Page>>) -> Result<()> {
    let give_way = async {
        loop {
            sleep(LOOK_AROUND).await;
            if history.is_in_the_way().await? {
                bail!("it gave way to a statement that needed to lock a table; start it again");
            }
        }
    };
    let keep_alive = async {
        loop {
            sleep(KEEP_ALIVE).await;
            history.keep_alive().await?;
        }
    };
    tokio::select! {
        biased;
        result = fill(history, task, to) => result,
        result = give_way => result,
        result = keep_alive => result,
    }
}

async fn fill(history: &History, task: &Task, queues: Vec<mpsc::Sender<Page>>) -> Result<()> {
    let tables = task.rule.compiled.plan.tables();
    let failed =
        |cursor: usize| move |error| anyhow!("cannot read {}: {error}", tables[cursor].name);
    let mut totals = Vec::new();
    for (cursor, (watched, times)) in tables.iter().zip(&task.rule.times).enumerate() {
        let (table, zone) = (&watched.table, task.rule.zone);
        let wanted = Wanted { table, times, zone, from: task.from, to: task.to };
        totals.push(history.open(cursor, &wanted).await.map_err(failed(cursor))?);
    }
    let fill = queues.iter().zip(totals).enumerate().map(|(cursor, (queue, total))| async move {
        let (layout, mut count) = (Arc::new(tables[cursor].table.layout.clone()), 16);
        let mut rows = history.fetch(cursor, count).await.map_err(failed(cursor))?;
        loop {
            let is_last = rows.len() < count;
            let sample = rows.iter().step_by(rows.len() / 16 + 1).map(size);
            let widest = sample.max().unwrap_or_default().max(1);
            count = (PAGE_BYTES / widest).clamp(1, PAGE_ROWS.min(count * 4));
            // The source prints the next page while this one is decoded.
            let fetch =
                async { if is_last { Ok(Vec::new()) } else { history.fetch(cursor, count).await } };
            let layout = layout.clone();
            let decoding =
                spawn_blocking(move || rows.iter().map(|row| decode(&layout, row)).collect());
            let (next, decoded) = tokio::join!(fetch, decoding);
            let decoded: Option<_> = decoded?;
            let name = &tables[cursor].name;
            let decoded = decoded
                .with_context(|| format!("a row of {name} is not UTF-8, or is too large"))?;
            // A detector that has gone reports why itself.
            if queue.send(Page { rows: decoded, is_last, total }).await.is_err() || is_last {
                return anyhow::Ok(());
            }
            rows = next.map_err(failed(cursor))?;
        }
    });
    try_join_all(fill).await.map(drop)
}

fn decode(layout: &Arc<Layout>, row: &SimpleQueryRow) -> Option<Timed> {
    let fields = (1..row.len()).map_while(|at| row.try_get(at).ok());
    let decoded = Row::from_fields(layout.clone(), fields).ok()?;
    Some((row.try_get(0).ok()?.and_then(Replay::time), decoded))
}

fn size(row: &SimpleQueryRow) -> usize {
    (0..row.len()).filter_map(|at| row.try_get(at).ok().flatten()).map(str::len).sum()
}

/// The rows of all tables by time. At one time, the table that the rule names first goes first.
pub(super) struct Merge {
    feeds: Vec<Feed>,
}

struct Feed {
    table: Arc<str>,
    pages: mpsc::Receiver<Page>,
    rows: std::vec::IntoIter<Timed>,
    is_last: bool,
    total: u64,
    next: Option<Timed>,
}

impl Merge {
    /// The next row's time, if there is a row and it has one. It blocks until it is known.
    pub fn peek(&mut self) -> Result<Option<Option<Time>>> {
        self.feeds.iter_mut().try_for_each(Feed::load)?;
        Ok(self.feeds.iter().filter_map(|feed| Some(feed.next.as_ref()?.0)).min())
    }

    /// The row that `peek` saw, as an insert at `written`, and its size.
    pub fn take(&mut self, written: Time) -> Option<(Arc<Change>, usize)> {
        let loaded = self.feeds.iter_mut().filter(|feed| feed.next.is_some());
        let feed = loaded.min_by_key(|feed| feed.next.as_ref().map(|(time, _)| *time))?;
        let (_, row) = feed.next.take()?;
        let size = row.size();
        Some((Arc::new(Change::of_row(feed.table.clone(), written, None, Some(row))), size))
    }

    /// How many rows there are in all, once `peek` has been called.
    pub fn total(&self) -> u64 {
        self.feeds.iter().map(|feed| feed.total).sum()
    }
}

impl Feed {
    fn load(&mut self) -> Result<()> {
        while self.next.is_none() {
            match self.rows.next() {
                Some(row) => self.next = Some(row),
                None if self.is_last => break,
                None => {
                    let page = self.pages.blocking_recv().context("its rows could not be read")?;
                    (self.is_last, self.total) = (page.is_last, page.total);
                    self.rows = page.rows.into_iter();
                }
            }
        }
        Ok(())
    }
}
