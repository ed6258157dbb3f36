//! The life cycle of an alert: pending, firing with its reminders and escalations, and resolved.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use ulid::Ulid;

use super::{GroupId, Intervals, Line, decide};
use crate::detect::Detector;
use crate::detect::event::{Event, Trail};
use crate::detect::fact::{Fact, Subject};
use crate::detect::json::key_of;
use crate::detect::life::{Alert, Life, Reason};
use crate::detect::output::Firing;
use crate::detect::tracked::Tracked;
use crate::plan::{self, AlertEvent, Occasion, Plan};
use crate::time::{Time, earliest};
use crate::value::Value;
use crate::value::key::Key;

#[derive(Default)]
pub(in crate::detect) struct Alerts {
    /// By key, and by whether it is over and has yet to say so.
    pub lives: Tracked<(Key, bool), Life<Arc<Event>>>,
    pub salt: u64,
    /// Whether actions could run when that was last looked at.
    pub was_free: bool,
}

impl Intervals {
    /// When time alone next does something to a key's alert.
    pub(super) fn next_event(&self, alert: &plan::Alert, key: &Key) -> Option<Time> {
        let life = self.alerts.lives.get(&(key.clone(), false))?;
        match (life.fired_at, life.told_at) {
            (None, _) => Some(self.fires_at(alert, life)),
            (_, None) => life.throttled_until,
            (_, Some(told_at)) => Some(told_at + earliest(life.delays(alert))?),
        }
    }

    fn fires_at(&self, alert: &plan::Alert, life: &Life<Arc<Event>>) -> Time {
        (life.since + alert.lasts).max(self.quiet_until.unwrap_or(Time::MIN))
    }
}

impl Detector {
    /// Takes a key through the end of an instant, or through a deadline.
    pub(super) fn decide_alert(&mut self, plan: &Plan, alert: &plan::Alert, id: &GroupId) {
        let (key, now) = (&id.1, self.clock);
        let mut group = self.intervals.take(plan, id);
        group.instant = None;
        let line = &mut group.lines[0];
        // What ends and begins in one instant goes on.
        let (next, closer) = (line.next.take(), line.closer.take());
        let closer = closer.filter(|_| next.is_none());
        line.open = line.open.take().or(next);
        if let Some((since, opener)) = line.open.take_if(|_| closer.is_some()).or(line.open.clone())
        {
            let known = self.intervals.alerts.lives.remove(&(key.clone(), false));
            let mut life = known.unwrap_or_else(|| self.new_life(key, since, opener));
            let latest = self.intervals.readings.get(life.row.step, key).map(|it| &it.event);
            life.row =
                Arc::clone(closer.as_ref().map(|(_, row)| row).or(latest).unwrap_or(&life.row));
            // One that ends at just its `FOR` has held for that long, but not one that was overdue.
            let fires_at = self.intervals.fires_at(alert, &life);
            let is_due = if closer.is_some() { fires_at == now } else { fires_at <= now };
            if life.fired_at.is_none() && is_due {
                life.fired_at = Some(now);
                self.tell(plan, key, &mut life, true);
            }
            match closer {
                Some((_, row)) => {
                    let is_gone = row.change.as_ref().is_some_and(|it| it.new_row().is_none());
                    self.resolve(
                        plan,
                        key,
                        life,
                        if is_gone { Reason::RowGone } else { Reason::Recovered },
                    );
                }
                None => {
                    self.go_on(plan, alert, key, &mut life);
                    self.output.alerts.insert(Ulid(life.id), Alert(life.clone()));
                    self.intervals.alerts.lives.insert((key.clone(), false), life);
                }
            }
        }
        self.intervals.put(plan, id, group);
    }

    fn new_life(&self, key: &Key, since: Time, row: Arc<Event>) -> Life<Arc<Event>> {
        let half = |half: u8| {
            u128::from(
                FixedState::with_seed(self.intervals.alerts.salt).hash_one((half, key, since)),
            )
        };
        let Ulid(id) =
            Ulid::from_parts((since / 1000).max(0).cast_unsigned(), half(0) << 64 | half(1));
        let (fired_at, told_at, throttled_until, end) = (None, None, None, None);
        Life { id, since, fired_at, told_at, throttled_until, reminded: 0, escalated: 0, end, row }
    }

