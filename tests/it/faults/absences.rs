//! Rules that fire on silence, while capture itself fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_postgres::{Client, NoTls};
use tokio_util::sync::CancellationToken;

use super::workload::{EAST, HOME, PLANT};
use crate::harness::{Database, Server, eventually};

const SCHEMA: &str = "CREATE TABLE asks (id int, flow int, at timestamptz DEFAULT clock_timestamp());
    CREATE TABLE answers (LIKE asks INCLUDING DEFAULTS); CREATE TABLE closes (LIKE asks INCLUDING DEFAULTS);
    CREATE TABLE effects (rule text, id int)";

/// How long an ask waits for its answer, in seconds.
const WAIT: f64 = 1.0;
/// A row's own time is a little before its trigger's.
const SLACK: f64 = 0.2;
/// Where each flow's asks are written, and where their answers.
const FLOWS: [(&str, &str); 5] =
    [(HOME, HOME), (EAST, EAST), (PLANT, PLANT), (HOME, EAST), (HOME, PLANT)];
/// Only the first runs across two places.
const EVENTS: [(&str, &str); 3] = [
    ("for", "ask FOLLOWED-BY NOT answer FOR 1 second"),
    ("lasts", "pending LASTS 1 second"),
    ("between", "ask FOLLOWED-BY NOT answer FOLLOWED-BY close WITHIN 1 hour"),
];

#[derive(Clone, Copy, Debug)]
pub enum CaptureFault {
    SwitchOff,
    DropTriggers,
    /// They are dropped and made again by hand, as a rule between two checks.
    RemakeTriggers,
    DisableTriggers,
    RenameColumn,
    /// Answers are written with `watchword.capture` off.
    Backfill,
    /// Answers are committed or rolled back only after their deadline.
    HoldOpen,
}

pub const CAPTURE_FAULTS: [CaptureFault; 7] = {
    use CaptureFault::*;
    [SwitchOff, DropTriggers, RemakeTriggers, DisableTriggers, RenameColumn, Backfill, HoldOpen]
};

#[derive(Clone)]
struct Place {
    database: Database,
    /// What the writers of answers go by.
    fault: Arc<Mutex<Option<CaptureFault>>>,
}

pub struct Absences {
    places: BTreeMap<&'static str, Place>,
    stop: CancellationToken,
    writers: JoinSet<()>,
}

/// Each rule's name and kind, with its flow.
fn rules() -> impl Iterator<Item = (String, (&'static str, &'static str), usize)> {
    FLOWS.into_iter().enumerate().flat_map(|(flow, (asked, answered))| {
        let events = EVENTS.into_iter().take(if asked == answered { EVENTS.len() } else { 1 });
        events.map(move |event| (format!("{asked}_{answered}_{}", event.0), event, flow))
    })
}

