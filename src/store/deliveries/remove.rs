//! How deliveries go: called off, or past their retention.

use std::time::Duration;

use sqlx::PgConnection;
use tokio::time::{Instant, sleep_until};

use super::front::{self, Rest};
use super::{CHANNEL, Filter, State};
use crate::postgres::PgPool;
use crate::store::locks;

/// So many go in one transaction. Claims wait for those that are in lanes.
const AT_ONCE: usize = 1000;
const IN_LANES: usize = 500;
/// A flood goes at this pace, which leaves cores and the disk to other actions, but is not drawn out for longer than this.
const EACH: Duration = Duration::from_micros(8);
const LONGEST: Duration = Duration::from_secs(4);

/// Deletes those of the filter, which must name a state, and counts them. One that died a
/// moment ago stays until a claim has let its lane go on. So does the end of an alert whose start its
/// receiver may have heard.
pub async fn discard(pool: &PgPool, filter: &Filter<'_>, spares_alerts: bool) -> sqlx::Result<u64> {
    let (mut actions, mut free, mut in_lanes) = (Vec::new(), Vec::new(), Vec::new());
    for (action, its_free, its_in_lanes) in choose(pool, filter, spares_alerts).await? {
        actions.push(action);
        free.extend(its_free.into_iter().flatten());
        in_lanes.extend(its_in_lanes.into_iter().flatten());
    }
    free.sort_unstable();
    // From the back, so that no lane's next is woken only to be sent.
    in_lanes.sort_unstable_by(|a, b| b.cmp(a));
    let all = u32::try_from(free.len() + in_lanes.len()).unwrap_or(u32::MAX);
    let is_flood = all as usize > AT_ONCE && filter.state == Some(State::Pending);
    let (mut next, each) = (Instant::now(), EACH.min(LONGEST / all.max(1)));
    let free = free.chunks(AT_ONCE).map(|some| (some, false));
    let (mut count, mut rest) = (0, Rest::new());
    for (some, are_in_lanes) in free.chain(in_lanes.chunks(IN_LANES).map(|some| (some, true))) {
        if is_flood {
            rest.keep(pool, &actions).await?;
        }
        // Statistics from before a flood would have each of these read the whole table.
        let mut tx = pool.begin_with("BEGIN; SET LOCAL enable_seqscan = off").await?;
        locks::tidy(&mut tx).await?;
        // Under that lock, or the pause would go to moving deliveries that are about to be deleted.
        sleep_until(next).await;
        next += each * some.len() as u32;
        if are_in_lanes {
            locks::claim(&mut tx).await?;
        }
        let sql = "WITH gone AS (DELETE FROM watchword.deliveries WHERE seq = ANY ($1) AND state = $2
                                 RETURNING seq, attempts, digest_size, action, lane)
                   SELECT count(*), array_agg(seq) FILTER (WHERE attempts > 0 OR digest_size IS NOT NULL),
                          array_agg(action) FILTER (WHERE lane IS NOT NULL), array_agg(lane) FILTER (WHERE lane IS NOT NULL)
                   FROM gone";
        let (gone, with_parts, actions, lanes): Gone =
            query_as!(sql, some, filter.state).fetch_one(&mut *tx).await?;
        remove_parts(&mut tx, with_parts).await?;
        if let Some(lanes) = actions.zip(lanes) {
            wake(&mut tx, lanes).await?;
        }
        tx.commit().await?;
        count += gone.cast_unsigned();
    }
    if is_flood {
        front::clear(pool, &actions, count).await?;
    }
    Ok(count)
}

/// An action, its deliveries outside lanes, and those in lanes.
type Chosen = (String, Option<Vec<i64>>, Option<Vec<i64>>);

