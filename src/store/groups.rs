//! The generated trees of TAHs' groups. Each set of them is named by the version that made it.

use sqlx::{PgConnection, PgExecutor};
use watchword_tah::Group;

use super::text::storable;

type Row = (String, Vec<f64>, Vec<i64>, Vec<f64>);

fn group((key, cuts, rows, observed): Row) -> Group {
    let rows = rows.into_iter().map(i64::cast_unsigned).collect();
    Group { key, cuts, rows, observed: observed.try_into().unwrap_or_default() }
}

pub async fn add(tx: &mut PgConnection, cuts: &str, groups: &[Group]) -> sqlx::Result<()> {
    // A tree has as many cuts in each group, so one flat array holds those of all.
    let sql = "INSERT INTO watchword.tah_groups
               SELECT $1, key, ($3::float8[])[(n - 1) * $6 + 1 : n * $6],
                      ($4::int8[])[(n - 1) * ($6 + 1) + 1 : n * ($6 + 1)], ($5::float8[])[2 * n - 1 : 2 * n]
               FROM unnest($2::text[]) WITH ORDINALITY AS g (key, n)";
    for groups in groups.chunks(10_000) {
        query!(
            sql,
            cuts,
            Vec::from_iter(groups.iter().map(|it| storable(it.key.as_str()))),
            Vec::from_iter(groups.iter().flat_map(|it| it.cuts.iter().copied())),
            Vec::from_iter(
                groups.iter().flat_map(|it| it.rows.iter().map(|rows| rows.cast_signed()))
            ),
            Vec::from_iter(groups.iter().flat_map(|it| it.observed)),
            groups[0].cuts.len() as i64
        )
        .execute(&mut *tx)
        .await?;
    }
    Ok(())
}

/// Those from a key on, in the order of their keys' bytes.
pub async fn from(
    db: impl PgExecutor<'_>,
    cuts: &str,
    first: &str,
    limit: i64,
) -> sqlx::Result<Vec<Group>> {
    let sql = "SELECT key, bounds, rows, observed FROM watchword.tah_groups
               WHERE cuts = $1 AND key >= $2 ORDER BY key LIMIT $3";
    let rows: Vec<Row> = query_as!(sql, cuts, storable(first), limit).fetch_all(db).await?;
    Ok(rows.into_iter().map(group).collect())
}

/// Deletes the sets that no version names.
pub async fn prune(db: impl PgExecutor<'_>) -> sqlx::Result<()> {
    // It steps from one set to the next in the index, and so does not read their rows.
    let sql = "WITH RECURSIVE sets (cuts) AS (
                   SELECT min(cuts) FROM watchword.tah_groups
                   UNION ALL
                   SELECT (SELECT min(g.cuts) FROM watchword.tah_groups g WHERE g.cuts > sets.cuts)
                   FROM sets WHERE cuts IS NOT NULL)
               DELETE FROM watchword.tah_groups WHERE cuts = ANY (ARRAY(
                   SELECT cuts FROM sets WHERE NOT EXISTS (SELECT FROM watchword.tah_versions v WHERE v.cuts = sets.cuts)))";
    sqlx::query(sql).execute(db).await.map(drop)
}