impl Absences {
    pub async fn start(places: [(&'static str, Database); 3], server: &Server, seed: u64) -> Self {
        let places =
            places.map(|(name, database)| (name, Place { database, fault: Arc::default() }));
        let places = BTreeMap::from(places);
        for place in places.values() {
            place.database.execute(SCHEMA).await;
        }
        let retry = json!({"attempts": 50, "first_delay": "20 ms"});
        let apply =
            json!({"kind": "sql", "sql": "INSERT INTO effects VALUES ($1, $2)", "retry": retry});
        server.put("/v1/actions/apply", apply).await.expect(201);
        for (name, (kind, event), flow) in rules() {
            let [asked, answered] = <[_; 2]>::from(FLOWS[flow])
                .map(|place| if place == HOME { String::new() } else { format!("{place}:") });
            let id = if kind == "lasts" { "pending.id" } else { "ask.id" };
            let source = format!(
                "DEFINE EVENT ask AS INSERT ON {asked}asks IF flow = {flow};
                 DEFINE EVENT answer AS INSERT ON {answered}answers IF flow = {flow};
                 DEFINE EVENT close AS INSERT ON {asked}closes IF flow = {flow};
                 DEFINE INTERVAL pending AS FROM ask TO answer;
                 ON {event} PER id DO apply['{name}', {id}]"
            );
            server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await.expect(201);
        }
        let (stop, mut writers) = (CancellationToken::new(), JoinSet::new());
        let mut seeds = StdRng::seed_from_u64(seed);
        for (flow, (asked, answered)) in FLOWS.into_iter().enumerate() {
            let ends = [&places[asked], &places[answered]].map(Place::clone);
            writers.spawn(write(flow, ends, StdRng::seed_from_u64(seeds.r#gen()), stop.clone()));
        }
        Self { places, stop, writers }
    }

    /// Returns once capture has been whole again for a whole wait, so that no fault hides the next.
    pub async fn inflict(&self, name: &str, fault: CaptureFault, lasts: Duration) {
        let place = &self.places[name];
        let client = place.database.connect().await;
        let each = async |format: &str| {
            let sql = format!(
                "SELECT string_agg(format('{format}', tgname, pg_get_triggerdef(oid)), ';')
                 FROM pg_trigger WHERE tgrelid = 'answers'::regclass"
            );
            client.query_one(&sql, &[]).await.unwrap().get::<_, String>(0)
        };
        let drop = each("DROP TRIGGER %I ON answers").await;
        let remake = "DROP TRIGGER IF EXISTS %1$I ON answers; %2$s; ALTER TABLE answers ENABLE ALWAYS TRIGGER %1$I";
        // Or else a repair could come between the two.
        let remake = format!("LOCK answers; {}", each(remake).await);
        let (begin, end) = match fault {
            CaptureFault::SwitchOff => {
                ("SELECT watchword.switch_off()", "SELECT watchword.switch_on()")
            }
            CaptureFault::DropTriggers => (drop.as_str(), ""),
            CaptureFault::RemakeTriggers => (drop.as_str(), remake.as_str()),
            CaptureFault::DisableTriggers => (
                "ALTER TABLE answers DISABLE TRIGGER USER",
                "ALTER TABLE answers ENABLE TRIGGER USER",
            ),
            CaptureFault::RenameColumn => (
                "ALTER TABLE answers RENAME id TO ask_id",
                "ALTER TABLE answers RENAME ask_id TO id",
            ),
            CaptureFault::Backfill | CaptureFault::HoldOpen => ("", ""),
        };
        *place.fault.lock().unwrap() = Some(fault);
        client.batch_execute(begin).await.unwrap();
        sleep(lasts).await;
        client.batch_execute(end).await.unwrap();
        *place.fault.lock().unwrap() = None;
        place.until_checked().await;
    }

    /// Compares what acted and what was withheld with the committed rows, and gives a summary.
    pub async fn verify(mut self, server: &Server) -> String {
        self.stop.cancel();
        std::mem::take(&mut self.writers).join_all().await;
        let home = &self.places[HOME].database;
        home.execute(&format!("SELECT pg_sleep({WAIT} + {SLACK})")).await;
        let is_synced = async || server.post("/v1/sync", json!({})).await.json["synced"] == true;
        eventually("a sync", async || is_synced().await.then_some(())).await;
        let effects = async |rule: &str| {
            let pending = "SELECT count(*) FROM watchword.deliveries WHERE state = 'pending'";
            eventually("deliveries", async || (home.count(pending).await == 0).then_some(())).await;
            let sql = "SELECT id FROM effects WHERE rule = $1 ORDER BY id";
            let rows = home.connect().await.query(sql, &[&rule]).await.unwrap();
            Vec::from_iter(rows.iter().map(|row| row.get::<_, i32>(0)))
        };
        let [mut delivered, mut withheld, mut saved] = [0; 3];
        for (name, (kind, _), flow) in rules() {
            let (contradicted, true_ones) = self.implied(kind, flow).await;
            let (mut acted, mut held) = (BTreeSet::new(), BTreeSet::new());
            for firing in server.list(&format!("/v1/firings?rule={name}")).await {
                let id = firing["key"][0].as_i64().unwrap() as i32;
                let is_new = !acted.contains(&id) && !held.contains(&id);
                assert!(
                    is_new && (firing["withheld"].is_null() || firing["withheld"] == "gap"),
                    "{firing}"
                );
                if firing["withheld"].is_null() { &mut acted } else { &mut held }.insert(id);
            }
            assert!(effects(&name).await.iter().eq(&acted), "{name}: the actions that ran");
            assert_eq!(&acted & &contradicted, [].into(), "{name} acted on false absences");
            assert_eq!(&true_ones - &(&acted | &held), [].into(), "{name} lost true absences");
            assert!(!acted.is_empty(), "{name} withheld everything");

            let replay = format!("/v1/firings/replay?rule={name}&withheld=gap");
            assert_eq!(server.post(&replay, json!({})).await.expect(200)["count"], held.len());
            assert!(effects(&name).await.iter().eq(acted.union(&held)), "{name}: the replay");
            delivered += acted.len();
            withheld += held.len();
            saved += (&held & &contradicted).len();
        }
        assert!(saved > 0, "no fault made a rule miss an answer");
        format!("{delivered} absences delivered, {withheld} withheld, {saved} of those false")
    }

    /// The ids that were surely answered in time, and those that surely were not. An ask that was
    /// itself written with capture off begins no wait, and is in neither.
    async fn implied(&self, kind: &str, flow: usize) -> (BTreeSet<i32>, BTreeSet<i32>) {
        let (asked, answered) = (&self.places[FLOWS[flow].0], &self.places[FLOWS[flow].1]);
        let (asks, closes) = (asked.rows("asks", flow).await, asked.rows("closes", flow).await);
        let answers = answered.rows("answers", flow).await;
        let (mut contradicted, mut true_ones) = (BTreeSet::new(), BTreeSet::new());
        for (id, (at, is_logged)) in asks {
            let (end, is_ended) = match kind {
                "between" => closes.get(&id).copied().unwrap_or((f64::MAX, false)),
                _ => (at + WAIT - SLACK, true),
            };
            match answers.get(&id) {
                Some((answered_at, _)) if *answered_at < end => contradicted.insert(id),
                None if is_logged && is_ended => true_ones.insert(id),
                _ => false,
            };
        }
        (contradicted, true_ones)
    }
}

impl Place {
    async fn until_checked(&self) {
        let client = self.database.connect().await;
        let now: String = client.query_one("SELECT now()::text", &[]).await.unwrap().get(0);
        let sql = format!(
            "SELECT checked_at > '{now}' AND NOT EXISTS (SELECT FROM watchword.watched WHERE broken_since IS NOT NULL)
             FROM watchword.capture_state"
        );
        let is_whole = async || client.query_one(&sql, &[]).await.unwrap().get::<_, bool>(0);
        eventually("a check", async || is_whole().await.then_some(())).await;
        sleep(Duration::from_secs_f64(WAIT)).await;
    }

    /// By id: when each was written, and whether capture was surely on then.
    async fn rows(&self, table: &str, flow: usize) -> BTreeMap<i32, (f64, bool)> {
        let sql = format!(
            "SELECT id, extract(epoch FROM at)::float8, NOT EXISTS (
                 SELECT FROM watchword.capture_gaps
                 WHERE table_name IS NULL AND at BETWEEN began_at - interval '{SLACK} s' AND ended_at)
             FROM {table} WHERE flow = {flow}"
        );
        let rows = self.database.connect().await.query(&sql, &[]).await.unwrap();
        rows.iter().map(|row| (row.get(0), (row.get(1), row.get(2)))).collect()
    }

    async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        let (client, connection) = tokio_postgres::connect(&self.database.url, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// Asks, answers most of them, and closes each. Only a crash may fail a write.
async fn write(
    flow: usize,
    [asked, answered]: [Place; 2],
    mut random: StdRng,
    stop: CancellationToken,
) {
    let mut id = 0;
    while !stop.is_cancelled() {
        let session = async {
            let (asker, answerer) = (asked.connect().await?, answered.connect().await?);
            while !stop.is_cancelled() {
                id += 1;
                let insert = |table| format!("INSERT INTO {table} VALUES ({id}, {flow})");
                asker.batch_execute(&insert("asks")).await?;
                sleep(Duration::from_millis(random.gen_range(10..200))).await;
                let fault = *answered.fault.lock().unwrap();
                let (before, after) = match fault {
                    Some(CaptureFault::Backfill) => ("SET LOCAL watchword.capture = off", ""),
                    Some(CaptureFault::HoldOpen) => ("", "SELECT pg_sleep(2.5)"),
                    _ => ("", ""),
                };
                let end = if random.gen_bool(0.7) { "COMMIT" } else { "ROLLBACK" };
                let answer = format!("BEGIN; {before}; {}; {after}; {end}", insert("answers"));
                answerer.batch_execute(&answer).await?;
                asker.batch_execute(&insert("closes")).await?;
            }
            Ok::<_, tokio_postgres::Error>(())
        };
        if let Err(error) = session.await {
            assert!(error.code().is_none_or(|code| code.code().starts_with("57P0")), "{error:?}");
            sleep(Duration::from_millis(100)).await;
        }
    }
}
