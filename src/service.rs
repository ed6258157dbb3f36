//! One running Watchword: the database, the API and the chosen agents.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::Router;
use axum::extract::Request;
use axum::serve::ListenerExt;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tower::{ServiceExt, service_fn};

use crate::action;
use crate::api::{self, AdminToken, AppState, Limits};
use crate::backtest::Backtests;
use crate::definitions::{Registry, keys};
use crate::embedded::{self, Cluster};
use crate::health::Health;
use crate::keyring;
use crate::postgres::Address;
use crate::source::Sources;
use crate::source::database::{Claimant, Database};
use crate::status::presence::Presence;
use crate::status::restore::Whereabouts;
use crate::store::Store;
use crate::{firing, notification, site, stream, task, trigger};

/// How long requests and agents get to finish once told to stop.
const STOP_WITHIN: Duration = Duration::from_secs(6);
/// An agent that has not reported for this long fails `/readyz`.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Config {
    pub home: Home,
    /// `HOST:PORT`. Port 0 takes any free one.
    pub listen: String,
    pub agents: Vec<AgentKind>,
    /// Whether the database that is found at the start is not to be held as a copy.
    pub confirm_restore: bool,
    /// The admin token. Without one, the database's is used, and made if need be.
    pub token: Option<String>,
    pub keys: keyring::Given,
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
    /// The private PostgreSQL, if we run one.
    pub cluster: Option<Cluster>,
    config: Config,
    url: String,
    server: Server,
    parts: Parts,
}

/// It outlasts the parts, so that no connection is closed when those are replaced.
struct Server {
    routes: watch::Sender<Router>,
    stop: CancellationToken,
    task: AbortOnDropHandle<std::io::Result<()>>,
}

/// The API and the agents on one installation. All that they remember holds only for that.
struct Parts {
    home: Address,
    database: Store,
    admin: AdminToken,
    routes: Router,
    stop: CancellationToken,
    /// Each gives back its name, or why it failed.
    tasks: JoinSet<Result<&'static str>>,
}

impl Service {
    /// Starts everything. The API answers once this returns.
    pub async fn start(config: Config) -> Result<Self> {
        // First, so that a taken port is reported before anything is made.
        let listener = TcpListener::bind(&config.listen)
            .await
            .with_context(|| format!("cannot listen on {}", config.listen))?;
        let address = listener.local_addr()?;
        let (url, cluster) = match &config.home {
            Home::Url(url) => (url.clone(), None),
            Home::Private(options) => {
                let options = options.clone();
                let cluster =
                    tokio::task::spawn_blocking(move || Cluster::start(&options)).await??;
                (cluster.url(), Some(cluster))
            }
        };
        if let Some(path) = config.keys.provide()? {
            let path = path.display();
            tracing::info!(
                "made a key for secrets in {path}; back it up, and give it to every process"
            );
        }
        let (parts, new_token) = Parts::start(&config, &url, None).await?;
        let server = Server::start(listener, parts.routes.clone());
        Ok(Self { address, new_token, cluster, config, url, server, parts })
    }

    pub fn database(&self) -> &Store {
        &self.parts.database
    }

    /// Waits for a part to end by itself, which none should. Meanwhile, it starts afresh whenever
    /// the database is made anew.
    pub async fn failure(&mut self) -> anyhow::Error {
        loop {
            let ended = tokio::select! {
                ended = self.parts.tasks.join_next() => ended,
                _ = &mut self.server.task => Some(Ok(Ok("the API"))),
                () = self.parts.home.replaced.cancelled() => {
                    self.start_afresh().await;
                    continue;
                }
            };
            return match ended {
                Some(Ok(Ok(part))) => anyhow!("{part} stopped unexpectedly"),
                Some(Ok(Err(error))) => error,
                Some(Err(error)) => anyhow!("a part of the service stopped unexpectedly: {error}"),
                None => anyhow!("nothing is running"),
            };
        }
    }

    /// The old parts get no connection any more, and their API says why until the new one answers.
    async fn start_afresh(&mut self) {
        tracing::warn!(
            "the database or the schema watchword has been made anew; setting it up, with the rules that it holds now"
        );
        let Self { config, url, server, parts, .. } = self;
        let mut last = String::new();
        let (new, _) = loop {
            let start = async {
                Database::open(&Address::parse(url)?, false).wait_until_built().await?;
                Parts::start(config, url, Some(&parts.admin)).await
            };
            match start.await.map_err(|error| format!("{error:#}")) {
                Ok(started) => break started,
                Err(error) if error == last => {}
                Err(error) => {
                    tracing::warn!(error, "cannot set the database up; trying again");
                    last = error;
                }
            }
            sleep(RETRY_AFTER).await;
        };
        drop(server.routes.send_replace(new.routes.clone()));
        std::mem::replace(parts, new).stop().await;
        tracing::info!("the database is set up");
    }

    /// Stops the API and the agents, and then the private PostgreSQL.
    pub async fn stop(self) -> Result<()> {
        tokio::join!(self.server.stop(), self.parts.stop());
        match self.cluster {
            Some(cluster) => tokio::task::spawn_blocking(move || cluster.stop()).await?,
            None => Ok(()),
        }
    }
}

impl Server {
    fn start(listener: TcpListener, routes: Router) -> Self {
        let ((routes, current), stop) = (watch::channel(routes), CancellationToken::new());
        let answer = service_fn(move |request: Request| current.borrow().clone().oneshot(request));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = axum::serve(listener, axum::ServiceExt::into_make_service(answer));
        let server = server.with_graceful_shutdown(stop.clone().cancelled_owned());
        Self { routes, stop, task: AbortOnDropHandle::new(task::spawn(server.into_future())) }
    }

