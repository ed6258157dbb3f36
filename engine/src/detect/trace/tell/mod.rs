//! Puts each turn's facts into words, with an item for each key that it touched.

mod matches;

use std::sync::Arc;

use foldhash::HashMap;
use ulid::Ulid;

use super::item::{Failure, Item, Outcome};
use super::words::{self, because, failing, names};
use crate::change::Change;
use crate::detect::compute::sees;
use crate::detect::eval::Env;
use crate::detect::event::{Event, Trail};
use crate::detect::fact::{Edge, Entry, Fact, Facts, Progress};
use crate::detect::json::{Part, key_json, key_of, parts};
use crate::detect::life::Reason;
use crate::plan::{AlertEvent, Expr, Plan, Source, StepId, Steps};
use crate::syntax::join;
use crate::time::{Duration, Time, rfc3339};
use crate::value::key::Key;

/// Tells of turns in their order.
#[derive(Default)]
pub struct Teller {
    /// What last became of a partial match of each matcher and key.
    last: HashMap<(usize, Key), Progress>,
    is_replay: bool,
}

/// The item of one key while it is told.
struct Telling<'t> {
    plan: &'t Plan,
    key: &'t Key,
    entries: &'t [&'t Entry],
    /// What its turn followed from, unless that is a deadline.
    cause: Option<Arc<Event>>,
    /// The steps whose verdicts have been told. Two steps may have one name.
    judged: Steps,
    item: Item,
}

/// The row or time event that a turn followed from.
pub(super) fn cause(turn: &[&Entry]) -> Option<Arc<Event>> {
    let is_verdict = |fact: &Fact| {
        use Fact::*;
        matches!(fact, Met | Failed | Listed { .. } | Timer { .. } | Gone(_))
    };
    let event = turn.first().filter(|first| is_verdict(&first.fact))?.subject.event()?;
    (event.change.is_some() || event.inner.iter().next().is_none()).then_some(event)
}

/// The item of a row that failed the plain parts of all its steps. If it `had_no_fact` it must
/// have, even where what it failed on was not kept.
pub(super) fn passed_over(plan: &Plan, change: &Arc<Change>, had_no_fact: bool) -> Option<Item> {
    let steps = Vec::from_iter((0..plan.steps.len()).filter(|step| sees(plan, *step, change)));
    let first = steps.first().filter(|_| steps.iter().all(|step| plan.is_told_by_rows(*step)))?;
    let event = Event::new(*first, 0, change.written, Some(change.clone()), Vec::new());
    let key = Key::default();
    let mut telling = Telling::new(plan, (&key, &[]), Some(event.into()), change.written);
    let failed = telling.tell_plain_failures(true);
    let is_sure = had_no_fact || telling.item.failed.iter().all(|it| it.part.error.is_none());
    (is_sure && failed == steps.len()).then_some(telling.item)
}

impl Teller {
    /// The items of a detector's output, oldest first.
    pub fn facts(&mut self, plan: &Plan, facts: &Facts) -> Vec<Item> {
        self.is_replay = facts.is_replay;
        let entries = Vec::from_iter(&facts.entries);
        let turns = entries.chunk_by(|_, next| !next.begins_turn);
        turns.flat_map(|turn| self.turn(plan, turn)).collect()
    }

    /// What can be said of a row with no word on when it came, or on what came before it.
    pub fn alone(plan: &Plan, change: &Arc<Change>) -> Option<Item> {
        let steps = Steps::from_iter((0..plan.steps.len()).filter(|it| sees(plan, *it, change)));
        let first = steps.iter().next()?;
        let event = Event::new(first, 0, change.written, Some(change.clone()), Vec::new());
        let key = Key::default();
        let mut telling = Telling::new(plan, (&key, &[]), Some(event.into()), change.written);
        telling.tell_plain_failures(true);
        let rest = steps - telling.judged;
        if rest.iter().filter(|step| telling.tell_alone(*step, change)).count() > 0 {
            telling.item.outcomes = vec![Outcome::Noted];
        }
        if plan.steps[first].key.iter().any(|(_, part)| reads_a_note(&part.expr)) {
            telling.item.key = None;
        }
        Some(telling.item)
    }

