//! What readers are given, and how it is decoded from a row of the log.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use watchword_engine::Writer;
use watchword_engine::row::{Layout, Row, literals};

use super::{Database, Error, Op, TableName};
use crate::task::lock;

/// The longest text of one row that is captured.
pub(super) const ROW_BYTES: usize = 128 << 20;
const CACHED_LAYOUTS: usize = 4096;

/// One thing that a committed transaction did to a watched table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the log. A chunk with a row that can't be decoded is split into entries that
    /// share one number, on one page.
    pub seq: i64,
    /// The top-level transaction.
    pub xid: u64,
    /// The table as it is watched, whichever partition or child was written.
    pub table: Arc<TableName>,
    /// The kind of statement.
    pub op: Op,
    /// The source's clock when it was logged.
    pub written_at: DateTime<Utc>,
    /// The writer's `watchword.depth`, or 0.
    pub depth: u32,
    /// How deep in triggers the statement ran: 1 for the client's own.
    pub nesting: u32,
    /// What rules ask of the session that wrote it.
    pub writer: Option<Arc<Writer>>,
    /// What happened.
    pub change: Change,
    /// Set if it comes once for each of several orders of tables: the place of its own.
    pub audience: Option<usize>,
}

/// What an entry holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Rows of one statement. An insert has only `new`, a delete only `old`, and an update has
    /// both, in pairs.
    Rows {
        /// The rows before.
        old: Vec<Row>,
        /// The rows after.
        new: Vec<Row>,
    },
    /// So many rows of a statement were left out, as they fail every rule's filter.
    Filtered(u64),
    /// The table, or some of its partitions or children, was truncated.
    Truncate,
    /// Ends a statement, whose rows are those since the last end with the same `xid`, `table`,
    /// `op` and `nesting`. There may be none.
    StatementEnd,
    /// The transaction's changes to the table were not logged, as its owner asked.
    Skipped,
    /// A change that could not be captured or decoded, and why. The text holds no values.
    Lost(String),
}

/// How the log spells an operation.
pub fn op_letter(op: Op) -> char {
    match op {
        Op::Insert => 'I',
        Op::Update => 'U',
        Op::Delete => 'D',
        Op::Truncate => 'T',
    }
}

pub(super) fn letter_op(letter: char) -> Option<Op> {
    [Op::Insert, Op::Update, Op::Delete, Op::Truncate]
        .into_iter()
        .find(|op| op_letter(*op) == letter)
}

/// Layouts by what the log calls them. A key is a hash of the content, so none goes stale.
pub(super) type Layouts = Mutex<HashMap<String, Arc<Layout>>>;

pub(super) fn parse_layout(json: &str) -> Result<Layout, Error> {
    let columns = serde_json::from_str(json).map_err(|e| Error::unreadable("a layout", e))?;
    Ok(Layout { columns })
}

impl Database {
    /// Adds the entries of one row of `entry.sql`.
    pub(super) async fn decode(
        &self,
        row: &tokio_postgres::Row,
        tables: &[Arc<TableName>],
        entries: &mut Vec<Entry>,
    ) -> Result<(), Error> {
        let letter = |index| char::from(row.get::<_, i8>(index).cast_unsigned());
        let seq = row.get(0);
        let table = tables.get(row.get::<_, i32>(2) as usize - 1);
        let (Some(table), Some(op)) = (table, letter_op(letter(4))) else {
            return Err(Error::unreadable("a log row", seq));
        };
        let reason =
            || String::from_utf8_lossy(row.get::<_, Option<&[u8]>>(11).unwrap_or_default());
        let changes = match letter(3) {
            'r' | 'd' | 'm' => {
                let layout = self.layout(row.get(8)).await?;
                // A row that has moved comes from a partition with a layout of its own.
                let old_layout = match row.get(12) {
                    Some(name) => self.layout(name).await?,
                    None => layout.clone(),
                };
                match old_layout.zip(layout) {
                    Some(layouts) => rows(&layouts, row.get(9), row.get(10)),
                    None => vec![Change::Lost("the layout of a chunk of rows is unknown".into())],
                }
            }
            'f' => vec![Change::Filtered(reason().parse().unwrap_or_default())],
            't' => vec![Change::Truncate],
            'e' => vec![Change::StatementEnd],
            'a' => vec![Change::Lost(
                "a transaction that attached a partition also wrote such changes, so its rows were \
                 taken to have moved, and fired nothing"
                    .into(),
            )],
            's' => vec![Change::Skipped],
            'u' => vec![Change::Lost(match &*reason() {
                "54000" => format!("a row's text is longer than {} MB", ROW_BYTES >> 20),
                code => format!("PostgreSQL could not print a row (SQLSTATE {code})"),
            })],
            kind => vec![Change::Lost(format!("a log row is of the unknown kind {kind:?}"))],
        };
        // After the names of its two statements.
        let writer =
            reason().splitn(3, ' ').nth(2).and_then(|json| serde_json::from_str(json).ok());
        entries.extend(changes.into_iter().map(|change| Entry {
            seq,
            xid: row.get::<_, i64>(1).cast_unsigned(),
            table: table.clone(),
            op,
            written_at: row.get(5),
            depth: row.get::<_, i32>(6).cast_unsigned(),
            nesting: row.get::<_, i32>(7).cast_unsigned(),
            writer: Option::clone(&writer),
            change,
            audience: row.get::<_, Option<i32>>(13).map(|place| place as usize),
        }));
        Ok(())
    }

