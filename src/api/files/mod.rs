//! `/v1/export` and `/v1/apply`: all definitions as one document, which the commands keep as files.

mod actions;
mod changes;
mod plan;
mod stored;
mod write;

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::changes::Applied;
use self::plan::Plan;
use self::stored::Stored;
use super::AppState;
use super::extract::{Body, Input, Params};
use super::problem::Problem;
use crate::store;

/// What this release writes. It reads every format up to it.
pub const FORMAT: u32 = 1;
/// An apply stands for many requests, and its body may be so many times as large as theirs.
pub(super) const BODIES: u32 = 32;
/// How often an apply starts again because someone else changed a definition meanwhile.
const TRIES: usize = 5;

pub fn routes(max_body: u32) -> OpenApiRouter<AppState> {
    let limit = DefaultBodyLimit::max(max_body.saturating_mul(BODIES) as usize);
    let large = OpenApiRouter::new().routes(routes!(apply)).layer(limit);
    large.routes(routes!(export))
}

/// A kind of definition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = DefinitionKind)]
pub enum Kind {
    Action,
    Profile,
    Tah,
    Concept,
    Event,
    Rule,
}

impl Kind {
    pub const ALL: [Kind; 6] =
        [Kind::Action, Kind::Profile, Kind::Tah, Kind::Concept, Kind::Event, Kind::Rule];

    /// Its route under `/v1`, its member in the document, and its folder.
    pub fn plural(self) -> &'static str {
        match self {
            Kind::Action => "actions",
            Kind::Profile => "profiles",
            Kind::Tah => "tahs",
            Kind::Concept => "concepts",
            Kind::Event => "events",
            Kind::Rule => "rules",
        }
    }

    pub fn word(self) -> &'static str {
        self.plural().trim_end_matches('s')
    }

    /// Whether it is written in the rule language, and not in JSON.
    pub fn is_text(self) -> bool {
        matches!(self, Kind::Event | Kind::Rule)
    }
}

type Members = Map<String, Value>;
type Bodies = BTreeMap<String, Members>;

/// Definitions by kind and name, each as the body of its own `PUT`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(examples(json!({"format": 1, "rules": {"big": {"source": "ON INSERT ON orders IF total > 100"}}})))]
struct Definitions {
    /// The format that they are written in. By default, the newest.
    format: Option<u32>,
    #[schema(value_type = Object)]
    actions: Bodies,
    #[schema(value_type = Object)]
    profiles: Bodies,
    #[schema(value_type = Object)]
    tahs: Bodies,
    #[schema(value_type = Object)]
    concepts: Bodies,
    #[schema(value_type = Object)]
    events: Bodies,
    #[schema(value_type = Object)]
    rules: Bodies,
}

impl Input for Definitions {}

impl Definitions {
    fn of(&self, kind: Kind) -> &Bodies {
        match kind {
            Kind::Action => &self.actions,
            Kind::Profile => &self.profiles,
            Kind::Tah => &self.tahs,
            Kind::Concept => &self.concepts,
            Kind::Event => &self.events,
            Kind::Rule => &self.rules,
        }
    }
}

/// Says which definition a problem is about.
fn blame<E: Into<Problem>>(kind: Kind, name: &str) -> impl Fn(E) -> Problem {
    move |error| {
        error
            .into()
            .about(&format!("{} {name:?}", kind.word()))
            .with("kind", kind)
            .with("name", name)
    }
}

/// Get every rule, event, TAH, concept, profile and action
///
/// They are those of one moment, without secrets, counts or versions. `POST /v1/apply` takes them.
#[utoipa::path(get, path = "/v1/export", tag = "files",
    responses((status = 200, description = "The definitions", body = Definitions)))]
async fn export(State(state): State<AppState>) -> Result<Json<Definitions>, Problem> {
    let mut tx = store::snapshot(&state.pool).await?;
    Stored::load(&mut tx).await?.export().map(Json)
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
    State(state): State<AppState>,
    Params(options): Params<Options>,
    Body(members): Body<Members>,
) -> Result<Json<Applied>, Problem> {
    // Before the rest, as a newer format may have members that this one lacks.
    if let Some(newer) = members.get("format").and_then(Value::as_u64)
        && !(1..=u64::from(FORMAT)).contains(&newer)
    {
        return Err(Problem::invalid(format!(
            "format: this release reads formats up to {FORMAT}, and not {newer}; upgrade the server"
        )));
    }
    let wanted: Definitions = super::extract::parse(members)?;
    for _ in 0..TRIES {
        let plan = Plan::make(&state, &wanted, options.prune).await?;
        if let Some(applied) = write::carry_out(&state, plan, options).await? {
            return Ok(Json(applied));
        }
    }
    Err(Problem::conflict("others keep changing definitions meanwhile; try again"))
}
