//! One running Watchword: the database, the API and the chosen agents.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::serve::ListenerExt;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::action;
use crate::api::{self, AdminToken, AppState, Feed, Limits};
use crate::backtest::Backtests;
use crate::definitions::Registry;
use crate::embedded::{self, Cluster};
use crate::health::Health;
use crate::postgres::Address;
use crate::source::Sources;
use crate::source::database::{Claimant, Database};
use crate::status::presence::Presence;
use crate::store::Store;
use crate::{notification, site, stream, trigger};

/// How long requests and agents get to finish once told to stop.
const STOP_WITHIN: Duration = Duration::from_secs(6);
/// An agent that has not reported for this long fails `/readyz`.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Config {
    pub home: Home,
    /// `HOST:PORT`. Port 0 takes any free one.
    pub listen: String,
    pub agents: Vec<AgentKind>,
    /// The admin token. Without one, the database's is used, and made if need be.
    pub token: Option<String>,
    pub actions: action::Options,
    pub limits: Limits,
    pub site: site::Options,
}

/// Where the home database is.
pub enum Home {
    Url(String),
    Private(embedded::Options),
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum AgentKind {
    /// Captures changes and detects patterns
    Trigger,
    /// Runs the actions of firings
    Action,
}

pub struct Service {
    pub address: SocketAddr,
    /// The admin token if this start made it. It cannot be had again.
    pub new_token: Option<String>,
    pub database: Store,
    /// The private PostgreSQL, if we run one.
    pub cluster: Option<Cluster>,
    stop: CancellationToken,
    /// Each gives back its name, or why it failed.
    tasks: JoinSet<Result<&'static str>>,
}

impl Service {
    /// Starts everything. The API answers once this returns.
    pub async fn start(config: Config) -> Result<Self> {
        let Config { agents, actions, limits, site, .. } = config;
        // First, so that a taken port is reported before anything is made.
        let listener = TcpListener::bind(&config.listen)
            .await
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = listener.local_addr()?;
        let (url, cluster) = match config.home {
            Home::Url(url) => (url, None),
            Home::Private(options) => {
                let cluster =
                    tokio::task::spawn_blocking(move || Cluster::start(&options)).await??;
                (cluster.url(), Some(cluster))
            }
        };
        let home = Address::parse(&url)?;
        let source = Database::open(&home, true);
        source.admit().await?;
        let database = Store::open(&home).await?;
        if let Claimant::Other(_) = source.claimant().await? {
            bail!(
                "this database is a source of another Watchword; delete it there, or run `watchword uninstall` on it"
            );
        }
        let (sources, site) = (Sources::new(database.pool.clone(), source), site.join().await?);

        let (pool, health, stop) = (&database.pool, Health::default(), CancellationToken::new());
        let registry =
            Registry::new(pool.clone(), sources.clone(), limits.max_rules, actions.guard.clone());
        let kinds = [(AgentKind::Trigger, "trigger"), (AgentKind::Action, "action")].into_iter();
        let kinds = kinds.filter(|(kind, _)| agents.contains(kind)).map(|(_, name)| name.into());
        let presence =
            Presence::announce(database.clone(), kinds.collect(), health.clone()).await?;

        let mut tasks = JoinSet::new();
        let mut spawn =
            |name, work: BoxFuture<'static, ()>| tasks.spawn(work.map(move |()| Ok(name)));
        let until_stop = |work: BoxFuture<'static, ()>| {
            stop.clone().run_until_cancelled_owned(work).map(drop).boxed()
        };
        if agents.contains(&AgentKind::Trigger) {
            let agent =
                trigger::Agent::new(presence.id(), &database, registry.clone(), site.clone());
            let reporter = health.register("trigger", PATIENCE);
            spawn("the trigger agent", agent.run(reporter, stop.clone()).boxed());
            let agent = notification::Agent::new(pool.clone(), registry.clone(), sources.clone());
            spawn("the notification agent", until_stop(agent.run().boxed()));
            spawn("the care of streams", until_stop(stream::maintain(pool.clone()).boxed()));
        }
        if agents.contains(&AgentKind::Action) {
            let agent = action::Agent::new(database.clone(), sources.clone(), &actions)?;
            let reporter = health.register("action", PATIENCE);
            spawn("the action agent", agent.run(reporter, stop.clone()).boxed());
        }
        if let Some(site) = site {
            let answer = site::answer(site, pool.clone(), registry.clone());
            spawn("the link to the parent", until_stop(answer.boxed()));
        }
        let backtests = Backtests::new(pool.clone(), sources.clone(), stop.clone());
        spawn("the backtests", backtests.clone().run().boxed());
        tasks.spawn(presence.run(stop.clone()).map_ok(|()| "the heartbeat"));

        // Last of what can fail, so that a token is never made and then not shown.
        let (admin, new_token) = match &config.token {
            Some(token) => (AdminToken::given(token), None),
            None => AdminToken::stored(pool).await?,
        };
        let router = api::router(AppState {
            pool: pool.clone(),
            sources,
            registry,
            backtests,
            health,
            admin,
            feed: Feed::new(stop.clone()),
            limits,
        });
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server =
            axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
        tasks.spawn(server.into_future().map(|_| Ok("the API")));
        Ok(Self { address, new_token, database, cluster, stop, tasks })
    }

    /// Waits for a part to end by itself, which none should.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Ok(part))) => anyhow!("{part} stopped unexpectedly"),
            Some(Ok(Err(error))) => error,
            Some(Err(error)) => anyhow!("a part of the service stopped unexpectedly: {error}"),
            None => anyhow!("nothing is running"),
        }
    }

    /// Stops the API and the agents, and then the private PostgreSQL.
    pub async fn stop(mut self) -> Result<()> {
        self.stop.cancel();
        let finished = async { while self.tasks.join_next().await.is_some() {} };
        if timeout(STOP_WITHIN, finished).await.is_err() {
            tracing::warn!("some work did not finish in time and was cut short");
            self.tasks.shutdown().await;
        }
        let _ = timeout(Duration::from_secs(1), self.database.pool.close()).await;
        match self.cluster {
            Some(cluster) => tokio::task::spawn_blocking(move || cluster.stop()).await?,
            None => Ok(()),
        }
    }
}
