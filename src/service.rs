//! One running Watchword: the database, the API and the chosen agents.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::serve::ListenerExt;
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

impl AgentKind {
    fn name(self) -> &'static str {
        match self {
            Self::Trigger => "trigger",
            Self::Action => "action",
        }
    }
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
        Self::start_with(
            config,
            action::Options::default(),
            Limits::default(),
            site::Options::default(),
        )
        .await
    }

    pub async fn start_with(
        config: Config,
        actions: action::Options,
        limits: Limits,
        site: site::Options,
    ) -> Result<Self> {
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

        let (health, stop, mut tasks) =
            (Health::default(), CancellationToken::new(), JoinSet::new());
        let registry = Registry::new(
            database.pool.clone(),
            sources.clone(),
            limits.max_rules,
            actions.guard.clone(),
        );
        let kinds = [AgentKind::Trigger, AgentKind::Action].into_iter();
        let kinds =
            kinds.filter(|kind| config.agents.contains(kind)).map(|kind| kind.name().into());
        let presence =
            Presence::announce(database.clone(), kinds.collect(), health.clone()).await?;
        if config.agents.contains(&AgentKind::Trigger) {
            let agent =
                trigger::Agent::new(presence.id(), &database, registry.clone(), site.clone());
            let run = agent.run(health.register("trigger", PATIENCE), stop.clone());
            tasks.spawn(async move {
                run.await;
                Ok("the trigger agent")
            });
            let agent =
                notification::Agent::new(database.pool.clone(), registry.clone(), sources.clone());
            let run = stop.clone().run_until_cancelled_owned(agent.run());
            tasks.spawn(async move {
                run.await;
                Ok("the notification agent")
            });
            let tend = stop.clone().run_until_cancelled_owned(stream::tend(database.pool.clone()));
            tasks.spawn(async move {
                tend.await;
                Ok("the care of streams")
            });
        }
        if config.agents.contains(&AgentKind::Action) {
            let agent = action::Agent::new(database.clone(), sources.clone(), &actions)?;
            let run = agent.run(health.register("action", PATIENCE), stop.clone());
            tasks.spawn(async move {
                run.await;
                Ok("the action agent")
            });
        }
        if let Some(site) = site {
            let answer = site::answer(site, database.pool.clone(), registry.clone());
            let answer = stop.clone().run_until_cancelled_owned(answer);
            tasks.spawn(async move {
                answer.await;
                Ok("the link to the parent")
            });
        }
        let run = presence.run(stop.clone());
        tasks.spawn(async move { run.await.map(|()| "the heartbeat") });

        let backtests = Backtests::new(database.pool.clone(), sources.clone(), stop.clone());
        let run = backtests.clone().run();
        tasks.spawn(async move {
            run.await;
            Ok("the backtests")
        });

        // Last of what can fail, so that a token is never made and then not shown.
        let (admin, new_token) = match &config.token {
            Some(token) => (AdminToken::given(token), None),
            None => AdminToken::stored(&database.pool).await?,
        };
        let router = api::router(AppState {
            pool: database.pool.clone(),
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
        tasks.spawn(async move {
            let _ = server.await;
            Ok("the API")
        });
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
