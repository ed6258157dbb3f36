//! `/v1/silences`.

use axum::Extension;
use serde_json::Value;
use watchword_engine::compile::compile;
use watchword_engine::row::parse_json;

use super::auth::Caller;
use super::filters::time;
use super::prelude::*;
use crate::definitions::Precondition;
use crate::period::Period;
use crate::store::named::Named;
use crate::store::silences::{self, Silence};
use crate::store::{alerts, clock, rules, status};

const LONGEST: chrono::TimeDelta = chrono::TimeDelta::days(366);
const LONGEST_TEXT: usize = 2000;
const FEW_RULES: usize = 50;

pub fn routes() -> Routes {
    serve!(list_silences, get_silence, put_silence, delete_silence)
}

/// It needs `rule` or `key`, and `until` or `for`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"rule": "disk_*", "key": ["db-1"], "for": "2 hours"})))]
struct SilenceBody {
    /// A rule's name, in which `*` is any text.
    rule: Option<String>,
    /// A list as in a firing, in which `"*"` is any part.
    #[schema(value_type = Option<Vec<Value>>)]
    key: Option<Value>,
    /// An RFC 3339 time. By default, now.
    from: Option<String>,
    /// An RFC 3339 time.
    until: Option<String>,
    /// How long it lasts from its start, such as `2 hours`.
    #[serde(rename = "for")]
    #[schema(value_type = Option<String>)]
    length: Option<Period>,
    comment: Option<String>,
}

impl Input for SilenceBody {
    const READ_ONLY: &[&str] =
        &["name", "version", "state", "by", "created_at", "alerts", "warnings"];
}

#[derive(Serialize, ToSchema)]
#[schema(as = Silence)]
struct SilenceReply {
    name: String,
    version: i64,
    /// `pending`, `active` or `ended`.
    state: &'static str,
    rule: Option<String>,
    key: Option<Vec<Value>>,
    from: DateTime<Utc>,
    until: DateTime<Utc>,
    comment: Option<String>,
    /// The name of the token that put it.
    by: String,
    created_at: DateTime<Utc>,
    /// In the reply to a `PUT`, how many open alerts it covers.
    #[serde(skip_serializing_if = "Option::is_none")]
    alerts: Option<usize>,
    /// In the same reply, what is probably not meant.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

fn reply(stored: Silence) -> Result<SilenceReply, Problem> {
    let (key, now) = (stored.parts(), clock::now());
    let Silence {
        name,
        version,
        rule,
        starts_at: from,
        ends_at: until,
        comment,
        author: by,
        created_at,
        ..
    } = stored;
    let state = if now < from {
        "pending"
    } else if now < until {
        "active"
    } else {
        "ended"
    };
    Ok(SilenceReply {
        name,
        version,
        state,
        rule,
        key,
        from,
        until,
        comment,
        by,
        created_at,
        alerts: None,
        warnings: Vec::new(),
    })
}

impl SilenceBody {
    fn into_silence(self, name: String, author: String) -> Result<Silence, Problem> {
        let (SilenceBody { rule, key, from, until, length, comment }, now) = (self, clock::now());
        let invalid = |why: &str| Err(Problem::invalid(why));
        let starts_at = time("from", &from)?.unwrap_or(now);
        let ends_at = match (time("until", &until)?, length) {
            (Some(until), None) => until,
            (None, Some(length)) => {
                starts_at + length.duration().min(2 * LONGEST.to_std().unwrap_or_default())
            }
            (None, None) => {
                return invalid(r#"a silence must end; give `until`, or `for` as in "2 hours""#);
            }
            (Some(_), Some(_)) => return invalid("give `until` or `for`, and not both"),
        };
        let key = match key {
            Some(key) if !key.is_array() => {
                return invalid(&format!("key: must be a list as in a firing; write [{key}]"));
            }
            key => key.map(|key| key.to_string()),
        };
        let is_bad = |text: &&String| text.chars().count() > LONGEST_TEXT || text.contains('\0');
        match () {
            _ if rule.is_none() && key.is_none() => {
                invalid(r#"name a `rule` or a `key`; "rule": "*" silences everything"#)
            }
            _ if ends_at <= starts_at.max(now) => {
                invalid("it would end before it starts, or has ended; to end a silence, delete it")
            }
            _ if ends_at - starts_at > LONGEST => {
                invalid("a silence lasts a year at most; pause the rule in its place")
            }
            _ if rule.iter().chain(&key).chain(&comment).any(|text| is_bad(&text)) => {
                invalid(&format!(
                    "rule, key and comment hold up to {LONGEST_TEXT} characters each, and no NUL"
                ))
            }
            _ => Ok(Silence {
                name,
                version: 1,
                rule,
                key,
                starts_at,
                ends_at,
                comment,
                author,
                created_at: now,
            }),
        }
    }
}

/// List silences by name
#[utoipa::path(get, path = "/v1/silences", tag = "silences", params(Paging),
    responses((status = 200, description = "A page of silences", body = Page<SilenceReply>)))]
async fn list_silences(state: AppState, paging: Paging) -> Paged<SilenceReply> {
    paging
        .by_name(silences::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?, reply)
}

/// Get a silence
#[utoipa::path(get, path = "/v1/silences/{name}", tag = "silences", params(("name" = String, Path)),
    responses((status = 200, description = "The silence", body = SilenceReply)))]