    /// Has `fired` go out if nothing holds it back. The first time, it is recorded in any case.
    fn tell(&mut self, plan: &Plan, key: &Key, life: &mut Life<Arc<Event>>, is_first: bool) {
        let is_free = self.is_free(plan) && !self.is_silenced(|| key_of(plan, &life.row));
        let now = self.clock;
        life.throttled_until = plan.options.throttle.and_then(|throttle| {
            self.throttled.expire(now - throttle);
            self.throttled.since.get(key).map(|since| since + throttle)
        });
        if is_free && life.throttled_until.is_none() {
            life.told_at = Some(now);
            if plan.options.throttle.is_some() {
                self.throttled.start(key.clone(), now);
            }
        }
        if is_first || life.told_at.is_some() {
            self.emit_alert(plan, key, life, (AlertEvent::Fired, 0));
        }
    }

    /// Does what is due for an alert that is open.
    fn go_on(&mut self, plan: &Plan, alert: &plan::Alert, key: &Key, life: &mut Life<Arc<Event>>) {
        if life.fired_at.is_some() && life.told_at.is_none() {
            self.tell(plan, key, life, false);
        }
        let Some(age) = life.told_at.map(|told_at| self.clock - told_at) else { return };
        while let Some(delay) = life.delays(alert)[1].filter(|delay| *delay <= age) {
            life.escalated = delay;
            self.emit_alert(plan, key, life, (AlertEvent::Escalated, delay));
        }
        if let Some(period) = alert.reminds_every.filter(|_| life.delays(alert)[0] <= Some(age)) {
            // Of those that fell in downtime, only the last is sent.
            let downtime = self.ticks.missed_until.saturating_sub(self.clock).max(0);
            life.reminded = age.max((age + downtime) / period * period - 1);
            if life.reminded == age {
                self.emit_alert(plan, key, life, (AlertEvent::Reminded, 0));
            }
        }
    }

    fn resolve(&mut self, plan: &Plan, key: &Key, mut life: Life<Arc<Event>>, reason: Reason) {
        life.end = Some((self.clock, reason));
        self.output.alerts.insert(Ulid(life.id), Alert(life.clone()));
        if life.fired_at.is_some() {
            self.emit_alert(plan, key, &life, (AlertEvent::Resolved, 0));
        }
        if life.told_at.is_some() && self.is_paused {
            self.intervals.alerts.lives.insert((key.clone(), true), life);
        }
    }

    fn emit_alert(&mut self, plan: &Plan, key: &Key, life: &Life<Arc<Event>>, occasion: Occasion) {
        let (event, now) = (&plan.intervals[0], life.end.map_or(self.clock, |(end, _)| end));
        self.position += 2;
        let start = (life.since, life.row.clone());
        let mut interval =
            decide::interval(plan, &event.tracks[0], self.position - 1, now, Some(&start), None);
        interval.time = life.end.map_or(Time::MAX, |(end, _)| end);
        interval.notes = vec![Ok(Value::Text(Ulid(life.id).to_string().into()))];
        let mut whole = Event::new(event.step, self.position, now, None, Vec::new());
        whole.start = Some(interval.began());
        whole.inner = Trail::default().with(interval.into());
        let (seen, passed) = &mut self.output.steps[event.step];
        (*seen, *passed) = (*seen + 1, *passed + 1);
        let has_fired = occasion.0 == AlertEvent::Fired;
        let entry = self.output.facts.note(key, || {
            let (occasion, reason) = (Some(occasion), life.end.map(|(_, reason)| reason));
            (Subject::shared(&life.row), Fact::Fired { id: None, occasion, reason })
        });
        self.output.firings.push(Firing {
            entry,
            key: key.clone(),
            trail: Trail::default().with(whole.into()),
            end: now,
            at: self.clock,
            throttled: has_fired && life.throttled_until.is_some(),
            is_in_gap: has_fired && self.has_unread_gap(plan),
            is_silenced: self.is_silenced(|| key_of(plan, &life.row)),
            is_maybe: has_fired && self.is_in_doubt,
            alert: Some(Box::new((occasion, Alert(life.clone())))),
        });
    }