/// Other actions go on meanwhile, and need the cores and the disk. So this has no helpers and no
/// temporary files, and takes breaks.
async fn choose(
    pool: &PgPool,
    filter: &Filter<'_>,
    spares_alerts: bool,
) -> sqlx::Result<Vec<Chosen>> {
    let sql = concat!("SELECT action, array_agg(seq) FILTER (WHERE lane IS NULL), array_agg(seq) FILTER (WHERE lane IS NOT NULL)
               FROM (
                   SELECT d.seq, d.action, d.lane
                   FROM watchword.deliveries d
                   LEFT JOIN watchword.firings f ON f.seq = d.firing
                   WHERE ", own_conditions!(), "
                     AND ($7::text IS NULL OR $7 = coalesce(d.of_rule, (SELECT rule FROM watchword.firings WHERE seq = d.firing)))
                     AND ($8::bytea[] IS NULL OR f.key_hash = ANY ($8))
                     AND (d.state = 'pending' OR d.lane IS NULL) AND (NOT $9 OR f.alert IS NULL)
                     AND (d.lane IS NULL OR NOT EXISTS (
                         SELECT FROM watchword.firings own
                         JOIN watchword.firings earlier ON earlier.alert = own.alert AND earlier.seq < own.seq
                         JOIN watchword.deliveries told ON told.firing = earlier.seq
                         WHERE own.seq = d.firing AND watchword.is_resolved(own.body) AND told.action = d.action AND told.attempts > 0))
                   OFFSET 0) chosen
               WHERE ", with_breaks!(), "
               GROUP BY action");
    let begin = "BEGIN; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL work_mem = '64MB'";
    let mut tx = pool.begin_with(begin).await?;
    locks::tidy(&mut tx).await?;
    let chosen = filtered!(filter, sql, spares_alerts).fetch_all(&mut *tx).await?;
    tx.commit().await.map(|()| chosen)
}

/// How many went, those that have attempts or members, and the lanes that they were in.
type Gone = (i64, Option<Vec<i64>>, Option<Vec<String>>, Option<Vec<Vec<u8>>>);

/// A statement of its own, so that it sees what was added while the deliveries' rows were waited for.
async fn remove_parts(tx: &mut PgConnection, deliveries: Option<Vec<i64>>) -> sqlx::Result<()> {
    let Some(deliveries) = deliveries else { return Ok(()) };
    let sql = "WITH attempts AS (DELETE FROM watchword.attempts WHERE delivery = ANY ($1))
               DELETE FROM watchword.digested WHERE delivery = ANY ($1)";
    query!(sql, deliveries).execute(tx).await.map(drop)
}

async fn wake(
    tx: &mut PgConnection,
    (actions, lanes): (Vec<String>, Vec<Vec<u8>>),
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.deliveries SET due_at = created_at
               WHERE due_at = 'infinity' AND seq = ANY (ARRAY(
                   SELECT (SELECT n.seq FROM watchword.deliveries n
                           WHERE n.action = l.action AND n.lane = l.lane AND n.state = 'pending' ORDER BY n.seq LIMIT 1)
                   FROM (SELECT DISTINCT * FROM unnest($1::text[], $2::bytea[])) l (action, lane)))
               RETURNING pg_notify($3, '')";
    query!(sql, actions, lanes, CHANNEL).execute(tx).await.map(drop)
}

/// Of the next few deliveries after `after`, deletes those delivered more than `keep` ago. Gives
/// back where to go on, until it meets one that is younger.
pub async fn prune(pool: &PgPool, keep: Duration, after: i64) -> sqlx::Result<Option<i64>> {
    let sql = "WITH batch AS (SELECT seq, created_at FROM watchword.deliveries WHERE seq > $2 ORDER BY seq LIMIT 2000),
               gone AS (
                   DELETE FROM watchword.deliveries WHERE seq = ANY (ARRAY(
                       SELECT seq FROM watchword.deliveries
                       WHERE seq = ANY (ARRAY(SELECT seq FROM batch)) AND state = 'delivered' AND lane IS NULL
                         AND finished_at < now() - make_interval(secs => $1)
                       FOR UPDATE SKIP LOCKED))
                   RETURNING seq)
               SELECT CASE WHEN max(created_at) < now() - make_interval(secs => $1) THEN max(seq) END,
                      (SELECT array_agg(seq) FROM gone)
               FROM batch";
    let mut tx = pool.begin().await?;
    let (next, gone) = query_as!(sql, keep.as_secs_f64(), after).fetch_one(&mut *tx).await?;
    remove_parts(&mut tx, gone).await?;
    tx.commit().await.map(|()| next)
}
