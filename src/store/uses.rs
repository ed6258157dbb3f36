//! Which resource uses which, so that what is in use is not deleted.
//!
//! It changes under the definitions lock. A source is looked after without that, so whoever starts
//! to use one shares the source's own lock, which [`lock_users`] waits for.

use serde::Serialize;
use sqlx::PgConnection;

use super::{locks, sources};

/// A resource that uses another.
#[derive(Debug, PartialEq, Serialize, sqlx::FromRow)]
pub struct User {
    pub kind: String,
    pub name: String,
}

/// Records everything that one user now uses, as `(kind, name)`. Pass nothing when it is deleted.
pub async fn replace(
    tx: &mut PgConnection,
    user_kind: &str,
    user_name: &str,
    used: &[(&str, &str)],
) -> sqlx::Result<()> {
    let (kinds, names): (Vec<&str>, Vec<&str>) = used.iter().copied().unzip();
    let shared = used.iter().filter(|(kind, _)| *kind == sources::KIND);
    let shared: Vec<&str> = shared.map(|(_, name)| *name).collect();
    if !shared.is_empty() {
        locks::share_resources(tx, sources::KIND, &shared).await?;
    }
    let sql = "WITH used AS (SELECT * FROM unnest($3::text[], $4::text[])),
               unused AS (
                   DELETE FROM watchword.uses
                   WHERE user_kind = $1 AND user_name = $2 AND (kind, name) NOT IN (SELECT * FROM used))
               INSERT INTO watchword.uses (user_kind, user_name, kind, name)
               SELECT $1, $2, * FROM used ON CONFLICT DO NOTHING";
    query!(sql, user_kind, user_name, kinds, names).execute(tx).await.map(drop)
}

/// The users of a resource, which gains no more until the transaction ends.
pub async fn lock_users(tx: &mut PgConnection, kind: &str, name: &str) -> sqlx::Result<Vec<User>> {
    locks::resource(tx, kind, name).await?;
    users(tx, kind, name).await
}

pub async fn users(tx: &mut PgConnection, kind: &str, name: &str) -> sqlx::Result<Vec<User>> {
    let sql = "SELECT user_kind AS kind, user_name AS name FROM watchword.uses
               WHERE kind = $1 AND name = $2 ORDER BY 1, 2";
    query_as!(sql, kind, name).fetch_all(tx).await
}
