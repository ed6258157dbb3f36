//! How deliveries are made.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use ulid::Ulid;
use watchword_engine::Signature;

use super::digest;
use crate::store::locks;
use crate::store::text::storable;

/// One action with its arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub action: String,
    pub args: Vec<Value>,
    pub queries: Vec<ArgQuery>,
    /// A site sends none, as its parent has the plan.
    #[serde(skip)]
    pub about: About,
}

impl Call {
    /// One whose arguments are all known, and may be shown.
    pub fn new(action: String, args: Vec<Value>) -> Call {
        Call { action, args, queries: Vec::new(), about: About::default() }
    }
}

/// What is known of a call beyond the values of its arguments. It is stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct About {
    #[serde(flatten)]
    pub signature: Signature,
    /// Whether it says that its firing's alert has been acknowledged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub acknowledges: bool,
    /// Whether any argument may be a credential, as more columns are hidden than when it was made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hides_all: bool,
}

/// An argument that is computed when the action first runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ArgQuery {
    /// The index in `args` that the result replaces.
    pub position: usize,
    /// Gives one row of one nullable `text` column that holds JSON.
    pub sql: String,
    /// Bound as `$1`, of type `text`.
    pub input: String,
}

/// How a delivery begins.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// Pending, and due this long after it is stored.
    After(Duration),
    /// Dead, for this reason.
    Dead(&'a str),
}

pub(in crate::store) const AT_ONCE: Start<'static> = Start::After(Duration::ZERO);

/// A firing that is stored together with its deliveries.
#[derive(sqlx::Encode)]
pub(in crate::store) struct FiringRow<'a> {
    pub id: &'a str,
    pub rule: Option<&'a str>,
    pub key_hash: Vec<u8>,
    pub fired_at: DateTime<Utc>,
    pub depth: i16,
    pub body: String,
    pub withheld: Option<&'a str>,
    pub kept: Option<String>,
    pub pending: Option<String>,
    pub alert: Option<&'a str>,
}

composite!(FiringRow<'_>, "watchword.new_firing");

#[derive(sqlx::Encode, sqlx::FromRow)]
pub(in crate::store) struct NewDelivery<'a> {
    pub id: String,
    /// The number of its firing, if that is stored already.
    pub firing: Option<i64>,
    /// Else its place among those that are stored with it, from 1.
    pub new_firing: Option<i32>,
    pub action: &'a str,
    pub args: String,
    pub queries: Option<String>,
    pub signature: String,
    /// The hash of its firing's key.
    pub key: Option<Vec<u8>>,
    pub rule: Option<&'a str>,
    pub is_of_alert: bool,
    /// Why it is dead from the start.
    pub stopped: Option<&'a str>,
    /// In seconds.
    pub delay: f64,
}