    async fn stop(self) {
        self.stop.cancel();
        if !self.task.is_finished() && timeout(STOP_WITHIN, self.task).await.is_err() {
            tracing::warn!("some requests did not finish in time and were cut short");
        }
    }
}

impl Parts {
    /// Gives the admin token too if it was made. A database that has none takes the `earlier`.
    async fn start(
        config: &Config,
        url: &str,
        earlier: Option<&AdminToken>,
    ) -> Result<(Self, Option<String>)> {
        let Config { agents, actions, limits, site, .. } = config;
        let home = Address::parse(url)?;
        let source = Database::open(&home, true);
        if source.admit().await? {
            source.clear_copy().await?;
        }
        let database = Store::open(&home).await?;
        // Before anything that an earlier release stored is shown or sent. Each makes a connection.
        let (claimant, swept) = tokio::join!(source.claimant(), firing::sweep(&database.pool));
        if let Claimant::Other(_) = claimant? {
            bail!(
                "this database is a source of another Watchword; delete it there, or run `watchword uninstall` on it"
            );
        }
        swept?;
        source.set_max_log(limits.max_log).await?;
        // Now, so that no write is missed once the start has been announced.
        if agents.contains(&AgentKind::Trigger) {
            source.resume_capture().await?;
        }
        let addresses = match &config.home {
            // Its socket may be somewhere else at each start.
            Home::Private(embedded::Options { data_dir: Some(dir), .. }) => {
                vec![dir.canonicalize()?.display().to_string()]
            }
            _ => home.spellings(),
        };
        let confirms = config.confirm_restore && earlier.is_none();
        let whereabouts = Whereabouts::find(&database, addresses, confirms).await?;
        let keyring = keys::find(&database.pool, &config.keys).await?;
        keys::reseal(&database.pool, &keyring).await?;
        let holdings = keyring.holdings();
        keys::warn_of_others(&database.pool, &holdings).await?;
        let sources = Sources::new(database.pool.clone(), source, keyring);
        let site = site.join().await?;

        let sources = sources.under(whereabouts.hold.clone());
        let (pool, health, stop) = (&database.pool, Health::default(), CancellationToken::new());
        let registry =
            Registry::new(pool.clone(), sources.clone(), limits.max_rules, actions.guard.clone());
        let kinds = [(AgentKind::Trigger, "trigger"), (AgentKind::Action, "action")].into_iter();
        let kinds = kinds.filter(|(kind, _)| agents.contains(kind)).map(|(_, name)| name.into());
        let presence =
            Presence::announce(database.clone(), kinds.collect(), holdings, health.clone()).await?;

        let mut tasks = JoinSet::new();
        let mut spawn =
            |name, work: BoxFuture<'static, ()>| tasks.spawn(work.map(move |()| Ok(name)));
        let until_stop = |work: BoxFuture<'static, ()>| {
            stop.clone().run_until_cancelled_owned(work).map(drop).boxed()
        };
        if agents.contains(&AgentKind::Trigger) {
            let (id, max_trace) = (presence.id(), limits.max_trace.0 as usize);
            let agent =
                trigger::Agent::new(id, &database, registry.clone(), site.clone(), max_trace);
            let reporter = health.register("trigger", PATIENCE);
            spawn("the trigger agent", agent.run(reporter, stop.clone()).boxed());
            let agent = notification::Agent::new(
                pool.clone(),
                registry.clone(),
                sources.clone(),
                limits.max_log,
            );
            spawn("the notification agent", until_stop(agent.run().boxed()));
            spawn("the care of streams", until_stop(stream::maintain(pool.clone()).boxed()));
        }
        if agents.contains(&AgentKind::Action) {
            let agent = action::Agent::new(database.clone(), sources.clone(), actions)?;
            let reporter = health.register("action", PATIENCE);
            spawn("the action agent", agent.run(reporter, stop.clone()).boxed());
        }
        if let Some(site) = site {
            let answer = site::answer(site, pool.clone(), registry.clone());
            spawn("the link to the parent", until_stop(answer.boxed()));
        }
        spawn("the watch for copies", until_stop(whereabouts.clone().follow().boxed()));
        let backtests = Backtests::new(pool.clone(), sources.clone(), stop.clone());
        spawn("the backtests", backtests.clone().run().boxed());
        tasks.spawn(presence.run(stop.clone()).map_ok(|()| "the heartbeat"));

        // Last of what can fail, so that a token is never made and then not shown.
        let (admin, new_token) = match (&config.token, earlier) {
            (Some(token), _) => (AdminToken::given(token), None),
            (None, Some(earlier)) => (earlier.keep_in(pool).await?, None),
            (None, None) => AdminToken::stored(pool).await?,
        };
        let routes = api::router(AppState {
            pool: pool.clone(),
            sources,
            registry,
            backtests,
            health,
            whereabouts,
            admin: admin.clone(),
            stop: stop.clone(),
            limits: limits.clone(),
        });
        Ok((Self { home, database, admin, routes, stop, tasks }, new_token))
    }

    async fn stop(mut self) {
        self.stop.cancel();
        let finished = async { while self.tasks.join_next().await.is_some() {} };
        if timeout(STOP_WITHIN, finished).await.is_err() {
            tracing::warn!("some work did not finish in time and was cut short");
            self.tasks.shutdown().await;
        }
    }
}
