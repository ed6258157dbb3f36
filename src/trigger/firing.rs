//! Turns a detector's output into firings, deliveries, notices and counts.

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};
use ulid::Ulid;
use watchword_engine::detect::{self, Firing, Notice, NoticeKind, Output, Report};
use watchword_engine::{Plan, rfc3339};

use super::commit::{Commit, Forwarded};
use crate::source::site::dispatch::Fired;
use crate::store::firings::{ArgQuery, Call, Limits, MaxRate, NewFiring};
use crate::store::progress::{NewNotice, Update};
use crate::store::rules::Revision;

/// Adds a rule's output to the commit and to its counts. Gives whether there was any.
pub(super) fn record(
    output: Output,
    revision: &Revision,
    plan: &Plan,
    update: &mut Update,
    commit: &mut Commit,
) -> bool {
    let Output { firings, mut notices, late, errors, dropped, steps, .. } = output;
    let is_any = !firings.is_empty()
        || !notices.is_empty()
        || dropped > 0
        || steps.iter().any(|step| *step != (0, 0));
    update.steps.resize(steps.len(), (0, 0));
    for (total, (seen, passed)) in update.steps.iter_mut().zip(steps) {
        *total = (total.0 + seen, total.1 + passed);
    }
    update.firings += firings.len() as u64;
    update.late += late;
    update.errors += errors;
    update.dropped += dropped;
    for firing in &firings {
        if let Some(Forwarded { are_matches, changes }) = &mut commit.forwarded {
            match are_matches {
                true => changes.extend(firing.as_match().map(Into::into)),
                false => changes.extend(firing.changes().into_iter().cloned()),
            }
            continue;
        }
        let mut report = firing.report(plan);
        update.errors += report.errors.len() as u64;
        notices.append(&mut report.errors);
        commit.firings.push((firing.at, revision.rule, new_firing(firing, report, revision, plan)));
    }
    commit.notices.extend(notices.iter().map(|notice| new_notice(notice, revision)));
    if dropped > 0 {
        let message = format!(
            "max_partial was reached, and the {dropped} oldest partial matches were dropped"
        );
        commit.notices.push(NewNotice {
            rule: revision.rule,
            kind: NoticeKind::Error,
            step: None,
            message,
            event: None,
        });
    }
    is_any
}

fn new_notice(notice: &Notice, revision: &Revision) -> NewNotice {
    let event =
        Some(notice.event()).filter(|event| !event.is_null()).map(|event| event.to_string());
    NewNotice {
        rule: revision.rule,
        kind: notice.kind,
        step: notice.step.clone(),
        message: notice.message.clone(),
        event,
    }
}

fn new_firing(firing: &Firing, report: Report, revision: &Revision, plan: &Plan) -> NewFiring {
    let Report { key, span, events, intervals, relations, steps, depth, calls, .. } = report;
    let (id, fired_at) = (Ulid::generate(), Utc::now());
    let mut terms: Vec<Value> = Vec::new();
    for term in
        revision.terms.iter().filter(|term| term.step.is_none_or(|step| steps.contains(&step)))
    {
        let term = json!({"term": term.term, "tah": term.tah, "tah_version": term.tah_version, "exact": term.exact});
        terms.extend((!terms.contains(&term)).then_some(term));
    }
    let limits = limits(plan, !events.is_empty());
    let key = Value::Array(key);
    let mut body = json!({
        "id": id.to_string(),
        "rule": revision.name,
        "rule_version": revision.version,
        "key": key,
        "certainty": if firing.is_maybe { "maybe" } else { "yes" },
        "throttled": firing.throttled,
        "paused": revision.paused,
        "fired_at": fired_at.to_rfc3339_opts(SecondsFormat::Micros, true),
        "span": [rfc3339(span.0), rfc3339(span.1)],
    });
    // Moved in, as `json!` would copy every row.
    body["events"] = events.into();
    (body["intervals"], body["relations"], body["terms"]) =
        (intervals.into(), relations.into(), terms.into());
    let acts = !firing.throttled && !revision.paused;
    let calls = calls.into_iter().filter(|_| acts).map(call).collect();
    NewFiring {
        id,
        rule: revision.name.clone(),
        key: key.to_string(),
        fired_at,
        body: body.to_string(),
        depth,
        calls,
        limits,
    }
}

fn limits(plan: &Plan, has_events: bool) -> Limits {
    let max_rate = match plan.max_rate() {
        Some((count, per)) => MaxRate::Fixed(count, per),
        // The clock alone cannot be set off by an action.
        None if plan.stops_loops() && has_events => MaxRate::Auto,
        None => MaxRate::None,
    };
    Limits { max_depth: plan.max_depth(), max_rate }
}

/// Makes a firing of a site's one of the rule's own.
pub(super) fn adopt(
    fired: Fired,
    revision: &Revision,
    plan: &Plan,
) -> serde_json::Result<NewFiring> {
    let (id, fired_at) = (Ulid::generate(), Utc::now());
    let mut body: serde_json::Map<_, _> = serde_json::from_str(&fired.body)?;
    let own = [
        ("id", json!(id.to_string())),
        ("rule", json!(revision.name)),
        ("rule_version", json!(revision.version)),
        ("paused", json!(revision.paused)),
        ("fired_at", json!(fired_at.to_rfc3339_opts(SecondsFormat::Micros, true))),
    ];
    body.extend(own.map(|(name, value)| (name.to_owned(), value)));
    let body = Value::Object(body);
    Ok(NewFiring {
        id,
        rule: revision.name.clone(),
        key: body["key"].to_string(),
        fired_at,
        body: body.to_string(),
        depth: fired.depth,
        calls: if revision.paused { Vec::new() } else { fired.calls },
        limits: limits(plan, body["events"][0].is_object()),
    })
}

fn call(detect::Call { action, args, deferred }: detect::Call) -> Call {
    let queries = deferred.into_iter().map(|arg| ArgQuery {
        position: arg.position,
        sql: arg.sql,
        input: arg.input,
    });
    Call { action, args, queries: queries.collect() }
}
