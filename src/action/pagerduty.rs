//! The body of an event for PagerDuty's Events API v2.

use serde_json::{Value, json};

use super::message::Message;
use super::summary::{Console, Summary, cut, only_rule};
use crate::definitions::action::PagerDuty;
use crate::definitions::action::services::routing_key;
use crate::setting::MASK;

const SUMMARY_BYTES: usize = 1024;
/// An event may have 512 KB. Details that are cut go as text, which escaping may double.
const DETAIL_BYTES: usize = 200_000;

impl PagerDuty {
    pub(super) fn body(&self, message: &Message, console: &Console) -> Result<String, String> {
        let key = self.routing_key.as_ref().ok_or("routing_key: it has none")?;
        let key =
            if message.is_shown { MASK.into() } else { key.resolve("routing_key", routing_key)? };
        let all = message.summaries();
        let only = all.first().filter(|_| message.many().is_none());
        let action = match only {
            _ if message.items.iter().any(|item| item.about().acknowledges) => "acknowledge",
            Some(only) if only.is_resolved() => "resolve",
            _ => "trigger",
        };
        let id = only.and_then(|it| it.alert.as_ref()).map_or(&message.id, |alert| &alert.id);
        let mut event = json!({"routing_key": key, "event_action": action, "dedup_key": id});
        if action == "trigger" {
            event["payload"] = json!({
                "summary": cut(message.headline(&all), SUMMARY_BYTES),
                "source": "watchword",
                "severity": self.severity,
                "timestamp": message.time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true),
                "custom_details": details(&all, message.many()),
            });
            only_rule(&all).inspect(|rule| event["payload"]["class"] = json!(rule));
            event["client"] = json!("Watchword");
            if let Some(link) = console.link(&all) {
                event["links"] = json!([{"href": link, "text": "Open in Watchword"}]);
                event["client_url"] = json!(link);
            }
        }
        Ok(event.to_string())
    }
}

fn details(all: &[Summary], count: Option<i64>) -> Value {
    let of = |Summary { data, .. }: &Summary| {
        let names = ["rule", "key", "args", "params", "events", "terms"].into_iter();
        Value::from_iter(names.filter_map(|name| Some((name, data.get(name)?.clone()))))
    };
    let details = match count {
        Some(count) => json!({"count": count, "firings": Value::from_iter(all.iter().map(of))}),
        None => all.first().map(of).unwrap_or_default(),
    };
    match details.to_string() {
        text if text.len() > DETAIL_BYTES => json!({"start": cut(text, DETAIL_BYTES)}),
        _ => details,
    }
}
