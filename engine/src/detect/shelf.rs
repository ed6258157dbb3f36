//! Where the rows of timers wait for their moment, so that a timer is small whatever its row.
//!
//! They are copies, and not read from the table again: by the time that a backlog is judged, the
//! table may no longer have a row as it was when it fell due.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::compute::Interrupted;
use crate::change::{Change, Op, Rows, Stamp};
use crate::row::{Layout, Row};
use crate::time::Time;

/// Keeps rows for one rule. A row stays until a [`Save`](super::Save) frees its number.
pub trait Shelf: Send + Sync {
    /// How many bytes of rows may stay in memory.
    fn room(&self) -> usize;

    /// The highest number that a row has had, or 0.
    fn last(&self) -> u64;

    /// Stores rows for good, under consecutive numbers above [`last`](Self::last). Gives the first.
    fn put(&self, rows: &[Vec<u8>]) -> Result<u64, Interrupted>;

    /// The row under each number, if there is one.
    fn get(&self, numbers: &[u64]) -> Result<Vec<Option<Vec<u8>>>, Interrupted>;
}

/// A change without its table and layout. It is stored, so its form is fixed.
#[derive(Serialize, Deserialize)]
struct Shelved<'r> {
    op: Op,
    written: Time,
    stamp: Stamp,
    depth: i16,
    #[serde(borrow)]
    new: Vec<Option<&'r str>>,
    /// The fields in which the row before an update differs, each after its place.
    #[serde(borrow)]
    old: Option<Vec<(usize, Option<&'r str>)>>,
}

pub(super) fn encode(change: &Change, new: &Row) -> Vec<u8> {
    let (&Change { op, written, depth, .. }, stamp) = (change, change.stamp);
    let old = change.old_row().filter(|old| old.layout() == new.layout());
    let old =
        old.map(|old| old.fields().enumerate().filter(|(at, it)| *it != new.field(*at)).collect());
    let shelved = Shelved { op, written, stamp, depth, new: new.fields().collect(), old };
    // Writing to memory cannot fail; if it did, the row would read as lost.
    postcard::to_extend(&shelved, Vec::with_capacity(new.size() + 64)).unwrap_or_default()
}

pub(super) fn decode(bytes: &[u8], table: &Arc<str>, layout: &Arc<Layout>) -> Option<Change> {
    let Shelved { op, written, stamp, depth, new: mut fields, old: differences } =
        postcard::from_bytes(bytes).ok()?;
    let row = |fields: &[Option<&str>]| Row::from_fields(layout.clone(), fields.to_vec()).ok();
    let new = Some(row(&fields)?);
    for (at, field) in differences.iter().flatten() {
        *fields.get_mut(*at)? = *field;
    }
    let rows = Rows::One { old: differences.and_then(|_| row(&fields)), new };
    Some(Change { table: table.clone(), op, written, depth, provenance: stamp.into(), rows })
}
