//! What a firing is, and whether it acts.
//!
//! A [`Firing`] is built from a detector's, or adopted from a site. [`store`] gathers the facts,
//! lets [`decide::decide`] settle its fate, and appends it with its deliveries. A [`Replayer`]
//! gives it new ones later.

mod alerts;
mod budget;
mod decide;
mod repeats;
mod replay;
mod store;
mod sweep;
mod terms;

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use ulid::Ulid;
use watchword_engine::compile::Relaxed;
use watchword_engine::detect::{self, Notice, Report, Silence};
use watchword_engine::row::parse_json;
use watchword_engine::{AlertEvent, Occasion, Plan, Time, rfc3339};

pub use self::alerts::{Alerts, abandon};
use self::decide::Decision;
use self::repeats::RowId;
pub use self::replay::Replayer;
pub use self::store::{decide_alone, store};
pub use self::sweep::sweep;
use crate::source::site::dispatch::Fired;
use crate::store::clock;
use crate::store::deliveries::{ArgQuery, Call};
use crate::store::firings::{Body, Certainty, Withheld};
use crate::store::rules::Revision;

/// A match of a rule, with all that decides whether its actions run.
pub struct Firing {
    id: Ulid,
    body: Body,
    fired_at: DateTime<Utc>,
    /// When its events completed it, however much later they were read.
    event_time: Time,
    /// How many SQL actions led to it, one causing the next.
    depth: i16,
    /// The row that set it off.
    row: Option<RowId>,
    /// See [`Report::lane`].
    lane: Option<u8>,
    /// Whether it rests on an absence that a gap may explain.
    is_in_gap: bool,
    is_silenced: bool,
    /// It is made once, as it spends from what is known.
    decision: Option<Decision>,
    calls: Vec<Call>,
    plan: Arc<Plan>,
    max_depth: i16,
    max_rate: MaxRate,
}

/// What a detector was running.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Rule(&'a Revision),
    /// A rule's text that has no name, with its terms.
    Backtest(&'a [Relaxed]),
}

/// A rule's limit on how fast it acts.
#[derive(Clone, Copy, PartialEq)]
enum MaxRate {
    None,
    /// A loop is slowed, and a cascade that is both deep and wide is stopped.
    Auto,
    /// So many firings in so many microseconds.
    Fixed(u32, i64),
}

impl Firing {
    /// Also gives the errors of the arguments that could not be evaluated.
    pub fn new(
        found: &detect::Firing,
        plan: &Arc<Plan>,
        origin: Origin<'_>,
    ) -> (Firing, Vec<Notice>) {
        let Report {
            key,
            lane,
            span,
            events,
            intervals,
            relations,
            steps,
            applied,
            depth,
            calls,
            errors,
        } = found.report(plan);
        let (revision, terms) = match origin {
            Origin::Rule(revision) => (Some(revision), revision.terms.as_slice()),
            Origin::Backtest(terms) => (None, terms),
        };
        let id = Ulid::generate();
        let body = Body {
            id: id.to_string(),
            rule: None,
            rule_version: None,
            key,
            certainty: if found.is_maybe { Certainty::Maybe } else { Certainty::Yes },
            throttled: found.throttled,
            paused: false,
            withheld: found.throttled.then_some(Withheld::Throttled),
            fired_at: rfc3339(found.at),
            span: [span.0, span.1].map(date_time),
            events: events.iter().filter_map(|event| to_raw_value(event).ok()).collect(),
            intervals,
            relations,
            terms: terms::of(terms, &steps, applied),
            alert: found.alert.as_deref().map(alerts::shown),
            unknown: Default::default(),
        };
        let mut firing = Firing {
            id,
            body,
            fired_at: date_time(found.at),
            event_time: found.at,
            depth,
            row: events.last().and_then(|event| RowId::of(event, plan)),
            lane,
            is_in_gap: found.is_in_gap,
            is_silenced: found.is_silenced,
            decision: None,
            calls: signed(calls.into_iter().map(call), plan, found.occasion()),
            plan: Arc::clone(plan),
            max_depth: plan.max_depth(),
            max_rate: MaxRate::of(plan),
        };
        if let Some(revision) = revision {
            firing.stamp(revision);
        }
        (firing, errors)
    }