    pub(super) fn turn(&mut self, plan: &Plan, turn: &[&Entry]) -> Vec<Item> {
        let (mut places, mut groups) = (HashMap::default(), Vec::<(Key, Vec<&Entry>)>::new());
        for entry in turn {
            let key = own_key(plan, entry).unwrap_or_else(|| entry.key.clone());
            let place = *places.entry(key.clone()).or_insert(groups.len());
            groups.extend((place == groups.len()).then(|| (key, Vec::new())));
            groups[place].1.push(entry);
        }
        let of_turn = cause(turn);
        let item = |(key, entries): &(Key, Vec<&Entry>)| {
            let cause = of_turn.as_ref().map(|it| cause(entries).unwrap_or_else(|| it.clone()));
            let mut telling = Telling::new(plan, (key, entries), cause, turn[0].at);
            telling.tell(&mut self.last, self.is_replay);
            telling.item
        };
        groups.iter().map(item).collect()
    }
}

fn reads_a_note(expr: &Expr) -> bool {
    matches!(expr, Expr::Note { .. }) || expr.parts().into_iter().any(reads_a_note)
}

/// The key of an entry whose detector had no need of it.
fn own_key(plan: &Plan, entry: &Entry) -> Option<Key> {
    let lacks = matches!(
        entry.fact,
        Fact::Failed | Fact::Listed { .. } | Fact::Timer { .. } | Fact::Gone(_)
    );
    let event = Some(&entry.subject).filter(|_| lacks && entry.key.is_empty())?.event()?;
    Env::of(plan, &event).key(plan.steps[event.step].key.iter().map(|(_, part)| part)).ok()
}

/// An item about an event, with nothing said yet.
pub(super) fn item_of(plan: &Plan, event: &Event, at: Time) -> Item {
    let row = words::row(plan, event);
    let is_keyless = plan.steps.iter().all(|step| step.key.is_empty());
    let id = row.as_ref().filter(|_| is_keyless).map(|row| words::primary_key(plan, event, row));
    let id = id.map(|id| Vec::from_iter(id.into_iter().map(|(_, value)| value.clone())));
    let aliases = Vec::from_iter(id);
    Item { at, key: Some(key_of(plan, event)), aliases, event: row, ..Item::default() }
}

