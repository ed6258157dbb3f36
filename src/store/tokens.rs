//! API tokens, of which only hashes are kept.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor};
use utoipa::ToSchema;

use crate::postgres::PgPool;

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
    Ingest,
    Admin,
}

impl Role {
    /// Whether it may do all that `other` may.
    pub fn includes(self, other: Role) -> bool {
        self == other || matches!((self, other), (Self::Admin, _) | (Self::Operator, Self::Viewer))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A token, without its text.
#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Token {
    pub name: String,
    pub version: i64,
    pub role: Role,
    pub created_at: DateTime<Utc>,
}

pub async fn role_of(db: impl PgExecutor<'_>, hash: &[u8]) -> sqlx::Result<Option<Role>> {
    let sql = "SELECT role FROM watchword.tokens WHERE hash = $1";
    query_scalar!(sql, hash).fetch_optional(db).await
}

pub async fn name_of(db: impl PgExecutor<'_>, hash: &[u8]) -> sqlx::Result<Option<String>> {
    query_scalar!("SELECT name FROM watchword.tokens WHERE hash = $1", hash)
        .fetch_optional(db)
        .await
}

named!(Token, "token", "SELECT * FROM watchword.tokens");

/// Creates a token with `hash`, or sets the role of one that exists and keeps its hash.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    role: Role,
    hash: &[u8],
) -> sqlx::Result<Token> {
    let sql = "INSERT INTO watchword.tokens AS t (name, role, hash) VALUES ($1, $2, $3)
               ON CONFLICT (name) DO UPDATE SET role = $2, version = t.version + (t.role <> $2)::int
               RETURNING *";
    query_as!(sql, name, role, hash).fetch_one(tx).await
}

pub async fn delete(tx: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    query!("DELETE FROM watchword.tokens WHERE name = $1", name).execute(tx).await.map(drop)
}

/// Stores `hash` as the admin token's unless there is one. Gives back the one that stands.
pub async fn keep_admin(pool: &PgPool, hash: &[u8]) -> sqlx::Result<Vec<u8>> {
    let sql = "INSERT INTO watchword.admin_token AS t (hash) VALUES ($1)
               ON CONFLICT (single) DO UPDATE SET hash = t.hash RETURNING hash";
    query_scalar!(sql, hash).fetch_one(pool).await
}
