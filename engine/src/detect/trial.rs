//! Tries a made-up row: whether it would fire a rule now, and why.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::compute::{self, Arrival, Database, Interrupted};
use super::eval::Env;
use super::event::{Event, Trail};
use super::json::{key_of, parts};
use super::output::Output;
use super::{Detector, describe};
use crate::change::Change;
use crate::plan::{Holds, Plan, Source};
use crate::time::rfc3339;

/// The most partial matches that are shown for a step.
const SHOWN: usize = 20;

impl Detector {
    /// Judges `change` as if it were written now: each condition's parts with their values, the
    /// state of its key, and whether the rule would fire. This uses the detector up.
    pub fn try_row(
        mut self,
        change: Change,
        database: &mut dyn Database,
    ) -> Result<Json, Interrupted> {
        let plan = Arc::clone(&self.plan);
        let change = Arc::new(change);
        self.advance(change.written, database)?;
        let notes = compute::notes_for(&plan, std::slice::from_ref(&change), database)?;
        let arrival = Arrival::new(&plan, &change, notes.into_iter().next().unwrap_or_default());
        let mut steps = Vec::new();
        let mut latest = self.clock;
        for step in arrival.steps.iter() {
            let mut event = arrival.event(step, self.position + 1, change.written);
            event.time = compute::occurs_at(&plan, &event).ok().flatten().unwrap_or(event.time);
            latest = latest.max(event.time + plan.steps[step].spread);
            steps.push(self.try_step(&plan, event));
        }
        self.take_output();
        self.push(std::slice::from_ref(&change), database)?;
        if self.reorder.is_some() {
            self.release(&plan, latest, database)?;
        }
        if !plan.intervals.is_empty() || plan.options.rows_go_first {
            self.pass(&plan, self.clock + 1, database)?;
        }
        let output = self.take_output();
        let has_row = |firing: &super::Firing| {
            firing.changes().into_iter().any(|taken| Arc::ptr_eq(taken, &change))
        };
        let fires = output.firings.iter().any(has_row);
        let holds_row =
            self.matchers.iter().flat_map(|running| &running.partitions).any(|partition| {
                let mut events = partition
                    .attempts
                    .iter()
                    .flat_map(|a| &*a.threads)
                    .flat_map(|t| t.trail.flattened());
                events.any(|event| {
                    event.change.as_ref().is_some_and(|taken| Arc::ptr_eq(taken, &change))
                })
            });
        let reason = match output.notices.first() {
            _ if fires => "it completes a match".into(),
            _ if holds_row => {
                "it becomes part of a partial match, which needs more to complete".into()
            }
            _ if self.intervals.holds(&change) => {
                "it opens or ends an interval, and the rule needs more to fire".into()
            }
            Some(notice) => notice.message.clone(),
            None if steps.is_empty() => {
                format!("no step watches single rows of {} on {}", change.op.name(), change.table)
            }
            None if steps.iter().all(|step| step["passed"] == false) => {
                "it meets no step's condition".into()
            }
            None if steps.iter().all(|step| step["valid"] == false) => {
                "it falls outside the rule's VALID".into()
            }
            None if steps.iter().any(|step| step["due"].is_string()) => {
                "it sets a timer, and is judged when it falls due".into()
            }
            None => "it meets a step's condition, but begins no match and completes none".into(),
        };
        Ok(json!({ "fires": fires, "reason": reason, "steps": steps }))
    }

    fn try_step(&self, plan: &Plan, mut event: Event) -> Json {
        let id = event.step;
        let step = &plan.steps[id];
        let key =
            Env::of(plan, &event).key(step.key.iter().map(|(_, part)| part)).unwrap_or_default();
        self.windows.copy_of(plan, &key).annotate(
            plan,
            &key,
            &mut event,
            true,
            &mut Output::new(plan),
        );
        let env = Env::of(plan, &event);
        let mut shown = json!({
            "step": step.name,
            "key": key_of(plan, &event),
            "time": rfc3339(event.time),
            "passed": env.holds(&step.conditions) == Ok(true),
            "conditions": parts(plan, env, &step.conditions),
        });
        if let Some(Holds { condition: holds, .. }) = plan.holds(id) {
            shown["passed"] = (shown["passed"] == true && env.holds(holds) == Ok(true)).into();
            shown["conditions"] =
                json!(parts(plan, env, &[&step.conditions[..], &holds[..]].concat()));
        }
        if let Source::Due { moment, .. } = &step.source {
            shown["due"] = env
                .eval(moment)
                .map_or(Json::Null, |due| due.into_json(&crate::row::Type::Timestamptz));
        }
        for (matcher, running) in
            plan.matchers.iter().zip(&self.matchers).filter(|(m, _)| m.inputs.has(id))
        {
            let partition = running.partition(&key);
            let threads = partition.attempts.iter().flat_map(|attempt| {
                describe::of_attempt(plan, matcher, &partition.key, attempt).zip(&*attempt.threads)
            });
            let with_checks = |(partial, trail): (_, &Trail)| {
                let mut shown = json!(partial);
                shown["conditions"] = json!(parts(plan, Env { trail, ..env }, &step.checks));
                shown
            };
            shown["valid"] = (matcher.gates.is_empty() || partition.open != 0).into();
            shown["partial"] = threads
                .take(SHOWN)
                .map(|(partial, thread)| with_checks((partial, &thread.trail)))
                .collect();
        }
        shown
    }
}
