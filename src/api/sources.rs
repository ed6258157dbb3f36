//! `/v1/sources`.

use super::prelude::*;
use crate::definitions::action::Reader;
use crate::source::database::{Check, Level};
use crate::source::{Definition, PATIENCE, within};
use crate::store::sources::{self, KIND, Standing, StoredSource};

pub fn routes() -> Routes {
    serve!(list_sources, get_source, put_source, delete_source, examine_source)
}

impl Input for Definition {
    const READ_ONLY: &[&str] = &["name", "version", "standing", "installation", "created_at"];
}

#[derive(Serialize, ToSchema)]
struct SourceReply {
    name: String,
    version: i64,
    #[serde(flatten)]
    definition: Definition,
    /// As a trigger agent found it in the last few seconds. Empty for the home database.
    standing: Standing,
    created_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
struct DoctorReply {
    /// Whether no check is an error.
    ok: bool,
    checks: Vec<Check>,
}

/// List sources by name
#[utoipa::path(get, path = "/v1/sources", tag = "sources", params(Paging),
    responses((status = 200, description = "A page of sources", body = Page<SourceReply>)))]
async fn list_sources(state: AppState, reader: Reader, paging: Paging) -> Paged<SourceReply> {
    let rows = sources::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.by_name(rows, |row| reply(&state, reader, row))
}

/// Get a source, without its secrets
///
/// The home database is `default`.
#[utoipa::path(get, path = "/v1/sources/{name}", tag = "sources", params(("name" = String, Path)),
    responses((status = 200, description = "The source", body = SourceReply)))]
async fn get_source(state: AppState, reader: Reader, Name(name): Name) -> Versioned<SourceReply> {
    Tagged::new(found(sources::get(&state.pool, &name).await?, &name)?, false, |row| {
        reply(&state, reader, row)
    })
}

/// Register a database or a site, or change a source's settings
///
/// One that cannot be reached is refused with 422. Leaving out a column that a rule uses is 409.
#[utoipa::path(put, path = "/v1/sources/{name}", tag = "sources", request_body = Definition,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = SourceReply),
        (status = 200, description = "Replaced, or the same as before", body = SourceReply)))]
async fn put_source(
    state: AppState,
    target: Target,
    Body(definition): Body<Definition>,
) -> Versioned<SourceReply> {
    let outcome = target.change(Change::Source(Box::new(definition))).await?;
    Tagged::new(target.row(outcome.stored.sources)?, outcome.has_created, |row| {
        reply(&state, Reader::Admin, row)
    })
}

/// Delete a source
///
/// One that a rule or an action uses is refused with 409. Its triggers are removed if it can be
/// reached; `watchword uninstall` removes the rest.
#[utoipa::path(delete, path = "/v1/sources/{name}", tag = "sources",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_source(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Source).await
}

/// Check a database's set-up
///
/// What `watchword doctor` prints: triggers, grants, the log, dumps and replication.
#[utoipa::path(get, path = "/v1/sources/{name}/doctor", tag = "sources", params(("name" = String, Path)),
    responses((status = 200, description = "Every check", body = DoctorReply)))]
async fn examine_source(state: AppState, Name(name): Name) -> Reply<DoctorReply> {
    let open = state.sources.find(&name).await?.ok_or_else(|| Problem::not_found(KIND, &name))?;
    let (database, mut checks) = (open.database()?, Vec::new());
    if !open.definition.read_only {
        checks = within(&name, 4 * PATIENCE, database.examine()).await?;
    }
    if name == watchword_engine::sources::HOME {
        let addresses = &state.whereabouts.addresses;
        checks.extend(crate::status::restore::examine(&state.pool, addresses).await?);
    }
    crate::status::doctor::examine(&state.pool, &state.sources, &name, &mut checks).await?;
    Ok(Json(DoctorReply { ok: checks.iter().all(|check| check.level != Level::Error), checks }))
}

fn reply(state: &AppState, reader: Reader, stored: StoredSource) -> Result<SourceReply, Problem> {
    let definition = state.sources.definition(&stored)?.shown(reader == Reader::Admin);
    let StoredSource { name, version, standing, created_at, .. } = stored;
    Ok(SourceReply { name, version, definition, standing: standing.0, created_at })
}
