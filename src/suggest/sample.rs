//! The rows that were read of a table, by column.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use watchword_engine::Time;
use watchword_engine::row::{Table, Type};
use watchword_engine::syntax::{quote_name, quote_text};

use super::columns::{Chosen, Role};
use crate::catalog::hierarchy;
use crate::source::database::{Reference, Sampled};

/// A column with more values than this is no status.
const FEW_VALUES: usize = 12;
/// A longer text is neither a key nor a status, and is not fetched.
const LONGEST: usize = 64;
/// So many seconds from 1970, a time stands for "never", and would overflow a sum.
const FARTHEST: f64 = 2e11;

/// Stands for a text. Equal texts have equal labels in every table.
pub type Label = u64;

pub struct Sample {
    pub table: Table,
    pub columns: Vec<Column>,
    pub read: Sampled,
    pub now: Time,
    /// What a clock on the wall showed at each row's time.
    pub local_times: Vec<Option<Time>>,
    rows: usize,
}

/// Of its three lists, only the one for its role is filled.
pub struct Column {
    pub name: String,
    pub kind: Type,
    pub role: Role,
    pub reference: Option<Reference>,
    pub is_key: bool,
    pub times: Vec<Option<Time>>,
    pub numbers: Vec<Option<f64>>,
    pub labels: Vec<Option<Label>>,
    /// The first few labels' texts.
    texts: BTreeMap<Label, String>,
}

impl Sample {
    pub fn new(table: Table, chosen: Vec<Chosen>, now: Time) -> Sample {
        let columns = chosen.into_iter().map(|Chosen { column, role, reference, is_key }| {
            let (times, numbers, labels, texts) = Default::default();
            let (name, kind) = (column.name, column.kind);
            Column { name, kind, role, reference, is_key, times, numbers, labels, texts }
        });
        let (read, local_times) = Default::default();
        Sample { table, columns: columns.collect(), read, now, local_times, rows: 0 }
    }

    /// The SQL of what [`Sample::push`] takes.
    pub fn fields(&self) -> Vec<String> {
        let name = |column: &Column| format!("t.{}", quote_name(&column.name));
        let seconds = |time: String| format!("date_part('epoch', {time})::text");
        let fields = self.columns.iter().map(|column| match name(column) {
            it if column.role.is_time() => seconds(format!("{it}::timestamptz")),
            it if column.kind == Type::Text => {
                format!("CASE WHEN octet_length({it}) <= {LONGEST} THEN {it}::text END")
            }
            it => format!("{it}::text"),
        });
        fields.chain(self.clock().map(|it| seconds(format!("{}::timestamp", name(it))))).collect()
    }

    pub fn push(&mut self, fields: &[Option<&str>]) {
        let number = |text: Option<&str>| text?.parse().ok().filter(|it: &f64| it.is_finite());
        let seconds = |text| number(text).filter(|seconds| seconds.abs() < FARTHEST);
        let time = |text| seconds(text).map(|seconds| (seconds * 1e6).round() as Time);
        for (column, &text) in self.columns.iter_mut().zip(fields) {
            match column.role {
                role if role.is_time() => column.times.push(time(text)),
                Role::Measure => column.numbers.push(number(text)),
                _ => column.push_label(text),
            }
        }
        self.local_times.extend(fields.get(self.columns.len()).copied().map(time));
        self.rows += 1;
    }

    /// The table's name as a rule writes it.
    pub fn written(&self) -> String {
        hierarchy::written(&self.table)
    }

    /// An alert on the rows whose `time` is over `wait` old. A `condition` ends in its `AND`.
    pub fn alert_on_age(&self, condition: &str, time: &str, wait: &str, per: &str) -> String {
        let table = self.written();
        format!(
            "ALERT {table} WHILE {condition}{time} < now() - interval '{wait}'{per}\nOCCURS AT {time}"
        )
    }

