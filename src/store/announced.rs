//! The open alerts that each Alertmanager has been sent.

use sqlx::PgExecutor;

use super::text::storable;

pub async fn put(
    db: impl PgExecutor<'_>,
    action: &str,
    alert: &str,
    body: &str,
) -> sqlx::Result<()> {
    let sql =
        "INSERT INTO watchword.announced SELECT name, $2, $3 FROM watchword.actions WHERE name = $1
               ON CONFLICT (action, alert) DO UPDATE SET body = $3";
    query!(sql, action, alert, storable(body)).execute(db).await.map(drop)
}

/// Forgets those that have resolved, and gives the name and the definition of each action that has
/// some left and may be run with `holdings`.
pub async fn actions(
    db: impl PgExecutor<'_>,
    holdings: &[String],
) -> sqlx::Result<Vec<(String, String)>> {
    let sql = "WITH over AS (
                   DELETE FROM watchword.announced WHERE (action, alert) IN (
                       SELECT action, alert FROM watchword.announced
                       WHERE NOT EXISTS (SELECT FROM watchword.alerts WHERE id = alert AND state = 'firing')
                       FOR UPDATE SKIP LOCKED))
               SELECT name, definition FROM watchword.actions
               WHERE EXISTS (SELECT FROM watchword.announced WHERE action = name)
                 AND needs <@ $1 AND paused_by IS DISTINCT FROM 'receiver'
                 AND NOT EXISTS (SELECT FROM watchword.troubles WHERE action = name AND asked_until > now())";
    query_as!(sql, holdings).fetch_all(db).await
}

/// The ids and bodies of the next few that still fire.
pub async fn firing(
    db: impl PgExecutor<'_>,
    action: &str,
    after: &str,
) -> sqlx::Result<Vec<(String, String)>> {
    let sql = "SELECT n.alert, n.body FROM watchword.announced n JOIN watchword.alerts a ON a.id = n.alert
               WHERE n.action = $1 AND n.alert > $2 AND a.state = 'firing' ORDER BY n.alert LIMIT 250";
    query_as!(sql, action, after).fetch_all(db).await
}

/// Those among some alerts that no longer fire.
pub async fn over(db: impl PgExecutor<'_>, alerts: &[&str]) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT id FROM watchword.alerts WHERE id = ANY ($1) AND state = 'resolved'";
    query_scalar!(sql, alerts).fetch_all(db).await
}
