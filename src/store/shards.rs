//! Shards, their leases and their positions.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::Time;

use super::dispatches::Part;
use super::feeds::Feed;
use super::locks;
use super::progress::{self, Update};
use super::rules::Watched;

/// A frozen agent's shards are taken over after this long, and a dead one's at once.
pub const LEASE: Duration = Duration::from_secs(6);

/// The limit on an idle transaction that holds a shard's row, so that it does not outlast the lease.
fn frozen_after() -> String {
    LEASE.as_millis().to_string()
}

/// Told when there is a shard that nobody runs, or a rule that nobody should.
pub const CHANNEL: &str = "watchword_shards";

/// The right to commit for a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct Lease {
    pub id: i32,
    pub epoch: i64,
    pub is_shared: bool,
}

/// What the rules of a shared shard were last measured to cost, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Class {
    /// Where every rule begins.
    Quick,
    /// Each is quick, but their tables have very many rows or rules.
    Busy,
    /// Each takes a while, as with a query.
    Costly,
    /// One rule that takes long, or waits.
    Alone,
}

/// A lease as its holder renews it.
#[derive(sqlx::FromRow)]
pub struct Held {
    #[sqlx(flatten)]
    pub lease: Lease,
    pub class: Class,
    pub deletions: i64,
}

/// A shard as every agent sees it.
#[derive(sqlx::FromRow)]
pub struct Standing {
    pub id: i32,
    /// Whether rules other than its own may come to it.
    pub is_shared: bool,
    /// The agent whose lease on it stands.
    pub holder: Option<String>,
    /// How many rules it has.
    pub rules: i64,
    /// Its rule, if it has only one.
    pub rule: Option<String>,
}

/// Whether the lease on the shard `s` stands: it has not run out, and its connection is there.
macro_rules! is_held {
    () => {
        "coalesce(s.owner IS NOT NULL AND s.lease_until > now()
                  AND s.owner_pid IN (SELECT pid FROM pg_stat_activity), false)"
    };
}
pub(super) use is_held;

