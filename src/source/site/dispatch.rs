//! What a site sends its parent. It waits in tables and in JetStream, so fields are only added.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use watchword_engine::detect::Gap;
use watchword_engine::row::{Layout, Row};
use watchword_engine::{Change, Circumstances, Op, Provenance, Rows, Stamp, Time, Writer};

use crate::source::database::Texts;
use crate::source::{Unlogged, Writers};
use crate::store::deliveries::Call;

pub const FORMAT: u32 = 1;
/// A header with the part's life, the numbers of the dispatch's first fragment and of this, and whether more follow.
pub const PLACE: &str = "Watchword-Place";
/// What a request for a beat holds if a deadline waits to hear of the open transactions.
pub const LOOK: &str = "look";

/// The results of one commit, in order.
#[derive(Default, Serialize, Deserialize)]
pub struct Dispatch {
    pub format: u32,
    pub layouts: Vec<Arc<Layout>>,
    pub results: Vec<Sent>,
    /// They come before the results.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unlogged: Vec<Unlogged>,
    /// So do these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// What the results lack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writers: Option<Writers>,
    /// Whether the site has hidden the credentials in its firings and notices, as 0.1.0 does not.
    #[serde(default)]
    pub has_hidden: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sent {
    Change(SentChange),
    Firing(Fired),
    Notice(Noted),
}

/// A [`Change`] whose rows name their layouts by index.
#[derive(Serialize, Deserialize)]
pub struct SentChange {
    table: Arc<str>,
    op: Op,
    written: Time,
    #[serde(default)]
    delay: i64,
    stamp: Stamp,
    depth: i16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    writer: Option<Arc<Writer>>,
    /// For a statement, how many rows it touched.
    count: Option<u64>,
    old: Vec<(usize, Texts)>,
    new: Vec<(usize, Texts)>,
    /// For a match, its changes with their steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    matched: Vec<(usize, SentChange)>,
}

/// A firing of a whole rule, in the site's names and times.
#[derive(Serialize, Deserialize)]
pub struct Fired {
    pub at: Time,
    pub body: String,
    pub depth: i16,
    pub calls: Vec<Call>,
    /// In place of `calls`, if the site knows that they are not to run. A replay needs them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld_calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_gap: bool,
}

/// Something for the rule's list of errors or of late events.
#[derive(Clone, Serialize, Deserialize)]
pub struct Noted {
    pub is_late: bool,
    pub step: Option<String>,
    pub message: String,
    pub event: Option<String>,
}

/// How far a part has got. It holds once the dispatches up to `sent` have been taken.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Beat {
    pub life: String,
    pub sent: i64,
    /// Nothing that is sent later is older.
    pub until: Option<Time>,
    /// The largest error of the clocks behind that.
    pub error: i64,
    /// What the dispatches lack, if the parent's deadlines may hang on it.
    #[serde(default)]
    pub writers: Option<Writers>,
    /// Why a source of the site cannot be read.
    pub trouble: Option<String>,
    pub standing: Standing,
}

/// What the parent shows of a rule that runs at a site.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub problem: Option<String>,
    pub partial_matches: usize,
    pub waiting_events: usize,
    #[serde(default)]
    pub learning_keys: usize,
    #[serde(default)]
    pub remembered_keys: usize,
    pub steps: Vec<(u64, u64)>,
}

impl Dispatch {
    pub fn add_change(&mut self, change: &Change) {
        let sent = self.change(change);
        self.results.push(Sent::Change(sent));
    }

    fn change(&mut self, change: &Change) -> SentChange {
        let mut matched = Vec::new();
        let (count, old, new) = match &change.rows {
            Rows::One { old, new } => (None, old.as_slice(), new.as_slice()),
            Rows::Statement { count, old, new } => (Some(*count), old.as_slice(), new.as_slice()),
            Rows::Match(rows) => {
                matched.extend(rows.iter().map(|(step, row)| (*step, self.change(row))));
                (None, &[][..], &[][..])
            }
        };
        let [old, new] = [old, new].map(|rows| rows.iter().map(|row| self.row(row)).collect());
        let Change { op, written, depth, .. } = *change;
        let Circumstances { delay, stamp, .. } = **change;
        let (table, writer) = (change.table.clone(), change.writer.clone());
        SentChange { table, op, written, delay, stamp, depth, writer, count, old, new, matched }
    }

    fn row(&mut self, row: &Row) -> (usize, Texts) {
        let known = self.layouts.iter().position(|layout| layout == row.layout());
        let index = known.unwrap_or_else(|| {
            self.layouts.push(row.layout().clone());
            self.layouts.len() - 1
        });
        (index, row.fields().map(|field| field.map(Into::into)).collect())
    }
}

impl SentChange {
    /// `None` if a row does not fit its layout.
    pub fn into_change(self, layouts: &[Arc<Layout>]) -> Option<Change> {
        let SentChange {
            table,
            op,
            written,
            delay,
            stamp,
            depth,
            writer,
            count,
            old,
            new,
            matched,
        } = self;
        let row =
            |(at, fields): (usize, Texts)| Row::from_fields(layouts.get(at)?.clone(), fields).ok();
        let [old, new] =
            [old, new].map(|rows| rows.into_iter().map(row).collect::<Option<Vec<_>>>());
        let matched =
            matched.into_iter().map(|(step, sent)| Some((step, sent.into_change(layouts)?.into())));
        let matched = matched.collect::<Option<Vec<_>>>()?;
        let rows = match (count, old?, new?) {
            _ if !matched.is_empty() => Rows::Match(matched),
            (Some(count), old, new) => Rows::Statement { count, old, new },
            (None, mut old, mut new) => Rows::One { old: old.pop(), new: new.pop() },
        };
        let provenance = Provenance::default().with(Circumstances { delay, stamp, writer });
        Some(Change { table, op, written, depth, provenance, rows })
    }
}

/// Names the source of an event of a firing or a notice as the parent knows it.
pub fn rename_source(event: &mut Value, site: &str) {
    use watchword_engine::sources::{HOME, through};
    if let Some(source) = event.get_mut("source") {
        *source = through(site, source.as_str().filter(|name| *name != HOME)).into();
    }
}
