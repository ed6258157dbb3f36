//! Questions to the agent that runs a rule, and its answers. Each is there for a moment.

use sqlx::PgExecutor;

use super::shards::is_held;
use super::text;

/// Notified while a question is open.
pub const CHANNEL: &str = "watchword_questions";

/// Also removes those that nobody has waited for.
pub async fn ask(db: impl PgExecutor<'_>, rule: &str, question: String) -> sqlx::Result<i64> {
    let sql = "WITH new AS (INSERT INTO watchword.questions (rule, question) VALUES ($1, $2) RETURNING id),
                   old AS (DELETE FROM watchword.questions WHERE asked_at < now() - interval '1 minute')
               SELECT id, pg_notify($3, '') FROM new";
    query_scalar!(sql, rule, text::storable(question), CHANNEL).fetch_one(db).await
}

/// Removes a question that has its answer, and gives that.
pub async fn take_answer(db: impl PgExecutor<'_>, id: i64) -> sqlx::Result<Option<String>> {
    let sql =
        "DELETE FROM watchword.questions WHERE id = $1 AND answer IS NOT NULL RETURNING answer";
    query_scalar!(sql, id).fetch_optional(db).await
}

/// Tells the agents again, and gives whether any runs the rule.
pub async fn remind(db: impl PgExecutor<'_>, rule: &str) -> sqlx::Result<bool> {
    let sql = concat!(
        "SELECT EXISTS (SELECT FROM watchword.rules r JOIN watchword.shards s ON s.id = r.shard WHERE r.name = $1 AND ",
        is_held!(),
        "), pg_notify($2, '')"
    );
    query_scalar!(sql, rule, CHANNEL).fetch_one(db).await
}

pub async fn withdraw(db: impl PgExecutor<'_>, id: i64) -> sqlx::Result<()> {
    query!("DELETE FROM watchword.questions WHERE id = $1", id).execute(db).await.map(drop)
}

/// The open ones about an agent's rules: each with its id, its rule and the mark that this began after.
pub async fn open_for(
    db: impl PgExecutor<'_>,
    agent: &str,
) -> sqlx::Result<Vec<(i64, String, i64, String)>> {
    let sql = "SELECT q.id, q.rule, p.born_after, q.question
               FROM watchword.questions q JOIN watchword.rules r ON r.name = q.rule
                   JOIN watchword.rule_progress p ON p.rule = r.id JOIN watchword.shards s ON s.id = r.shard
               WHERE q.answer IS NULL AND s.owner = $1 ORDER BY q.id";
    query_as!(sql, agent).fetch_all(db).await
}

pub async fn answer(db: impl PgExecutor<'_>, id: i64, answer: String) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.questions SET answer = $2 WHERE id = $1";
    query!(sql, id, text::storable(answer)).execute(db).await.map(drop)
}
