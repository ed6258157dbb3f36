//! Jinja templates whose values are escaped for the place where they land.
//!
//! There is no way to turn the escaping off, so a row's text can never change a body's structure.

mod check;
#[cfg(test)]
mod tests;
mod values;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::IgnoredAny;
use watchword_engine::row::parse_json;

use crate::setting::{self, Setting};
pub use check::{check, check_fit};
use values::{Json, Numbers};

const FUEL: u64 = 1_000_000;
const MAX_BYTES: usize = 16 * 1024 * 1024;

/// The language of a template's own text.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Form,
    /// HTML or XML.
    Markup,
    Text,
}

impl Format {
    pub fn of(content_type: &str) -> Result<Self, String> {
        let essence =
            content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match (essence.as_str(), essence.rsplit(['/', '+']).next()) {
            (_, Some("json")) => Ok(Self::Json),
            (_, Some("xml" | "html")) => Ok(Self::Markup),
            ("application/x-www-form-urlencoded", _) => Ok(Self::Form),
            ("text/plain", _) => Ok(Self::Text),
            _ => Err(format!(
                "values cannot be escaped for {essence}; use JSON, XML, HTML, a form or text/plain"
            )),
        }
    }
}

/// Fills a template in, with its secrets masked if it `is_to_be_shown`. An error starts with `field`.
pub fn render(
    field: &str,
    template: &str,
    format: Format,
    (default_body, delivery_id): (&str, &str),
    is_to_be_shown: bool,
) -> Result<String, String> {
    let body = parse_json(default_body)
        .map_err(|error| format!("{field}: the firing cannot be read into a template: {error}"))?;
    let secret = if is_to_be_shown { |_| Ok(setting::MASK.into()) } else { read_secret };
    let text = fill(template, format, body, delivery_id, secret)
        .map_err(|error| describe(field, &error))?;
    well_formed(field, text, format)
}

pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// The variables that it names outright, as in `env('WATCHWORD_SECRET_KEY')`.
pub fn variables(template: &str) -> Vec<String> {
    let named = |(at, _)| {
        let (before, rest) = template.split_at(at);
        let (name, after) = rest.split_once(['\'', '"'])?;
        let call = before.strip_suffix(['\'', '"'])?.trim_end().strip_suffix('(')?;
        let is_call = call.trim_end().ends_with("env") && after.trim_start().starts_with(')');
        is_call.then(|| name.to_owned())
    };
    template.match_indices(setting::PREFIX).filter_map(named).collect()
}

fn fill(
    template: &str,
    format: Format,
    body: serde_json::Value,
    id: &str,
    secret: fn(String) -> Result<String, Error>,
) -> Result<String, Error> {
    let mut numbers = Numbers::default();
    let data = body["data"].as_object().into_iter().flatten();
    let members = data.chain(body.as_object().into_iter().flatten());
    let mut context =
        Vec::from_iter(members.map(|(name, value)| (name.as_str(), numbers.import(value))));
    context.push(("delivery_id", id.into()));

    let mut output = Output::default();
    let mut env = environment(format, Arc::new(numbers), output.in_string.clone());
    env.add_function("env", secret);
    env.template_from_str(template)?.render_captured_to(Value::from_pairs(context), &mut output)?;
    Ok(String::from_utf8_lossy(&output.bytes).into_owned())
}

fn read_secret(env: String) -> Result<String, Error> {
    Setting::Env { env }
        .resolve("env", setting::text)
        .map_err(|why| Error::new(ErrorKind::InvalidOperation, why))
}

fn environment(
    format: Format,
    numbers: Arc<Numbers>,
    in_string: Arc<AtomicBool>,
) -> Environment<'static> {
    let mut env = Environment::new();
    env.set_fuel(Some(FUEL));
    // An alert with a gap in it is better than none.
    env.set_undefined_behavior(UndefinedBehavior::Chainable);
    for filter in ["safe", "escape", "e"] {
        env.remove_filter(filter);
    }
    let shared = numbers.clone();
    env.add_filter("tojson", move |value: Value| Value::from_object(Json(shared.json(&value))));
    let shared = numbers.clone();
    env.add_filter("string", move |value: Value| shared.text(&value));
    let shared = numbers.clone();
    env.add_filter("join", move |items: Value, joiner: Option<String>, named: Kwargs| {
        join(&shared, &items, joiner, &named)
    });
    let shared = numbers.clone();
    env.add_filter("slack", move |value: Value| {
        shared.text(&value).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    });
    env.set_formatter(move |out, _, value| {
        let text = numbers.text(value);
        match format {
            Format::Json if in_string.load(Relaxed) => {
                let quoted = serde_json::Value::from(text).to_string();
                out.write_str(&quoted[1..quoted.len() - 1])
            }
            Format::Json => out.write_str(&numbers.json(value)),
            Format::Form => write!(out, "{}", utf8_percent_encode(&text, NON_ALPHANUMERIC)),
            Format::Markup => out.write_str(&markup(&text)),
            Format::Text => out.write_str(&text),
        }
        .map_err(Error::from)
    });
    env
}

/// As the built-in filter, but each item is written as `{{ item }}` would be.
fn join(
    numbers: &Numbers,
    items: &Value,
    joiner: Option<String>,
    named: &Kwargs,
) -> Result<String, Error> {
    let joiner = joiner.or(named.get("d")?).unwrap_or_default();
    let path: Option<&str> = named.get("attribute")?;
    named.assert_all_used()?;
    let mut text = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        let item = path.into_iter().flat_map(|path| path.split('.')).fold(item, |item, step| {
            let step = step.parse::<i64>().map_or_else(|_| step.into(), Value::from);
            item.get_item(&step).unwrap_or_default()
        });
        text.push_str(if index == 0 { "" } else { &joiner });
        text.push_str(&numbers.text(&item));
        if text.len() > MAX_BYTES {
            let why = format!("the result is over {MAX_BYTES} bytes");
            return Err(Error::new(ErrorKind::InvalidOperation, why));
        }
    }
    Ok(text)
}

fn markup(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' | '\'' | '\r' => escaped.push_str(&format!("&#{};", u32::from(c))),
            // XML has no way to write these.
            '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                escaped.push('\u{fffd}')
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

/// The text so far, and whether it ends inside a JSON string.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    in_string: Arc<AtomicBool>,
    after_backslash: bool,
}

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > MAX_BYTES {
            return Err(io::Error::other(format!("the result is over {MAX_BYTES} bytes")));
        }
        for byte in bytes {
            if *byte == b'"' && !self.after_backslash {
                self.in_string.fetch_not(Relaxed);
            }
            self.after_backslash = *byte == b'\\' && !self.after_backslash;
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn well_formed(field: &str, text: String, format: Format) -> Result<String, String> {
    if format == Format::Json {
        serde_json::from_str::<IgnoredAny>(&text).map_err(|error| {
            format!(
                "{field}: the result is not JSON ({error}); for other text, set its content type"
            )
        })?;
    }
    Ok(text)
}

fn describe(field: &str, error: &Error) -> String {
    let mut text = format!(
        "{field}: the template fails on line {}: {}",
        error.line().unwrap_or(1),
        error.kind()
    );
    let cause = std::error::Error::source(error).map(ToString::to_string);
    if let Some(detail) = cause.as_deref().or(error.detail()) {
        text = format!("{text}: {detail}");
    }
    text
}
