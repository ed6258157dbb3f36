//! An action as JSON: secrets go in and never come out, yet a reply can be put back unchanged.

mod check;
pub mod cycle;
pub mod email;
mod guard;
mod handling;
mod headers;
pub mod nats;
mod query;
mod secrets;
pub mod services;
mod sql;
mod statement;
pub mod template;
pub mod webhook;

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sqlx::PgConnection;
use utoipa::ToSchema;

pub use email::Email;
pub use guard::Guard;
pub use handling::{Handling, Retry};
pub use headers::Headers;
pub use nats::Nats;
pub use query::QueryAction;
pub use secrets::Reader;
pub use services::{Alertmanager, PagerDuty, Slack};
pub use sql::{Sql, Suspects};
pub use statement::Statement;
pub use webhook::Webhook;

use crate::keyring::{Keyring, Secrets};
use crate::period::Period;
use crate::setting::{MASK, Setting};
use crate::store::actions::{self, Limits, StoredAction};

const KINDS: &str = "webhook, slack, pagerduty, alertmanager, sql, email, query, nats";
/// Members that keep their stored value when they are left out.
const SECRETS: &[&str] = &["secret", "previous_secret", "password", "credentials", "routing_key"];
/// Members of a reply that are dropped unread.
const READ_ONLY: &[&str] = &[
    "name",
    "version",
    "created_at",
    "updated_at",
    "paused",
    "held",
    "signed",
    "hidden",
    "warnings",
    "parameters",
    "writes",
];

/// What a rule's `DO` names.
// It may hold secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[schema(examples(json!({"kind": "webhook", "url": "http://127.0.0.1:9000/hook"})))]
pub struct Action {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(flatten)]
    pub handling: Handling,
}

/// What an action does.
#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[schema(as = ActionKind)]
pub enum Kind {
    Webhook(Webhook),
    Sql(Sql),
    Email(Email),
    Query(Box<QueryAction>),
    Nats(Nats),
    Slack(Slack),
    PagerDuty(PagerDuty),
    Alertmanager(Alertmanager),
}

/// Actions that a transaction stores only at its end, by name.
pub type Staged = BTreeMap<String, Action>;

impl Action {
    /// The action of a name, as it will be once the transaction has committed.
    pub async fn find(
        tx: &mut PgConnection,
        staged: &Staged,
        name: &str,
    ) -> sqlx::Result<Option<Action>> {
        if let Some(action) = staged.get(name) {
            return Ok(Some(action.clone()));
        }
        Ok(actions::get(tx, name).await?.and_then(|stored| Self::from_stored(&stored.definition)))
    }

    /// Whether a value only stands for a secret.
    pub fn is_masked(value: &Value) -> bool {
        *value == MASK
    }

    /// Reads and checks what a user sent. Secrets that it leaves out come from `before`. An error
    /// says which field is wrong and why, without repeating a secret.
    pub fn from_request(
        mut members: Map<String, Value>,
        before: Option<&Action>,
    ) -> Result<Self, String> {
        members.retain(|name, _| !READ_ONLY.contains(&name.as_str()));
        let stored = serde_json::to_value(before).unwrap_or_default();
        if members.get("kind") == stored.get("kind") {
            for (name, secret) in SECRETS.iter().filter_map(|name| Some((*name, stored.get(name)?)))
            {
                members.entry(name).or_insert_with(|| secret.clone());
            }
        }
        if members.get("kind").is_some_and(|kind| kind == "webhook") {
            members.entry("secret").or_insert_with(|| webhook::generate_secret().into());
        }
        let has_headers = members.contains_key("headers");
        let mut action = Self::from_members(members)?;
        action.refuse_sealed(before)?;
        action.restore_url(before)?;
        action.handling.validate()?;
        let mut before =
            before.cloned().filter(|it| discriminant(&it.kind) == discriminant(&action.kind));
        match (action.kind.headers(), before.as_mut().and_then(|it| it.kind.headers())) {
            (Some(headers), Some(before)) if !has_headers => headers.keep(before),
            (Some(headers), before) => headers.restore(before.as_deref())?,
            (None, _) => {}
        }
        match &mut action.kind {
            Kind::Webhook(webhook) => webhook.validate(match &before {
                Some(Action { kind: Kind::Webhook(before), .. }) => Some(before),
                _ => None,
            }),
            Kind::Slack(slack) => {
                action.handling.limit_by_default(Period::seconds(1));
                webhook::check_url(&slack.url)
            }
            Kind::PagerDuty(pagerduty) => pagerduty.validate(),
            Kind::Alertmanager(alertmanager) => alertmanager.validate(),
            Kind::Sql(sql) => sql.validate(),
            Kind::Email(email) => email.validate(),
            Kind::Query(query) => query.open_parameters().map(drop),
            Kind::Nats(nats) => nats.validate(),
        }?;
        let has_digest = action.handling.digest.is_some();
        if has_digest && matches!(action.kind, Kind::Sql(_) | Kind::Query(_)) {
            return Err(
                "digest: an action of this kind takes the arguments of one firing, and so has none"
                    .into(),
            );
        }
        for (field, text) in action.kind.templates() {
            template::check_fit(field, text, has_digest)?;
        }
        Ok(action)
    }

    /// Whether its templates can be filled in for a digest that was made before they were.
    pub fn fits_digests(&self) -> Result<(), String> {
        let templates = self.handling.digest.is_none().then(|| self.kind.templates());
        templates
            .into_iter()
            .flatten()
            .try_for_each(|(field, text)| template::check_fit(field, text, true))
    }

    /// What the queue enforces. What piles up for Slack is folded, as people read it.
    pub fn limits(&self) -> Limits {
        let mut limits = self.handling.limits();
        if matches!(self.kind, Kind::Slack(_)) {
            limits.digest.get_or_insert((Duration::ZERO, "rule", handling::LISTED));
        }
        limits
    }

