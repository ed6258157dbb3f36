//! Which resource uses which, so that what is in use is not deleted.
//!
//! A user calls [`replace`] and then checks that what it uses exists. A deleter calls
//! [`lock_users`] and then deletes. Each does so in one transaction, and the two take the same
//! lock, so whichever comes second sees what the first committed.

use serde::Serialize;
use sqlx::PgConnection;

use super::locks;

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
    locks::share_resources(tx, &kinds, &names).await?;
    sqlx::query("DELETE FROM watchword.uses WHERE user_kind = $1 AND user_name = $2")
        .bind(user_kind)
        .bind(user_name)
        .execute(&mut *tx)
        .await?;
    sqlx::query(
        "INSERT INTO watchword.uses (user_kind, user_name, kind, name)
         SELECT $1, $2, * FROM unnest($3::text[], $4::text[]) ON CONFLICT DO NOTHING",
    )
    .bind(user_kind)
    .bind(user_name)
    .bind(kinds)
    .bind(names)
    .execute(tx)
    .await
    .map(drop)
}

/// The users of a resource, which gains no more until the transaction ends.
pub async fn lock_users(tx: &mut PgConnection, kind: &str, name: &str) -> sqlx::Result<Vec<User>> {
    locks::resource(tx, kind, name).await?;
    sqlx::query_as(
        "SELECT user_kind AS kind, user_name AS name FROM watchword.uses
         WHERE kind = $1 AND name = $2 ORDER BY 1, 2",
    )
    .bind(kind)
    .bind(name)
    .fetch_all(tx)
    .await
}
