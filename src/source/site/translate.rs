//! A part's results: put into its parent's names and times.

use std::collections::VecDeque;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::Value;
use serde_json::value::to_raw_value;
use watchword_engine::detect::Gap;
use watchword_engine::row::{Hider, Table, parse_json};
use watchword_engine::sources::{of_query, of_table, query_at, table_at, through};
use watchword_engine::{Change, Rows, Stamp, Time};

use super::dispatch::{Dispatch, FORMAT, Fired, Noted, Sent, rename_source};
use crate::postgres::Error;
use crate::source::clock::Clock;
use crate::source::{Batch, Content, Demand, Item, Unlogged, Writer, Writers};
use crate::store::firings::Body;

/// A dispatch without its first `skip` results.
pub(super) fn batch(
    site: &str,
    clock: &Clock,
    bytes: &[u8],
    skip: i64,
    demand: &Demand,
) -> Result<Batch, Error> {
    let unreadable = || {
        Error::Refused(format!(
            "the site {site} sends what this Watchword cannot read; upgrade this one"
        ))
    };
    let dispatch = serde_json::from_slice::<Dispatch>(bytes).ok();
    let Dispatch { layouts, mut results, unlogged, gaps, writers, has_hidden, .. } =
        dispatch.filter(|dispatch| dispatch.format <= FORMAT).ok_or_else(unreadable)?;
    results.iter_mut().filter(|_| !has_hidden).for_each(hide);
    let (mut items, mut time) = (VecDeque::new(), demand.watermark);
    for Unlogged { table, until } in unlogged {
        let until = table.as_ref().map_or(until, |_| clock.convert(until, Stamp::default()).0);
        let table = table.map(|table| table_from(site, &table));
        items.push_back(Unlogged { table, until }.at(time, skip));
    }
    for (sent, seq) in results.into_iter().zip(1..).filter(|(_, seq)| *seq > skip) {
        let content = match sent {
            Sent::Change(change) => {
                let mut change = change.into_change(&layouts).ok_or_else(unreadable)?;
                change_from(site, clock, &mut change);
                time = time.max(change.written + change.stamp.error);
                Content::Change(change.into())
            }
            Sent::Firing(mut fired) => {
                let (at, stamp) = clock.convert(fired.at, Stamp::default());
                (fired.at, time) = (at, time.max(at + stamp.error));
                let is_stated = demand.interest.has_stated_times;
                Content::Fired(firing_from(site, clock, is_stated, fired).into())
            }
            Sent::Notice(noted) => Content::Notice(None, notice_from(site, noted).into()),
        };
        items.push_back(Item { time, seq, is_boundary: true, content });
    }
    let gaps = gaps.into_iter().map(|Gap { table, op, from, to }| {
        let (from, to) = clock.widen(from, to);
        Gap { table: table.map(|table| table_from(site, &table)), op, from, to }
    });
    let writers = writers.map(|writers| writers_from(site, clock, writers).into());
    Ok(Batch { items, gaps: gaps.collect(), writers, ..Batch::default() })
}

/// Each time becomes the earliest that it can be.
pub(super) fn writers_from(site: &str, clock: &Clock, mut writers: Writers) -> Writers {
    let convert = |time: &mut Time| *time = clock.widen(*time, *time).0;
    convert(&mut writers.until);
    convert(&mut writers.looked_at);
    for Writer { table, since, running } in &mut writers.open {
        *table = table_from(site, table);
        convert(since);
        running.iter_mut().for_each(|(_, seen)| convert(seen));
    }
    writers
}

/// Hides credentials by their names, for a site that does not.
fn hide(sent: &mut Sent) {
    let (mut hider, table) = (Hider::default(), Table::default());
    let text = match sent {
        Sent::Firing(Fired { body: text, .. }) | Sent::Notice(Noted { event: Some(text), .. }) => {
            text
        }
        _ => return,
    };
    let Ok(mut value) = parse_json(text) else { return };
    hider.firing(&mut value, |_| &table);
    hider.event(&table, &mut value);
    if hider.has_hidden() {
        *text = value.to_string();
    }
    if let Sent::Notice(noted) = sent {
        noted.message = hider.message(&noted.message);
    }
}

fn table_from(site: &str, table: &str) -> Arc<str> {
    let (source, table) = of_table(table);
    table_at(Some(&through(site, source)), table).into()
}

/// Puts a site's change into our names and times.
fn change_from(site: &str, clock: &Clock, change: &mut Change) {
    change.table = table_from(site, &change.table);
    (change.written, change.stamp) = clock.convert(change.written, change.stamp);
    if let Rows::Match(rows) = &mut change.rows {
        rows.iter_mut().for_each(|(_, row)| change_from(site, clock, Arc::make_mut(row)));
    }
}

/// A time that a row states stays as it is written.
fn firing_from(site: &str, clock: &Clock, is_stated: bool, mut fired: Fired) -> Fired {
    let convert = |there: DateTime<Utc>| {
        let here = clock.convert(there.timestamp_micros(), Stamp::default()).0;
        DateTime::from_timestamp_micros(here).filter(|_| !is_stated).unwrap_or(there)
    };
    let convert_member = |object: &mut Value, name: &str| {
        if let Some(Ok(there)) = object[name].as_str().map(str::parse) {
            object[name] = serde_json::json!(convert(there));
        }
    };
    if let Ok(mut body) = serde_json::from_str::<Body>(&fired.body) {
        body.span = body.span.map(convert);
        for text in &mut body.events {
            let Ok(mut event) = parse_json(text.get()) else { continue };
            rename_source(&mut event, site);
            convert_member(&mut event, "time");
            to_raw_value(&event).into_iter().for_each(|event| *text = event);
        }
        for interval in &mut body.intervals {
            convert_member(interval, "start");
            convert_member(interval, "end");
        }
        fired.body = body.to_json();
    }
    for query in
        fired.calls.iter_mut().chain(&mut fired.withheld_calls).flat_map(|call| &mut call.queries)
    {
        let (source, sql) = of_query(&query.sql);
        query.sql = query_at(Some(&through(site, source)), sql);
    }
    fired
}

fn notice_from(site: &str, noted: Noted) -> Noted {
    let event = noted.event.and_then(|text| {
        let mut event = parse_json(&text).ok()?;
        rename_source(&mut event, site);
        Some(event.to_string())
    });
    Noted { event, message: format!("at the site {site}: {}", noted.message), ..noted }
}
