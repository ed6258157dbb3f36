//! Alerts against a reference that judges the condition for every key at every instant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::detect::{KeyRange, Ledger, NoDatabase, Saved};
use watchword_engine::{AlertEvent, Change, Detector, Plan, Time};

use crate::drive::{self, SECOND};
use crate::stream::{Row, START};

const END: i64 = START + 80;
const KEYS: std::ops::Range<i64> = 0..4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    EachRow,
    LatestRow,
    Overdue,
    Silent,
    Count,
    Sum,
}

#[derive(Clone, Copy, Debug)]
struct Rule {
    form: Form,
    limit: i64,
    until: Option<i64>,
    /// How old a row must be, or how long a window is.
    span: i64,
    lasts: i64,
    reminds: i64,
    escalates: i64,
    /// Whether writes, edits and the ends of windows each have instants of their own. `UNTIL` is
    /// judged for each of them, and the reference only once an instant.
    is_spaced: bool,
}

/// A row, with when it entered the windows of `count` and of `sum`.
#[derive(Clone, Copy, Debug)]
struct Held {
    k: i64,
    v: i64,
    at: i64,
    entered: [i64; 2],
}

#[derive(Default)]
struct Reference {
    rows: BTreeMap<i64, Held>,
    /// The id of the row that was last written for each `k`.
    latest: BTreeMap<i64, i64>,
    /// Since when, and when it fired.
    open: BTreeMap<i64, (i64, Option<i64>)>,
    events: Vec<Happened>,
    /// What was done, for a failure's message.
    story: String,
}