pub async fn survey(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Standing>> {
    sqlx::query_as(concat!(
        "SELECT s.id, s.is_shared AND s.class <> 'alone' AS is_shared, CASE WHEN ",
        is_held!(),
        " THEN s.owner END AS holder, coalesce(r.rules, 0) AS rules, r.rule
         FROM watchword.shards s LEFT JOIN (
             SELECT shard, count(*) AS rules, CASE count(*) WHEN 1 THEN min(name) END AS rule
             FROM watchword.rules GROUP BY shard) r ON r.shard = s.id
         ORDER BY s.id"
    ))
    .fetch_all(db)
    .await
}

/// The shards of the rules that read nothing but the home log.
pub async fn shared(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<i32>> {
    sqlx::query_scalar("SELECT id FROM watchword.shards WHERE is_shared ORDER BY id")
        .fetch_all(db)
        .await
}

/// A quick shard with a rule on any of these tables, or else the one with the fewest rules.
/// `coming` names a shard for each rule that is yet to be written.
pub async fn best_for(
    tx: &mut PgConnection,
    watches: &[Watched],
    coming: &[i32],
) -> sqlx::Result<Option<i32>> {
    let sql = "SELECT s.id FROM watchword.shards s WHERE is_shared AND class = 'quick'
         ORDER BY CASE WHEN count(*) OVER () = 1 THEN 0
             WHEN EXISTS (
                 SELECT FROM watchword.rules r WHERE r.shard = s.id AND r.watches @> ANY (ARRAY(
                     SELECT jsonb_build_array(jsonb_build_object('schema', w->'schema', 'table', w->'table'))
                     FROM jsonb_array_elements($1) w))) THEN -1
             ELSE (SELECT count(*) FROM watchword.rules r WHERE r.shard = s.id)
                 + cardinality(array_positions($2::int4[], s.id)) END, s.id
         LIMIT 1";
    query_scalar!(sql, Json(watches), coming).fetch_optional(tx).await
}

/// A shard's rules, in sets that watch the same.
pub async fn sets(
    db: impl PgExecutor<'_>,
    id: i32,
) -> sqlx::Result<Vec<(Json<Vec<Watched>>, Vec<i64>)>> {
    let sql = "SELECT watches, array_agg(id) FROM watchword.rules WHERE shard = $1 GROUP BY 1 ORDER BY min(id)";
    query_as!(sql, id).fetch_all(db).await
}

/// Moves those of the rules that are still in the one shard, and deletes either shard if it is then empty.
pub async fn move_rules(
    tx: &mut PgConnection,
    rules: &[i64],
    [from, to]: [i32; 2],
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.rules SET shard = $3 WHERE id = ANY ($1) AND shard = $2";
    query!(sql, rules, from, to).execute(&mut *tx).await?;
    delete_if_empty(tx, from).await?;
    delete_if_empty(tx, to).await
}

/// Moves rules to a new shard at the same position, under the same agent. The lease on the old one
/// goes on. Gives the new one, or `None` if that lease is lost.
pub async fn split(
    tx: &mut PgConnection,
    lease: Lease,
    class: Class,
    rules: &[i64],
) -> sqlx::Result<Option<i32>> {
    let sql = "WITH old AS (SELECT * FROM watchword.shards WHERE id = $1 AND epoch = $2 FOR NO KEY UPDATE),
         new AS (
             INSERT INTO watchword.shards (is_shared, class, owner, owner_pid, lease_until, judged_until, barrier)
             SELECT true, $3, owner, owner_pid, lease_until, judged_until, barrier FROM old RETURNING id),
         fed AS (INSERT INTO watchword.feeds SELECT id, feed, position FROM new, watchword.feeds WHERE shard = $1)
         SELECT id, pg_notify($4, ''), set_config('idle_in_transaction_session_timeout', $5, true) FROM new";
    let new = query_scalar!(sql, lease.id, lease.epoch, class, CHANNEL, frozen_after());
    let Some(new) = new.fetch_optional(&mut *tx).await? else { return Ok(None) };
    move_rules(tx, rules, [lease.id, new]).await?;
    Ok(Some(new))
}

/// Moves rules from a guest to a host, each given with its count of changes as its agent knows it.
/// It gives false unless both are at one position, and the guest has answered the host's barriers.
/// It waits for no lock, as an edit may take the two in either order.
pub async fn join(
    tx: &mut PgConnection,
    (guest, guest_changes): (Lease, Option<i64>),
    (host, host_changes): (Lease, Option<i64>),
    rules: &[i64],
) -> sqlx::Result<bool> {
    let sql = "WITH pair AS (
             SELECT id, barrier FROM watchword.shards WHERE (id, epoch, changes) IN (($1, $2, $3), ($4, $5, $6))
             FOR NO KEY UPDATE SKIP LOCKED)
         SELECT count(*) = 2 AND count(DISTINCT position) = 1 AND max(barrier) FILTER (WHERE id = $1) = max(barrier),
             set_config('idle_in_transaction_session_timeout', $7, true)
         FROM pair JOIN watchword.feeds ON shard = id";
    let check = query_scalar!(
        sql,
        guest.id,
        guest.epoch,
        guest_changes,
        host.id,
        host.epoch,
        host_changes,
        frozen_after()
    );
    let may_join: bool = check.fetch_one(&mut *tx).await?;
    if may_join {
        move_rules(tx, rules, [guest.id, host.id]).await?;
    }
    Ok(may_join)
}

/// Gives false if the shard's rules are not those that the caller knows.
pub async fn set_class(
    db: impl PgExecutor<'_>,
    lease: Lease,
    changes: Option<i64>,
    class: Class,
) -> sqlx::Result<bool> {
    let sql = "UPDATE watchword.shards SET class = $4 WHERE (id, epoch, changes) = ($1, $2, $3)";
    Ok(query!(sql, lease.id, lease.epoch, changes, class).execute(db).await?.rows_affected() > 0)
}

/// Lets the rule of a shard of its own move like any other, unless it has changed. That ends the lease.
pub async fn share(
    db: impl PgExecutor<'_>,
    lease: Lease,
    changes: Option<i64>,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.shards SET is_shared = true, class = 'alone', epoch = epoch + 1, owner = NULL
         WHERE (id, epoch, changes) = ($1, $2, $3) RETURNING pg_notify($4, '')";
    query!(sql, lease.id, lease.epoch, changes, CHANNEL).execute(db).await.map(drop)
}

/// Makes a shard that starts at these positions. One that reads the home log alone marks by its
/// sequence numbers, unless it is a part.
pub async fn create(
    tx: &mut PgConnection,
    is_shared: bool,
    feeds: &[(Feed, impl Serialize + Sync)],
    part: Option<&Part>,
) -> sqlx::Result<i32> {
    let sql = "WITH shard AS (INSERT INTO watchword.shards (is_shared, marks_by_time, part) VALUES ($1, $2, $3) RETURNING id),
         fed AS (INSERT INTO watchword.feeds SELECT id, f->0, f->1 FROM shard, jsonb_array_elements($4) f)
         SELECT id, pg_notify($5, '') FROM shard";
    let marks_by_time = part.is_some() || feeds.iter().any(|(feed, _)| *feed != Feed::home_log());
    query_scalar!(sql, is_shared, marks_by_time, part.map(Json), Json(feeds), CHANNEL)
        .fetch_one(tx)
        .await
}

#[derive(sqlx::FromRow)]
pub struct StoredShard {
    pub class: Class,
    pub marks_by_time: bool,
    pub part: Option<Json<Part>>,
    /// The number of the part's last dispatch.
    pub sent: i64,
}

/// A shard, once any commit of it that is still under way has ended, or `None` if the lease is lost.
/// It counts as a change, which turns down a commit that was sent earlier and has yet to arrive.
pub async fn take_up(db: impl PgExecutor<'_>, lease: Lease) -> sqlx::Result<Option<StoredShard>> {
    let sql = "UPDATE watchword.shards SET changes = changes + 1 WHERE id = $1 AND epoch = $2 RETURNING class, marks_by_time, part, sent";
    query_as!(sql, lease.id, lease.epoch).fetch_optional(db).await
}

/// Ends a shard's lease, so that whoever ran it commits nothing more, and it is loaded afresh.
pub async fn revoke(tx: &mut PgConnection, id: i32) -> sqlx::Result<()> {
    touch(tx, id).await?;
    let sql = "UPDATE watchword.shards SET epoch = epoch + 1, owner = NULL WHERE id = $1";
    query!(sql, id).execute(tx).await.map(drop)
}

/// Notes a change to a shard's rules. It waits for a commit of the shard that is under way, and
/// holds off the next commit and [`changes`], so call it before writing any of the rules. A caller
/// that freezes is timed out as soon as an agent would be replaced. From then on no rule moves to or
/// from the shard. Gives its class, or `None` if its last rule has moved away.
pub async fn touch(tx: &mut PgConnection, id: i32) -> sqlx::Result<Option<Class>> {
    let sql = "UPDATE watchword.shards SET changes = changes + 1 WHERE id = $1
         RETURNING class, pg_advisory_xact_lock($2), set_config('idle_in_transaction_session_timeout', '8s', true)";
    query_scalar!(sql, id, locks::shard(id)).fetch_optional(tx).await
}

/// Has the agents look at their leases at once.
pub async fn tell_agents(tx: &mut PgConnection) -> sqlx::Result<()> {
    query!("SELECT pg_notify($1, '')", CHANNEL).execute(tx).await.map(drop)
}

pub async fn delete_if_empty(tx: &mut PgConnection, id: i32) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.shards WHERE id = $1 AND NOT EXISTS (SELECT FROM watchword.rules WHERE shard = $1)";
    query!(sql, id).execute(tx).await.map(drop)
}

