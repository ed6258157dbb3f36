//! Whether a term that is one cut for all of a rule's keys falls on them unevenly.

use std::time::Duration;

use watchword_engine::compile::{Compiled, Spread};
use watchword_engine::qualified_name;

use crate::postgres::Error;
use crate::source::Sources;

const ROWS: usize = 200_000;
const PATIENCE: Duration = Duration::from_secs(2);

/// Adds a warning for each such term. It is only advice, so what cannot be found out gets none.
pub async fn warn_of_uneven_keys(sources: &Sources, compiled: &mut Compiled) {
    for (spread, warning) in std::mem::take(&mut compiled.spreads) {
        if is_uneven(sources, &spread).await.unwrap_or(false) {
            compiled.warnings.push(warning);
        }
    }
}

/// It is so if a quarter of the rows, or half of those that the term covers, are of keys that have
/// under a quarter or over four times their share of it.
async fn is_uneven(
    sources: &Sources,
    Spread { table, key, condition }: &Spread,
) -> Result<bool, Error> {
    let (from, key) = (qualified_name(&table.schema, &table.name), key.join(", "));
    let sql = format!(
        "SELECT (sum(n) FILTER (WHERE is_off) >= sum(n) / 4 OR sum(hits) FILTER (WHERE is_off) >= sum(hits) / 2)::text
         FROM (SELECT n, hits, n >= 50 AND (due >= 8 AND hits <= due / 4 OR hits >= 10 AND hits >= 4 * due) AS is_off
               FROM (SELECT n, hits, n * sum(hits) OVER () / sum(n) OVER () AS due
                     FROM (SELECT count(*) AS n, count(*) FILTER (WHERE is_hit) AS hits
                           FROM (SELECT ROW({key})::text AS key, {condition} AS is_hit FROM {from} LIMIT {ROWS}) rows
                           WHERE is_hit IS NOT NULL GROUP BY key) keys) shares) judged"
    );
    let reading = sources.reading(table.source.as_deref(), PATIENCE).await?;
    let answer = reading.rows(&sql).await?.concat();
    reading.end().await?;
    Ok(answer == [Some("true".into())])
}