/// When, to which key, what, and since when its alert has held.
type Happened = (i64, i64, &'static str, i64);

impl Rule {
    fn random(rng: &mut StdRng) -> Rule {
        use Form::*;
        let form = [EachRow, LatestRow, Overdue, Silent, Count, Sum][rng.gen_range(0..6)];
        let (span, reminds, escalates) =
            (rng.gen_range(2..9), rng.gen_range(3..12), rng.gen_range(1..9));
        let is_spaced = rng.gen_bool(0.5);
        let span = if is_spaced { span / 3 * 3 + 1 } else { span };
        Rule { form, limit: 0, until: None, span, lasts: 0, reminds, escalates, is_spaced }
            .edited(rng)
    }

    fn edited(self, rng: &mut StdRng) -> Rule {
        let limit = rng.gen_range(if self.form == Form::Count { 1..3 } else { 2..8 });
        let can_wait = self.is_spaced && !matches!(self.form, Form::Overdue | Form::Silent);
        let until = (can_wait && rng.gen_bool(0.7)).then(|| rng.gen_range(1..=limit));
        Rule { limit, until, lasts: [0, 0, 1, 3, 6][rng.gen_range(0..5)], ..self }
    }

    fn text(&self) -> String {
        let Rule { form, limit, until, span, lasts, reminds, escalates, .. } = *self;
        let old = format!("at <= now() - interval '{span} seconds'");
        let (value, key) = match form {
            Form::EachRow | Form::Overdue => ("v".into(), "id"),
            Form::LatestRow | Form::Silent => ("v".into(), "k"),
            Form::Count => (format!("count(*) OVER {span} seconds"), "k"),
            Form::Sum => (format!("sum(v) OVER {span} seconds"), "k"),
        };
        let condition = match form {
            Form::Overdue => format!("v > {limit} AND {old}"),
            Form::Silent => old,
            _ => format!("{value} > {limit}"),
        };
        let until = until.map_or(String::new(), |until| format!("UNTIL {value} < {until}"));
        let lasts = if lasts > 0 { format!("FOR {lasts} seconds") } else { String::new() };
        format!(
            "ALERT t WHILE {condition} {until} PER {key} {lasts} DO f \
             REMIND EVERY {reminds} seconds ESCALATE AFTER {escalates} seconds DO g"
        )
    }
}

impl Reference {
    /// Whether the condition holds, and whether an alert that has fired is over.
    fn truth(&self, rule: &Rule, key: i64, now: i64) -> (bool, bool) {
        let latest = || self.rows.get(self.latest.get(&key)?).filter(|row| row.k == key);
        let window = |of: usize| {
            self.rows.values().filter(move |row| row.k == key && row.entered[of] > now - rule.span)
        };
        let is_old = |row: &&Held| row.at <= now - rule.span;
        let value = match rule.form {
            Form::EachRow => self.rows.get(&key).map(|row| row.v),
            Form::LatestRow => latest().map(|row| row.v),
            Form::Overdue => self.rows.get(&key).filter(is_old).map(|row| row.v),
            Form::Silent => latest().filter(is_old).map(|_| i64::MAX),
            Form::Count => Some(window(0).count() as i64),
            Form::Sum => window(1).map(|row| row.v).reduce(|a, b| a + b),
        };
        let holds = value.is_some_and(|value| value > rule.limit);
        (holds, !holds && rule.until.zip(value).is_none_or(|(until, value)| value < until))
    }

    fn judge(&mut self, rule: &Rule, now: i64) {
        for key in KEYS {
            let (holds, is_over) = self.truth(rule, key, now);
            let Some((since, mut fired_at)) =
                self.open.remove(&key).or(holds.then_some((now, None)))
            else {
                continue;
            };
            let mut tell = |what| self.events.push((now, key, what, since));
            if fired_at.is_none()
                && (since + rule.lasts == now || holds && since + rule.lasts < now)
            {
                fired_at = Some(now);
                tell("fired");
            }
            match fired_at.map(|at| now - at) {
                None if !holds => continue,
                Some(_) if is_over => {
                    tell("resolved");
                    continue;
                }
                None | Some(0) => {}
                Some(age) => {
                    let due = [
                        (age == rule.escalates, "escalated"),
                        (age % rule.reminds == 0, "reminded"),
                    ];
                    due.into_iter().filter(|(is_due, _)| *is_due).for_each(|(_, what)| tell(what));
                }
            }
            self.open.insert(key, (since, fired_at));
        }
    }

    fn write(&mut self, rng: &mut StdRng, now: i64, span: i64) -> Arc<Change> {
        let id = rng.gen_range(KEYS);
        let old = self.rows.remove(&id);
        let fresh =
            Held { k: rng.gen_range(0..2), v: rng.gen_range(0..10), at: now, entered: [now; 2] };
        let new = match (old, rng.gen_range(0..10)) {
            (None, _) => Some(fresh),
            (_, 0..3) => None,
            (Some(old), 3) if old.k != fresh.k => Some(fresh),
            (Some(old), 4..6) => Some(Held { at: now, ..old }),
            (Some(old), _) if old.v == fresh.v || old.entered[1] > now - span => {
                Some(Held { v: fresh.v, ..old })
            }
            // A row that has left a window comes back if the value that the window reads changes.
            (Some(old), _) => Some(Held { v: fresh.v, entered: [old.entered[0], now], ..old }),
        };
        self.story += &format!("\n{now}: row {id} is {new:?}");
        self.latest.retain(|_, latest| *latest != id);
        self.latest.extend(new.map(|row| (row.k, id)));
        self.rows.extend(new.map(|row| (id, row)));
        let fields = |Held { k, v, at, .. }| {
            drive::fields(&Row {
                table: 't',
                id,
                k: Some(k),
                j: None,
                kind: 0,
                v: Some(v),
                time: at,
            })
        };
        Arc::new(Change::of_row("public.t".into(), now * SECOND, old.map(fields), new.map(fields)))
    }
}

/// The detector, with what a shard would store and list of it.
struct Real {
    plan: Arc<Plan>,
    detector: Detector,
    ledger: Ledger,
    stored: Saved,
    events: Vec<Happened>,
    /// The key and the start of each id that was ever seen, and those that are open.
    ids: BTreeMap<String, (i64, Time)>,
    open: BTreeMap<String, (i64, (i64, Option<i64>))>,
}

impl Real {
    fn advance(&mut self, now: i64) {
        self.detector.advance(now * SECOND, &mut NoDatabase).unwrap();
        let output = self.detector.take_output();
        assert_eq!(output.errors, 0);
        for firing in &output.firings {
            let ((event, _), alert) = firing.alert.as_deref().unwrap();
            let key = firing.key(&self.plan)[0].as_i64().unwrap();
            assert_eq!(alert.end().is_some(), *event == AlertEvent::Resolved);
            assert_eq!(
                *self.ids.entry(alert.id()).or_insert((key, alert.since())),
                (key, alert.since())
            );
            self.events.push((firing.at / SECOND, key, event.name(), alert.since() / SECOND));
        }
        for alert in output.alerts.values() {
            let key = alert.key(&self.plan)[0].as_i64().unwrap();
            let times = (alert.since() / SECOND, alert.fired_at().map(|at| at / SECOND));
            match alert.end() {
                None => self.open.insert(alert.id(), (key, times)),
                Some(_) => self.open.remove(&alert.id()),
            };
        }
    }

    fn restart(&mut self, is_whole: bool) {
        let save = match is_whole {
            true => self.ledger.checkpoint(&mut self.detector, KeyRange::ALL),
            false => self.ledger.save(&mut self.detector),
        };
        save.apply_to(&mut self.stored);
        (self.detector, self.ledger) = drive::restore(&self.plan, &self.stored);
    }

    /// As a shard does, it gives the table's rows to a detector that asks for them. Among those, the
    /// highest id counts as its key's latest.
    fn seed(&mut self, reference: &mut Reference, now: i64) {
        while self.detector.unseeded().is_some() {
            reference.latest = reference.rows.iter().map(|(id, row)| (row.k, *id)).collect();
            let rows = reference.rows.iter().map(|(id, Held { k, v, at, .. })| {
                drive::fields(&Row {
                    table: 't',
                    id: *id,
                    k: Some(*k),
                    j: None,
                    kind: 0,
                    v: Some(*v),
                    time: *at,
                })
            });
            self.detector.seed(rows.collect(), now * SECOND, &mut NoDatabase).unwrap();
            self.detector.seeded();
        }
    }
}

#[test]
fn alerts_are_what_their_condition_says_at_every_instant() {
    let mut seen = BTreeSet::new();
    for seed in crate::seeds(400) {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut rule, mut reference) = (Rule::random(&mut rng), Reference::default());
        let plan = drive::plan(&rule.text());
        let (detector, (ledger, stored, events, ids, open)) =
            (drive::start(&plan), Default::default());
        let mut real = Real { plan, detector, ledger, stored, events, ids, open };
        let (mut story, pace) = (rule.text(), rng.gen_range(0.1..0.7));
        let mut is_edited = false;
        for now in START + 1..=END {
            let writes = match rule.is_spaced {
                _ if std::mem::take(&mut is_edited) => 0,
                true => usize::from(now % 3 == 0),
                false => usize::from(rng.gen_bool(pace)) * rng.gen_range(1..3),
            };
            let changes =
                Vec::from_iter((0..writes).map(|_| reference.write(&mut rng, now, rule.span)));
            story += &std::mem::take(&mut reference.story);
            real.detector.push(&changes, &mut NoDatabase).unwrap();
            reference.judge(&rule, now);
            if now < END && rng.gen_bool(0.7) {
                continue;
            }
            real.advance(now + 1);
            if rng.gen_bool(0.25) && (!rule.is_spaced || now % 3 == 1) {
                (rule, is_edited) = (rule.edited(&mut rng), true);
                story += &format!("\n{}: {}", now + 1, rule.text());
                real.plan = drive::plan(&rule.text());
                real.restart(true);
                real.seed(&mut reference, now + 1);
            } else if rng.gen_bool(0.5) {
                story += &format!("\n{}: restart", now + 1);
                real.restart(rng.gen_bool(0.2));
            }
            [&mut real.events, &mut reference.events].into_iter().for_each(|events| events.sort());
            assert_eq!(real.events, reference.events, "seed {seed}, at {now}\n{story}");
            assert_eq!(real.open.len(), reference.open.len(), "seed {seed}, at {now}\n{story}");
            assert_eq!(
                BTreeMap::from_iter(real.open.values().copied()),
                reference.open,
                "seed {seed}, at {now}\n{story}"
            );
            seen.extend(real.events.drain(..).map(|event| (rule.form as u8, event.2)));
            reference.events.clear();
        }
        let alerts = BTreeSet::from_iter(real.ids.values());
        assert!(alerts.len() == real.ids.len(), "seed {seed}: an alert changed its id\n{story}");
    }
    assert_eq!(seen.len(), 6 * 4, "every form has every event");
}
