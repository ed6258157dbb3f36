//! The action agent's loop: record what has ended, renew what is under way, claim what is due.
//!
//! Attempts run as tasks of their own and the loop never waits for one, so a receiver that hangs
//! uses up only its own action's concurrency.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sqlx::PgConnection;
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::attempt::Runner;
use super::{Options, retention, upkeep};
use crate::failpoint::failpoint;
use crate::health::Reporter;
use crate::period::Period;
use crate::postgres::{PgPool, Purpose};
use crate::source::database::Listener;
use crate::source::{Hold, Sources};
use crate::store::deliveries::{self, State};
use crate::store::handover::Inbox;
use crate::store::holds::{self, PausedBy, Trouble};
use crate::store::queue::{self, Claim, Lease, Outcome, Sign};
use crate::store::{self, Store};
use crate::task::spawn;

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// The longest that a due delivery waits when its notification is lost.
const POLL: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_millis(250);
/// A database that keeps silent this long is connected to anew.
const SILENCE: Duration = Duration::from_secs(30);
/// How long attempts may run on after we are told to stop.
const GRACE: Duration = Duration::from_secs(3);

pub struct Agent {
    database: Store,
    /// It goes first, so that a busy API cannot make leases run out.
    claims: PgPool,
    /// The keys and variables that this process has.
    holdings: Vec<String>,
    hold: Hold,
    bell: Listener,
    inbox: Inbox,
    runner: Arc<Runner>,
    retention: Option<Period>,
    running: JoinSet<Outcome>,
    leases: HashMap<Id, Lease>,
    renewed: Instant,
    /// Kept until the database has them, however long it is away.
    ended: Vec<Outcome>,
    /// When the retries that we scheduled fall due, for those too soon to leave to polling.
    retries: BTreeSet<Instant>,
    /// When the first action that waits out a pause may go on.
    paused: Option<Instant>,
    /// The actions whose receivers have failed last, so that only their successes cost a statement.
    troubled: Vec<String>,
}

impl Agent {
    pub fn new(database: Store, sources: Sources, options: &Options) -> anyhow::Result<Self> {
        let bell = sources.home().listen(deliveries::CHANNEL);
        let (holdings, hold) = (sources.keyring().holdings(), sources.hold().clone());
        let runner = Runner::new(&database, sources, options);
        Ok(Self {
            runner: Arc::new(runner.context("cannot set up the HTTP client")?),
            retention: options.retention,
            claims: database.pool.for_purpose(Purpose::Claims),
            inbox: database.handover.inbox(&holdings),
            holdings,
            hold,
            bell,
            database,
            running: JoinSet::new(),
            leases: HashMap::new(),
            renewed: Instant::now(),
            ended: Vec::new(),
            retries: BTreeSet::new(),
            paused: None,
            troubled: Vec::new(),
        })
    }

    /// Delivers until `stop`, through any outage of the database.
    pub async fn run(mut self, health: Reporter, stop: CancellationToken) {
        let sweep = retention::run(self.database.pool.clone(), self.retention);
        let _sweeper = AbortOnDropHandle::new(spawn(sweep));
        let upkeep = upkeep::run(self.database.pool.clone(), self.runner.clone());
        let _upkeep = AbortOnDropHandle::new(spawn(upkeep));
        while !stop.is_cancelled() {
            let began = Instant::now();
            let wake = match store::within(SILENCE, self.turn()).await {
                Ok(()) => {
                    health.working();
                    self.retries = self.retries.split_off(&began);
                    let due = self.retries.first().into_iter().chain(&self.paused);
                    due.copied().fold(began + POLL, Instant::min)
                }
                Err(error) => {
                    self.inbox.set_open(false);
                    health.failing(&store::reason(&error));
                    Instant::now() + RECONNECT
                }
            };
            self.wait(wake, &stop).await;
        }
        if let Err(error) = self.wind_down().await {
            tracing::warn!(
                reason = store::reason(&error),
                "the last attempts were not recorded and will be repeated"
            );
        }
    }

    /// Until another turn is needed. What commits hand over needs none.
    async fn wait(&mut self, until: Instant, stop: &CancellationToken) {
        loop {
            tokio::select! {
                Some(claim) = self.inbox.next() => self.take_over(claim),
                () = stop.cancelled() => return,
                _ = self.bell.heard() => return,
                () = sleep_until(until) => return,
                Some(ended) = self.running.join_next_with_id() => return self.collect(ended),
            }
        }
    }

    /// What a commit has leased is in no lane, so nothing can overtake it while it is on its way here.
    fn take_over(&mut self, claim: Claim) {
        self.start(claim, Instant::now());
    }

