//! The notification agent: puts triggers on a source's tables, reads the log that they write, and
//! prunes it. `docs/capture.md` describes what is installed and why.

mod admit;
mod bare;
mod chunk;
mod compute;
mod connect;
mod cursor;
mod describe;
mod doctor;
mod doorbell;
mod entry;
mod error;
mod function;
mod gaps;
mod health;
mod history;
mod install;
mod lag;
mod poll;
mod pool;
mod prune;
mod read;
mod readers;
mod scan;
mod settings;
mod survey;
#[cfg(test)]
mod tests;
mod uninstall;
mod watch;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use admit::admit;
pub use compute::{Reading, Texts};
pub use cursor::Cursor;
pub use describe::Described;
pub use doctor::{Check, Level, examine};
pub use entry::{Change, Entry, op_letter};
pub use error::Error;
pub use gaps::Gap;
pub use health::{CaptureProblem, SourceHealth};
pub use history::{History, Wanted};
pub use poll::{Polled, Polling, Seen};
pub use read::{Batch, Page};
pub use readers::Claimant;
pub use settings::ColumnName;
pub use uninstall::Installation;
pub use watch::{Finding, Watch};

use watchword_engine::Op;

use connect::Connector;
use pool::Pool;

/// A database whose tables are watched. Clones share their connections.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    connector: Arc<Connector>,
    /// For statements that end in milliseconds. Nothing slow may hold one of these.
    quick: Pool,
    /// For big batches and scans, which hold a connection while their pages are used.
    streaming: Pool,
    /// For users' SQL.
    computing: Pool,
    layouts: entry::Layouts,
    /// Whether our objects are installed, or else nothing is ever written.
    installs: bool,
    bell: OnceLock<Arc<doorbell::Bell>>,
}

/// The log's statistics are stale at once, so its plans are made once and told to use the index.
const READER_SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; \
     SET enable_bitmapscan = off; SET max_parallel_workers_per_gather = 0";

impl Database {
    /// Connects, and installs the log if it is not there.
    pub async fn connect(url: &str) -> Result<Database, Error> {
        let source = Database::open(url, true)?;
        source.admit().await?;
        source.0.quick.get().await?;
        Ok(source)
    }

    /// Connects only once it is asked something.
    pub fn open(url: &str, installs: bool) -> Result<Database, Error> {
        Ok(Database::new(Arc::new(Connector::new(url)?), installs))
    }

    /// See [`admit`].
    pub async fn admit(&self) -> Result<(), Error> {
        admit::through(&self.0.connector).await
    }

    /// One that `installs` nothing is only for looking.
    fn new(connector: Arc<Connector>, installs: bool) -> Database {
        let pool = |size, settings| Pool::new(connector.clone(), size, settings, installs);
        Database(Arc::new(Shared {
            quick: pool(6, READER_SETTINGS),
            streaming: pool(16, READER_SETTINGS),
            computing: pool(8, ""),
            connector,
            layouts: entry::Layouts::default(),
            installs,
            bell: OnceLock::new(),
        }))
    }
}

/// A table's exact name, unquoted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// Its schema.
    pub schema: String,
    /// Its name in that schema.
    pub name: String,
}

impl TableName {
    /// Schemas and names as two arrays, for `unnest`.
    fn unzip<'a>(tables: impl IntoIterator<Item = &'a TableName>) -> (Vec<&'a str>, Vec<&'a str>) {
        tables.into_iter().map(|table| (table.schema.as_str(), table.name.as_str())).unzip()
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

impl serde::Serialize for TableName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
