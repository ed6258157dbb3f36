//! What has become of firings since they were stored.

use sqlx::PgExecutor;
use sqlx::types::Json;

use super::deliveries::State;
use super::firings::Withheld;

#[derive(sqlx::FromRow)]
pub struct Fate {
    pub id: String,
    pub withheld: Option<Withheld>,
    pub is_replayed: bool,
    pub is_dismissed: bool,
    /// Each with its action and its number of attempts.
    pub deliveries: Json<Vec<(String, State, i32)>>,
}

/// Of those of these firings that are still stored.
pub async fn of(db: impl PgExecutor<'_>, ids: &[&str]) -> sqlx::Result<Vec<Fate>> {
    let sql = "SELECT f.id, f.withheld, f.replayed_at IS NOT NULL AS is_replayed, f.dismissed_at IS NOT NULL AS is_dismissed,
                   (SELECT coalesce(jsonb_agg(jsonb_build_array(d.action, d.state, d.attempts) ORDER BY d.seq), '[]')
                    FROM watchword.deliveries d WHERE d.seq = ANY (ARRAY(
                        SELECT seq FROM watchword.deliveries WHERE firing = f.seq
                        UNION SELECT delivery FROM watchword.digested WHERE firing = f.seq))) AS deliveries
               FROM watchword.firings f WHERE f.id = ANY ($1)";
    query_as!(sql, ids).fetch_all(db).await
}