    /// With the secrets that `keyring` opens as text.
    pub fn opened(stored: &StoredAction, keyring: &Keyring) -> sqlx::Result<Self> {
        Ok(keyring.open(Self::of(stored)?))
    }

    /// With its secrets sealed.
    pub fn of(stored: &StoredAction) -> sqlx::Result<Self> {
        let unreadable = || format!("cannot read the stored action {:?}", stored.name);
        Self::from_stored(&stored.definition)
            .ok_or_else(|| sqlx::Error::Decode(unreadable().into()))
    }

    /// Reads what `Serialize` wrote. There is no reason on failure, as it could quote a secret.
    pub fn from_stored(text: &str) -> Option<Self> {
        Self::from_members(serde_json::from_str(text).ok()?).ok()
    }

    /// For a webhook, whether it has a secret to sign with.
    pub fn is_signed(&self) -> Option<bool> {
        if let Kind::Webhook(webhook) = &self.kind { Some(webhook.secret.is_some()) } else { None }
    }

    /// How many arguments a call must give, if the action cares.
    pub fn arguments(&self) -> Option<usize> {
        match &self.kind {
            Kind::Sql(sql) => Some(sql.parameters.len()),
            Kind::Query(query) => query.open_parameters().ok().map(|names| names.len()),
            _ => None,
        }
    }

    /// The action that it hands rows to, if it is a query.
    pub fn then(&self) -> Option<&str> {
        if let Kind::Query(query) = &self.kind { Some(&query.then) } else { None }
    }

    /// The source that it runs in, unless that is the home database.
    pub fn source(&self) -> Option<&str> {
        if let Kind::Sql(sql) = &self.kind { sql.elsewhere() } else { None }
    }

    /// Whether a query may hand its rows to it. Queries do not chain, so they cannot circle.
    pub fn takes_rows(&self) -> bool {
        self.then().is_none() && self.arguments().is_none_or(|count| count == 1)
    }

    /// By hand, as serde's own flattening would neither refuse unknown fields nor name a bad one.
    fn from_members(mut members: Map<String, Value>) -> Result<Self, String> {
        members.retain(|_, value| !value.is_null());
        let kind = members.shift_remove("kind");
        let (handling, mut settings): (_, Map<_, _>) =
            members.into_iter().partition(|(name, _)| Handling::FIELDS.contains(&name.as_str()));
        let kind = match kind {
            Some(kind) if kind == "webhook" => Kind::Webhook(parse(settings)?),
            Some(kind) if kind == "sql" => Kind::Sql(parse(settings)?),
            Some(kind) if kind == "email" => Kind::Email(parse(settings)?),
            Some(kind) if kind == "query" => match settings.shift_remove("then") {
                Some(Value::String(then)) => {
                    Kind::Query(Box::new(QueryAction { query: parse(settings)?, then }))
                }
                _ => return Err("then: must name the action that gets the rows".into()),
            },
            Some(kind) if kind == "nats" => Kind::Nats(parse(settings)?),
            Some(kind) if kind == "slack" => Kind::Slack(parse(settings)?),
            Some(kind) if kind == "pagerduty" => Kind::PagerDuty(parse(settings)?),
            Some(kind) if kind == "alertmanager" => Kind::Alertmanager(parse(settings)?),
            Some(kind) => {
                return Err(format!("kind: {kind} is not supported; the kinds are: {KINDS}"));
            }
            None => return Err(format!("missing field `kind`; the kinds are: {KINDS}")),
        };
        Ok(Self { kind, handling: parse(handling)? })
    }
}

impl Kind {
    /// Where it posts to, if it is a webhook underneath.
    pub fn http_url(&self) -> Option<&Setting> {
        match self {
            Kind::Webhook(Webhook { url, .. })
            | Kind::Slack(Slack { url })
            | Kind::PagerDuty(PagerDuty { url, .. })
            | Kind::Alertmanager(Alertmanager { url, .. }) => Some(url),
            Kind::Sql(_) | Kind::Query(_) | Kind::Email(_) | Kind::Nats(_) => None,
        }
    }

    fn headers(&mut self) -> Option<&mut Headers> {
        match self {
            Kind::Webhook(Webhook { headers, .. })
            | Kind::Alertmanager(Alertmanager { headers, .. }) => Some(headers),
            _ => None,
        }
    }

    /// Each with its field.
    fn templates(&self) -> Vec<(&'static str, &String)> {
        let (to, subject, body) = match self {
            Kind::Webhook(Webhook { body, .. }) | Kind::Nats(Nats { body, .. }) => {
                (&[][..], &None, body)
            }
            Kind::Email(Email { to, subject, body, .. }) => (&to[..], subject, body),
            _ => return Vec::new(),
        };
        let fields = [("to", to), ("subject", subject.as_slice()), ("body", body.as_slice())];
        fields
            .into_iter()
            .flat_map(|(field, all)| all.iter().map(move |text| (field, text)))
            .collect()
    }
}

fn parse<T: DeserializeOwned>(members: Map<String, Value>) -> Result<T, String> {
    crate::json::parse(members).map_err(|message| match message.split_once(": invalid type") {
        Some(("to", _)) => r#"to: must be a list; write ["ops@example.com"]"#.into(),
        Some(("body", _)) => {
            r#"body: must be a template in a string; write "{\"text\": {{ args[0] }} }""#.into()
        }
        Some((field @ ("timeout" | "retry.first_delay" | "digest.window"), _)) => {
            format!(r#"{field}: must be a duration in a string; write "5 seconds""#)
        }
        _ => message,
    })
}
