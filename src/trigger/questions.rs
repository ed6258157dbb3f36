//! Asks the agent that runs a rule for its trace or for what it holds, from any process, and answers.
//!
//! The record holds whole rows. Only what users may see of them leaves the agent.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use watchword_engine::Time;
use watchword_engine::detect::trace::Item;
use watchword_engine::row::parse_json;

use super::listing::Listing;
use super::record::Records;
use crate::definitions::Error;
use crate::postgres::PgPool;
use crate::source::Sources;
use crate::store::{self, questions, rules};
use crate::task::spawn;

/// How long an answer is waited for, and how long if no agent runs the rule, as one may be about to.
const PATIENCE: Duration = Duration::from_secs(10);
const UNHELD_PATIENCE: Duration = Duration::from_millis(1500);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How long the agent waits for a shard's turn to end.
const SHARD_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum Question {
    /// For so many of the newest items.
    Trace { key: Option<Vec<Value>>, most: usize },
    /// The answer is null if the shard gives none.
    List(Listing),
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// Newest first.
    pub items: Vec<Item>,
    /// The record has every event after this time. `None` if the agent keeps no record.
    pub since: Option<Time>,
    /// Whether events are left out, as more of their rows is hidden now than was then.
    pub hides_more: bool,
}

/// `None` if no agent runs the rule.
pub async fn trace(
    pool: &PgPool,
    rule: &str,
    key: Option<Vec<Value>>,
    most: usize,
) -> Result<Option<Answer>, Error> {
    let answer = ask(pool, rule, &Question::Trace { key, most }).await?;
    answer.map(|answer| serde_json::from_value(answer).map_err(|_| unreadable())).transpose()
}

/// `None` if no detector is at hand that runs the rule as it now is.
pub(super) async fn list(
    pool: &PgPool,
    rule: &str,
    listing: Listing,
) -> Result<Option<Value>, Error> {
    match ask(pool, rule, &Question::List(listing)).await {
        Ok(Some(Value::Null)) | Err(Error::Unavailable(_)) => Ok(None),
        other => other,
    }
}

fn unreadable() -> Error {
    Error::Unavailable("the answer of the agent that runs the rule cannot be read".into())
}

async fn ask(pool: &PgPool, rule: &str, question: &Question) -> Result<Option<Value>, Error> {
    let id = questions::ask(pool, rule, json!(question).to_string()).await?;
    let (asked, mut pause) = (Instant::now(), Duration::from_millis(2));
    let unanswered = loop {
        sleep(pause).await;
        if let Some(answer) = questions::take_answer(pool, id).await? {
            return parse_json(&answer).map(Some).map_err(|_| unreadable());
        }
        pause = LONGEST_PAUSE.min(pause * 2);
        let is_held = pause < LONGEST_PAUSE || questions::remind(pool, rule).await?;
        if !is_held && asked.elapsed() > UNHELD_PATIENCE {
            break Ok(None);
        }
        if asked.elapsed() > PATIENCE {
            let why = "the agent that runs the rule does not answer; see /v1/status, and ask again";
            break Err(Error::Unavailable(why.into()));
        }
    };
    questions::withdraw(pool, id).await?;
    unanswered
}

/// Answers the questions about an agent's rules, for as long as it is polled.
pub(super) async fn answer(pool: &PgPool, sources: &Sources, agent: &str, records: &Records) {
    let mut listener = sources.home().listen(questions::CHANNEL);
    loop {
        listener.heard().await;
        // Whoever waits will say so again.
        if let Err(error) = answer_all(pool, agent, records).await {
            tracing::debug!(reason = store::reason(&error), "cannot answer for a rule");
        }
    }
}

async fn answer_all(pool: &PgPool, agent: &str, records: &Records) -> sqlx::Result<()> {
    for (id, name, born_after, question) in questions::open_for(pool, agent).await? {
        let Ok(question) = serde_json::from_str(&question) else { continue };
        let Some(rule) = rules::get(pool, &name).await? else { continue };
        let Some(recorder) = records.of(rule.shard) else { continue };
        let (key, most) = match question {
            Question::Trace { key, most } => (key, most),
            Question::List(listing) => {
                let Some(answered) = recorder.requests.add(id, rule, listing) else { continue };
                let pool = pool.clone();
                // A shard that is busy must not keep the questions for others waiting.
                spawn(async move {
                    let answer = timeout(SHARD_PATIENCE, answered).await.ok().and_then(Result::ok);
                    questions::answer(&pool, id, answer.unwrap_or_default().to_string()).await
                });
                continue;
            }
        };
        let watches = &rule.definition.watches;
        let sees = |table: &str, op| {
            watches.iter().any(|it| it.ops.contains(&op) && it.full_name() == table)
        };
        let (trace, since) = recorder.of_rule((rule.id, born_after), sees).await;
        let since = Some(since).filter(|_| records.most_bytes > 0);
        let tell = move || {
            let mut hides_more = false;
            let mut items = trace.items(|plan| {
                let may_show = plan.hides_as_much_as(rule.definition.known.tables());
                hides_more |= !may_show;
                may_show
            });
            items.retain(|item| item.concerns(key.as_deref()));
            items.truncate(most);
            json!(Answer { items, since, hides_more }).to_string()
        };
        // A fault of ours in this must not stop the agent.
        if let Ok(answer) = spawn_blocking(tell).await {
            questions::answer(pool, id, answer).await?;
        }
    }
    Ok(())
}
