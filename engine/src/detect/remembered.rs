//! What `PREV` and `E{3}` remember of each key. No time ends that, so past `max_partial` keys the
//! one that has been silent for longest is forgotten.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::event::Event;
use super::least::least;
use super::output::Output;
use super::tracked::Tracked;
use crate::plan::{NoteKind, Plan, StepId, Window};
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;
use crate::zone::Zone;

/// One pass over the keys finds this share of them to forget next.
const FORGOTTEN_NEXT: usize = 16;

#[derive(Default)]
pub(super) struct Remembered {
    /// Each key's [`Memo`], encoded, as there are millions.
    pub by_key: Tracked<Key, Box<[u8]>>,
    /// What a part can be of: a step's note, or its count.
    slots: Vec<(StepId, Option<usize>)>,
    /// The number of the last use.
    uses: u64,
    /// Keys that have been silent for longest, each after its last use then. The next to go is last.
    silent: Vec<(u64, Key)>,
    buffer: Vec<u8>,
}

/// It is stored, so its form is fixed.
#[derive(Default, Serialize, Deserialize)]
struct Memo {
    used: u64,
    parts: SmallVec<[Part; 2]>,
}

#[derive(Default, Serialize, Deserialize)]
struct Part {
    slot: usize,
    /// Of occurrences, or of values.
    count: u32,
    /// The time of the last value. Times are kept only where events are sorted.
    newest: Time,
    /// Each an [`Entry`], oldest first.
    values: SmallVec<[u8; 32]>,
}

type Entry<'e> = (Time, Option<&'e str>);

impl Memo {
    fn of(bytes: &[u8]) -> Option<Memo> {
        postcard::from_bytes(bytes).ok()
    }

    fn part(&mut self, slot: usize) -> &mut Part {
        let at = self.parts.iter().position(|part| part.slot == slot).unwrap_or_else(|| {
            self.parts.push(Part { slot, ..Part::default() });
            self.parts.len() - 1
        });
        &mut self.parts[at]
    }
}

fn last_use(memo: &[u8]) -> u64 {
    postcard::from_bytes(memo).unwrap_or(0)
}

impl Part {
    fn push(&mut self, entry: Entry<'_>) {
        (self.count, self.newest) = (self.count + 1, entry.0);
        // Writing to memory cannot fail.
        self.values =
            postcard::to_extend(&entry, std::mem::take(&mut self.values)).unwrap_or_default();
    }

    /// Keeps the newest `count` values, and gives what `read` makes of the last that goes.
    fn keep<T>(&mut self, count: usize, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let (mut rest, mut gone) = (&self.values[..], None);
        while self.count as usize > count {
            ((_, gone), rest) = postcard::take_from_bytes::<Entry<'_>>(rest).ok()?;
            self.count -= 1;
        }
        let (value, length) = (gone.and_then(read), self.values.len() - rest.len());
        self.values.drain(..length);
        value
    }

    /// Drops the values that are later than `time`.
    fn cut_after(&mut self, time: Time) {
        let values = std::mem::take(&mut self.values);
        let mut rest = &values[..];
        self.count = 0;
        while let Ok((entry, more)) = postcard::take_from_bytes::<Entry<'_>>(rest)
            && entry.0 <= time
        {
            self.push(entry);
            rest = more;
        }
    }
}

impl Remembered {
    pub fn new(plan: &Plan) -> Remembered {
        let slots = plan.steps.iter().enumerate().flat_map(|(step, spec)| {
            let previous = spec.windows().filter(|(_, it)| matches!(it, Window::Previous(..)));
            let is_counted = !spec.occurrences.is_empty() && plan.is_always_keyed(step);
            let notes = previous.map(|(note, _)| Some(note)).chain(is_counted.then_some(None));
            notes.map(move |note| (step, note))
        });
        Remembered { slots: slots.collect(), ..Remembered::default() }
    }

    /// That of one key alone, to try an event on.
    pub fn copy_of(&self, plan: &Plan, key: &Key) -> Remembered {
        let mut copy = Remembered::new(plan);
        copy.by_key.restore(key.clone(), self.by_key.get(key).cloned());
        copy
    }

    fn slot(&self, step: StepId, note: Option<usize>) -> Option<usize> {
        self.slots.iter().position(|slot| *slot == (step, note))
    }

    fn load(&self, key: &Key) -> Memo {
        self.by_key.get(key).and_then(|bytes| Memo::of(bytes)).unwrap_or_default()
    }

    /// `None` if nothing is left of it.
    fn encode(&mut self, mut memo: Memo) -> Option<Box<[u8]>> {
        memo.parts.retain(|part| part.count > 0);
        self.buffer.clear();
        self.buffer = postcard::to_extend(&memo, std::mem::take(&mut self.buffer)).ok()?;
        (!memo.parts.is_empty()).then(|| self.buffer[..].into())
    }

    fn store(&mut self, key: &Key, memo: Memo) {
        match self.encode(memo) {
            Some(bytes) => self.by_key.insert(key.clone(), bytes),
            None => drop(self.by_key.remove(key)),
        }
    }