impl<'t> Telling<'t> {
    fn new(
        plan: &'t Plan,
        (key, entries): (&'t Key, &'t [&'t Entry]),
        cause: Option<Arc<Event>>,
        at: Time,
    ) -> Self {
        let event = cause.clone().or_else(|| entries.iter().find_map(|it| it.subject.event()));
        let mut item = event.as_ref().map_or_else(Item::default, |it| item_of(plan, it, at));
        let has_key = |event: &Arc<Event>| {
            let parts = plan.steps[event.step].key.iter().map(|(_, part)| part);
            event.change.is_some() && Env::of(plan, event).key(parts).is_ok_and(|own| own == *key)
        };
        if !entries.is_empty() && !event.as_ref().is_some_and(has_key) {
            item.key = Some(key_values(plan, key, entries));
        }
        Telling { plan, key, entries, cause, judged: Steps::NONE, item: Item { at, ..item } }
    }

    /// What to call the turn's cause: by name the first time.
    fn actor(&self) -> String {
        match &self.cause {
            Some(cause) if self.item.sentence.is_empty() => words::event(self.plan, cause),
            Some(_) => "it".into(),
            None => "a change".into(),
        }
    }

    /// The same for an event of some steps, which may be derived ones.
    fn actor_of(&self, steps: Steps) -> String {
        let is_derived = |step: StepId| {
            matches!(self.plan.steps[step].source, Source::Derived { .. } | Source::Intervals)
        };
        match steps.iter().all(is_derived) {
            true => format!("the event {}", names(self.plan, steps, "and")),
            false => self.actor(),
        }
    }

    fn has(&self, test: impl Fn(&Fact) -> bool) -> bool {
        self.entries.iter().any(|entry| test(&entry.fact))
    }

    fn tell(&mut self, last: &mut HashMap<(usize, Key), Progress>, is_replay: bool) {
        let met = self.entries.iter().filter(|entry| matches!(entry.fact, Fact::Met));
        let met = Steps::from_iter(met.filter_map(|it| Some(it.subject.event()?.step)));
        self.judged = met;
        self.item.met = met.iter().map(|step| self.plan.steps[step].name.clone()).collect();
        if !met.is_empty() && !self.has(|fact| matches!(fact, Fact::Reading { .. })) {
            let sentence = format!("{} met {}", self.actor(), self.condition_of(met));
            self.item.say(None, &sentence);
        }
        for entry in self.entries {
            if let Some((outcome, sentence)) = self.of_fact(entry, last) {
                self.item.say(Some(outcome), &sentence);
            }
        }
        self.tell_firings(is_replay);
        self.tell_plain_failures(self.item.outcome() >= Outcome::Unmatched);
        let subject = self.entries.iter().find_map(|entry| entry.subject.event());
        if let Some(event) = subject.filter(|it| self.cause.is_none() && it.change.is_some()) {
            self.item.say(None, &format!("the last event was {}", words::event(self.plan, &event)));
        }
    }

    fn condition_of(&self, steps: Steps) -> String {
        match self.plan.steps.len() {
            1 => "the rule's condition".into(),
            _ if self.plan.is_alert() => "the alert's condition".into(),
            _ => format!("the condition of {}", names(self.plan, steps, "and of")),
        }
    }

    /// Lists parts that failed, and gives them in words.
    fn fail(&mut self, step: Option<StepId>, parts: Vec<Part>) -> String {
        self.judged |= Steps::from_iter(step);
        let (reason, step) = (because(&parts), step.map(|it| self.plan.steps[it].name.clone()));
        self.item.failed.extend(parts.into_iter().map(|part| Failure { step: step.clone(), part }));
        reason
    }

    /// Lists the steps that the row alone shows it to have failed. Gives how many those are.
    fn tell_plain_failures(&mut self, is_aloud: bool) -> usize {
        let (plan, mut failed) = (self.plan, 0);
        let Some((change, time)) =
            self.cause.as_ref().and_then(|it| Some((it.change.clone()?, it.stated())))
        else {
            return 0;
        };
        for (id, step) in plan.steps.iter().enumerate() {
            let has_own_fact = !self.entries.is_empty() && !plan.is_told_by_rows(id);
            if self.judged.has(id) || has_own_fact || !sees(plan, id, &change) {
                continue;
            }
            let event = Event::new(id, 0, time, Some(change.clone()), Vec::new());
            let parts = failing(parts(plan, Env::of(plan, &event), &step.conditions[..step.plain]));
            // With facts about the row, a step that cannot be judged again may have passed.
            if parts.first().is_none_or(|it| it.error.is_some() && !self.entries.is_empty()) {
                continue;
            }
            failed += 1;
            self.item.aliases.push(key_of(plan, &event));
            let (condition, reason) =
                (self.condition_of(Steps::of(id)), self.fail(Some(id), parts));
            if is_aloud {
                let sentence = format!("{} did not meet {condition}{reason}", self.actor());
                self.item.say(Some(Outcome::Failed), &sentence);
            }
        }
        failed
    }

    /// For a step whose plain parts hold. Gives whether the row may have met all of its condition.
    fn tell_alone(&mut self, id: StepId, change: &Arc<Change>) -> bool {
        let (plan, it) = (self.plan, self.actor());
        let (step, condition) = (&plan.steps[id], self.condition_of(Steps::of(id)));
        let event = Event::new(id, 0, change.written, Some(change.clone()), Vec::new());
        let needs_more = |expr: &Expr| matches!(expr, Expr::Note { .. } | Expr::Now);
        let held = plan.holds(id).into_iter().flat_map(|holds| &holds.condition);
        let (open, plain): (Vec<_>, Vec<_>) = held.partition(|part| part.expr.has(&needs_more));
        let judge = |part| parts(plan, Env::of(plan, &event), std::slice::from_ref(part));
        let failed = failing(plain.into_iter().flat_map(judge).collect());
        if !failed.is_empty() {
            let reason = self.fail(Some(id), failed);
            self.item.say(Some(Outcome::Failed), &format!("{it} did not meet {condition}{reason}"));
            return false;
        }
        let open = step.conditions[step.plain..].iter().chain(&step.checks).chain(open);
        let sentence = match &*join(open.map(|part| format!("`{}`", part.text)), " and ") {
            "" => format!("{it} met {condition}"),
            open => format!("{it} is not enough to tell {condition}, as {open} depends on more"),
        };
        self.item.say(None, &sentence);
        true
    }

    fn of_fact(
        &mut self,
        entry: &Entry,
        last: &mut HashMap<(usize, Key), Progress>,
    ) -> Option<(Outcome, String)> {
        let (plan, it, event) = (self.plan, self.actor(), entry.subject.event());
        Some(match &entry.fact {
            Fact::Met | Fact::Fired { .. } => return None,
            Fact::Failed => (Outcome::Failed, self.of_failure(event)),
            Fact::Listed { is_late: true, message } => {
                (Outcome::Late, format!("{it} was set aside, as {message}"))
            }
            Fact::Listed { message, .. } => {
                (Outcome::Error, format!("{it} met an error: {message}"))
            }
            Fact::Timer { moment, was_set, is_set } => of_timer(&it, *moment, [*was_set, *is_set]),
            Fact::Reading { holds, is_new, was_pending, open } => {
                let event = event?;
                let (outcome, sentence) = self.of_reading(&event, (*holds, *is_new), *open);
                (outcome, sentence + &self.of_alert(&event, (*holds, *was_pending), *open))
            }
            Fact::Superseded => (Outcome::Noted, "its key has a later row, which counts".into()),
            Fact::Gone([false, _]) if self.has(|it| matches!(it, Fact::Gone([true, _]))) => {
                return None;
            }
            Fact::Gone(open) => self.of_edge(format!("{it} took a row away"), *open),
            Fact::Bound(step, open) => {
                self.of_edge(format!("{} was a bound", self.actor_of(Steps::of(*step))), *open)
            }
            Fact::IntervalDropped => {
                (Outcome::Dropped, "the oldest interval was dropped at max_partial".into())
            }
            Fact::Gate([false, true]) => (Outcome::Opened, "the pattern became valid".into()),
            Fact::Gate([true, false]) => (Outcome::Closed, "the pattern ceased to be valid".into()),
            Fact::Gate([_, true]) => (Outcome::Noted, "the pattern stayed valid".into()),
            Fact::Gate(_) => (Outcome::Noted, "the pattern was not valid, and stayed so".into()),
            Fact::Invalid => (Outcome::Unmatched, format!("{it} came outside the time of VALID")),
            Fact::Uncounted(step, nth) => {
                let step = names(plan, Steps::of(*step), "");
                (
                    Outcome::Unmatched,
                    format!("that was occurrence {nth} of {step}, which the rule leaves out"),
                )
            }
            Fact::Unwanted { matcher, steps, open } => {
                let last = last.get(&(*matcher, self.key.clone()));
                (Outcome::Unmatched, self.of_unwanted(*matcher, *steps, *open, last)?)
            }
            Fact::Refused { check, trail, now } => {
                (Outcome::Unmatched, self.of_refusal(*check, (event, trail.as_ref()), *now))
            }
            Fact::Partial(progress) => {
                last.insert((progress.matcher, self.key.clone()), *progress);
                self.of_progress(progress)
            }
            Fact::Unfired(why) => (Outcome::Completed, format!("the match did not fire, as {why}")),
        })
    }

    fn of_failure(&mut self, event: Option<Arc<Event>>) -> String {
        let Some(event) = event else { return "a derived event did not meet its condition".into() };
        let (step, env) = (&self.plan.steps[event.step], Env::of(self.plan, &event));
        // What later parts read may not have been worked out once an earlier one had failed.
        let tiers = [step.plain, step.windowless, step.conditions.len()].into_iter();
        let mut tiers = tiers.map(|end| parts(self.plan, env, &step.conditions[..end]));
        let tier = tiers.find(|parts| parts.iter().any(|part| part.result != Some(true)));
        let reason = self.fail(Some(event.step), failing(tier.unwrap_or_default()));
        let steps = Steps::of(event.step);
        format!("{} did not meet {}{reason}", self.actor_of(steps), self.condition_of(steps))
    }

    fn of_reading(
        &mut self,
        event: &Event,
        (holds, is_new): (bool, bool),
        open: Edge,
    ) -> (Outcome, String) {
        let condition =
            self.plan.holds(event.step).filter(|_| !holds).map_or(&[][..], |it| &it.condition);
        let failed = failing(parts(self.plan, Env::of(self.plan, event), condition));
        let reason = self.fail(Some(event.step), failed);
        let it = if is_new { self.actor() } else { "judged again, the key's latest row".into() };
        let (verb, condition) =
            (if holds { "met" } else { "did not meet" }, self.condition_of(Steps::of(event.step)));
        match self.of_edge(format!("{it} {verb} {condition}{reason}"), open) {
            (Outcome::Noted, sentence) if !holds => (Outcome::Failed, sentence),
            other => other,
        }
    }

    /// What `FOR` and `UNTIL` add to the sentence on a reading.
    fn of_alert(&self, event: &Event, (holds, was_pending): (bool, bool), open: Edge) -> String {
        let (plan, lasts) = (self.plan, self.plan.lasts(event.step));
        let until = plan.holds(event.step).map_or(&[][..], |it| &it.until);
        match open {
            [false, true] if plan.is_alert() && lasts > 0 => {
                format!(", which fires once it has held for {}", Duration(lasts))
            }
            [true, false] if was_pending => " while it was pending, so it did not fire".into(),
            [true, true] if !holds && !was_pending && !until.is_empty() => {
                let failed = failing(parts(plan, Env::of(plan, event), until));
                format!(", as UNTIL did not hold{}", because(&failed))
            }
            _ => String::new(),
        }
    }

    fn of_edge(&self, start: String, open: Edge) -> (Outcome, String) {
        let what = if self.plan.is_alert() { "alert" } else { "interval" };
        match open {
            [false, true] => (Outcome::Opened, format!("{start}. That began an {what}")),
            [true, false] => (Outcome::Closed, format!("{start}. That ended the {what}")),
            [true, true] => (Outcome::Noted, format!("{start}. The {what} went on")),
            [false, false] => (Outcome::Noted, format!("{start}. No {what} was open")),
        }
    }

    fn tell_firings(&mut self, is_replay: bool) {
        let fired = if is_replay { "would have fired" } else { "fired" };
        let mut sentences = Vec::new();
        for entry in self.entries {
            let Fact::Fired { id, occasion, reason } = entry.fact else { continue };
            self.item.fired += 1;
            self.item.firings.extend(id.map(|id| Ulid::from_bytes(id).to_string()));
            sentences.extend(occasion.map(|(event, _)| {
                match (event, reason) {
                    (AlertEvent::Fired, _) => return format!("the alert {fired}"),
                    (AlertEvent::Reminded, _) => "the alert was due for a reminder",
                    (AlertEvent::Escalated, _) => "the alert was escalated",
                    (_, Some(Reason::RowGone)) => "the alert resolved, as its row had gone",
                    (_, Some(Reason::Recovered)) => "the alert resolved, as its key had recovered",
                    _ => "the alert was cut short",
                }
                .to_string()
            }));
        }
        match self.item.fired {
            1 if sentences.is_empty() => sentences.push(format!("the rule {fired}")),
            times @ 2.. if sentences.is_empty() => {
                sentences.push(format!("the rule {fired} {times} times"))
            }
            _ => {}
        }
        sentences.iter().for_each(|sentence| self.item.say(Some(Outcome::Fired), sentence));
    }
}

fn of_timer(it: &str, moment: Option<Time>, [was_set, is_set]: Edge) -> (Outcome, String) {
    match moment.map(rfc3339) {
        Some(at) if is_set => (Outcome::Scheduled, format!("{it} was set to fall due at {at}")),
        Some(at) => (Outcome::Noted, format!("{it} kept its moment, {at}, which was past")),
        None if was_set => {
            (Outcome::Noted, format!("{it} went or lost its moment, and will not fall due"))
        }
        None => (Outcome::Noted, format!("{it} had no moment to fall due at")),
    }
}

/// The values of a key that no row of its item has.
fn key_values(plan: &Plan, key: &Key, entries: &[&Entry]) -> Vec<serde_json::Value> {
    let matcher = entries.iter().find_map(|entry| match entry.fact {
        Fact::Partial(Progress { matcher, .. }) | Fact::Unwanted { matcher, .. } => Some(matcher),
        _ => None,
    });
    let matcher = plan.matchers.get(matcher.unwrap_or(plan.matchers.len().saturating_sub(1)));
    matcher.map_or(Vec::new(), |matcher| key_json(plan, matcher, Trail::EMPTY, key))
}
