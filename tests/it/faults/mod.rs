//! The fault harness: an application writes while agents, PostgreSQL and connections fail.
//!
//! `WATCHWORD_TEST_FAULTS` sets the number of faults, and `WATCHWORD_TEST_SEED` their order and the
//! writes.

mod proxy;
mod soak;
mod workload;

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::prelude::*;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;
use tokio_postgres::NoTls;
use tokio_util::task::AbortOnDropHandle;

use crate::embedded::{Cluster, Options};
use crate::harness::{Database, Launch, Server, TOKEN, eventually};
use proxy::{Cut, Proxy};
use workload::Workload;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillAgent,
    StopAgent,
    /// Past its leases.
    FreezeAgent,
    PauseAgent,
    /// PostgreSQL then ends every session and recovers from its log.
    KillBackend,
    CrashPostgres,
    TerminateSessions,
    CutAll,
    CutSome,
    LoseAnswers,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [
        KillAgent,
        StopAgent,
        FreezeAgent,
        PauseAgent,
        KillBackend,
        CrashPostgres,
        TerminateSessions,
        CutAll,
        CutSome,
        LoseAnswers,
    ]
};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

struct Agent {
    /// Dropped first, so that it never signals a process that is gone.
    thaw: Option<AbortOnDropHandle<()>>,
    server: Server,
}

impl Agent {
    async fn awake(&mut self) -> &mut Server {
        if let Some(thaw) = self.thaw.take() {
            thaw.await.unwrap();
        }
        &mut self.server
    }

    /// Other faults go on meanwhile.
    async fn freeze(&mut self, millis: u64) {
        let pid = self.awake().await.pid();
        self.server.signal(Signal::SIGSTOP);
        self.thaw = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(Duration::from_millis(millis)).await;
            kill(pid, Signal::SIGCONT).unwrap();
        })));
    }
}

/// A cluster of its own, and agents that reach it through a proxy.
struct Site {
    agents: Vec<Agent>,
    proxy: Proxy,
    cluster: Option<Cluster>,
    options: Options,
    url: String,
    dir: tempfile::TempDir,
}

impl Site {
    async fn start() -> Self {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
        // Processes crash and the machine does not, so what was written needs no flush.
        let settings = [("fsync", "off"), ("max_connections", "200")];
        let settings = settings.map(|(name, value)| (name.into(), value.into())).to_vec();
        let options = Options { data_dir: Some(dir.path().into()), settings, ..Options::default() };
        let cluster = block_in_place(|| Cluster::start(&options)).unwrap();
        let proxy = Proxy::start(dir.path().join("run/.s.PGSQL.5432")).await;
        let mut agents = Vec::new();
        for kinds in ["trigger,action", "trigger,action", "trigger"] {
            let server = Launch::on(&proxy.url).agents(kinds).start().await;
            agents.push(Agent { thaw: None, server });
        }
        Self { agents, proxy, url: cluster.url(), cluster: Some(cluster), options, dir }
    }

    async fn inflict(&mut self, fault: Fault, random: &mut StdRng) {
        let agent = self.agents.choose_mut(random).unwrap();
        let database = Database { url: self.url.clone() };
        match fault {
            Fault::KillAgent | Fault::StopAgent => {
                let server = agent.awake().await;
                match fault {
                    Fault::KillAgent => server.kill(),
                    _ => server.stop().await,
                }
                sleep(Duration::from_millis(random.gen_range(0..1500))).await;
                server.restart().await;
            }
            Fault::FreezeAgent => agent.freeze(random.gen_range(8500..10_000)).await,
            Fault::PauseAgent => agent.freeze(random.gen_range(100..4000)).await,
            Fault::KillBackend => {
                let (victim, witness) = (database.connect().await, database.connect().await);
                let pid = victim.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
                kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
                eventually("the crash", async || witness.is_closed().then_some(())).await;
                let connect = async || tokio_postgres::connect(&self.url, NoTls).await.ok();
                drop(eventually("recovery", connect).await);
            }
            Fault::CrashPostgres => {
                let file = std::fs::read_to_string(self.dir.path().join("postgres/postmaster.pid"));
                let pid = file.unwrap().lines().next().unwrap().parse().unwrap();
                kill(Pid::from_raw(pid), Signal::SIGQUIT).unwrap();
                block_in_place(|| {
                    drop(self.cluster.take());
                    self.cluster = Some(Cluster::start(&self.options).unwrap());
                });
            }
            Fault::TerminateSessions => {
                let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                    WHERE application_name = 'watchword' AND random() < 0.5";
                database.execute(sql).await;
            }
            Fault::CutAll => self.proxy.cut(Cut::Now(1.0)),
            Fault::CutSome => self.proxy.cut(Cut::Now(0.3)),
            Fault::LoseAnswers => self.proxy.cut(Cut::NextAnswer),
        }
    }
}

/// The next fault may strike in the middle of it, and then there may be no answer.
async fn edit(request: reqwest::RequestBuilder) {
    if let Ok(reply) = request.timeout(Duration::from_secs(60)).send().await {
        assert!(matches!(reply.status().as_u16(), 200 | 503), "{:?}", reply.text().await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_faults_firings_and_deliveries_are_what_the_committed_rows_imply() {
    let count = setting("WATCHWORD_TEST_FAULTS", FAULTS.len() as u64) as usize;
    let seed = setting("WATCHWORD_TEST_SEED", 1);
    let mut random = StdRng::seed_from_u64(seed);
    let mut faults: Vec<_> = FAULTS.into_iter().cycle().take(count).collect();
    faults.shuffle(&mut random);

    let mut site = Site::start().await;
    let database = Database { url: site.url.clone() };
    let mut workload = Workload::new(database, &site.agents[0].server, "1 day").await;
    workload.start(seed, Duration::from_millis(400));
    let (http, mut edits) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), JoinSet::new());
    for (n, fault) in faults.into_iter().enumerate() {
        sleep(Duration::from_millis(random.gen_range(100..1500))).await;
        while let Some(edit) = edits.try_join_next() {
            edit.unwrap();
        }
        let (server, (path, body)) =
            (&site.agents[n % site.agents.len()].server, workload.rule(n, n + 1));
        if edits.is_empty() {
            edits.spawn(edit(
                http.put(format!("{}{path}", server.url)).bearer_auth(TOKEN).json(&body),
            ));
        }
        sleep(Duration::from_millis(random.gen_range(0..100))).await;
        println!("{}: {fault:?}", n + 1);
        site.inflict(fault, &mut random).await;
    }
    workload.stop().await;
    edits.join_all().await;
    for agent in &mut site.agents {
        let server = agent.awake().await;
        let is_ready = async || (server.get("/readyz").await.status == 200).then_some(());
        eventually("every agent to recover by itself", is_ready).await;
        assert!(!server.log().contains("panicked"));
    }
    println!("{count} faults: {}", workload.verify(&site.agents[0].server).await);
}
