//! The settings of Slack, PagerDuty and Alertmanager, which are webhooks with bodies of their own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Headers;
use super::webhook::check_url;
use crate::setting::Setting;

/// A message to a Slack channel.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Slack {
    /// The address of an incoming webhook.
    pub url: Setting,
}

/// An event for PagerDuty's Events API v2.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PagerDuty {
    /// The integration key of a service. Left out, the stored one is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<Setting>,
    #[serde(default)]
    pub severity: Severity,
    #[serde(default = "events_api")]
    pub url: Setting,
}

fn events_api() -> Setting {
    Setting::Text("https://events.pagerduty.com/v2/enqueue".into())
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = PagerDutySeverity)]
pub enum Severity {
    #[default]
    Critical,
    Error,
    Warning,
    Info,
}

/// An alert for Prometheus's Alertmanager.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Alertmanager {
    /// The server's address, such as `http://alertmanager:9093`.
    pub url: Setting,
    /// What each alert has besides `alertname` and the parts of its key.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub headers: Headers,
}

impl PagerDuty {
    pub(super) fn validate(&self) -> Result<(), String> {
        let missing = "routing_key: give the integration key of an Events API v2 integration";
        self.routing_key.as_ref().ok_or(missing)?.validate("routing_key", routing_key)?;
        check_url(&self.url)
    }
}

pub fn routing_key(text: &str) -> Result<String, String> {
    match !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/') {
        true => Ok(text.into()),
        false => Err("must be the integration key alone, with no space and no URL".into()),
    }
}

impl Alertmanager {
    pub(super) fn validate(&self) -> Result<(), String> {
        for (name, value) in &self.labels {
            if name == "alertname" {
                return Err("labels: alertname is set by Watchword, to the rule's name".into());
            }
            if *name != label_name(name) {
                let like = label_name(name);
                return Err(format!("labels: {name:?} is no name for a label; write {like}"));
            }
            if super::template::is_template(value) {
                return Err(format!(
                    "labels.{name}: is not a template; each part of a rule's PER becomes a label"
                ));
            }
        }
        self.headers.validate()?;
        check_url(&self.url)
    }
}

/// The nearest name that every version of Alertmanager takes.
pub fn label_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    match name.starts_with(|c: char| !c.is_ascii_digit()) {
        true => name,
        false => format!("key{name}"),
    }
}
