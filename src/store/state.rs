//! Each rule's partial matches and timers, as the blobs that its detector wrote.

use sqlx::{PgConnection, PgExecutor};

/// The blobs of these rules, each rule's in order.
pub async fn load(db: impl PgExecutor<'_>, rules: &[i64]) -> sqlx::Result<Vec<(i64, Vec<u8>)>> {
    sqlx::query_as(
        "SELECT rule, blob FROM watchword.rule_state WHERE rule = ANY ($1) ORDER BY rule, n",
    )
    .bind(rules)
    .fetch_all(db)
    .await
}

pub async fn clear(tx: &mut PgConnection, rules: &[i64]) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.rule_state WHERE rule = ANY ($1)")
        .bind(rules)
        .execute(tx)
        .await
        .map(drop)
}

/// The blobs of the `replaced` rules are checkpoints.
pub async fn append(
    tx: &mut PgConnection,
    blobs: &[(i64, Vec<u8>)],
    replaced: &[i64],
) -> sqlx::Result<()> {
    let (rules, blobs): (Vec<i64>, Vec<&[u8]>) =
        blobs.iter().map(|(rule, blob)| (*rule, blob.as_slice())).unzip();
    sqlx::query(
        "INSERT INTO watchword.rule_state (rule, blob, is_checkpoint)
         SELECT rule, blob, rule = ANY ($3)
         FROM unnest($1::int8[], $2::bytea[]) WITH ORDINALITY AS t (rule, blob, n) ORDER BY n",
    )
    .bind(rules)
    .bind(blobs)
    .bind(replaced)
    .execute(tx)
    .await
    .map(drop)
}
