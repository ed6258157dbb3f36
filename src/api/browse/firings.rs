//! `/v1/firings/counts` and `/v1/firings/{id}`.

use chrono::TimeDelta;
use serde_json::value::RawValue;

use crate::api::prelude::*;
use crate::store::{browse, firings};

const MOST_BUCKETS: u32 = 1000;
const LONGEST_STEP: u32 = 31 * 24 * 3600;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Buckets {
    /// Only this rule's.
    rule: Option<String>,
    /// The length of a bucket, in seconds. Buckets start at its multiples since 1970.
    #[param(minimum = 1, maximum = 2678400, default = 60)]
    step: Option<u32>,
    /// How many buckets. The last one holds the present moment.
    #[param(minimum = 1, maximum = 1000, default = 60)]
    buckets: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct FiringCounts {
    /// Oldest first.
    timeline: Vec<FiringBucket>,
    /// False if the period may hold more than the newest 250,000 firings, which are all that count.
    complete: bool,
}

#[derive(Serialize, ToSchema)]
struct FiringBucket {
    start: DateTime<Utc>,
    end: DateTime<Utc>,
    count: i64,
}

/// Count recent firings over time
#[utoipa::path(get, path = "/v1/firings/counts", tag = "firings", params(Buckets),
    responses((status = 200, description = "The counts, by `fired_at`", body = FiringCounts)))]
pub async fn count_firings(
    state: AppState,
    Params(Buckets { rule, step, buckets }): Params<Buckets>,
) -> Reply<FiringCounts> {
    let step = within("step", step, LONGEST_STEP)?;
    let buckets = within("buckets", buckets, MOST_BUCKETS)?;
    let first = crate::store::clock::now().timestamp() / step - (buckets - 1);
    let start = |index: i64| DateTime::UNIX_EPOCH + TimeDelta::seconds((first + index) * step);
    let (counts, complete) =
        browse::firing_counts(&state.pool, rule.as_deref(), start(0), step).await?;
    let bucket = |index| FiringBucket {
        start: start(index),
        end: start(index + 1),
        count: counts.get(&index).copied().unwrap_or(0),
    };
    Ok(Json(FiringCounts { timeline: (0..buckets).map(bucket).collect(), complete }))
}

fn within(name: &str, given: Option<u32>, most: u32) -> Result<i64, Problem> {
    Some(given.unwrap_or(60))
        .filter(|number| (1..=most).contains(number))
        .map(i64::from)
        .ok_or_else(|| Problem::bad_request(format!("{name} must be from 1 to {most}")))
}

/// Get a firing
#[utoipa::path(get, path = "/v1/firings/{id}", tag = "firings", params(("id" = String, Path)),
    responses((status = 200, description = "The firing", body = Object)))]
pub async fn get_firing(state: AppState, Name(id): Name) -> Reply<Box<RawValue>> {
    let filter = firings::Filter { id: Some(&id), ..Default::default() };
    let found = firings::list(&state.pool, &filter, None, 1).await?.pop();
    let (_, body) = found.ok_or_else(|| Problem::not_found("firing", &id))?;
    RawValue::from_string(body).map(Json).map_err(Problem::internal)
}
