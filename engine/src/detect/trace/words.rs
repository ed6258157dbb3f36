//! The phrases that a trace's sentences are made of.

use serde_json::Value as Json;

use crate::change::{Op, Rows};
use crate::detect::Part;
use crate::detect::event::Event;
use crate::detect::fact::Outlook;
use crate::detect::json::event_json;
use crate::plan::{Plan, Source, Steps};
use crate::row::{HIDDEN, TOO_LONG, mark_cuts};
use crate::syntax::join;
use crate::time::rfc3339;

/// A sentence quotes so many characters of a value.
const QUOTED: usize = 60;

pub(super) fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

pub(super) fn table_name(table: &str) -> String {
    table.strip_prefix("public.").unwrap_or(table).replacen(":public.", ":", 1)
}

pub(super) fn names(plan: &Plan, steps: Steps, word: &str) -> String {
    // Steps without names of their own go by their table's.
    let name = |step: usize| {
        let name = &plan.steps[step].name;
        match plan.step_names().filter(|other| other == name).count() {
            1 => name.clone(),
            _ => format!("{name} (step {})", step + 1),
        }
    };
    join(steps.iter().map(name), &format!(" {word} "))
}

/// As SQL would write it.
fn value(value: &Json) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let end = text.char_indices().nth(QUOTED).map(|(at, _)| at);
    let short = end.map_or_else(|| text.clone(), |end| format!("{}…", &text[..end]));
    match value {
        Json::Null => "NULL".into(),
        Json::String(_) if text != HIDDEN => format!("'{}'", short.replace('\'', "''")),
        _ => short,
    }
}

/// Why parts of a condition did not hold, after a colon.
pub(super) fn because(parts: &[Part]) -> String {
    let reason = |Part { text, result, error, values }: &Part| {
        let values = values.iter().map(|(of, it)| format!("{of} was {}", value(it)));
        let values = join(values, " and ");
        let result = if result.is_some() { "false" } else { "NULL" };
        match error {
            Some(_) => format!("`{text}` read a value that was too long to keep"),
            None if values.is_empty() => format!("`{text}` was {result}"),
            None => format!("`{text}` was {result}, as {values}"),
        }
    };
    if parts.is_empty() {
        String::new()
    } else {
        format!(": {}", join(parts.iter().map(reason), "; "))
    }
}

/// Those of `parts` that did not hold. One that cannot be judged again is a suspect if no other is.
pub(super) fn failing(mut parts: Vec<Part>) -> Vec<Part> {
    let has_failed = |part: &Part| part.error.is_none() && part.result != Some(true);
    match parts.iter().any(has_failed) {
        true => parts.retain(has_failed),
        false => parts.retain(|part| part.error.as_deref() == Some(TOO_LONG)),
    }
    parts
}

/// An event's row as users see it.
pub(super) fn row(plan: &Plan, event: &Event) -> Option<Json> {
    let mut shown = event_json(plan, event)?;
    ["old", "new"].into_iter().for_each(|side| mark_cuts(&mut shown[side]));
    Some(shown)
}

/// The names and values of the primary key in a `row` that is shown.
pub(super) fn primary_key<'r>(
    plan: &'r Plan,
    event: &Event,
    row: &'r Json,
) -> Vec<(&'r str, &'r Json)> {
    let row = &row[if row["new"].is_null() { "old" } else { "new" }];
    let table = event.change.as_ref().and_then(|change| plan.table(&change.table));
    let names = table.into_iter().flat_map(|table| &table.primary_key);
    names.filter_map(|name| Some((name.as_str(), row.get(name)?))).collect()
}

/// What an event is called, such as "the insert on orders (id 7)".
pub(super) fn event(plan: &Plan, event: &Event) -> String {
    let step = &plan.steps[event.step];
    let (Some(change), Some(row)) = (&event.change, row(plan, event)) else {
        let kind = if matches!(step.source, Source::Ticks(_)) { "time event" } else { "event" };
        return format!("the {kind} {}", step.name);
    };
    let (table, op) = (table_name(&change.table), change.op.name());
    let key = primary_key(plan, event, &row).into_iter();
    let key = join(key.map(|(name, it)| format!("{name} {}", value(it))), ", ");
    let key = if key.is_empty() { key } else { format!(" ({key})") };
    match (&step.source, &change.rows) {
        (Source::Due { .. }, _) if change.op != Op::Truncate => format!("the row of {table}{key}"),
        (_, Rows::Statement { count: rows, .. }) => {
            format!("the {op} of {} on {table}", count(*rows as usize, "row", "rows"))
        }
        _ => format!("the {op} on {table}{key}"),
    }
}

/// What a partial match waits for, such as "for paid until 2026-01-05T09:00:00Z".
pub(super) fn outlook(plan: &Plan, Outlook { wanted, unwanted, until }: Outlook) -> String {
    let phrase = |words: &str, steps: Steps| match steps.is_empty() {
        true => String::new(),
        false => format!("{words} {}", names(plan, steps, "or")),
    };
    let until = until.map_or(String::new(), |until| format!(" until {}", rfc3339(until)));
    format!("{}{until}{}", phrase(" for", wanted), phrase(", and would be ended by", unwanted))
}
