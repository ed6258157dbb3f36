//! How deliveries are made.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use ulid::Ulid;
use watchword_engine::Signature;

use super::{CHANNEL, Item, digest};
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

pub(in crate::store) struct NewDelivery<'a> {
    pub firing: Option<i64>,
    pub call: &'a Call,
    /// The hash of its firing's key.
    pub key: Option<&'a [u8]>,
    pub rule: Option<&'a str>,
    pub is_of_alert: bool,
    pub start: Start<'a>,
}

impl NewDelivery<'_> {
    fn item(&self) -> serde_json::Result<Item> {
        let Call { args, queries, about, .. } = self.call;
        let queries = (!queries.is_empty()).then(|| serde_json::to_string(queries));
        Ok(Item {
            firing: None,
            args: storable(serde_json::to_string(args)?),
            queries: queries.transpose()?.map(storable),
            signature: Some(storable(serde_json::to_string(about)?)),
        })
    }
}

/// Gives the id of each, which is that of its digest if it goes into one. The caller holds [`locks::append`].
pub(in crate::store) async fn insert(
    tx: &mut PgConnection,
    new: &[NewDelivery<'_>],
) -> sqlx::Result<Vec<String>> {
    if new.is_empty() {
        return Ok(Vec::new());
    }
    let items = new.iter().map(NewDelivery::item).collect::<Result<Vec<_>, _>>();
    let items = items.map_err(|error| sqlx::Error::Encode(error.into()))?;
    let starts = new.iter().map(|delivery| match delivery.start {
        Start::After(delay) => (delay.as_secs_f64(), None),
        Start::Dead(reason) => (0.0, Some(reason)),
    });
    let (delays, reasons): (Vec<_>, Vec<_>) = starts.unzip();
    let mut ids = Vec::from_iter(new.iter().map(|_| Ulid::generate().to_string()));
    // A parked delivery is due as soon as it is woken, so it is parked only behind an equal delay.
    // A service that follows alerts needs each by itself, and so gets none in a digest.
    let sql =
        "WITH asked AS (
             SELECT t.*, a.name, a.digest_by, watchword.lane(a.ordered, key, alert_of) AS lane,
                    a.digest_by IS NOT NULL AND firing IS NOT NULL
                        AND (alert_of IS NULL OR a.kind NOT IN ('pagerduty', 'alertmanager')) AS is_digested
             FROM unnest($1::text[], $2::int8[], $3::text[], $4::text[], $5::text[], $7::bytea[], $8::text[], $9::float8[],
                         $10::text[], $11::text[])
                  WITH ORDINALITY AS t (id, firing, action, args, queries, key, stopped, delay, alert_of, signature, n)
             LEFT JOIN watchword.actions a ON a.name = t.action AND stopped IS NULL),
         new AS (
             INSERT INTO watchword.deliveries (id, firing, action, args, queries, signature, lane, state, due_at, finished_at, error)
             SELECT id, firing, action, args, queries, signature, lane,
                    CASE WHEN name IS NULL THEN 'dead' ELSE 'pending' END,
                    CASE WHEN lane IS NOT NULL AND n > min(n) OVER (PARTITION BY name, lane, delay)
                         THEN 'infinity'
                         WHEN name IS NOT NULL THEN statement_timestamp() + make_interval(secs => delay) END,
                    CASE WHEN name IS NULL THEN now() END,
                    CASE WHEN name IS NULL THEN coalesce(stopped, 'the action was deleted') END
             FROM asked WHERE NOT is_digested ORDER BY n)
         SELECT array_agg(n - 1 ORDER BY n), array_agg(digest_by ORDER BY n), pg_notify($6, '') FROM asked WHERE is_digested";
    let (places, by): (Option<Vec<i64>>, Option<Vec<String>>) = query_as!(
        sql,
        &ids,
        Vec::from_iter(new.iter().map(|delivery| delivery.firing)),
        Vec::from_iter(new.iter().map(|delivery| delivery.call.action.as_str())),
        Vec::from_iter(items.iter().map(|item| item.args.as_str())),
        Vec::from_iter(items.iter().map(|item| item.queries.as_deref())),
        CHANNEL,
        Vec::from_iter(new.iter().map(|delivery| delivery.key)),
        reasons,
        delays,
        Vec::from_iter(new.iter().map(|it| it.rule.filter(|_| it.is_of_alert))),
        Vec::from_iter(items.iter().map(|item| item.signature.as_deref()))
    )
    .fetch_one(&mut *tx)
    .await?;
    if let Some((places, by)) = places.zip(by) {
        let places = Vec::from_iter(places.into_iter().map(|place| place as usize));
        let members = places.iter().zip(&by).map(|(at, by)| (&new[*at], &items[*at], by.as_str()));
        let digests = digest::add(tx, &Vec::from_iter(members)).await?;
        places.into_iter().zip(digests).for_each(|(place, id)| ids[place] = id);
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
    locks::append(tx).await?;
    let new =
        NewDelivery { firing: None, call, key, rule: None, is_of_alert: false, start: AT_ONCE };
    Ok(insert(tx, &[new]).await?.concat())
}

/// The same for what a person has asked for, which a pause of its rule does not hold.
pub(in crate::store) async fn insert_as_asked(
    tx: &mut PgConnection,
    new: &[NewDelivery<'_>],
) -> sqlx::Result<Vec<String>> {
    locks::append(tx).await?;
    let ids = insert(tx, new).await?;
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
    let (firing, key, rule, is_of_alert) =
        (of.seq, of.key_hash.as_deref(), of.rule.as_deref(), of.is_of_alert);
    let new = |call| NewDelivery { firing, call, key, rule, is_of_alert, start: AT_ONCE };
    let new = Vec::from_iter(calls.iter().map(new));
    if of.is_asked {
        return insert_as_asked(tx, &new).await.map(drop);
    }
    locks::append(tx).await?;
    insert(tx, &new).await.map(drop)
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
