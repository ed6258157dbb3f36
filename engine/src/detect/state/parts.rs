//! The changes and events of one blob. Each is made when a record first refers to it, as a later
//! checkpoint may have replaced most records.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::StateError::{self, Damaged};
use super::format;
use crate::change::{Change, Circumstances, Provenance, Rows, Writer};
use crate::detect::compute::{self, Arrival};
use crate::detect::event::{Event, Notes, Trail};
use crate::plan::{Plan, StepId};
use crate::row::{Layout, Row};

pub(super) type Read<T> = Result<T, StateError>;

/// Events that several blobs hold are shared again, by step and position.
pub(super) type Known = HashMap<(StepId, u64), Weak<Event>>;

pub(super) struct Parts<'b, 't> {
    plan: &'b Plan,
    layouts: Vec<Arc<Layout>>,
    changes: Vec<(&'b format::Change<'t>, OnceCell<Arc<Change>>)>,
    events: &'b [format::Event],
    writers: &'b BTreeMap<usize, Arc<Writer>>,
    known: RefCell<&'b mut Known>,
    /// That of the last change, which the next is likely to share.
    provenance: RefCell<Provenance>,
}

impl<'b, 't> Parts<'b, 't> {
    pub fn new(
        plan: &'b Plan,
        (layouts, changes, events): (Vec<Layout>, &'b [format::Change<'t>], &'b [format::Event]),
        writers: &'b BTreeMap<usize, Arc<Writer>>,
        known: &'b mut Known,
    ) -> Self {
        Parts {
            plan,
            layouts: layouts.into_iter().map(Arc::new).collect(),
            changes: changes.iter().map(|stored| (stored, OnceCell::new())).collect(),
            events,
            writers,
            known: known.into(),
            provenance: RefCell::default(),
        }
    }

    pub fn layout(&self, place: usize) -> Read<&Arc<Layout>> {
        self.layouts.get(place).ok_or(Damaged)
    }

    pub fn row(&self, (layout, fields): &format::Row<impl AsRef<str>>) -> Read<Row> {
        let layout = Arc::clone(self.layout(*layout)?);
        Row::from_fields(layout, fields.iter().map(Option::as_ref)).map_err(|_| Damaged)
    }

    pub fn change(&self, place: usize) -> Read<Arc<Change>> {
        let (stored, made) = self.changes.get(place).ok_or(Damaged)?;
        if let Some(change) = made.get() {
            return Ok(Arc::clone(change));
        }
        let format::Change { table, op, written, stamp, depth, statement, ref old, ref new } =
            **stored;
        let [mut old, mut new] = [old, new].map(|rows| rows.iter().map(|it| self.row(it)));
        let rows = match statement {
            Some(count) => Rows::Statement {
                count,
                old: old.collect::<Read<_>>()?,
                new: new.collect::<Read<_>>()?,
            },
            None => Rows::One { old: old.next().transpose()?, new: new.next().transpose()? },
        };
        let shared = self.plan.tables.iter().find(|watched| *watched.name == *table);
        let table = shared.map_or_else(|| table.into(), |watched| watched.name.clone());
        let writer = self.writers.get(&place).cloned();
        let provenance = self.provenance.borrow().with(Circumstances { delay: 0, stamp, writer });
        self.provenance.replace(provenance.clone());
        let change = Change { table, op, written, depth, provenance, rows };
        Ok(Arc::clone(made.get_or_init(|| Arc::new(change))))
    }

    pub fn event(&self, place: usize) -> Read<Arc<Event>> {
        let format::Event { step, position, time, began, change, ref inner, ref notes, uncertain } =
            *self.events.get(place).ok_or(Damaged)?;
        if let Some(event) = self.known.borrow().get(&(step, position)).and_then(Weak::upgrade) {
            return Ok(event);
        }
        if inner.iter().any(|earlier| *earlier >= place) {
            return Err(Damaged);
        }
        let change = change.map(|place| self.change(place)).transpose()?;
        let (inner, notes) = (self.trail(inner)?, self.notes(step, notes)?);
        let mut event = Event::new(step, position, time, change, notes);
        if began != event.began() || inner.iter().next().is_some() || uncertain.is_some() {
            (event.start, event.inner) = (Some(began), inner);
            event.uncertain = uncertain.map(Box::new);
        }
        let event = Arc::new(event);
        self.known.borrow_mut().insert((step, position), Arc::downgrade(&event));
        Ok(event)
    }

    pub fn arrival(&self, (place, steps): format::Arrival) -> Read<Arrival> {
        let notes = steps.iter().map(|(step, notes)| Ok((*step, self.notes(*step, notes)?)));
        let notes = notes.collect::<Read<_>>()?;
        let steps = steps.iter().map(|(step, _)| *step).collect();
        Ok(Arrival { change: self.change(place)?, steps, notes })
    }

    pub fn trail(&self, places: &[usize]) -> Read<Trail> {
        let add = |trail: Trail, place: &usize| Ok(trail.with(self.event(*place)?));
        places.iter().try_fold(Trail::default(), add)
    }

    /// Notes go by their ids, as an edit may have added, removed or moved some.
    fn notes(&self, step: StepId, stored: &format::Notes) -> Read<Notes> {
        let notes = self.plan.steps.get(step).ok_or(Damaged)?.notes.iter().map(|note| match stored
            .iter()
            .find(|(id, _)| *id == note.id)
        {
            Some((_, Ok(text))) => compute::read(note, text.as_deref()),
            Some((_, Err(error))) => Err(error.clone().into()),
            None => Err("this event was read before the rule asked for that value".into()),
        });
        Ok(notes.collect())
    }
}
