//! A firing in a few words for people, and where they find the rest.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use watchword_engine::AlertEvent;
use watchword_engine::row::parse_json;

use super::message::Message;
use crate::definitions::action::webhook::parse_url;
use crate::store::deliveries::Item;
use crate::store::firings::OfAlert;

/// The console's address, if that is known.
#[derive(Clone, Default)]
pub struct Console(Option<String>);

pub fn parse_console(text: &str) -> Result<Console, String> {
    let url = parse_url(text)?;
    match url.query().is_none() && url.fragment().is_none() && url.username().is_empty() {
        true => Ok(Console(Some(url.as_str().trim_end_matches('/').into()))),
        false => Err("must hold no user, ? or #".into()),
    }
}

/// One firing with its arguments.
pub struct Summary {
    /// As in the default body.
    pub data: Value,
    pub alert: Option<OfAlert>,
}

impl Summary {
    pub fn of(item: &Item) -> Summary {
        Summary { data: parse_json(&item.data()).unwrap_or_default(), alert: item.alert() }
    }

    pub fn rule(&self) -> Option<&str> {
        self.data["rule"].as_str()
    }

    pub fn is_resolved(&self) -> bool {
        self.alert.as_ref().is_some_and(|alert| alert.event == AlertEvent::Resolved)
    }

    /// The first argument, or else the rule with its key and its rows.
    pub fn text(&self) -> String {
        let first = plain(&self.data["args"][0]);
        let Some(rule) = self.rule().filter(|_| first.trim().is_empty()) else {
            return if first.trim().is_empty() { "A test from Watchword".into() } else { first };
        };
        let key = Vec::from_iter(items(&self.data["key"]).map(plain)).join(", ");
        let mut text = match self.alert.as_ref().map(|alert| alert.event) {
            None => format!("{rule} fired"),
            Some(AlertEvent::Fired) => format!("{rule} is firing"),
            Some(AlertEvent::Reminded | AlertEvent::Escalated) => format!("{rule} is still firing"),
            Some(AlertEvent::Resolved) => format!("{rule} has resolved"),
        };
        if !key.is_empty() {
            text += &format!(" for {key}");
        }
        for event in items(&self.data["events"]) {
            let row = event["new"].as_object().or(event["old"].as_object()).into_iter().flatten();
            let row =
                Vec::from_iter(row.map(|(name, value)| format!("{name} = {value}"))).join(", ");
            text += &format!("\n{} {}: {row}", plain(&event["op"]), plain(&event["table"]));
        }
        text
    }
}

impl Console {
    /// The page that has all of a message.
    pub fn link(&self, all: &[Summary]) -> Option<String> {
        let page = match all {
            [Summary { alert: Some(alert), .. }] => format!("alerts/{}", alert.id),
            [only] => {
                only.data["id"].as_str().map(|id| format!("firings/{id}")).unwrap_or_default()
            }
            _ => match only_rule(all) {
                Some(rule) => {
                    format!("firings?rule={}", utf8_percent_encode(rule, NON_ALPHANUMERIC))
                }
                None => "firings".into(),
            },
        };
        Some(format!("{}/#/{page}", self.0.as_ref()?))
    }
}

/// The rule of all of them, unless there are several.
pub fn only_rule(all: &[Summary]) -> Option<&str> {
    all.first()?.rule().filter(|first| all.iter().all(|it| it.rule() == Some(first)))
}

impl Message {
    pub(super) fn summaries(&self) -> Vec<Summary> {
        self.items.iter().map(Summary::of).collect()
    }

    /// How many firings it stands for, if there are several.
    pub(super) fn many(&self) -> Option<i64> {
        self.count.filter(|count| *count > 1)
    }

    /// What a service that takes one line is told.
    pub(super) fn headline(&self, all: &[Summary]) -> String {
        let first = all.first().map(Summary::text).unwrap_or_default();
        let of = only_rule(all).map(|rule| format!(" of {rule}")).unwrap_or_default();
        self.many()
            .map_or(first.clone(), |count| format!("{count} firings{of}. The first: {first}"))
    }
}

/// A string as it is, nothing for null, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// With a mark at its end if it had to be cut to so many bytes.
pub fn cut(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes - '…'.len_utf8()));
        text.push('…');
    }
    text
}
