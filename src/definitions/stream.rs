//! What an operator decides about a stream, and storing that.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use utoipa::ToSchema;
use watchword_engine::align::LONGEST_NAME;
use watchword_tah::Closeness;

use super::action::{Action, Kind};
use super::error::Error;
use crate::catalog::hierarchy::{decode, encode};
use crate::period::Period;
use crate::store::streams::{self, KIND, StoredStream, listings};
use crate::store::uses;

const DAY: u64 = 24 * 60 * 60;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = StreamSettings)]
pub struct Settings {
    closeness: Option<Scales>,
    /// How long a message waits for earlier ones before the stream goes on without them.
    #[schema(value_type = String)]
    pub max_wait: Period,
    /// The most messages that may wait. One that waits for several others counts once for each.
    #[schema(minimum = 1, maximum = 100_000)]
    pub max_waiting: usize,
    #[schema(minimum = 1, maximum = 4000)]
    pub max_sources: usize,
    /// How long delivered messages and closed slots are listed.
    #[schema(value_type = String)]
    pub keep: Period,
    /// An action that is given each list of delivered messages, one hop further.
    pub relay: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            closeness: None,
            max_wait: Period::seconds(10),
            max_waiting: 10_000,
            max_sources: 1000,
            keep: Period::seconds(7 * DAY),
            relay: None,
        }
    }
}

/// The scales of fuzzy-causal closeness, each as its least and greatest value.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "an object with distance, hops, scale and location"
)]
#[schema(as = ClosenessScales)]
struct Scales {
    #[schema(value_type = Vec<f64>, min_items = 2, max_items = 2)]
    distance: [f64; 2],
    #[schema(value_type = Vec<f64>, min_items = 2, max_items = 2)]
    hops: [f64; 2],
    /// Closeness itself. Less is closer.
    #[schema(value_type = Vec<f64>, min_items = 2, max_items = 2)]
    scale: [f64; 2],
    /// Where distances are measured from, as `[x, y]`.
    #[schema(value_type = Vec<f64>, min_items = 2, max_items = 2)]
    location: [f64; 2],
    /// With `seconds`, a message occurs at its arrival less its closeness.
    unit: Option<Unit>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ClosenessUnit)]
enum Unit {
    Seconds,
}

impl Default for Scales {
    fn default() -> Self {
        let (distance, hops, scale) = ([0.0, 100.0], [0.0, 8.0], [0.0, 1000.0]);
        Self { distance, hops, scale, location: [0.0, 0.0], unit: None }
    }
}

impl Scales {
    fn system(&self) -> Option<Closeness> {
        Closeness::new(self.distance, self.hops, self.scale)
    }
}

impl Settings {
    /// An error names the field.
    pub fn validate(&self, name: &str) -> Result<(), String> {
        if name.len() > LONGEST_NAME {
            return Err(format!("a stream's name holds at most {LONGEST_NAME} bytes"));
        }
        let is_seconds =
            |scales: &Scales| scales.scale.iter().all(|end| (0.0..=DAY as f64).contains(end));
        Err(match &self.closeness {
            Some(scales) if scales.system().is_none() => {
                "closeness: distance, hops and scale must each rise, as [0, 100] does"
            }
            Some(scales) if self.is_timed() && !is_seconds(scales) => {
                "closeness.scale: in seconds, it must lie within 0 and 86400"
            }
            _ if self.max_wait.duration().as_secs() > DAY => "max_wait: must be at most 1 day",
            _ if !(1..=100_000).contains(&self.max_waiting) => {
                "max_waiting: must be from 1 to 100000"
            }
            _ if !(1..=4000).contains(&self.max_sources) => "max_sources: must be from 1 to 4000",
            _ if !(1..=36_500 * DAY).contains(&self.keep.duration().as_secs()) => {
                "keep: must be from 1 second to 36500 days"
            }
            _ => return Ok(()),
        }
        .into())
    }

    /// Whether closeness says when a message occurred.
    pub fn is_timed(&self) -> bool {
        self.closeness.as_ref().is_some_and(|scales| scales.unit.is_some())
    }

    /// Of a message that was made at `location`, and has crossed `hops` links.
    pub fn closeness(&self, location: [f64; 2], hops: u16) -> Option<f64> {
        let (scales, [x, y]) = (self.closeness.as_ref()?, location);
        let distance = (x - scales.location[0]).hypot(y - scales.location[1]);
        Some(scales.system()?.of(distance, hops.into()))
    }
}

/// Stores the settings, and makes the tables of a new stream.
pub(super) async fn put(
    tx: &mut PgConnection,
    name: &str,
    settings: &Settings,
) -> Result<StoredStream, Error> {
    let was_timed = match streams::lock(tx, name).await? {
        Some((before, _)) => decode::<Settings>(&before.settings)?.is_timed(),
        None => listings::create(tx, name).await.map(|()| false)?,
    };
    if was_timed != settings.is_timed() {
        let users = uses::users(tx, KIND, name).await?;
        if let Some(user) = users.first() {
            let why = format!(
                "closeness.unit: decides when messages occur, and cannot change while the rule {:?} \
                 uses the stream",
                user.name
            );
            return Err(Error::Used { why, users });
        }
        listings::set_timed(tx, name, !was_timed).await?;
    }
    Ok(streams::put(tx, name, &encode(settings)?).await?)
}

/// Refuses the action that `relay` names, unless it can pass messages on.
pub(super) fn check_relay(name: &str, action: Option<Action>) -> Result<(), String> {
    match action.map(|action| action.kind) {
        None => Err(format!("relay: there is no action {name:?}")),
        Some(Kind::Webhook(webhook)) if webhook.body.is_none() => Err(format!(
            r#"relay: the webhook {name:?} needs "body": "{{{{ args[0] }}}}" to send the list of messages"#
        )),
        Some(_) => Ok(()),
    }
}