/// Renews `owner`'s leases, takes those of `wanted` that nobody holds, and gives all that it holds.
/// A shard in mid-commit is passed over until the next call.
pub async fn hold(
    conn: impl PgExecutor<'_>,
    owner: &str,
    wanted: &[i32],
    length: Duration,
) -> sqlx::Result<Vec<Held>> {
    let sql = concat!(
        "WITH free AS (
             SELECT id FROM watchword.shards s WHERE owner = $1 OR id = ANY ($3) AND NOT ",
        is_held!(),
        "    FOR NO KEY UPDATE SKIP LOCKED),
         held AS (
             UPDATE watchword.shards
             SET epoch = epoch + (owner IS DISTINCT FROM $1)::int, owner = $1,
                 owner_pid = pg_backend_pid(), lease_until = now() + make_interval(secs => $2)
             WHERE id IN (SELECT id FROM free) RETURNING id, epoch, is_shared, class, deletions)
         SELECT * FROM held
         UNION ALL
         SELECT id, epoch, is_shared, class, deletions FROM watchword.shards WHERE owner = $1 AND id NOT IN (SELECT id FROM held)"
    );
    query_as!(sql, owner, length.as_secs_f64(), wanted).fetch_all(conn).await
}

/// Ends `owner`'s leases on these shards, but for those in mid-commit, and tells the other agents.
pub async fn give_up(conn: impl PgExecutor<'_>, owner: &str, ids: &[i32]) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.shards SET epoch = epoch + 1, owner = NULL
         WHERE id IN (SELECT id FROM watchword.shards WHERE owner = $1 AND id = ANY ($2)
                      FOR NO KEY UPDATE SKIP LOCKED)
         RETURNING pg_notify($3, '')";
    query!(sql, owner, ids, CHANNEL).execute(conn).await.map(drop)
}