    /// Whether its table may have changed unseen, and has not been read since.
    fn has_unread_gap(&self, plan: &Plan) -> bool {
        let mut tables =
            self.gaps.iter().flat_map(|gaps| plan.tables.iter().map(move |it| (gaps, it)));
        tables.any(|(gaps, table)| gaps.since_reading(&table.name).next().is_some())
    }

    fn is_free(&self, plan: &Plan) -> bool {
        !self.is_paused && !self.has_unread_gap(plan)
    }

    /// When a pause, a gap or a silence has ended, says what it held back and still holds.
    pub(in crate::detect) fn tell_what_is_owed(&mut self, plan: &Plan) {
        let is_free = self.is_free(plan);
        if std::mem::replace(&mut self.intervals.alerts.was_free, is_free) || !is_free {
            return;
        }
        self.tell_of_ends(plan);
        let lives = self.intervals.alerts.lives.iter();
        let owed = lives.filter(|(_, life)| life.fired_at.is_some() && life.told_at.is_none());
        for id in Vec::from_iter(owed.map(|((key, _), _)| (0, key.clone()))) {
            let mut group = self.intervals.take(plan, &id);
            group.instant = Some(self.clock);
            self.intervals.put(plan, &id, group);
        }
    }

    fn tell_of_ends(&mut self, plan: &Plan) {
        self.begin_turn();
        let over = self.intervals.alerts.lives.keys().filter(|(_, is_over)| *is_over);
        for id in Vec::from_iter(over.cloned()) {
            if let Some(life) = self.intervals.alerts.lives.remove(&id) {
                self.emit_alert(plan, &id.0, &life, (AlertEvent::Resolved, 0));
            }
        }
    }

    pub(super) fn has_fired(&self, key: &Key) -> bool {
        self.intervals
            .alerts
            .lives
            .get(&(key.clone(), false))
            .is_some_and(|it| it.fired_at.is_some())
    }

    /// Notes that a key's alert has a new row, if the key has an alert.
    pub(super) fn show_alert(&mut self, key: &Key, row: &Arc<Event>) {
        if let Some(life) = self.intervals.alerts.lives.get(&(key.clone(), false)) {
            self.output
                .alerts
                .insert(Ulid(life.id), Alert(Life { row: row.clone(), ..life.clone() }));
        }
    }

    /// Ends a key's alert, whatever its row says.
    fn cut_short(&mut self, plan: &Plan, key: &Key, reason: Reason) {
        let id = (0, key.clone());
        let mut group = self.intervals.take(plan, &id);
        (group.lines[0], group.instant) = (Line::default(), None);
        if let Some(mut life) = self.intervals.alerts.lives.remove(&(key.clone(), false)) {
            let latest = self.intervals.readings.get(life.row.step, key);
            life.row = latest.map_or(life.row, |reading| reading.event.clone());
            self.resolve(plan, key, life, reason);
        }
        self.intervals.put(plan, &id, group);
    }

    pub(in crate::detect) fn drop_oldest_alert(&mut self, plan: &Plan) {
        if let Some((_, (_, key), _)) = self.intervals.open.first().cloned() {
            self.output.facts.note(&key, || (Subject::None, Fact::IntervalDropped));
            self.cut_short(plan, &key, Reason::Dropped);
            self.output.dropped += 1;
        }
    }

    /// Resolves every alert at `now`, also in a pause. Of the detector, only its output is of use afterwards.
    pub fn abandon(&mut self, now: Time, reason: Reason) {
        let plan = Arc::clone(&self.plan);
        (self.clock, self.is_paused) = (self.clock.max(now), false);
        self.tell_of_ends(&plan);
        for (key, _) in Vec::from_iter(self.intervals.alerts.lives.keys().cloned()) {
            self.cut_short(&plan, &key, reason);
        }
    }
}
