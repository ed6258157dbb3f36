//! A PostgreSQL database as we use it: the triggers on its tables, the log that they write, and
//! read-only questions. `docs/capture.md` describes what is installed and why.

mod admit;
mod arrange;
mod cap;
mod compute;
mod copy;
mod cursor;
mod describe;
mod doctor;
mod doorbell;
mod doubts;
mod edits;
mod entry;
mod facts;
mod filters;
mod function;
mod gaps;
mod health;
mod history;
mod install;
mod lineage;
mod missed;
mod paused;
mod pins;
mod poll;
mod prune;
mod read;
mod read_only;
mod readers;
pub mod row_security;
mod sample;
mod scan;
mod settings;
mod stamp;
mod survey;
#[cfg(test)]
mod tests;
mod triggers;
mod uninstall;
mod watch;
mod writers;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

pub use arrange::Audience;
pub use cap::{MAX_LOG, NEARS_CAP, nears_cap, parse_max_log};
pub use compute::{Reading, Texts};
pub use cursor::Cursor;
pub use describe::Described;
pub use doctor::{Check, Level, examine};
pub use doorbell::{Doorbell, Listener};
pub use edits::Edits;
pub use entry::{Change, Entry, op_letter};
pub use function::Details;
pub use gaps::Gap;
pub use health::{CaptureProblem, SourceHealth};
pub use history::{History, Wanted};
pub use lineage::Lineage;
pub use missed::Pace;
pub use pins::{List, Pin};
pub use poll::{Polled, Polling, Seen};
pub use read::{Page, Read};
pub use readers::{Claimant, Reader};
pub use sample::{Outline, Reference, Sampled, Sampling};
pub use uninstall::Installation;
pub use watch::{Finding, Watch};

use tokio_postgres::Row;
use watchword_engine::Op;

use crate::postgres::{Address, Error, Params, Pool, Purpose, SetUp};

/// A database whose tables are watched. Clones share their connections.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

/// Each pool has the [`Purpose`] of its name.
struct Shared {
    address: Arc<Address>,
    quick: Pool,
    streaming: Pool,
    scanning: Pool,
    reading: Pool,
    history: Pool,
    computing: Pool,
    layouts: entry::Layouts,
    /// What has been found wholly in place.
    reconciled: stamp::Checked<Vec<Watch>, ()>,
    described: stamp::Checked<Vec<(Option<String>, String)>, Vec<Described>>,
    /// Whether our objects are installed, or else nothing is ever written.
    installs: bool,
    bell: Mutex<Weak<doorbell::Bell>>,
}

/// The log's statistics are stale at once, so its plans are made once and told to use the index.
const READER_SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; \
     SET enable_bitmapscan = off; SET max_parallel_workers_per_gather = 0";

impl Database {
    /// Connects only once it is asked something, and then installs the log if it is not there. One
    /// that `installs` nothing is only for looking.
    pub fn open(address: &Address, installs: bool) -> Database {
        let address = Arc::new(address.clone());
        // A restore always comes with a new connection, so that is where to notice one.
        let ensure: SetUp = |client| {
            Box::pin(async {
                copy::clear(client).await?;
                install::ensure(client).await
            })
        };
        let set_up = installs.then_some(ensure);
        let pool = |purpose, settings| Pool::new(address.clone(), purpose, set_up, settings);
        let (quick, computing) =
            (pool(Purpose::Quick, READER_SETTINGS), pool(Purpose::Computing, ""));
        Database(Arc::new(Shared {
            streaming: quick.for_purpose(Purpose::Streaming),
            scanning: quick.for_purpose(Purpose::Scanning),
            reading: computing.for_purpose(Purpose::Reading),
            history: computing.for_purpose(Purpose::History),
            quick,
            computing,
            address,
            layouts: entry::Layouts::default(),
            reconciled: Default::default(),
            described: Default::default(),
            installs,
            bell: Mutex::default(),
        }))
    }

    /// Runs a statement that ends in milliseconds.
    async fn query(&self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>, Error> {
        self.0.quick.get().await?.query(sql, params).await
    }

    async fn query_one(&self, sql: &'static str, params: Params<'_>) -> Result<Row, Error> {
        self.0.quick.get().await?.query_one(sql, params).await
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
