//! Alerts for Alertmanager, which keeps them only in memory and only for a while.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Map, Value, json};
use watchword_engine::row::parse_json;

use super::connections::Connections;
use super::failure::Failure;
use super::message::Message;
use super::summary::{Console, Summary, cut, items, only_rule, plain};
use super::webhook::{Client, Post};
use crate::definitions::action::services::label_name;
use crate::definitions::action::{Action, Alertmanager, Kind};
use crate::postgres::PgPool;
use crate::store::announced;
use crate::store::queue::Exchange;

/// Each action agent sends every open alert this often, so that a server that has restarted has them soon.
pub const REPEAT_EVERY: Duration = Duration::from_secs(15);
/// An open alert outlasts this long a stop of ours.
const LASTS: Duration = Duration::from_secs(15 * 60);
const LABEL_BYTES: usize = 1000;
const SUMMARY_BYTES: usize = 4000;
const PATH: &str = "/api/v2/alerts";

impl Alertmanager {
    pub(super) fn body(&self, message: &Message, console: &Console) -> String {
        let all = message.summaries();
        let mut alert = self.labelled(alert(message, &all, console));
        // With no end given, a plain firing has the server's own `resolve_timeout`.
        if let Some(of_alert) = only_alert(message, &all).and_then(|it| it.alert.as_ref()) {
            alert["endsAt"] = of_alert
                .resolved_at
                .as_ref()
                .map_or_else(|| json!(Utc::now() + LASTS), |at| json!(at));
        }
        json!([alert]).to_string()
    }

    /// A part of a key gives way to a label of the action's own.
    fn labelled(&self, mut alert: Value) -> Value {
        for (name, value) in &self.labels {
            let of_key = std::mem::replace(&mut alert["labels"][name], json!(value));
            if !of_key.is_null() {
                alert["labels"][format!("key_{name}")] = of_key;
            }
        }
        alert
    }

    pub(super) fn post<'a>(
        &self,
        client: &Client,
        id: &'a str,
        body: String,
    ) -> Result<Post<'a>, String> {
        let mut post = client.post_to(&self.url, id, body)?.for_a_service();
        let base = post.url.path().trim_end_matches('/').trim_end_matches(PATH);
        post.url.set_path(&format!("{base}{PATH}"));
        self.headers.resolve(&mut post.headers)?;
        Ok(post)
    }
}

fn only_alert<'a>(message: &Message, all: &'a [Summary]) -> Option<&'a Summary> {
    all.first().filter(|first| first.alert.is_some() && message.many().is_none())
}

/// Without its end, and without the action's labels.
fn alert(message: &Message, all: &[Summary], console: &Console) -> Value {
    let mut labels =
        Map::from_iter([("alertname".into(), json!(only_rule(all).unwrap_or("Watchword")))]);
    let key = all.first().map(|first| &first.data["key"]);
    let key =
        key.filter(|key| all.iter().all(|it| it.data["key"] == **key)).into_iter().flat_map(items);
    let names = message.items.first().map(|item| item.about().signature.key).unwrap_or_default();
    for (place, part) in key.enumerate().filter(|(_, part)| !part.is_null()) {
        let mut name = label_name(names.get(place).map_or("", String::as_str));
        if labels.contains_key(&name) {
            name = format!("{name}_{}", place + 1);
        }
        labels.insert(name, json!(cut(plain(part), LABEL_BYTES)));
    }
    let mut alert = json!({"labels": labels, "annotations": {"summary": cut(message.headline(all), SUMMARY_BYTES)}});
    if let Some(Summary { data, alert: of_alert }) =
        all.first().filter(|_| message.many().is_none())
    {
        for (name, value) in data["params"].as_object().into_iter().flatten() {
            alert["annotations"][label_name(name)] = json!(cut(plain(value), SUMMARY_BYTES));
        }
        of_alert.as_ref().inspect(|it| alert["startsAt"] = json!(it.fired_at));
    }
    console.link(all).inspect(|link| alert["generatorURL"] = json!(link));
    alert
}

/// Notes an open alert as one to send again. That comes first, so that no crash leaves it out.
pub async fn remember(
    connections: &Connections,
    action: &str,
    message: &Message,
    console: &Console,
) -> Result<(), Failure> {
    let shown = message.shown();
    let all = shown.summaries();
    if let Some(open) =
        only_alert(&shown, &all).filter(|it| !it.is_resolved()).and_then(|it| it.alert.as_ref())
    {
        let _turn = connections.turn(action).await;
        announced::put(
            &connections.pool,
            action,
            &open.id,
            &alert(&shown, &all, console).to_string(),
        )
        .await?;
    }
    Ok(())
}

/// Sends every Alertmanager its open alerts again.
pub async fn repeat_all(
    connections: &Connections,
    http: &Client,
    pool: &PgPool,
) -> Result<(), String> {
    let sources = &connections.sources;
    if sources.hold().is_on() {
        return Ok(());
    }
    let actions = announced::actions(pool, &sources.keyring().holdings()).await;
    let actions = actions.map_err(|error| crate::store::reason(&error))?;
    let each = Vec::from_iter(
        actions
            .iter()
            .map(|(name, definition)| repeat_to(connections, http, pool, name, definition)),
    );
    let ended = actions.iter().zip(futures_util::future::join_all(each).await);
    ended
        .into_iter()
        .try_for_each(|((name, _), end)| end.map_err(|why| format!("{name}: {}", why.reason)))
}

async fn repeat_to(
    connections: &Connections,
    http: &Client,
    pool: &PgPool,
    action: &str,
    definition: &str,
) -> Result<(), Failure> {
    let opened = Action::from_stored(definition).map(|it| connections.sources.keyring().open(it));
    let Some(Action { kind: Kind::Alertmanager(server), handling }) = opened else {
        return Ok(());
    };
    let post = |some: &[(String, String)], end: DateTime<Utc>| {
        let alerts = some.iter().map(|(_, body)| {
            let mut alert = server.labelled(parse_json(body).unwrap_or_default());
            alert["endsAt"] = json!(end);
            alert
        });
        server.post(http, "repeat", Value::from_iter(alerts).to_string())
    };
    let (mut after, mut exchange) = (String::new(), Exchange::default());
    loop {
        let mut some = announced::firing(pool, action, &after).await?;
        let Some((last, _)) = some.last() else { return Ok(()) };
        after.clone_from(last);
        http.send(post(&some, Utc::now() + LASTS)?, handling.timeout, &mut exchange).await?;
        // One that has resolved meanwhile may just have been revived.
        let ids = Vec::from_iter(some.iter().map(|(id, _)| id.as_str()));
        let over = announced::over(pool, &ids).await?;
        some.retain(|(id, _)| over.contains(id));
        if !some.is_empty() {
            http.send(post(&some, Utc::now())?, handling.timeout, &mut exchange).await?;
        }
    }
}