    /// What an alert needs to tell the rows apart, which is nothing if they have a primary key.
    pub fn per_row(&self) -> &'static str {
        let has_id = self.table.column("id").is_some();
        if self.table.primary_key.is_empty() && has_id { " PER id" } else { "" }
    }

    pub fn with(&self, role: Role) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| column.role == role)
    }

    pub fn clock(&self) -> Option<&Column> {
        self.with(Role::Clock).next()
    }

    pub fn is_whole(&self) -> bool {
        self.read.weight == 0.0
    }

    pub fn all(&self) -> Range<usize> {
        0..self.rows
    }

    /// The rows of a stretch of time of which none is left out, oldest first.
    pub fn newest(&self) -> Range<usize> {
        self.read.scattered..self.rows
    }

    /// How many of the table's rows this one stands for.
    pub fn weight(&self, row: usize) -> f64 {
        if row < self.read.scattered { self.read.weight } else { 1.0 }
    }

    /// The first and the last time of these rows that have come.
    pub fn span(&self, column: &Column, rows: Range<usize>) -> Option<(Time, Time)> {
        let times = || column.times[rows.clone()].iter().flatten().filter(|it| **it <= self.now);
        Some((*times().min()?, *times().max()?))
    }

    /// Only what is needed to join it with other tables, if it can be.
    pub fn into_family(mut self) -> Option<Sample> {
        self.columns.retain(|it| it.role == Role::Clock || it.is_key || it.reference.is_some());
        self.local_times = Vec::new();
        (self.clock().is_some() && self.columns.len() > 1).then_some(self)
    }
}

impl Column {
    fn push_label(&mut self, text: Option<&str>) {
        let label = text.map(|text| BuildHasherDefault::<DefaultHasher>::default().hash_one(text));
        if let Some((label, text)) = label.zip(text).filter(|_| self.texts.len() <= FEW_VALUES) {
            self.texts.entry(label).or_insert_with(|| text.into());
        }
        self.labels.push(label);
    }

    /// Its name as a rule writes it.
    pub fn written(&self) -> String {
        quote_name(&self.name)
    }

    /// Each of its values, if it has several but few.
    pub fn few_values(&self) -> Vec<(Label, &str)> {
        let are_few = (2..=FEW_VALUES).contains(&self.texts.len());
        let values = self.texts.iter().map(|(label, text)| (*label, text.as_str()));
        let mut values =
            Vec::from_iter(values.filter(|(_, text)| are_few && !text.contains(char::is_control)));
        values.sort_by_key(|(_, text)| *text);
        values
    }

    /// The condition that it has this value.
    pub fn equals(&self, text: &str) -> String {
        match self.kind {
            Type::Bool if text == "true" => self.written(),
            Type::Bool => format!("NOT {}", self.written()),
            Type::Int2 | Type::Int4 | Type::Int8 => format!("{} = {text}", self.written()),
            _ => format!("{} = {}", self.written(), quote_text(text)),
        }
    }
}

/// The value that this share of them does not pass. They must be sorted, and there must be some.
pub fn quantile<T: Copy>(sorted: &[T], share: f64) -> T {
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// Rows, and those of them that meet a condition.
#[derive(Clone, Copy, Default)]
pub struct Share {
    pub rows: f64,
    pub hits: f64,
}

impl Share {
    pub fn add(&mut self, rows: f64, is_hit: bool) {
        self.rows += rows;
        self.hits += if is_hit { rows } else { 0.0 };
    }

    pub fn of(parts: &[Share]) -> Share {
        let sum = |part: fn(&Share) -> f64| parts.iter().map(part).sum();
        Share { rows: sum(|it| it.rows), hits: sum(|it| it.hits) }
    }

    /// The logarithm of the chance of these rows, if each is a hit at their rate.
    pub fn likelihood(self) -> f64 {
        let part = |count: f64| if count > 0.0 { count * (count / self.rows).ln() } else { 0.0 };
        part(self.hits) + part(self.rows - self.hits)
    }
}
