//! How far behind readers are.

use super::{Cursor, Database, Error};

/// Each slot's index gives its earliest transaction first.
const LAGS: &str = "SELECT greatest(extract(epoch FROM clock_timestamp() - (
        SELECT min(first.written_at) FROM generate_series(0, 2) s (slot), LATERAL (
            SELECT written_at FROM watchword.log_unread(c.epoch, c.done) l WHERE l.slot = s.slot LIMIT 1) first
    ))::float8, 0)
    FROM unnest($1::integer[], $2::text[]::pg_snapshot[]) WITH ORDINALITY c (epoch, done, n) ORDER BY n";

impl Database {
    /// For each cursor, the age in seconds of the oldest change that it has yet to read, or 0.
    pub async fn lags(&self, cursors: &[Cursor]) -> Result<Vec<f64>, Error> {
        let (epochs, snapshots): (Vec<_>, Vec<_>) =
            cursors.iter().map(|cursor| (cursor.epoch, cursor.done.to_string())).unzip();
        let rows = self.0.quick.get().await?.query(LAGS, &[&epochs, &snapshots]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}
