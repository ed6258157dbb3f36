//! A part's results: out of a site's commit, and into its parent's names and times.

use std::sync::Arc;

use chrono::DateTime;
use serde_json::Value;
use watchword_engine::detect::NoticeKind;
use watchword_engine::sources::{of_query, of_table, query_at, table_at, through};
use watchword_engine::{Change, Plan, Rows, Stamp, Time, rfc3339};

use super::feed::Clock;
use crate::source::site::dispatch::{Dispatch, FORMAT, Fired, Noted, Sent, rename_source};
use crate::trigger::commit::{Commit, Passed};

/// Takes a commit's firings for the parent, with a copy of its notices. `at` replaces their times.
pub(super) fn dispatch(commit: &mut Commit, at: Option<Time>) -> Dispatch {
    let mut dispatch = Dispatch { format: FORMAT, ..Dispatch::default() };
    if let Some(Passed { changes: passed, .. }) = &mut commit.passed {
        // A row that meets two steps fires twice.
        passed.dedup_by(|a, b| Arc::ptr_eq(a, b));
        passed.drain(..).for_each(|change| dispatch.add_change(&change));
    }
    dispatch.results.extend(commit.firings.drain(..).map(|(own, _, firing)| {
        Sent::Firing(Fired {
            at: at.unwrap_or(own),
            body: firing.body,
            depth: firing.depth,
            calls: firing.calls,
        })
    }));
    dispatch.results.extend(commit.notices.iter().map(|notice| {
        let (step, message, event) =
            (notice.step.clone(), notice.message.clone(), notice.event.clone());
        Sent::Notice(Noted { is_late: notice.kind == NoticeKind::Late, step, message, event })
    }));
    dispatch
}

/// Puts a site's change into our names and times.
pub(super) fn change_from(site: &str, clock: &Clock, change: &mut Change) {
    let (source, table) = of_table(&change.table);
    change.table = table_at(Some(&through(site, source)), table).into();
    (change.written, change.stamp) = clock.convert(change.written, change.stamp);
    if let Rows::Match(rows) = &mut change.rows {
        rows.iter_mut().for_each(|(_, row)| change_from(site, clock, Arc::make_mut(row)));
    }
}

pub(super) fn firing_from(
    site: &str,
    clock: &Clock,
    plans: &[Arc<Plan>],
    mut fired: Fired,
) -> Fired {
    // A time that a row states stays as it is written.
    let is_stated = plans.iter().any(|plan| plan.reads_times());
    let convert = |time: Option<&mut Value>| {
        let Some(time) = time.filter(|_| !is_stated) else { return };
        if let Some(Ok(there)) = time.as_str().map(DateTime::parse_from_rfc3339) {
            *time = rfc3339(clock.convert(there.timestamp_micros(), Stamp::default()).0).into();
        }
    };
    if let Ok(mut body) = serde_json::from_str::<Value>(&fired.body) {
        items(&mut body, "span").for_each(|time| convert(Some(time)));
        for event in items(&mut body, "events") {
            rename_source(event, site);
            convert(event.get_mut("time"));
        }
        for interval in items(&mut body, "intervals") {
            convert(interval.get_mut("start"));
            convert(interval.get_mut("end"));
        }
        fired.body = body.to_string();
    }
    for query in fired.calls.iter_mut().flat_map(|call| &mut call.queries) {
        let (source, sql) = of_query(&query.sql);
        query.sql = query_at(Some(&through(site, source)), sql);
    }
    fired
}

fn items<'a>(body: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    body.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

pub(super) fn notice_from(site: &str, noted: Noted) -> Noted {
    let event = noted.event.and_then(|text| {
        let mut event: Value = serde_json::from_str(&text).ok()?;
        rename_source(&mut event, site);
        Some(event.to_string())
    });
    Noted { event, message: format!("at the site {site}: {}", noted.message), ..noted }
}
