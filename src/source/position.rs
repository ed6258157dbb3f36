//! Where a shard stands in each of its feeds, and the source that reads on from there.

use serde::{Deserialize, Serialize};
use watchword_engine::Time;

use super::database::{Cursor, Reader, Seen};
use super::log::{Digests, Log};
use super::poll::Poll;
use super::site::Results;
use super::{Source, Sources, query};
use crate::postgres::Error;
use crate::store::feeds::Feed;

/// How far a feed has been judged. It is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Position {
    Log(LogPosition),
    Poll(PollPosition),
    Site(SitePosition),
    /// A query's last result is in its rule's state.
    Query,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    /// For whom another database keeps copies of the cursor.
    pub reader: Reader,
    pub cursor: Cursor,
    /// What the names of the followed tables stood for there.
    #[serde(default, skip_serializing_if = "Digests::is_empty")]
    pub lineages: Digests,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PollPosition {
    pub seen: Seen,
    /// When the last complete poll began.
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SitePosition {
    pub part: String,
    /// It changes when the site starts the part afresh.
    pub life: String,
    /// Dispatches up to this number are judged, and `skip` results of the next.
    pub n: i64,
    pub skip: i64,
}

impl Position {
    pub fn in_home_log(cursor: Cursor) -> Position {
        Position::in_log(Reader::default(), cursor)
    }

    pub fn in_log(reader: Reader, cursor: Cursor) -> Position {
        Position::Log(LogPosition { reader, cursor, lineages: Digests::new() })
    }

    /// Moves the position before a batch to just after its items of one place, or after `some` of them.
    pub fn stop_after(&mut self, seq: i64, some: Option<usize>) {
        match self {
            Position::Log(log) => log.cursor.stop_after(seq, some),
            Position::Site(site) => site.skip = seq,
            Position::Poll(_) | Position::Query => {}
        }
    }

    /// See [`Cursor::up_to`].
    pub fn up_to(&self, other: &Position) -> Option<Position> {
        let (Position::Log(own), Position::Log(other)) = (self, other) else { return None };
        Some(Position::Log(LogPosition { cursor: own.cursor.up_to(&other.cursor)?, ..own.clone() }))
    }

    pub fn is_at(&self, other: &Position) -> bool {
        let (Position::Log(own), Position::Log(other)) = (self, other) else { return false };
        own.cursor.clone().secured() == other.cursor.clone().secured()
    }

    /// See [`Cursor::run`]. Only a position in the home log has one.
    pub fn run(&self) -> Option<i64> {
        if let Position::Log(log) = self { log.cursor.run() } else { None }
    }
}

impl Sources {
    /// Reads a feed on from a position. Nothing is asked of its source yet.
    pub fn resume(&self, feed: Feed, position: Position) -> Result<Box<dyn Source>, Error> {
        Ok(match (feed, position) {
            (Feed::Log { source }, Position::Log(at)) => Box::new(Log::new(self, source, at)),
            (Feed::Poll { source, schema, table }, Position::Poll(at)) => {
                Box::new(Poll::new(self, source, (schema, table), at))
            }
            (Feed::Site { source, .. }, Position::Site(at)) => {
                Box::new(Results::new(self, source, at))
            }
            (Feed::Query { name, .. }, Position::Query) => {
                Box::new(query::Results::new(self, &name))
            }
            _ => return Err(Error::Refused("a stored position does not fit its feed".into())),
        })
    }
}