    /// Makes a site's firing, already in our names and times, one of our rule's.
    pub fn adopt(
        fired: Fired,
        plan: &Arc<Plan>,
        revision: &Revision,
        silences: &[Silence],
    ) -> serde_json::Result<Firing> {
        let Fired { at, body, depth, calls, withheld_calls, is_in_gap } = fired;
        let id = Ulid::generate();
        let body = Body { id: id.to_string(), ..serde_json::from_str(&body)? };
        let last = body.events.last().and_then(|event| parse_json(event.get()).ok());
        let mut firing = Firing {
            id,
            fired_at: date_time(at),
            // Where a rule sorts its events, `at` says only how far the site had read.
            event_time: if plan.sorts_events() { body.span[1].timestamp_micros() } else { at },
            depth,
            row: last.and_then(|event: Value| RowId::of(&event, plan)),
            lane: None,
            decision: None,
            is_in_gap,
            is_silenced: silences.iter().any(|silence| silence.covers(&body.key, at)),
            calls: signed(if calls.is_empty() { withheld_calls } else { calls }, plan, None),
            plan: Arc::clone(plan),
            max_depth: plan.max_depth(),
            max_rate: MaxRate::of(plan),
            body,
        };
        firing.stamp(revision);
        Ok(firing)
    }

    /// Marks it as fired by this revision, now.
    fn stamp(&mut self, revision: &Revision) {
        self.fired_at = clock::now();
        self.body.fired_at = self.fired_at.to_rfc3339_opts(SecondsFormat::Micros, true);
        self.body.rule = Some(revision.name.clone());
        self.body.rule_version = Some(revision.version);
        self.body.paused = revision.paused;
    }

    /// What a site sends its parent, which decides whether it acts.
    pub fn into_fired(self, at: Time) -> Fired {
        let body = self.to_json();
        // A parent of version 0.1.0 runs whatever calls it is sent.
        let (calls, withheld_calls) =
            match self.body.throttled || self.body.paused || self.is_in_gap {
                true => (Vec::new(), self.calls),
                false => (self.calls, Vec::new()),
            };
        Fired { at, body, depth: self.depth, calls, withheld_calls, is_in_gap: self.is_in_gap }
    }

    /// The object that users see.
    pub fn to_json(&self) -> String {
        self.body.to_json()
    }

    pub fn id(&self) -> Ulid {
        self.id
    }

    /// Its rule's name, which is empty in a backtest.
    pub fn rule(&self) -> &str {
        self.body.rule.as_deref().unwrap_or_default()
    }

    fn event(&self) -> Option<AlertEvent> {
        self.body.alert.as_ref().map(|alert| alert.event)
    }

    /// About how many bytes its JSON has.
    pub fn size(&self) -> usize {
        let events = self.body.events.iter().map(|event| RawValue::get(event).len());
        300 + events.sum::<usize>() + 100 * (self.body.intervals.len() + self.body.terms.len())
    }
}

impl MaxRate {
    fn of(plan: &Plan) -> MaxRate {
        match plan.max_rate() {
            Some((count, period)) => MaxRate::Fixed(count, period),
            None if plan.stops_loops() => MaxRate::Auto,
            None => MaxRate::None,
        }
    }
}

fn call(detect::Call { action, args, deferred }: detect::Call) -> Call {
    let query =
        |detect::DeferredArgument { position, sql, input }| ArgQuery { position, sql, input };
    Call { queries: deferred.into_iter().map(query).collect(), ..Call::new(action, args) }
}

/// Adds what the plan knows of each call. An edit on its way to a site may leave it knowing nothing.
fn signed(
    calls: impl IntoIterator<Item = Call>,
    plan: &Plan,
    occasion: Option<Occasion>,
) -> Vec<Call> {
    let mut signatures = plan.signatures(occasion);
    let sign = |mut call: Call| {
        match signatures.next() {
            Some(signature) => call.about.signature = signature,
            None => call.about.hides_all = true,
        }
        call
    };
    calls.into_iter().map(sign).collect()
}

fn date_time(time: Time) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time).unwrap_or_default()
}
