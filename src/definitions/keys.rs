//! Finds a process's keys, and brings the stored secrets under its own.

use anyhow::{Result, anyhow};
use serde::Serialize;
use sqlx::PgConnection;

use super::Kind;
use super::action::Action;
use crate::catalog::hierarchy::encode;
use crate::keyring::{self, Given, Keyring, Secrets};
use crate::postgres::PgPool;
use crate::source::Definition;
use crate::source::database::{Check, Level};
use crate::store::{self, actions, agents, needs, sources};

/// The keys that `given` stands for in this database. It changes nothing.
pub async fn find(pool: &PgPool, given: &Given) -> Result<Keyring> {
    let salt = needs::salt(pool).await.map_err(failed)?;
    let needs = needs::all(pool).await.map_err(failed)?.into_iter().map(|it| it.need);
    let (given, in_use) = (given.clone(), Vec::from_iter(needs.filter(|it| keyring::is_key(it))));
    tokio::task::spawn_blocking(move || given.keyring(&salt, &in_use)).await?
}

/// Encrypts what is stored in plain text or under an earlier key. No version changes, as no
/// meaning does.
pub async fn reseal(pool: &PgPool, keyring: &Keyring) -> Result<()> {
    let work = async {
        let (mut tx, mut count) = (pool.begin().await?, 0);
        for row in sources::list(&mut *tx, None, i64::MAX).await? {
            let stored = Stored(Kind::Source, &row.name, &row.definition, &row.needs);
            count += stored.reseal(&mut tx, keyring, Definition::of(&row).ok()).await?;
        }
        for row in actions::list(&mut *tx, None, i64::MAX).await? {
            let stored = Stored(Kind::Action, &row.name, &row.definition, &row.needs);
            count += stored.reseal(&mut tx, keyring, Action::of(&row).ok()).await?;
        }
        if count > 0 {
            needs::forget_samples(&mut tx).await?;
        }
        tx.commit().await.map(|()| count)
    };
    let count = work.await.map_err(failed)?;
    if count > 0 {
        tracing::info!(count, "encrypted the secrets of actions and sources under the present key");
    }
    Ok(())
}

/// Logs it if a stored secret is under none of the keys among `holdings`.
pub async fn warn_of_others(pool: &PgPool, holdings: &[String]) -> Result<()> {
    let mut all = needs::all(pool).await.map_err(failed)?.into_iter();
    if all.any(|it| keyring::is_key(&it.need) && !holdings.contains(&it.need)) {
        tracing::warn!(
            "some actions or sources have their secrets under another key, and wait; {}",
            keyring::REMEDY
        );
    }
    Ok(())
}

/// What `doctor` says of the keys and variables that running processes lack.
pub async fn examine(pool: &PgPool) -> sqlx::Result<Vec<Check>> {
    let unmet = needs::unmet(needs::all(pool).await?, &agents::live(pool).await?);
    let check = |it: &needs::Unmet| Check::new(Level::Error, "secrets", &it.message(), &it.hint());
    Ok(unmet.iter().map(check).collect())
}

fn failed(error: sqlx::Error) -> anyhow::Error {
    anyhow!("cannot look after the stored secrets: {}", store::reason(&error))
}

/// A row's kind, name, definition and needs.
struct Stored<'a>(Kind, &'a str, &'a str, &'a [String]);

impl Stored<'_> {
    /// Gives 1 if a secret was encrypted.
    async fn reseal<T: Secrets + Serialize + PartialEq>(
        self,
        tx: &mut PgConnection,
        keyring: &Keyring,
        read: Option<T>,
    ) -> sqlx::Result<usize> {
        let (Stored(kind, name, text, old_needs), Some(before)) = (self, read) else {
            return Ok(0);
        };
        let after = keyring.seal(before.clone())?;
        let needs = after.needs();
        if after != before || needs != old_needs {
            needs::reseal(tx, kind.plural(), name, (text, &encode(&after)?), &needs).await?;
        }
        Ok(usize::from(after != before))
    }
}
