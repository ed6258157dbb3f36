//! The fault harness: applications write to the home database, a second source and a site, while
//! processes, PostgreSQL, the broker and connections fail.
//!
//! `WATCHWORD_TEST_FAULTS` sets the number of faults, and `WATCHWORD_TEST_SEED` their order and the
//! writes.

mod absences;
mod alerts;
mod parts;
mod proxy;
mod soak;
mod workload;

use std::time::Duration;

use futures_util::future::join_all;
use rand::prelude::*;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::harness::{Database, Launch, TOKEN, eventually, http};
use absences::{Absences, CAPTURE_FAULTS};
use alerts::Alerts;
use parts::{Broker, BrokerFault, Postgres, PostgresFault, Process, ProcessFault};
use proxy::Cut;
use workload::{EAST, HOME, PLANT, Workload};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Agent(ProcessFault),
    Site(ProcessFault),
    HomeDatabase(PostgresFault),
    SourceDatabase(PostgresFault),
    SiteDatabase(PostgresFault),
    Broker(BrokerFault),
}

fn every_fault() -> Vec<Fault> {
    use PostgresFault::*;
    use ProcessFault::*;
    let cuts = [Cut::Now(1.0), Cut::Now(0.3), Cut::NextAnswer];
    let mut all = vec![Fault::Broker(BrokerFault::Kill)];
    all.extend(cuts.map(BrokerFault::Connections).map(Fault::Broker));
    for fault in [Kill, Stop, Freeze, Pause] {
        all.extend([Fault::Agent(fault), Fault::Site(fault)]);
    }
    for fault in [KillBackend, Crash, TerminateSessions].into_iter().chain(cuts.map(Connections)) {
        all.extend(
            [Fault::HomeDatabase, Fault::SourceDatabase, Fault::SiteDatabase].map(|at| at(fault)),
        );
    }
    all
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Three processes at home, with the source `east` and the site `plant`.
struct System {
    agents: Vec<Process>,
    site: Process,
    broker: Broker,
    home: Postgres,
    east: Postgres,
    plant: Postgres,
}

impl System {
    async fn start() -> Self {
        let (home, east, plant, broker) =
            tokio::join!(Postgres::start(), Postgres::start(), Postgres::start(), Broker::start());
        let site = Launch::on(&plant.proxy_url()).env("WATCHWORD_SITE", PLANT);
        let site = Process::start(site.env("WATCHWORD_PARENT", broker.proxy_url())).await;
        let mut agents = Vec::new();
        for kinds in ["trigger,action", "trigger,action", "trigger"] {
            agents.push(Process::start(Launch::on(&home.proxy_url()).agents(kinds)).await);
        }
        for (name, url) in [(EAST, east.proxy_url()), (PLANT, broker.proxy_url())] {
            agents[0]
                .server
                .put(&format!("/v1/sources/{name}"), json!({"url": url}))
                .await
                .expect(201);
        }
        Self { agents, site, broker, home, east, plant }
    }

    fn places(&self) -> [(&'static str, Database); 3] {
        let places = [(HOME, &self.home), (EAST, &self.east), (PLANT, &self.plant)];
        places.map(|(name, postgres)| (name, postgres.database.clone()))
    }

    async fn recover(&mut self) {
        for process in self.agents.iter_mut().chain([&mut self.site]) {
            let server = process.awake().await;
            let is_ready = async || (server.get("/readyz").await.status == 200).then_some(());
            eventually("every process to recover by itself", is_ready).await;
            assert!(!server.log().contains("panicked"));
        }
    }

    async fn inflict(&mut self, fault: Fault, random: &mut StdRng) {
        match fault {
            Fault::Agent(fault) => {
                self.agents.choose_mut(random).unwrap().inflict(fault, random).await
            }
            Fault::Site(fault) => self.site.inflict(fault, random).await,
            Fault::HomeDatabase(fault) => self.home.inflict(fault).await,
            Fault::SourceDatabase(fault) => self.east.inflict(fault).await,
            Fault::SiteDatabase(fault) => self.plant.inflict(fault).await,
            Fault::Broker(fault) => self.broker.inflict(fault, random).await,
        }
    }
}

/// The next fault may strike in the middle of it, and then there may be no answer.
async fn edit(request: reqwest::RequestBuilder) {
    if let Ok(reply) = request.send().await {
        assert!(matches!(reply.status().as_u16(), 200 | 503), "{:?}", reply.text().await);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn under_faults_firings_and_deliveries_are_what_the_committed_rows_imply() {
    let kinds = every_fault();
    let count = setting("WATCHWORD_TEST_FAULTS", kinds.len() as u64) as usize;
    let seed = setting("WATCHWORD_TEST_SEED", 1);
    let mut random = StdRng::seed_from_u64(seed);
    let mut faults: Vec<_> = kinds.into_iter().cycle().take(count).collect();
    faults.shuffle(&mut random);

    let mut system = System::start().await;
    let mut workload =
        Workload::new(system.places().into(), &system.agents[0].server, "1 day").await;
    let alerts = Alerts::new(system.places(), &system.agents[0].server).await;
    workload.start(seed, Duration::from_millis(800));
    alerts.shorten_silence(&system.agents[0].server).await;
    let (http, mut edits) = (http(), JoinSet::new());
    for (n, fault) in faults.into_iter().enumerate() {
        sleep(Duration::from_millis(random.gen_range(100..1500))).await;
        while let Some(edit) = edits.try_join_next() {
            edit.unwrap();
        }
        let server = &system.agents[n % system.agents.len()].server;
        let (path, body) = if n % 4 == 3 { alerts.rule(n / 4, n) } else { workload.rule(n, n + 1) };
        if edits.is_empty() {
            edits.spawn(edit(
                http.put(format!("{}{path}", server.url)).bearer_auth(TOKEN).json(&body),
            ));
        }
        sleep(Duration::from_millis(random.gen_range(0..100))).await;
        println!("{}: {fault:?}", n + 1);
        system.inflict(fault, &mut random).await;
    }
    workload.stop().await;
    edits.join_all().await;
    system.recover().await;
    let server = &system.agents[0].server;
    println!("{count} faults: {}, {}", workload.verify(server).await, alerts.verify(server).await);
}

/// In each round one of the other faults strikes, and then capture fails in each place in its own way.
#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn under_faults_of_capture_no_false_absence_acts_and_no_true_one_is_lost() {
    let (rounds, seed) = (setting("WATCHWORD_TEST_ROUNDS", 3), setting("WATCHWORD_TEST_SEED", 1));
    let mut random = StdRng::seed_from_u64(seed);
    let mut kinds = CAPTURE_FAULTS;
    kinds.shuffle(&mut random);
    let mut kinds = kinds.into_iter().cycle();

    let mut system = System::start().await;
    let absences = Absences::start(system.places(), &system.agents[0].server, seed).await;
    for round in 1..=rounds {
        let other = *every_fault().choose(&mut random).unwrap();
        let faults = [HOME, EAST, PLANT].map(|place| {
            (place, kinds.next().unwrap(), Duration::from_millis(random.gen_range(500..2500)))
        });
        println!("{round}: {other:?}, {faults:?}");
        system.inflict(other, &mut random).await;
        join_all(faults.map(|(place, fault, lasts)| absences.inflict(place, fault, lasts))).await;
    }
    // Every rule is to have some waits that no gap touches.
    sleep(Duration::from_secs(3)).await;
    system.recover().await;
    println!("{rounds} rounds: {}", absences.verify(&system.agents[0].server).await);
}
