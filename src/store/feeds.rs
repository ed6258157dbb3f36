//! What each shard reads, and how far it has got. A position is JSON that only its source knows.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::PgExecutor;
use sqlx::types::Json;
use watchword_engine::compile::Sends;
use watchword_engine::sources::HOME;

use crate::maps::IntoMap;

/// One thing that a shard reads. It is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Feed {
    Log { source: String },
    Poll { source: String, schema: String, table: String },
    Site { source: String, sends: Sends },
    Query { source: String, name: String },
}

impl Feed {
    pub fn home_log() -> Feed {
        Feed::Log { source: HOME.into() }
    }

    pub fn source(&self) -> &str {
        let (Feed::Log { source }
        | Feed::Poll { source, .. }
        | Feed::Site { source, .. }
        | Feed::Query { source, .. }) = self;
        source
    }
}

/// A shard's feeds in order.
pub async fn of_shard<P: DeserializeOwned + Send + Unpin + 'static>(
    db: impl PgExecutor<'_>,
    shard: i32,
) -> sqlx::Result<Vec<(Feed, P)>> {
    let rows: Vec<(Json<Feed>, Json<P>)> =
        query_as!("SELECT feed, position FROM watchword.feeds WHERE shard = $1", shard)
            .fetch_all(db)
            .await?;
    let sorted = rows.into_iter().map(|(feed, at)| (feed.0, at.0)).into_map();
    Ok(sorted.into_iter().collect())
}

/// Every shard's feeds from one source.
pub async fn of_source<P: DeserializeOwned + Send + Unpin + 'static>(
    db: impl PgExecutor<'_>,
    source: &str,
) -> sqlx::Result<Vec<(i32, Feed, P)>> {
    let sql = "SELECT shard, feed, position FROM watchword.feeds WHERE feed->>'source' = $1";
    let rows: Vec<(i32, Json<Feed>, Json<P>)> = query_as!(sql, source).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(shard, feed, position)| (shard, feed.0, position.0)).collect())
}

/// How one feed stands, of a shard that reads more than the home log.
#[derive(sqlx::FromRow)]
pub struct Lag {
    pub shard: i32,
    pub source: String,
    /// How long its shard has been behind. One that is up to date commits only every second or two.
    pub seconds: f64,
    /// Why it cannot be read.
    pub problem: Option<String>,
}

pub async fn lags(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Lag>> {
    sqlx::query_as(
        "SELECT shard, feed->>'source' AS source, unreachable->>(feed->>'source') AS problem,
             greatest(0, extract(epoch FROM now())::float8 - nullif(judged_until, 0) / 1e6::float8 - 3) AS seconds
         FROM watchword.shards JOIN watchword.feeds ON shard = id WHERE marks_by_time",
    )
    .fetch_all(db)
    .await
}
