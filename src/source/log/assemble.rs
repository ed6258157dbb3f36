//! Turns the log's entries into the detector's changes, and gathers the rows of statements.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use watchword_engine::row::Row;
use watchword_engine::sources::{HOME, table_at};
use watchword_engine::{Change, Circumstances, Op, Provenance, Rows, Stamp, Time, qualified_name};

use crate::source::clock::Clock;
use crate::source::database::{self, Audience, Entry, TableName};
use crate::source::{Cause, Content, Demand, Item, Omission, Unlogged};

/// The most row text that one statement event may hold.
const STATEMENT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Assembler {
    /// Unless it is the home database.
    source: Option<String>,
    /// What the detector calls each table.
    names: HashMap<Arc<TableName>, Arc<str>>,
    open: HashMap<Opened, Statement>,
    /// That of the last entry, which the next is likely to share.
    provenance: Provenance,
    /// Those of the batch that is being read.
    audiences: Vec<Arc<Audience<String>>>,
    /// The watermark that follows the snapshot whose entries are being added.
    pub read_until: Time,
}

/// A statement's transaction, table, operation, depth in triggers and audience.
type Opened = (u64, Arc<str>, Op, u32, Option<usize>);

#[derive(Default)]
struct Statement {
    count: u64,
    bytes: usize,
    old: Vec<Row>,
    new: Vec<Row>,
}

impl Assembler {
    pub fn of(source: &str) -> Self {
        Self { source: (source != HOME).then(|| source.into()), ..Self::default() }
    }

    /// Takes note of the orders of tables that the next batch comes in.
    pub fn expect(&mut self, orders: &[Vec<(String, String)>]) {
        let name = |(schema, name): &(String, String)| {
            table_at(self.source.as_deref(), &qualified_name(schema, name))
        };
        let orders = Vec::from_iter(orders.iter().map(|order| order.iter().map(name).collect()));
        let audience = |place| Arc::new(Audience { orders: orders.clone(), place });
        self.audiences = (0..orders.len()).map(audience).collect();
    }

    pub fn is_in_statement(&self) -> bool {
        !self.open.is_empty()
    }

    /// Forgets the open statements. At a snapshot's end, they began before their ends were logged.
    pub fn end_statements(&mut self) {
        self.open.clear();
    }

    /// Has `DUE` and `WHILE` read a table again. One reading serves all of a snapshot.
    pub fn unlogged(&self, table: &TableName) -> Unlogged {
        Unlogged { table: Some(self.name(table)), until: self.read_until }
    }

    pub fn name(&self, table: &TableName) -> Arc<str> {
        table_at(self.source.as_deref(), &qualified_name(&table.schema, &table.name)).into()
    }

    pub fn add(
        &mut self,
        entries: Vec<Entry>,
        clock: &Clock,
        demand: &Demand,
        items: &mut VecDeque<Item>,
    ) {
        let count = |entry: &Entry| match &entry.change {
            database::Change::Rows { old, new } => old.len().max(new.len()),
            _ => 1,
        };
        items.reserve(entries.iter().map(count).sum());
        let mut entries = entries.into_iter().peekable();
        while let Some(entry) = entries.next() {
            let (seq, first) = (entry.seq, items.len());
            let has_rows = matches!(entry.change, database::Change::Rows { .. });
            let can_be_cut = has_rows && entry.audience.is_none();
            self.entry(entry, clock, demand, items);
            if can_be_cut && self.open.is_empty() {
                items.range_mut(first..).for_each(|item| item.is_boundary = true);
            }
            let is_whole = entries.peek().is_none_or(|next| next.seq != seq);
            if let Some(last) = items.back_mut().filter(|_| is_whole && self.open.is_empty()) {
                last.is_boundary |= last.seq == seq;
            }
        }
    }

    fn entry(&mut self, entry: Entry, clock: &Clock, demand: &Demand, items: &mut VecDeque<Item>) {
        let Entry { seq, xid, op, nesting, audience, .. } = entry;
        let table = self.names.entry(entry.table).or_insert_with_key(|name| {
            table_at(self.source.as_deref(), &qualified_name(&name.schema, &name.name)).into()
        });
        let (logged, stamp) = clock.convert(entry.written_at.timestamp_micros(), Stamp::default());
        // What is read now did not arrive before the last read.
        let written = logged.max(demand.watermark);
        let (delay, writer) = (written - logged, entry.writer);
        self.provenance = self.provenance.with(Circumstances { delay, stamp, writer });
        let depth = entry.depth.try_into().unwrap_or(i16::MAX);
        let item = |content| Item { time: written + stamp.error, seq, is_boundary: false, content };
        let change = |rows| {
            let (table, provenance) = (table.clone(), self.provenance.clone());
            let change = Arc::new(Change { table, op, written, depth, provenance, rows });
            item(match audience {
                Some(place) => Content::Copy(change, self.audiences[place].clone()),
                None => Content::Change(change),
            })
        };
        let omission = |cause| {
            let omission = Omission { table: table.clone(), op, written: logged, cause };
            item(Content::Omission(Box::new(omission)))
        };
        match entry.change {
            database::Change::Rows { old, new } => {
                if let Some(keeps_rows) = demand.interest.statements.get(&(table.clone(), op)) {
                    let statement =
                        self.open.entry((xid, table.clone(), op, nesting, audience)).or_default();
                    statement.add(&old, &new, *keeps_rows);
                }
                let (count, mut old, mut new) =
                    (old.len().max(new.len()), old.into_iter(), new.into_iter());
                items.extend(
                    (0..count).map(|_| change(Rows::One { old: old.next(), new: new.next() })),
                );
            }
            database::Change::Truncate => {
                items.push_back(change(Rows::One { old: None, new: None }))
            }
            database::Change::StatementEnd => {
                let ended = self.open.remove(&(xid, table.clone(), op, nesting, audience));
                let Some(Statement { count, bytes, old, new }) = ended else { return };
                if bytes > STATEMENT_BYTES {
                    items.push_back(omission(Cause::Lost(format!(
                        "a statement's {count} rows are over the {} MB that INSERTED and DELETED hold, so these were empty",
                        STATEMENT_BYTES >> 20
                    ))));
                }
                items.push_back(change(Rows::Statement { count, old, new }));
            }
            database::Change::Filtered(count) => items.push_back(omission(Cause::Filtered(count))),
            // The batch begins by saying so, where it matters.
            database::Change::Skipped => {}
            database::Change::Lost(why) => items.push_back(omission(Cause::Lost(why))),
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