    fn start(&mut self, claim: Claim, asked_at: Instant) {
        let (lease, runner) = (claim.lease.clone(), self.runner.clone());
        let task = self.running.spawn(async move { runner.attempt(claim, asked_at).await });
        self.leases.insert(task.id(), lease);
    }

    /// Claiming comes last, so that after an outage we do not take our own deliveries again.
    async fn turn(&mut self) -> sqlx::Result<()> {
        let mut conn = self.claims.acquire().await?;
        self.record(&mut conn).await?;
        while let Some(claim) = self.inbox.try_next() {
            self.take_over(claim);
        }
        if self.leases.is_empty() {
            self.renewed = Instant::now();
        } else if self.renewed.elapsed() >= RENEW_EVERY {
            let now = Instant::now();
            queue::renew(&mut conn, &self.leases.values().collect::<Vec<_>>()).await?;
            self.renewed = now;
        }
        let began = Instant::now();
        failpoint!("claim.before_commit");
        let claims = queue::claim(&mut conn, &self.holdings, self.hold.is_on()).await?;
        failpoint!("claim.after_commit" if !claims.is_empty());
        // While there is a queue, a commit that leases would only hold up the claims.
        self.inbox.set_open(claims.is_empty() && !self.hold.is_on());
        claims.into_iter().for_each(|claim| self.start(claim, began));
        let (pause, troubled) = queue::outlook(&mut conn, began.elapsed()).await?;
        (self.paused, self.troubled) = (pause.map(|pause| Instant::now() + pause), troubled);
        conn.release();
        Ok(())
    }

    fn collect(&mut self, ended: Result<(Id, Outcome), JoinError>) {
        match ended {
            Ok((task, outcome)) => {
                self.leases.remove(&task);
                self.ended.push(outcome);
            }
            Err(error) => {
                self.leases.remove(&error.id());
                tracing::error!("an attempt panicked; it is repeated when its lease runs out");
            }
        }
    }

    async fn record(&mut self, conn: &mut PgConnection) -> sqlx::Result<()> {
        while let Some(ended) = self.running.try_join_next_with_id() {
            self.collect(ended);
        }
        if !self.ended.is_empty() {
            failpoint!("record.before_commit");
            self.note_receivers(conn).await?;
            queue::record(conn, &self.ended).await?;
            failpoint!("record.after_commit");
            let now = Instant::now();
            let soon =
                self.ended.drain(..).filter(|o| o.state == State::Pending && o.delay < 10 * POLL);
            self.retries.extend(soon.map(|outcome| now + outcome.delay));
        }
        Ok(())
    }

    /// Comes before the attempts are recorded, so that no agent claims more meanwhile.
    async fn note_receivers(&self, conn: &mut PgConnection) -> sqlx::Result<()> {
        let signs = || self.ended.iter().filter_map(|it| Some((&it.lease, it.sign?)));
        let up =
            signs().filter(|(_, sign)| matches!(sign, Sign::Up)).map(|(lease, _)| &lease.action);
        let up = BTreeSet::from_iter(up);
        let recovered = Vec::from_iter(self.troubled.iter().filter(|it| up.contains(it)).cloned());
        if !recovered.is_empty() {
            holds::end_trouble(&mut *conn, &recovered, false).await?;
        }
        let mut failing = BTreeMap::<_, (Vec<i64>, Trouble)>::new();
        for (lease, sign) in signs() {
            match sign {
                Sign::Gone => holds::pause(&mut *conn, &lease.action, PausedBy::Receiver).await?,
                Sign::Failing(trouble)
                    if trouble.asked.is_some() || !up.contains(&lease.action) =>
                {
                    let (failed, known) =
                        failing.entry(&lease.action).or_insert((Vec::new(), trouble));
                    failed.push(lease.seq);
                    known.asked = known.asked.max(trouble.asked);
                }
                Sign::Up | Sign::Failing(_) => {}
            }
        }
        for (action, (failed, trouble)) in failing {
            holds::note_trouble(&mut *conn, action, &failed, trouble).await?;
        }
        Ok(())
    }

    /// Lets attempts finish for a moment, then hands the rest to the next agent.
    async fn wind_down(mut self) -> sqlx::Result<()> {
        let deadline = Instant::now() + GRACE;
        self.inbox.close();
        while let Ok(Some(claim)) = timeout_at(deadline, self.inbox.next()).await {
            self.take_over(claim);
        }
        while let Ok(Some(ended)) = timeout_at(deadline, self.running.join_next_with_id()).await {
            self.collect(ended);
        }
        if self.ended.is_empty() && self.leases.is_empty() {
            return Ok(());
        }
        let mut conn = self.claims.acquire().await?;
        self.record(&mut conn).await?;
        self.running.abort_all();
        let handed_on = Vec::from_iter(self.leases.values().map(Outcome::handed_on));
        queue::record(&mut conn, &handed_on).await.map(drop)
    }
}
