//! Turns the log's entries into the detector's changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use watchword_engine::row::{Layout, Row};
use watchword_engine::{Change, Op, Plan, Rows, Stamp, Time, qualified_name};

use watchword_engine::sources::table_at;

use crate::source::database::{self, Entry, TableName};

/// The most row text that one statement event may hold.
const STATEMENT_BYTES: usize = 64 << 20;

/// A page of the log, ready for rules.
#[derive(Default)]
pub(super) struct Page {
    pub changes: Vec<Arc<Change>>,
    /// The sequence number of each change.
    pub seqs: Vec<i64>,
    pub tables: HashSet<Arc<str>>,
    /// Changes that could not be captured or read: sequence number, table, operation and why.
    pub lost: Vec<(i64, Arc<str>, Op, String)>,
    /// How many rows the triggers left out: sequence number, table, operation and count.
    pub filtered: Vec<(i64, Arc<str>, Op, u64)>,
    /// Whether a table's rows have other columns than its last had.
    pub has_new_layout: bool,
}

#[derive(Default)]
pub(super) struct Assembler {
    /// Unless it is the home database.
    source: Option<String>,
    keeps_all_rows: bool,
    tables: HashMap<Arc<TableName>, Seen>,
    /// The statements that are events, each with whether its rows are read.
    wanted: HashMap<(Arc<str>, Op), bool>,
    /// By transaction, table, operation and depth in triggers.
    open: HashMap<(u64, Arc<str>, Op, u32), Statement>,
    /// The source's time at the previous read. Nothing that is read now arrived before it.
    floor: Time,
}

/// A table's name for the detector, and the layout of its last row.
type Seen = (Arc<str>, Option<Arc<Layout>>);

#[derive(Default)]
struct Statement {
    count: u64,
    bytes: usize,
    old: Vec<Row>,
    new: Vec<Row>,
}

impl Assembler {
    /// With `keeps_all_rows`, a statement has its rows even if no plan reads them.
    pub fn of(source: Option<String>, keeps_all_rows: bool) -> Self {
        Self { source, keeps_all_rows, ..Self::default() }
    }

    pub fn want_nothing(&mut self) {
        self.wanted.clear();
    }

    pub fn want<'p>(&mut self, plans: impl Iterator<Item = &'p Plan>) {
        for watched in plans.flat_map(Plan::tables) {
            for op in &watched.statements {
                *self.wanted.entry((watched.name.clone(), *op)).or_default() |=
                    watched.statement_rows || self.keeps_all_rows;
            }
        }
    }

    pub fn read_at(&mut self, clock: Time) {
        self.floor = self.floor.max(clock);
    }

    pub fn is_in_statement(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn page(&mut self, entries: Vec<Entry>, is_last: bool) -> Page {
        let mut page = Page::default();
        entries.into_iter().for_each(|entry| self.entry(entry, &mut page));
        if is_last {
            // These began before their ends were being logged.
            self.open.clear();
        }
        page
    }

    fn entry(&mut self, entry: Entry, page: &mut Page) {
        let Entry { seq, xid, op, nesting, .. } = entry;
        let (table, layout) = (self.tables.entry(entry.table)).or_insert_with_key(|name| {
            (
                table_at(self.source.as_deref(), &qualified_name(&name.schema, &name.name)).into(),
                None,
            )
        });
        let table = table.clone();
        page.tables.insert(table.clone());
        let written = entry.written_at.timestamp_micros().max(self.floor);
        let depth = entry.depth.try_into().unwrap_or(i16::MAX);
        let mut add = |rows| {
            let (table, stamp) = (table.clone(), Stamp::default());
            page.changes.push(Arc::new(Change { table, op, written, stamp, depth, rows }));
            page.seqs.push(seq);
        };
        match entry.change {
            database::Change::Rows { old, new } => {
                let own = old.first().or(new.first()).map(|row| row.layout().clone());
                page.has_new_layout |= std::mem::replace(layout, own) != *layout;
                if let Some(keeps_rows) = self.wanted.get(&(table.clone(), op)) {
                    self.open.entry((xid, table.clone(), op, nesting)).or_default().add(
                        &old,
                        &new,
                        *keeps_rows,
                    );
                }
                let (count, mut old, mut new) =
                    (old.len().max(new.len()), old.into_iter(), new.into_iter());
                (0..count).for_each(|_| add(Rows::One { old: old.next(), new: new.next() }));
            }
            database::Change::Truncate => add(Rows::One { old: None, new: None }),
            database::Change::StatementEnd => {
                if let Some(Statement { count, bytes, old, new }) =
                    self.open.remove(&(xid, table.clone(), op, nesting))
                {
                    if bytes > STATEMENT_BYTES {
                        let why = format!(
                            "a statement's {count} rows are over the {} MB that INSERTED and DELETED hold, so these were empty",
                            STATEMENT_BYTES >> 20
                        );
                        page.lost.push((seq, table.clone(), op, why));
                    }
                    add(Rows::Statement { count, old, new });
                }
            }
            database::Change::Filtered(count) => page.filtered.push((seq, table, op, count)),
            database::Change::Lost(why) => page.lost.push((seq, table, op, why)),
        }
    }
}

impl Statement {
    fn add(&mut self, old: &[Row], new: &[Row], keeps_rows: bool) {
        self.count += old.len().max(new.len()) as u64;
        if !keeps_rows {
            return;
        }
        self.bytes += old.iter().chain(new).map(|row| row.size() + 64).sum::<usize>();
        if self.bytes > STATEMENT_BYTES {
            (self.old, self.new) = (Vec::new(), Vec::new());
        } else {
            self.old.extend_from_slice(old);
            self.new.extend_from_slice(new);
        }
    }
}