/// How often the shard's rules have changed, or `None` if the lease is lost. It waits for an edit
/// that has called [`touch`], as the log may already have passed that edit's mark.
pub async fn changes(db: impl PgExecutor<'_>, lease: Lease) -> sqlx::Result<Option<i64>> {
    query_scalar!(
        "SELECT watchword.shard_changes($1, $2, $3)",
        lease.id,
        lease.epoch,
        locks::shard(lease.id)
    )
    .fetch_one(db)
    .await
}

/// How far a commit takes a shard.
pub struct Advance<P> {
    pub moved: Vec<(Feed, P)>,
    /// The run of the home database that a position in its log was read under.
    pub run: Option<i64>,
    pub judged_until: Time,
    pub barrier: i64,
    pub unreachable: BTreeMap<String, String>,
}

/// Among the sources that cannot be read, this and its name stand for a rule that waits to ask again.
pub const WAITING: &str = "rule:";

#[derive(sqlx::Encode)]
pub(super) struct AdvanceRow<'a> {
    shard: i32,
    epoch: i64,
    lease_seconds: f64,
    run: Option<i64>,
    judged_until: Time,
    barrier: i64,
    unreachable: Json<&'a BTreeMap<String, String>>,
    moved: Value,
}

composite!(AdvanceRow<'_>, "watchword.advance");

impl<P: Serialize> Advance<P> {
    /// Takes out what tells others that its firings can be read, for a later commit to say.
    pub fn take_news(&mut self) -> Advance<P> {
        Advance {
            moved: Vec::new(),
            run: self.run,
            judged_until: std::mem::take(&mut self.judged_until),
            barrier: std::mem::take(&mut self.barrier),
            unreachable: self.unreachable.clone(),
        }
    }

    pub(super) fn row(&self, lease: Lease) -> AdvanceRow<'_> {
        AdvanceRow {
            shard: lease.id,
            epoch: lease.epoch,
            lease_seconds: LEASE.as_secs_f64(),
            run: self.run,
            judged_until: self.judged_until,
            barrier: self.barrier,
            unreachable: Json(&self.unreachable),
            moved: json!(self.moved),
        }
    }
}

/// Like [`changes`], and also renews the lease, moves the positions and updates the rules, which lose
/// the revisions that they have left behind. The row stays locked, so neither the lease nor the rules
/// change before the commit; a frozen agent's lock is timed out. A position from before a crash or a
/// failover is turned down like a lost lease.
pub async fn advance(
    tx: &mut PgConnection,
    lease: Lease,
    advance: &Advance<impl Serialize + Sync>,
    updates: &[Update],
) -> sqlx::Result<Option<i64>> {
    let sql = "SELECT watchword.advance_shard($1, $2, NULL), set_config('idle_in_transaction_session_timeout', $3, true)";
    query_scalar!(sql, advance.row(lease), progress::rows(updates), frozen_after())
        .fetch_one(tx)
        .await
}