    /// Stores what an event has made of its key, and forgets the keys that are too many.
    fn renew(&mut self, plan: &Plan, key: &Key, memo: Memo, output: &mut Output) {
        self.uses += 1;
        self.store(key, Memo { used: self.uses, ..memo });
        while self.by_key.len() > plan.options.max_partial {
            let Some((used, key)) = self.silent.pop() else {
                let all = self.by_key.iter().map(|(key, memo)| (last_use(memo), key));
                let next = least(all, self.by_key.len() / FORGOTTEN_NEXT + 1, |it| *it);
                self.silent =
                    next.iter().rev().map(|(used, key)| (*used, Key::clone(key))).collect();
                continue;
            };
            if self.by_key.get(&key).is_some_and(|memo| last_use(memo) == used) {
                self.by_key.remove(&key);
                output.dropped += 1;
            }
        }
    }

    /// Notes the values of `PREV` on an event, whose own values then join them.
    pub fn note_previous(
        &mut self,
        plan: &Plan,
        key: &Key,
        event: &mut Event,
        output: &mut Output,
    ) {
        let mut memo = None;
        for (slot, (step, note)) in self.slots.iter().enumerate() {
            let Some(note) = note.filter(|_| *step == event.step) else { continue };
            let NoteKind::Window(Window::Previous(input, back)) =
                &plan.steps[*step].notes[note].how
            else {
                continue;
            };
            let part = memo.get_or_insert_with(|| self.load(key)).part(slot);
            let mut time = 0;
            if plan.sorts_events() {
                // Only the rows that a rule started with can lie ahead, as when older ones are then loaded.
                let latest = event.time.saturating_add(plan.options.lateness);
                if part.newest > latest {
                    part.cut_after(latest);
                }
                time = if part.count > 0 { part.newest.max(event.time) } else { event.time };
            }
            let value = output.input(plan, note, input, event);
            part.push((time, value.into_text(&input.kind, Zone::UTC).as_deref()));
            let read =
                |text: &str| Value::parse(&input.kind, text, Zone::UTC).map(Value::into_owned);
            event.notes[note] = Ok(part.keep(*back, read).unwrap_or(Value::Null));
        }
        if let Some(memo) = memo {
            self.renew(plan, key, memo, output);
        }
    }

    /// Forgets what a step's `PREV`s have of one key, or of all.
    pub fn clear(&mut self, step: StepId, key: Option<&Key>) {
        let is_meant = |slot: &(StepId, Option<usize>)| slot.0 == step && slot.1.is_some();
        if !self.slots.iter().any(is_meant) {
            return;
        }
        let all = || self.by_key.keys().cloned().collect();
        for key in key.map_or_else(all, |key| vec![key.clone()]) {
            let mut memo = self.load(&key);
            memo.parts.retain(|part| !is_meant(&self.slots[part.slot]));
            self.store(&key, memo);
        }
    }

    /// Counts an occurrence, and gives its number. `None` if the step's events may have no key, as a
    /// matcher then counts them for all keys.
    pub fn count(
        &mut self,
        plan: &Plan,
        step: StepId,
        key: &Key,
        output: &mut Output,
    ) -> Option<u32> {
        let (slot, mut memo) = (self.slot(step, None)?, self.load(key));
        let count = memo.part(slot).count.saturating_add(1);
        memo.part(slot).count = count;
        self.renew(plan, key, memo, output);
        Some(count)
    }

    /// The number that [`count`](Self::count) gave last.
    pub fn counted(&self, step: StepId, key: &Key) -> Option<u32> {
        self.slot(step, None).map(|slot| self.load(key).part(slot).count)
    }

    /// What stored state calls each slot, so that it outlives edits.
    pub fn names(&self, plan: &Plan) -> Vec<(StepId, Option<String>)> {
        let name = |&(step, note): &(StepId, Option<usize>)| {
            (step, note.map(|note| plan.steps[step].notes[note].id.clone()))
        };
        self.slots.iter().map(name).collect()
    }

    /// Applies a stored memo, given what has become of each of its slots. `None` if it is damaged.
    pub fn restore(
        &mut self,
        key: Key,
        stored: Option<&[u8]>,
        slots: &[Option<usize>],
    ) -> Option<()> {
        let mut memo = stored.map_or(Some(Memo::default()), Memo::of)?;
        memo.parts.retain(|part| {
            let slot = slots.get(part.slot).copied().flatten();
            slot.inspect(|slot| part.slot = *slot).is_some()
        });
        self.uses = self.uses.max(memo.used);
        let bytes = self.encode(memo);
        self.by_key.restore(key, bytes);
        Some(())
    }

    /// Release 0.1.0 stored counts with their partitions. Gives whether this one is kept here.
    pub fn restore_count(&mut self, key: &Key, (step, count): (StepId, u32)) -> bool {
        let Some(slot) = self.slot(step, None) else { return false };
        self.restore_part(key, slot, |part| part.count = count);
        true
    }

    /// And it stored the values of `PREV` as those of a window.
    pub fn restore_values(
        &mut self,
        (slot, key): (usize, &Key),
        added: &[(Time, Option<String>)],
        keep: usize,
    ) {
        self.restore_part(key, slot, |part| {
            added.iter().for_each(|(time, text)| part.push((*time, text.as_deref())));
            part.keep(keep, |_| Some(()));
        });
    }

    fn restore_part(&mut self, key: &Key, slot: usize, change: impl FnOnce(&mut Part)) {
        let mut memo = self.load(key);
        change(memo.part(slot));
        let bytes = self.encode(memo);
        self.by_key.restore(key.clone(), bytes);
    }
}
