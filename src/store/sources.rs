//! Stored sources. Their definitions are JSON that only `crate::source` reads.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use utoipa::ToSchema;

#[derive(sqlx::FromRow)]
pub struct StoredSource {
    pub name: String,
    pub version: i64,
    pub definition: String,
    pub needs: Vec<String>,
    pub standing: Json<Standing>,
    pub created_at: DateTime<Utc>,
}

/// What the last look at a source found.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = SourceStanding)]
pub struct Standing {
    /// Why it cannot be reached or looked after.
    pub problem: Option<String>,
    /// How far its clock is ahead of the home database's.
    pub clock_offset_seconds: Option<f64>,
    /// The most that this is wrong by.
    pub clock_error_seconds: Option<f64>,
    /// The size of the log in it.
    pub log_bytes: Option<i64>,
    /// The size at which that stops growing if nobody reads it.
    pub max_log_bytes: Option<i64>,
    /// Whether capture is switched off in it.
    #[serde(rename = "switched_off")]
    pub is_switched_off: bool,
}

/// Puts the transaction in the home source's `zone`, if it has one.
pub const SET_HOME_ZONE: &str = "SELECT pg_catalog.set_config('TimeZone', zone, true)
    FROM watchword.sources, pg_catalog.json_extract_path_text(definition::pg_catalog.json, 'zone') zone
    WHERE name = 'default' AND zone IS NOT NULL";

/// What sources and sites know this Watchword by.
pub async fn installation(db: impl PgExecutor<'_>) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT id FROM watchword.installation").fetch_one(db).await
}

named!(StoredSource, "source", "SELECT * FROM watchword.sources");

pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    (definition, needs): (&str, &[String]),
) -> sqlx::Result<StoredSource> {
    let sql = "INSERT INTO watchword.sources AS s (name, definition, needs) VALUES ($1, $2, $3)
               ON CONFLICT (name) DO UPDATE
               SET definition = $2, needs = $3, version = s.version + (s.definition <> $2)::int
               RETURNING *";
    query_as!(sql, name, definition, needs).fetch_one(tx).await
}

/// The JSON of a source's pins, if it has any.
pub async fn pins(db: impl PgExecutor<'_>, name: &str) -> sqlx::Result<Option<String>> {
    query_scalar!("SELECT pins FROM watchword.pins WHERE source = $1", name)
        .fetch_optional(db)
        .await
}

pub async fn set_pins(tx: &mut PgConnection, name: &str, pins: &str) -> sqlx::Result<()> {
    let sql =
        "INSERT INTO watchword.pins VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET pins = $2";
    query!(sql, name, super::text::storable(pins)).execute(tx).await.map(drop)
}

pub async fn set_standing(
    db: impl PgExecutor<'_>,
    name: &str,
    standing: &Standing,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.sources SET standing = $2 WHERE name = $1";
    query!(sql, name, Json(standing)).execute(db).await.map(drop)
}
