//! An action as JSON: secrets go in and never come out, yet a reply can be put back unchanged.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::action::webhook::Webhook;
use crate::action::{Action, Kind, Period, Retry, Setting};
use crate::api::extract::{self, Input};
use crate::api::problem::Problem;
use crate::store::actions::StoredAction;

/// Stands for a header's value in replies. Put back, it keeps that value.
const HIDDEN: &str = "********";
/// Any other header may carry a credential.
const PLAIN_HEADERS: &[&str] = &["accept", "content-type", "user-agent"];

/// Reads a body as the kind that it names. Secrets that it leaves out come from `before`.
pub fn read(members: Map<String, Value>, before: Option<&Action>) -> Result<Action, Problem> {
    let action = match members.get("kind") {
        Some(kind) if kind == "webhook" => {
            extract::parse::<WebhookBody>(members)?.into_action(before)?
        }
        Some(kind) => {
            return Err(Problem::invalid(format!(
                "kind: {kind} is not supported; the kinds are: webhook"
            )));
        }
        None => return Err(Problem::invalid("missing field `kind`; the kinds are: webhook")),
    };
    action.validate().map_err(Problem::invalid)?;
    Ok(action)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ActionKind {
    Webhook,
}

/// An HTTP POST, signed as the Standard Webhooks specification says.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"kind": "webhook", "url": "http://127.0.0.1:9000/hook"})))]
pub struct WebhookBody {
    kind: ActionKind,
    url: Setting,
    /// `whsec_` and base64. Left out, the stored one is kept; null removes it. Without one,
    /// requests are not signed.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Setting>)]
    secret: Option<Option<Setting>>,
    /// Values come back as `********`, which keeps the stored value when it is put.
    headers: Option<BTreeMap<String, Setting>>,
    retry: Option<Retry>,
    /// The limit on one attempt.
    #[schema(value_type = Option<String>, default = "15 seconds")]
    timeout: Option<Period>,
    /// The most attempts under way at once, across all agents.
    #[schema(default = 16, minimum = 1, maximum = 500)]
    concurrency: Option<i32>,
}

impl Input for WebhookBody {
    const READ_ONLY: &[&str] = &["name", "version", "signed", "created_at", "updated_at"];
}

/// Tells a null from a member that is left out.
fn present<'de, D: Deserializer<'de>>(member: D) -> Result<Option<Option<Setting>>, D::Error> {
    Option::deserialize(member).map(Some)
}

impl WebhookBody {
    fn into_action(self, before: Option<&Action>) -> Result<Action, Problem> {
        let before = before.map(|Action { kind: Kind::Webhook(webhook), .. }| webhook);
        let mut headers = self.headers.unwrap_or_default();
        for (name, value) in &mut headers {
            if matches!(value, Setting::Text(text) if text == HIDDEN) {
                let mut stored = before.iter().flat_map(|webhook| &webhook.headers);
                let Some((_, kept)) = stored.find(|(other, _)| other.eq_ignore_ascii_case(name))
                else {
                    return Err(Problem::invalid(format!(
                        "headers.{name}: there is no stored value to keep; give one"
                    )));
                };
                *value = kept.clone();
            }
        }
        let secret =
            self.secret.unwrap_or_else(|| before.and_then(|webhook| webhook.secret.clone()));
        Ok(Action {
            kind: Kind::Webhook(Webhook { url: self.url, secret, headers }),
            retry: self.retry.unwrap_or_default(),
            timeout: self.timeout.unwrap_or(Period::seconds(Action::DEFAULT_TIMEOUT)),
            concurrency: self.concurrency.unwrap_or(Action::DEFAULT_CONCURRENCY),
        })
    }
}

/// An action, without its secrets.
#[derive(Serialize, ToSchema)]
pub struct ActionReply {
    name: String,
    version: i64,
    kind: ActionKind,
    url: Setting,
    /// Present only when it names an environment variable.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<Setting>,
    /// Whether it has a secret to sign with.
    signed: bool,
    headers: BTreeMap<String, Setting>,
    retry: Retry,
    #[schema(value_type = String)]
    timeout: Period,
    concurrency: i32,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

impl ActionReply {
    pub fn new(action: Action, stored: StoredAction) -> Self {
        let Kind::Webhook(Webhook { url, secret, mut headers }) = action.kind;
        for (name, value) in &mut headers {
            if let Setting::Text(text) = value
                && !PLAIN_HEADERS.contains(&name.to_ascii_lowercase().as_str())
            {
                *text = HIDDEN.to_owned();
            }
        }
        Self {
            name: stored.name,
            version: stored.version,
            kind: ActionKind::Webhook,
            url,
            signed: secret.is_some(),
            secret: secret.filter(|secret| matches!(secret, Setting::Env { .. })),
            headers,
            retry: action.retry,
            timeout: action.timeout,
            concurrency: action.concurrency,
            created_at: stored.created_at,
            updated_at: stored.updated_at,
        }
    }
}
