//! What can fail, and how: a process of ours, a PostgreSQL, and the broker.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::prelude::*;
use tokio::net::{TcpStream, UnixStream};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::sleep;
use tokio_postgres::NoTls;
use tokio_util::task::AbortOnDropHandle;

use super::proxy::{Cut, Proxy};
use crate::embedded::{Cluster, Options};
use crate::harness::{Database, Launch, Nats, Server, eventually};

#[derive(Clone, Copy, Debug)]
pub enum ProcessFault {
    Kill,
    Stop,
    /// Past its leases.
    Freeze,
    Pause,
}

#[derive(Clone, Copy, Debug)]
pub enum PostgresFault {
    /// PostgreSQL then ends every session and recovers from its log.
    KillBackend,
    Crash,
    TerminateSessions,
    Connections(Cut),
}

#[derive(Clone, Copy, Debug)]
pub enum BrokerFault {
    Kill,
    Connections(Cut),
}

async fn stay_down(random: &mut StdRng) {
    sleep(Duration::from_millis(random.gen_range(0..1500))).await;
}

pub struct Process {
    /// Dropped first, so that it never signals a process that is gone.
    thaw: Option<AbortOnDropHandle<()>>,
    pub server: Server,
}

impl Process {
    pub async fn start(launch: Launch) -> Self {
        Self { thaw: None, server: launch.start().await }
    }

    pub async fn awake(&mut self) -> &mut Server {
        if let Some(thaw) = self.thaw.take() {
            thaw.await.unwrap();
        }
        &mut self.server
    }

    pub async fn inflict(&mut self, fault: ProcessFault, random: &mut StdRng) {
        let server = self.awake().await;
        match fault {
            ProcessFault::Kill => server.kill(),
            ProcessFault::Stop => server.stop().await,
            ProcessFault::Freeze => return self.freeze(random.gen_range(8500..10_000)),
            ProcessFault::Pause => return self.freeze(random.gen_range(100..4000)),
        }
        stay_down(random).await;
        server.restart().await;
    }

    /// Other faults go on meanwhile.
    fn freeze(&mut self, millis: u64) {
        let pid = self.server.pid();
        self.server.signal(Signal::SIGSTOP);
        self.thaw = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(Duration::from_millis(millis)).await;
            kill(pid, Signal::SIGCONT).unwrap();
        })));
    }
}

/// A cluster of its own. Watchword reaches it through a proxy, and the application directly.
pub struct Postgres {
    pub database: Database,
    proxy: Proxy,
    cluster: Option<Cluster>,
    options: Options,
    dir: tempfile::TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
        // Processes crash and the machine does not, so what was written needs no flush.
        let settings = [("fsync", "off"), ("max_connections", "200")];
        let settings = settings.map(|(name, value)| (name.into(), value.into())).to_vec();
        let options = Options { data_dir: Some(dir.path().into()), settings, ..Options::default() };
        let first = options.clone();
        let cluster = spawn_blocking(move || Cluster::start(&first)).await.unwrap().unwrap();
        let socket = dir.path().join("run/.s.PGSQL.5432");
        let proxy = Proxy::start(move || UnixStream::connect(socket.clone())).await;
        let database = Database { url: cluster.url() };
        Self { database, proxy, cluster: Some(cluster), options, dir }
    }

    pub fn proxy_url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.proxy.address)
    }

    pub async fn inflict(&mut self, fault: PostgresFault) {
        let database = &self.database;
        match fault {
            PostgresFault::KillBackend => {
                let (victim, witness) = (database.connect().await, database.connect().await);
                let pid = victim.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
                kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
                eventually("the crash", async || witness.is_closed().then_some(())).await;
                let connect = async || tokio_postgres::connect(&database.url, NoTls).await.ok();
                drop(eventually("recovery", connect).await);
            }
            PostgresFault::Crash => {
                let file = std::fs::read_to_string(self.dir.path().join("postgres/postmaster.pid"));
                let pid = file.unwrap().lines().next().unwrap().parse().unwrap();
                kill(Pid::from_raw(pid), Signal::SIGQUIT).unwrap();
                block_in_place(|| {
                    drop(self.cluster.take());
                    self.cluster = Some(Cluster::start(&self.options).unwrap());
                });
            }
            PostgresFault::TerminateSessions => {
                let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                    WHERE application_name = 'watchword' AND random() < 0.5";
                database.execute(sql).await;
            }
            PostgresFault::Connections(cut) => self.proxy.cut(cut),
        }
    }
}

/// `nats-server`, which the site and its parent both reach through a proxy.
pub struct Broker {
    nats: Nats,
    proxy: Proxy,
}

impl Broker {
    pub async fn start() -> Self {
        let nats = Nats::start().await;
        let address = nats.url.replace("nats://", "");
        let connect = move || {
            let connecting = TcpStream::connect(address.clone());
            async { connecting.await.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) }
        };
        Self { proxy: Proxy::start(connect).await, nats }
    }

    pub fn proxy_url(&self) -> String {
        let login = self.nats.login_url();
        format!("{}@{}", login.split_once('@').unwrap().0, self.proxy.address)
    }

    pub async fn inflict(&mut self, fault: BrokerFault, random: &mut StdRng) {
        match fault {
            BrokerFault::Kill => {
                self.nats.kill().await;
                stay_down(random).await;
                self.nats.restart().await;
            }
            BrokerFault::Connections(cut) => self.proxy.cut(cut),
        }
    }
}