composite!(NewDelivery<'_>, "watchword.new_delivery");

impl<'a> NewDelivery<'a> {
    /// One that has no firing.
    pub fn new(call: &'a Call, start: Start<'a>) -> sqlx::Result<Self> {
        let stored = |json: serde_json::Result<String>| {
            json.map(storable).map_err(|error| sqlx::Error::Encode(error.into()))
        };
        let Call { action, args, queries, about } = call;
        let queries = (!queries.is_empty()).then(|| stored(serde_json::to_string(queries)));
        let (delay, stopped) = match start {
            Start::After(delay) => (delay.as_secs_f64(), None),
            Start::Dead(reason) => (0.0, Some(reason)),
        };
        Ok(Self {
            id: Ulid::generate().to_string(),
            firing: None,
            new_firing: None,
            action,
            args: stored(serde_json::to_string(args))?,
            queries: queries.transpose()?,
            signature: stored(serde_json::to_string(about))?,
            key: None,
            rule: None,
            is_of_alert: false,
            stopped,
            delay,
        })
    }
}

/// Gives the id of each, which is that of its digest if it goes into one. Other appends wait for the
/// end of the transaction.
pub(in crate::store) async fn insert(
    tx: &mut PgConnection,
    firings: &[FiringRow<'_>],
    new: &[NewDelivery<'_>],
) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT place - 1, firing, digest_by FROM watchword.append($1, $2, $3, true, NULL, NULL, NULL)";
    let digested: Vec<(i64, i64, String)> =
        query_as!(sql, firings, new, locks::APPEND).fetch_all(&mut *tx).await?;
    let mut ids = Vec::from_iter(new.iter().map(|delivery| delivery.id.clone()));
    let members = digested.iter().map(|(at, firing, by)| (&new[*at as usize], *firing, &**by));
    let members = Vec::from_iter(members);
    for ((at, ..), id) in digested.iter().zip(digest::add(tx, &members).await?) {
        ids[*at as usize] = id;
    }
    Ok(ids)
}

/// Queues a call that no firing asked for, and gives back the delivery's id. If the action is
/// ordered, it goes behind the earlier calls with this key.
pub async fn invoke(
    tx: &mut PgConnection,
    call: &Call,
    key: Option<&[u8]>,
) -> sqlx::Result<String> {
    let new = NewDelivery { key: key.map(Vec::from), ..NewDelivery::new(call, AT_ONCE)? };
    Ok(insert(tx, &[], &[new]).await?.concat())
}

/// The same for what a person has asked for, which a pause of its rule does not hold.
pub(in crate::store) async fn insert_as_asked(
    tx: &mut PgConnection,
    new: &[NewDelivery<'_>],
) -> sqlx::Result<Vec<String>> {
    let ids = insert(tx, &[], new).await?;
    let sql =
        "UPDATE watchword.deliveries SET asked_at = now(), held_by = NULL WHERE id = ANY ($1)";
    query!(sql, &ids).execute(tx).await.map(|_| ids)
}

/// What further deliveries for a firing need.
#[derive(sqlx::FromRow)]
struct OfFiring {
    seq: Option<i64>,
    key_hash: Option<Vec<u8>>,
    rule: Option<String>,
    is_of_alert: bool,
    is_asked: bool,
}

async fn insert_for(tx: &mut PgConnection, of: &OfFiring, calls: &[Call]) -> sqlx::Result<()> {
    let mut new = Vec::new();
    for call in calls {
        new.push(NewDelivery {
            firing: of.seq,
            key: of.key_hash.clone(),
            rule: of.rule.as_deref(),
            is_of_alert: of.is_of_alert,
            ..NewDelivery::new(call, AT_ONCE)?
        });
    }
    match of.is_asked {
        true => insert_as_asked(tx, &new).await.map(drop),
        false => insert(tx, &[], &new).await.map(drop),
    }
}

/// Queues a call for the same firing as the delivery with this id.
pub async fn follow(tx: &mut PgConnection, id: &str, call: Call) -> sqlx::Result<()> {
    let sql = "SELECT f.seq, f.key_hash, f.rule, f.alert IS NOT NULL AS is_of_alert, d.asked_at IS NOT NULL AS is_asked
               FROM watchword.deliveries d LEFT JOIN watchword.firings f ON f.seq = d.firing WHERE d.id = $1";
    let firing = query_as!(sql, id).fetch_one(&mut *tx).await?;
    insert_for(tx, &firing, &[call]).await
}

/// Tells each PagerDuty that knows of an alert that it has been acknowledged. The caller has locked the alert.
pub async fn acknowledge(tx: &mut PgConnection, alert: &str) -> sqlx::Result<()> {
    let sql = "SELECT name FROM watchword.actions
               WHERE kind = 'pagerduty' AND name IN (SELECT unnest(told) FROM watchword.alerts WHERE id = $1)";
    let actions: Vec<String> = query_scalar!(sql, alert).fetch_all(&mut *tx).await?;
    let about = About { acknowledges: true, ..About::default() };
    let call = |action| Call { about: about.clone(), ..Call::new(action, Vec::new()) };
    let sql =
        "SELECT seq, key_hash, rule, true AS is_of_alert, true AS is_asked FROM watchword.firings
               WHERE alert = $1 ORDER BY seq DESC LIMIT 1";
    match query_as!(sql, alert).fetch_optional(&mut *tx).await? {
        Some(firing) => {
            insert_for(tx, &firing, &Vec::from_iter(actions.into_iter().map(call))).await
        }
        None => Ok(()),
    }
}
