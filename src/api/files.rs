//! `/v1/export` and `/v1/apply`: all definitions as one document, which the commands keep as files.

use std::collections::BTreeMap;

use axum::extract::DefaultBodyLimit;
use serde_json::Value;

use super::extract::parse;
use super::hierarchies::TahBody;
use super::prelude::*;
use super::rules::SourceBody;
use crate::definitions::action::Reader;
use crate::definitions::files::{Applied, Definitions, FORMAT, Members};
use crate::definitions::{self, Key};
use crate::source::columns::Lists;

/// An apply stands for many requests, and its body may be so many times as large as theirs.
pub(super) const BODIES: u32 = 32;

pub fn routes(max_body: u32) -> Routes {
    let limit = DefaultBodyLimit::max(max_body.saturating_mul(BODIES) as usize);
    serve!(apply).layer(limit).merge(serve!(export))
}

impl Input for Definitions {}
impl Input for Lists {}

/// Get every rule, event, TAH, concept, profile and action, and each source's lists of columns
///
/// They are those of one moment, without secrets, counts or versions. `POST /v1/apply` takes them.
#[utoipa::path(get, path = "/v1/export", tag = "files",
    responses((status = 200, description = "The definitions", body = Definitions)))]
async fn export(state: AppState, reader: Reader) -> Reply<Definitions> {
    let reader = if reader == Reader::Admin { Reader::File } else { reader };
    Ok(Json(state.registry.export(reader).await?))
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Options {
    /// Store nothing, and show what would change.
    #[serde(default)]
    dry_run: bool,
    /// Delete the definitions that the body lacks.
    #[serde(default)]
    prune: bool,
    /// Allow changes that discard partial matches.
    #[serde(default)]
    reset: bool,
}

/// Put many definitions, all or none
///
/// Only the result has to be sound, so a term can be renamed along with the rules that use it. All
/// rules change at one point. A problem gives the `kind` and `name` of the definition at fault, and
/// `others` lists those of further rules. The body may be 32 times the usual limit.
#[utoipa::path(post, path = "/v1/apply", tag = "files", request_body = Definitions, params(Options),
    responses((status = 200, description = "What has changed, or would", body = Applied)))]
async fn apply(
    state: AppState,
    Params(Options { dry_run, prune, reset }): Params<Options>,
    Body(members): Body<Members>,
) -> Reply<Applied> {
    // Before the rest, as a newer format may have members that this one lacks.
    if let Some(newer) = members.get("format").and_then(Value::as_u64)
        && !(1..=u64::from(FORMAT)).contains(&newer)
    {
        return Err(Problem::invalid(format!(
            "format: this release reads formats up to {FORMAT}, and not {newer}; upgrade the server"
        )));
    }
    let mut wanted = BTreeMap::new();
    for (key, body) in parse::<Definitions>(members)?.into_bodies() {
        let change = change(&key, body).map_err(|problem| problem.within(&key))?;
        wanted.insert(key, change);
    }
    let options = definitions::Options { dry_run, reset, force: false };
    Ok(Json(state.registry.apply(&wanted, options, prune).await?))
}

/// Reads a body as its own route does.
fn change(key: &Key, mut body: Members) -> Result<Change, Problem> {
    Name::new(key.name.clone())?;
    Ok(match key.kind {
        Kind::Source => Change::Columns(parse(body)?),
        Kind::Action => Change::Action(body),
        Kind::Profile => Change::Profile(parse(body)?),
        Kind::Tah => {
            let given = (body.shift_remove("instance_of"), body.shift_remove("arguments"));
            let instance_of = match given {
                (Some(Value::String(template)), Some(Value::String(arguments))) => {
                    Some((template, arguments))
                }
                (_, None) => None,
                _ => {
                    return Err(Problem::invalid(
                        "arguments: give it and `instance_of` as strings",
                    ));
                }
            };
            Change::Tah(parse::<TahBody>(body)?.into_change(instance_of)?)
        }
        Kind::Concept => Change::Concept(parse(body)?),
        Kind::Event => Change::Event(parse::<SourceBody>(body)?.source),
        Kind::Stream => Change::Stream(parse(body)?),
        Kind::Rule => Change::Rule(parse::<SourceBody>(body)?.source),
    })
}