async fn get_silence(state: AppState, Name(name): Name) -> Versioned<SilenceReply> {
    Tagged::new(found(silences::get(&state.pool, &name).await?, &name)?, false, reply)
}

/// Create or replace a silence
///
/// The firings that it covers are withheld as `silenced`. An alert that outlasts it is told then.
#[utoipa::path(put, path = "/v1/silences/{name}", tag = "silences", request_body = SilenceBody,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = SilenceReply),
        (status = 200, description = "Replaced", body = SilenceReply)))]
async fn put_silence(
    state: AppState,
    Name(name): Name,
    if_match: Precondition,
    Extension(caller): Extension<Caller>,
    Body(body): Body<SilenceBody>,
) -> Versioned<SilenceReply> {
    let silence = body.into_silence(name, caller.name(&state).await?)?;
    let mut edit = state.registry.begin().await?;
    let before = silences::get(&mut *edit.tx, &silence.name).await?;
    if_match.check(before.as_ref().map(Named::version))?;
    let stored = silences::put(&mut edit.tx, &silence).await?;
    edit.end().await?;

    let mut rules = status::rule_names(&state.pool).await?;
    rules.retain(|rule| stored.names(rule));
    let warning = match rules.is_empty() {
        true => Some(format!("no rule is called {}", stored.rule.as_deref().unwrap_or("*"))),
        false => unfit_key(&state, &stored, &rules).await?,
    };
    let alerts = Some(count_alerts(&state, &stored, &rules).await?);
    Tagged::new(stored, before.is_none(), |stored| {
        Ok(SilenceReply { alerts, warnings: Vec::from_iter(warning), ..reply(stored)? })
    })
}

/// A warning if none of a few rules has a key of as many parts as the silence's.
async fn unfit_key(
    state: &AppState,
    silence: &Silence,
    names: &[String],
) -> sqlx::Result<Option<String>> {
    let Some(parts) = silence.parts().filter(|_| names.len() <= FEW_RULES) else { return Ok(None) };
    let mut warning = None;
    for name in names {
        let Some(rule) = rules::get(&state.pool, name).await? else { continue };
        match compile(&rule.definition.exact, &rule.definition.known.catalog())
            .map(|it| it.plan.key_names())
        {
            Ok(key) if key.len() != parts.len() => {
                let key = key.join(", ");
                warning = Some(format!(
                    "it covers nothing, as its key does not fit a rule's: that of {name} is ({key})"
                ));
            }
            _ => return Ok(None),
        }
    }
    Ok(warning)
}

async fn count_alerts(
    state: &AppState,
    silence: &Silence,
    rules: &[String],
) -> sqlx::Result<usize> {
    let (silence, mut count, mut after) = (silence.of_keys(), 0, String::new());
    while let some @ [.., (last, _)] = &alerts::open_of(&state.pool, rules, &after).await?[..] {
        let is_covered = |(_, body): &&(String, String)| {
            let body = parse_json(body).unwrap_or_default();
            body["key"].as_array().is_some_and(|key| silence.covers(key, silence.during.start))
        };
        count += some.iter().filter(is_covered).count();
        after.clone_from(last);
    }
    Ok(count)
}

/// Delete a silence, which ends it
#[utoipa::path(delete, path = "/v1/silences/{name}", tag = "silences",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_silence(
    state: AppState,
    Name(name): Name,
    if_match: Precondition,
) -> Result<StatusCode, Problem> {
    let mut edit = state.registry.begin().await?;
    let silence = found(silences::get(&mut *edit.tx, &name).await?, &name)?;
    if_match.check(Some(silence.version()))?;
    silences::delete(&mut edit.tx, &name).await?;
    edit.end().await?;
    Ok(StatusCode::NO_CONTENT)
}
