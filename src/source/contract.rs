//! What every kind of source gives the runner, and what the runner tells it.
//!
//! All times here are on the home database's clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use watchword_engine::detect::Gap;
use watchword_engine::{Change, Op, Time};

use super::database::{Audience, TableName};
use super::site::dispatch::{Fired, Noted, Standing};
use super::{Logged, Outcome, Position, Query, Writers};
use crate::postgres::Error;
use crate::store::clock;

/// One ordered supply of changes. The runner has at most one call under way.
pub trait Source: Send {
    fn abilities(&self) -> Abilities {
        Abilities { recovers: true }
    }

    /// What follows the last batch. After an error, the next call goes on from that batch.
    fn next<'a>(&'a mut self, demand: &'a Demand) -> BoxFuture<'a, Result<Batch, Error>>;

    /// Returns when there may be something new. It is only a hint, and safe to cancel.
    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }

    /// Goes back to a position that it has given, as what it gave since was not used.
    fn rewind(&mut self, _to: &Position) {}

    /// Says that all up to this position is committed, and will not be asked for again.
    fn ack(&mut self, _position: &Position) {}
}

/// What a source can do.
pub struct Abilities {
    /// Whether it can be down for a while. If not, an error of its ends the run.
    pub recovers: bool,
}

/// What the runner needs of the next batch.
#[derive(Clone, Default)]
pub struct Demand {
    pub interest: Arc<Interest>,
    /// Each rule's next deadline.
    pub deadlines: Arc<[Deadline]>,
    /// When the last of the revisions that have yet to start does, if there are any.
    pub revision: Option<Time>,
    /// Someone waits for all that was committed before this instant. [`Watermark::as_of`] answers.
    pub barrier: Option<Instant>,
    /// When it was made. A barrier that it does not know of is later.
    pub made_at: Option<Instant>,
    /// The source's last watermark, before which nothing more may be dated.
    pub watermark: Time,
    /// The shard that reads, if the home log is all that it reads.
    pub shard: Option<i32>,
    /// What the source last said of its writers.
    pub writers: Arc<Writers>,
}

/// What the rules read.
#[derive(Clone, Default)]
pub struct Interest {
    /// For each source, its tables that have triggers, in order.
    pub tables: BTreeMap<String, Vec<TableName>>,
    /// Those of them whose present rows matter, and not only their changes.
    pub followed: BTreeMap<String, Vec<TableName>>,
    /// Those of them of which a missed change can make a firing false.
    pub awaited: BTreeMap<String, Vec<TableName>>,
    /// For each source, those tables as each rule with several of them names them.
    pub named: BTreeMap<String, BTreeSet<Vec<TableName>>>,
    /// The queries, by the names that their rows carry.
    pub queries: BTreeMap<Arc<str>, Query>,
    /// The statements that are events, each with whether its rows are read.
    pub statements: HashMap<(Arc<str>, Op), bool>,
    /// What a page costs the rules together, in looks of a guard. A rule without one takes four.
    pub looks: usize,
    /// Whether events take their times from their rows.
    pub has_stated_times: bool,
    /// Whether a rule can have deadlines.
    pub has_deadlines: bool,
}

/// A time at which a rule concludes something from what it has not seen.
pub struct Deadline {
    pub at: Time,
    pub tables: Arc<[Logged]>,
}

/// What a source read at once.
#[derive(Default)]
pub struct Batch {
    pub items: VecDeque<Item>,
    /// When changes may have been missed. Each comes no later than the first item or watermark that
    /// lies beyond its start, and may come again.
    pub gaps: Vec<Gap>,
    /// The position before the items, which [`Position::stop_after`] can move among them.
    pub start: Option<Position>,
    /// The position after them, if it has moved and can be resumed from.
    pub end: Option<Position>,
    pub watermark: Option<Watermark>,
    /// If a log has looked for them, here or at a site. Like the watermark, it holds once the items are taken.
    pub writers: Option<Arc<Writers>>,
    /// Whether more can be read at once, with no regard to what becomes of this batch.
    pub has_more: bool,
    /// Whether it is of the same snapshot as the batch before it.
    pub is_continued: bool,
    /// For [`Demand::shard`]: its count of changes in this snapshot, if no edit can have been under way.
    pub changes: Option<i64>,
    /// For the same: the tables that fill the batches to come. This one is empty, so that their
    /// rules can leave before any of that is read.
    pub flooded: Vec<Arc<str>>,
    /// Why a site cannot read a source of its own.
    pub trouble: Option<String>,
    /// How a site's part of the rule stands.
    pub standing: Option<Standing>,
}

/// How far a source has been read.
#[derive(Clone, Copy)]
pub struct Watermark {
    /// Nothing that comes later is older.
    pub time: Time,
    /// The most that `time` is wrong by.
    pub error: i64,
    /// All that was committed before this instant has been given.
    pub as_of: Option<Instant>,
}

pub struct Item {
    /// The latest that it can have happened. Sources are merged by this.
    pub time: Time,
    /// Its place in its source: for a log, its sequence number.
    pub seq: i64,
    /// Whether reading can resume just after it.
    pub is_boundary: bool,
    pub content: Content,
}

pub enum Content {
    Change(Arc<Change>),
    /// A change for only some rules. The others get it at another place within its statement.
    Copy(Arc<Change>, Arc<Audience<String>>),
    Omission(Box<Omission>),
    Unlogged(Unlogged),
    /// A run of the query of this name.
    Result(Arc<str>, Outcome),
    /// A firing of a rule that a site runs.
    Fired(Box<Fired>),
    /// Something to list on one rule, or on all that read the source.
    Notice(Option<i64>, Box<Noted>),
}

/// A table's rows may not be what its changes say, so `DUE` and `WHILE` have to read them again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unlogged {
    /// `None` for every table.
    pub table: Option<Arc<str>>,
    /// Changes that follow and are dated before this are committed, so that reading shows them.
    pub until: Time,
}

/// Changes that were written and are not in the log.
#[derive(Clone)]
pub struct Omission {
    pub table: Arc<str>,
    pub op: Op,
    pub written: Time,
    pub cause: Cause,
}

#[derive(Clone)]
pub enum Cause {
    /// So many rows failed every rule's filter.
    Filtered(u64),
    /// It could not be captured or read, and why.
    Lost(String),
}

impl Unlogged {
    /// For when nothing is known of what was missed.
    pub const ANYTHING: Unlogged = Unlogged { table: None, until: Time::MIN };

    pub fn at(self, time: Time, seq: i64) -> Item {
        Item { time, seq, is_boundary: false, content: Content::Unlogged(self) }
    }
}

impl Content {
    pub fn change(&self) -> Option<&Change> {
        if let Content::Change(change) | Content::Copy(change, _) = self {
            Some(change)
        } else {
            None
        }
    }
}

impl Item {
    /// An error for the list of one rule, or of all.
    pub fn error(time: Time, rule: Option<i64>, message: String) -> Item {
        let noted = Noted { is_late: false, step: None, message, event: None };
        Item { time, seq: 0, is_boundary: false, content: Content::Notice(rule, noted.into()) }
    }
}

impl Batch {
    /// Lists a loss on the rules, which go on from `end`.
    pub(super) fn of_loss(demand: &Demand, message: String, end: Position) -> Batch {
        tracing::warn!("{message}");
        let time = demand.watermark;
        let items = [Item::error(time, None, message), Unlogged::ANYTHING.at(time, 0)].into();
        let gaps = vec![Gap::of_all(time, clock::now().timestamp_micros())];
        Batch { items, gaps, end: Some(end), ..Batch::default() }
    }
}
