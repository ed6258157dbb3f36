//! The events that a detector holds and has yet to judge. They are part of its stored state.

use super::item::{Item, Outcome};
use super::tell::item_of;
use super::words;
use crate::detect::Detector;
use crate::detect::compute::Arrival;
use crate::detect::event::Event;
use crate::time::{Duration, Time, rfc3339};

impl Detector {
    /// Its waiting events, in the order in which they will be judged.
    pub fn waiting(&self) -> impl DoubleEndedIterator<Item = Item> {
        let (plan, lateness) = (&*self.plan, self.plan.options.lateness);
        let event = |row: &Arrival, time| Some(row.event(row.steps.iter().next()?, 0, time));
        let item = move |event: &Event, until: Option<Time>, why: String| {
            let at = event.change.as_ref().map_or(event.time, |change| change.written);
            let mut item = Item { until, ..item_of(plan, event, at) };
            item.say(Some(Outcome::Waiting), &format!("{} {why}", words::event(plan, event)));
            item
        };
        let held = self.held.iter().filter_map(move |((turn, _), (step, found))| {
            let why = format!("completed {}, which waits for its turn", plan.steps[*step].name);
            Some(item(found.trail.iter().next()?, Some(*turn), why))
        });
        let sorted = self.reorder.iter().flat_map(move |reorder| {
            reorder.waiting.iter().filter_map(move |((time, _), row)| {
                let is_ahead = *time > row.change.written;
                let until = reorder.reached_at(*time, lateness).filter(|_| !is_ahead);
                let until = until.unwrap_or(time + lateness);
                let why = format!(
                    "is dated {}, and waits for {}lateness ({}) in case an earlier event is still \
                     on its way. If no other row comes, it is judged at {}",
                    rfc3339(*time),
                    if is_ahead { "that moment and then for " } else { "" },
                    Duration(lateness),
                    rfc3339(until)
                );
                Some(item(&event(row, *time)?, Some(until), why))
            })
        });
        let deferred = self.deferred.rows.iter().filter_map(move |((time, _), row)| {
            let why = "waits, as the rule stands still until a transaction ends or a table is read";
            Some(item(&event(row, *time)?, None, why.into()))
        });
        held.chain(sorted).chain(deferred)
    }
}
