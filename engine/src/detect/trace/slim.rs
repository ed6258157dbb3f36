//! Bounds what a trace holds on to, and weighs it.

use std::sync::Arc;

use crate::change::{Change, Rows};
use crate::detect::event::{Event, Notes, Trail};
use crate::detect::fact::{Entry, Fact, Subject};
use crate::limits::TRACE_ROW_BYTES;
use crate::row::{CUT, Row, TOO_LONG};
use crate::value::{Computed, Value};

/// The most that is kept of a partial match or a derived event, to explain a condition on it.
const TRAIL_BYTES: usize = 4 * TRACE_ROW_BYTES;
/// What an allocation costs beyond its contents, with the counts of an `Arc`.
const OVERHEAD: usize = 32;

pub(super) fn change(change: &Arc<Change>) -> Arc<Change> {
    let is_wide = |row: &Row| row.size() > TRACE_ROW_BYTES;
    let cut = |row: &Row| match is_wide(row) {
        true => row.cut_to(TRACE_ROW_BYTES),
        false => row.clone(),
    };
    let rows = match &change.rows {
        Rows::One { old, new } if old.iter().chain(new).any(is_wide) => {
            Rows::One { old: old.as_ref().map(cut), new: new.as_ref().map(cut) }
        }
        Rows::One { .. } => return Arc::clone(change),
        Rows::Statement { count, .. } => {
            Rows::Statement { count: *count, old: Vec::new(), new: Vec::new() }
        }
        Rows::Match(_) => Rows::Match(Vec::new()),
    };
    let (table, provenance) = (Arc::clone(&change.table), change.provenance.clone());
    Arc::new(Change { table, provenance, rows, ..**change })
}

/// Gives the entry's size.
pub(super) fn entry(entry: &mut Entry) -> usize {
    if let Subject::Event(event) = &entry.subject
        && weigh(event, TRAIL_BYTES).is_none_or(|it| event.change.is_some() && it > TRACE_ROW_BYTES)
    {
        entry.subject =
            if event.change.is_some() { Subject::copy_of(event) } else { Subject::None };
    }
    let of_subject = match &mut entry.subject {
        Subject::None => 0,
        Subject::Event(event) => weigh(event, TRAIL_BYTES).unwrap_or(0),
        Subject::Row { change, notes, .. } => {
            *change = self::change(change);
            let long = notes.iter_mut().filter(|note| length(note) > TRACE_ROW_BYTES);
            long.for_each(|note| *note = Err(TOO_LONG.into()));
            size_of_change(change) + size_of_notes(notes)
        }
    };
    let of_fact = match &mut entry.fact {
        Fact::Refused { trail, .. } => {
            let size = trail.as_ref().and_then(|trail| weigh_trail(trail, TRAIL_BYTES));
            trail.take_if(|_| size.is_none());
            size.unwrap_or(0)
        }
        Fact::Listed { message, .. } => message.len(),
        _ => 0,
    };
    // Its queue may be half empty.
    let bytes = 2 * size_of::<Entry>() + entry.key.bytes().len() + of_subject + of_fact;
    entry.bytes = bytes.try_into().unwrap_or(u32::MAX);
    entry.bytes as usize
}

pub(super) fn size_of_change(change: &Change) -> usize {
    let size = |row: &Row| {
        let columns = &row.layout().columns;
        // A row that was cut has a layout of its own.
        let is_cut = columns.iter().any(|column| column.name.ends_with(CUT));
        OVERHEAD + row.size() + columns.len() * if is_cut { 256 } else { 8 }
    };
    let rows = match &change.rows {
        Rows::One { old, new } => old.iter().chain(new).map(size).sum(),
        Rows::Statement { old, new, .. } if old.is_empty() && new.is_empty() => 0,
        Rows::Statement { .. } => TRAIL_BYTES,
        Rows::Match(rows) => rows.iter().map(|(_, inner)| size_of_change(inner)).sum(),
    };
    OVERHEAD + size_of::<Change>() + rows
}

fn length(note: &Computed<'_>) -> usize {
    match note {
        Ok(Value::Text(text)) | Err(text) => text.len(),
        Ok(_) => 0,
    }
}

fn size_of_notes(notes: &Notes) -> usize {
    notes.iter().map(|note| size_of_val(note) + length(note)).sum()
}

/// An event's size, unless it is over `most`.
fn weigh(event: &Event, most: usize) -> Option<usize> {
    let of_change = event.change.as_deref().map_or(0, size_of_change);
    let of_details = event.details.as_deref().map_or(0, |it| OVERHEAD + size_of_val(it));
    let own = OVERHEAD + size_of::<Event>() + of_details + size_of_notes(&event.notes) + of_change;
    Some(own + weigh_trail(&event.inner, most.checked_sub(own)?)?)
}

fn weigh_trail(trail: &Trail, most: usize) -> Option<usize> {
    trail.iter().try_fold(0, |sum, event| Some(sum + weigh(event, most - sum)?))
}
