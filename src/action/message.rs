//! What an attempt is given to send, and what of it may be shown.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use watchword_engine::row::{HIDDEN, Hider, parse_json};

use super::failure::{Cause, Failure};
use crate::definitions::action::template::{self, Format};
use crate::store::deliveries::{About, ArgQuery, Delivery, Item};
use crate::store::firings::OfAlert;

/// What an action is told. It is the same on every attempt.
#[derive(Clone)]
pub struct Message {
    pub id: String,
    pub time: DateTime<Utc>,
    /// One, unless it is a digest.
    pub items: Vec<Item>,
    /// If it is a digest, how many firings it stands for.
    pub count: Option<i64>,
    /// Whether it is the copy that people see, with no secret in it.
    pub is_shown: bool,
}

/// A delivery's arguments and its last body, as people may see them.
pub fn shown(delivery: &Delivery) -> (String, Option<String>) {
    let Delivery { id, time, item, sent, .. } = delivery;
    let message = Message {
        id: id.clone(),
        time: *time,
        items: vec![item.clone()],
        count: None,
        is_shown: false,
    };
    let mut message = message.shown();
    let body =
        sent.as_ref().map(|sent| if sent.is_empty() { message.json() } else { sent.clone() });
    (message.items.swap_remove(0).args, body)
}

impl Message {
    /// The copy that people see.
    pub fn shown(&self) -> Message {
        let hide = |item: &Item| Item {
            args: item.hidden_args().unwrap_or_else(|| item.args.clone()),
            ..item.clone()
        };
        let items = self.items.iter().map(hide).collect();
        Message { id: self.id.clone(), items, is_shown: true, ..*self }
    }

    /// What its arguments become once it is delivered, if they change.
    pub fn lasting_args(&self) -> Option<String> {
        self.items.first().filter(|_| self.count.is_none())?.hidden_args()
    }

    /// For a kind that takes no digests. It may have been of another when this was made.
    pub fn only_args(&self) -> Result<&str, Failure> {
        match (&self.items[..], self.count) {
            ([item], None) => Ok(&item.args),
            _ => Err(Cause::Final.because()(
                "it is a digest, which the action no longer takes".into(),
            )),
        }
    }

    /// Fills a template in. An error starts with `field`.
    pub fn render(&self, field: &str, template: &str, format: Format) -> Result<String, Failure> {
        let text =
            template::render(field, template, format, (&self.json(), &self.id), self.is_shown);
        text.map_err(Cause::Final.because())
    }

    /// The default body.
    pub fn json(&self) -> String {
        let time = self.time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let all = Vec::from_iter(self.items.iter().map(Item::data)).join(",");
        let (kind, data) = match self.count {
            Some(count) => ("digest".into(), format!(r#"{{"count":{count},"firings":[{all}]}}"#)),
            None => (self.items.first().map(Item::kind).unwrap_or_default(), all),
        };
        format!(r#"{{"type":"watchword.{kind}","timestamp":"{time}","data":{data}}}"#)
    }

    /// An error or a reply, without the arguments that the firings do not show.
    pub fn discreet(&self, text: &str) -> String {
        let mut hider = Hider::default();
        for item in &self.items {
            let firing = item.firing.as_deref().unwrap_or_default();
            let hidden = item.hidden_args();
            if hidden.is_none() && !firing.contains(HIDDEN) {
                continue;
            }
            let shown = [firing, hidden.as_deref().unwrap_or_default()];
            let is_hidden = |text: &str| {
                let text = Value::from(text).to_string();
                !shown.iter().any(|shown| shown.contains(text.trim_matches('"')))
            };
            let queries = item.queries.as_deref().and_then(|it| serde_json::from_str(it).ok());
            let queries: Vec<ArgQuery> = queries.unwrap_or_default();
            for json in queries.iter().map(|query| &query.input).chain([&item.args]) {
                hider.remember(&parse_json(json).unwrap_or_default(), &is_hidden);
            }
        }
        hider.message(text)
    }
}

impl Item {
    pub(super) fn about(&self) -> About {
        let about = self.signature.as_deref().and_then(|it| serde_json::from_str(it).ok());
        about.unwrap_or(About { hides_all: true, ..About::default() })
    }

    fn each_arg(&self) -> Vec<&RawValue> {
        serde_json::from_str(&self.args).unwrap_or_default()
    }

    /// Its arguments without credentials, if they may hold any.
    pub(super) fn hidden_args(&self) -> Option<String> {
        let About { signature, hides_all, .. } = self.about();
        if !hides_all && signature.hidden.is_empty() && !self.args.contains('{') {
            return None;
        }
        let show = |(place, arg): (usize, &RawValue)| match parse_json(arg.get()) {
            Ok(mut value) if !hides_all && !signature.hidden.contains(&place) => {
                Hider::default().keys(&mut value);
                value
            }
            Ok(Value::Null) => Value::Null,
            _ => HIDDEN.into(),
        };
        let shown = Value::from_iter(self.each_arg().into_iter().enumerate().map(show)).to_string();
        Some(shown).filter(|shown| *shown != self.args)
    }

    pub(super) fn alert(&self) -> Option<OfAlert> {
        #[derive(Deserialize)]
        struct Firing {
            alert: OfAlert,
        }
        let firing = self.firing.as_deref().filter(|firing| firing.contains("\"alert\":"))?;
        serde_json::from_str(firing).ok().map(|Firing { alert }| alert)
    }

    fn kind(&self) -> String {
        match (&self.firing, self.alert()) {
            (_, Some(alert)) => format!("alert.{}", alert.event.name()),
            (Some(_), None) => "firing".into(),
            (None, None) => "invocation".into(),
        }
    }

    /// The firing with its arguments. Its JSON is spliced in, as parsing it could fail or change it.
    pub(super) fn data(&self) -> String {
        let object = self.firing.as_deref().unwrap_or("{}").trim();
        let members =
            object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or("").trim();
        let comma = if members.is_empty() { "" } else { "," };
        let (names, mut params) = (self.about().signature.names, String::new());
        if !names.is_empty() {
            let args = self.each_arg();
            let param = |(place, name): (usize, String)| {
                format!("{}:{}", Value::from(name), args.get(place).map_or("null", |it| it.get()))
            };
            params = format!(
                r#","params":{{{}}}"#,
                Vec::from_iter(names.into_iter().map(param)).join(",")
            );
        }
        format!(r#"{{{members}{comma}"args":{}{params}}}"#, self.args)
    }
}