    /// `name` is a key, or the layout itself if it had no key when the row was written.
    async fn layout(&self, name: &str) -> Result<Option<Arc<Layout>>, Error> {
        let cache = || lock(&self.0.layouts);
        if let Some(layout) = cache().get(name) {
            return Ok(Some(layout.clone()));
        }
        let layout = if name.starts_with('[') {
            parse_layout(name).ok()
        } else {
            let sql = "SELECT columns FROM watchword.layouts WHERE key = $1";
            let rows = self.query(sql, &[&name]).await?;
            rows.first().and_then(|row| parse_layout(row.get(0)).ok())
        };
        let mut cache = cache();
        if cache.len() >= CACHED_LAYOUTS {
            cache.clear();
        }
        Ok(layout.map(|layout| cache.entry(name.into()).or_insert(Arc::new(layout)).clone()))
    }
}

/// A row that can't be decoded costs only itself.
fn rows(
    (old_layout, layout): &(Arc<Layout>, Arc<Layout>),
    old: Option<&[u8]>,
    new: Option<&[u8]>,
) -> Vec<Change> {
    let mut changes = Vec::new();
    let [old, new] = [old, new].map(|chunk| text_of(chunk.unwrap_or_default()));
    let old = old.strip_prefix('~').map_or(Cow::from(&*old), |rest| restored(rest, &new).into());
    let (mut old, mut new) = (literals(&old), literals(&new));
    loop {
        let pair = (old.next(), new.next());
        if pair == (None, None) {
            return changes;
        }
        let parse = |layout: &Arc<Layout>, text: Option<&str>| {
            text.map(|text| Row::parse(layout.clone(), text)).transpose()
        };
        match (parse(old_layout, pair.0), parse(layout, pair.1), changes.last_mut()) {
            (Ok(before), Ok(after), Some(Change::Rows { old, new })) => {
                old.extend(before);
                new.extend(after);
            }
            (Ok(before), Ok(after), _) => {
                changes
                    .push(Change::Rows { old: Vec::from_iter(before), new: Vec::from_iter(after) });
            }
            (Err(why), ..) | (_, Err(why), _) => changes.push(Change::Lost(why.to_string())),
        }
    }
}

/// The literal of an old row that was logged as its difference from the new one. That has each field
/// in brackets of its own, or `=` for the same as the new row's.
fn restored(difference: &str, new: &str) -> String {
    fn inside(text: &str) -> Option<&str> {
        text.strip_prefix('(')?.strip_suffix(')')
    }
    fn fields(text: &str) -> impl Iterator<Item = &str> {
        let mut is_quoted = false;
        text.split(move |letter| {
            is_quoted ^= letter == '"';
            letter == ',' && !is_quoted
        })
    }
    let pairs = fields(difference).zip(fields(inside(new).unwrap_or_default()));
    format!("({})", Vec::from_iter(pairs.map(|(old, new)| inside(old).unwrap_or(new))).join(","))
}

/// An SQL_ASCII database holds any bytes. The strict reading is much the quicker.
pub(super) fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from)
}
