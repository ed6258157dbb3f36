//! What is asked of a template when it is registered.

use std::sync::Arc;

use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};

use super::{Format, describe, environment, fill, well_formed};
use crate::setting::{self, Setting};

/// The members of the default body, those of its `data`, and the delivery's id.
const NAMES: &[&str] = &[
    "alert",
    "args",
    "certainty",
    "count",
    "data",
    "delivery_id",
    "events",
    "fired_at",
    "firings",
    "id",
    "intervals",
    "key",
    "params",
    "paused",
    "relations",
    "rule",
    "rule_version",
    "span",
    "terms",
    "throttled",
    "timestamp",
    "type",
    "withheld",
];

/// What only a digest has, and what it has in common with a firing.
const OF_DIGESTS: [&str; 2] = ["count", "firings"];
const OF_BOTH: [&str; 4] = ["data", "delivery_id", "timestamp", "type"];

/// Refuses a template that reads a firing where it would get a digest, or the other way round.
pub fn check_fit(field: &str, template: &str, has_digest: bool) -> Result<(), String> {
    let env = Environment::new();
    let read = env.template_from_str(template).map(|it| it.undeclared_variables(false));
    let read = read.unwrap_or_default();
    let is_unfit =
        |name: &&&str| !OF_BOTH.contains(name) && OF_DIGESTS.contains(name) != has_digest;
    match NAMES.iter().filter(is_unfit).find(|name| read.contains(**name)) {
        None => Ok(()),
        Some(name) if has_digest => Err(format!(
            "{field}: a digest has count and firings, and no {name}; write firings[0].{name}, or \
             {{% for firing in firings %}} with firing.{name}"
        )),
        Some(name) => {
            Err(format!("{field}: only a digest has {name}, and this action has no `digest`"))
        }
    }
}

/// Finds what is wrong whatever the firing: syntax, unknown names, text that is not JSON.
pub fn check(field: &str, template: &str, format: Format) -> Result<(), String> {
    let mut env = environment(format, Arc::default(), Arc::default());
    env.add_function("env", check_secret);
    let parsed = env.template_from_str(template).map_err(|error| describe(field, &error))?;
    let known =
        |name: &str| NAMES.contains(&name) || env.globals().any(|(global, _)| global == name);
    if let Some(name) =
        parsed.undeclared_variables(false).into_iter().filter(|name| !known(name)).min()
    {
        return Err(format!(
            "{field}: there is no value called {name}; there are {}",
            NAMES.join(", ")
        ));
    }
    if let Some(name) = unknown_filter(&env, template) {
        return Err(format!("{field}: unknown filter {name}"));
    }
    match fill(template, format, sample(json!({})), "", check_secret) {
        Ok(text) => well_formed(field, text, format).map(drop),
        // The sample lacks the rows' columns, so this may well work with a real firing.
        Err(error)
            if matches!(error.kind(), ErrorKind::InvalidOperation | ErrorKind::UndefinedError) =>
        {
            check_shape(field, template, format, "''")
                .or_else(|_| check_shape(field, template, format, "1"))
        }
        Err(error) => Err(describe(field, &error)),
    }
}

/// One item each, so that the insides of loops are tried too.
fn sample(row: Value) -> Value {
    let mut data =
        json!({"args": [1], "key": [1], "events": [{"new": row, "old": row}], "terms": [{}]});
    (data["firings"], data["count"]) = (json!([data]), json!(1));
    json!({"data": data})
}

/// Checks the text around the values: each `{{ … }}` gives `stand_in`, and every column is a number.
fn check_shape(field: &str, template: &str, format: Format, stand_in: &str) -> Result<(), String> {
    let (mut shape, mut rest) = (String::new(), template);
    while let Some((before, inside)) = rest.split_once("{{")
        && let Some((code, after)) = inside.split_once("}}")
    {
        if Environment::new().template_from_str(&["{{", code, "}}"].concat()).is_err() {
            // Those braces were not its end.
            return Ok(());
        }
        shape.extend([before, "{{ ", stand_in, " }}"]);
        rest = after;
    }
    shape.push_str(rest);
    let row = Value::from_iter(template.split(|c| !is_in_name(c)).map(|word| (word, 1)));
    match fill(&shape, format, sample(row), "", check_secret) {
        Ok(text) => well_formed(field, text, format).map(drop),
        Err(_) => Ok(()),
    }
}

/// The first filter that does not exist, whether or not a run would reach it.
///
/// The parser does not list filters. But a word after `|` is one exactly if a `?` before it breaks
/// the syntax, which it does not in text, strings or comments.
fn unknown_filter<'a>(env: &Environment, template: &'a str) -> Option<&'a str> {
    let is_unknown = |name: &str| {
        let tried = env.empty_state().apply_filter(name, &[]);
        !name.is_empty() && tried.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter)
    };
    let words = template.match_indices('|').filter_map(|(at, _)| {
        Some((at + 1, template[at + 1..].trim_start().split(|c| !is_in_name(c)).next()?))
    });
    let suspects = Vec::from_iter(words.filter(|(_, name)| is_unknown(name)));
    let harmless = suspects.partition_point(|(last, _)| {
        let (mut marked, mut from) = (String::new(), 0);
        for (at, _) in suspects.iter().take_while(|(at, _)| at <= last) {
            marked.extend([&template[from..*at], "?"]);
            from = *at;
        }
        Environment::new().template_from_str(&(marked + &template[from..])).is_ok()
    });
    suspects.get(harmless).map(|(_, name)| *name)
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The variable may be set only where the agent runs, so only its name is checked.
fn check_secret(env: String) -> Result<String, Error> {
    let checked = Setting::Env { env }.validate("env", setting::text);
    checked.map(|()| String::new()).map_err(|why| Error::new(ErrorKind::SyntaxError, why))
}
