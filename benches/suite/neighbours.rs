//! A simple rule on a table of its own, the canary, beside rules that cost a great deal.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;
use reqwest::Method;
use serde_json::json;
use tokio::time::{interval, sleep};
use tokio_postgres::Client;

use crate::common::Server;
use crate::figure::{Figure, Goal, Series};
use crate::receiver::Receiver;
use crate::stage::{COLUMNS, PATIENCE, Stage, UNFILTERED, rows};

const RUNS: u64 = 3;
const CANARY: Goal = Goal::AtMost(100.0);
/// The canary's samples have begun by then.
const LEAD: Duration = Duration::from_secs(1);

struct Setup {
    server: Server,
    receiver: Receiver,
    stage: Stage,
}

impl Setup {
    /// With the tables `canary`, `t` and `u`.
    async fn new() -> Result<Setup> {
        let (stage, receiver) = (Stage::new().await?, Receiver::start().await?);
        let tables = ["canary", "t", "u"].map(|name| format!("CREATE TABLE {name} ({COLUMNS});"));
        stage.run(&tables.concat()).await?;
        let server = stage.serve().await?;
        receiver.put_action(&server, "hook", json!({})).await?;
        server
            .put_rule("canary", "ON INSERT ON canary USING (max_rate = none) DO hook[id]")
            .await?;
        Ok(Setup { server, receiver, stage })
    }

    /// The canary's p99.
    async fn canary(&mut self) -> Result<f64> {
        let write = |n| format!("INSERT INTO canary VALUES ({n})");
        Ok(self.receiver.latency(&self.stage.database, write).await?.p99)
    }

    /// The same while a transaction that `writer` has open is committed.
    async fn canary_at_commit(&mut self, writer: &Client) -> Result<f64> {
        let commit = async {
            sleep(LEAD).await;
            Ok(writer.batch_execute("COMMIT").await?)
        };
        Ok(tokio::try_join!(self.canary(), commit)?.0)
    }

    async fn delete_rule(&self, name: &str) -> Result<()> {
        // The reply has no body.
        let _ = self.server.call(Method::DELETE, &format!("rules/{name}"), json!({})).await;
        self.stage.check(&format!("watchword.rules WHERE name = '{name}'"), 0).await
    }

    /// The share of a core, in percent, that Watchword and its connections' backends use for a while.
    async fn load(&self, length: Duration) -> Result<[f64; 2]> {
        let sql = "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'watchword%'";
        let backends = self.stage.database.query(sql, &[]).await?;
        ensure!(!backends.is_empty(), "Watchword's connections were not found");
        let own = self.server.child.id().context("it has ended")?.cast_signed();
        let pids = Vec::from_iter([own].into_iter().chain(backends.iter().map(|row| row.get(0))));
        let used = |pid: &i32| {
            let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(*pid)).ok()?;
            Some(Duration::from(clock.now().ok()?).as_secs_f64())
        };
        let before = Vec::from_iter(pids.iter().map(used));
        sleep(length).await;
        let mut shares = pids.iter().zip(before).map(|(pid, before)| {
            used(pid).zip(before).map_or(0.0, |(now, before)| now - before) / length.as_secs_f64()
        });
        Ok([shares.next().unwrap_or_default(), shares.sum()].map(|share| share * 100.0))
    }
}

fn p99(name: &str) -> Series {
    Series::new(&format!("The canary beside {name}, p99"), "ms")
}

/// One rule is given 20,000 rows of one key, and is deleted while it works on them.
pub async fn costly() -> Result<Vec<Figure>> {
    let kinds = [
        ("a window of 20,000 rows", "ON INSERT ON t IF avg(id) OVER 1 hour < 0 PER ()"),
        (
            "a rule that compares all pairs of 20,000 rows",
            "ON (INSERT ON t) AS a FOLLOWED-BY (INSERT ON t) AS b WITHIN 1 hour IF a.amount + b.amount < 0",
        ),
        (
            "a rule that reports all ways to match 20,000 rows",
            "ON (INSERT ON t) FOLLOWED-BY (INSERT ON t) FOLLOWED-BY (INSERT ON t) FOLLOWED-BY (INSERT ON u)
             WITHIN 1 hour USING (report = all)",
        ),
        (
            "a slow subquery on 20,000 rows",
            "ON INSERT ON t IF (SELECT count(*) FROM generate_series(NEW.kind, 20000)) < 0",
        ),
    ];
    let mut setup = Setup::new().await?;
    let (writer, mut alone) = (setup.stage.connect().await?, p99("nothing"));
    alone.add(setup.canary().await?);
    let mut figures = vec![Figure::alone(alone, CANARY)];
    let mut stopping = Series::new("A deleted rule stops, at the slowest", "s");
    let mut slowest = [0.0_f64; RUNS as usize];
    for (name, text) in kinds {
        let mut beside = p99(name);
        for slowest in &mut slowest {
            setup.server.put_rule("costly", text).await?;
            writer
                .batch_execute(&format!("{UNFILTERED}; INSERT INTO t {}", rows(0, 20_000)))
                .await?;
            beside.add(setup.canary_at_commit(&writer).await?);
            let (began, watch) = (Instant::now(), Duration::from_millis(100));
            setup.delete_rule("costly").await?;
            while setup.load(watch).await?.iter().sum::<f64>() > 30.0 {}
            *slowest = slowest.max((began.elapsed() - watch).as_secs_f64());
        }
        figures.push(Figure::alone(beside, CANARY));
    }
    slowest.into_iter().for_each(|time| stopping.add(time));
    figures.push(Figure::alone(stopping, Goal::AtMost(1.0)));
    setup.stage.check("watchword.firings WHERE rule = 'costly'", 0).await?;
    Ok(figures)
}

/// Each firing has a delivery, which waits for a paused action. Only the last run is seen to its end.
pub async fn firings() -> Result<Vec<Figure>> {
    const ROWS: u64 = 500_000;
    let mut setup = Setup::new().await?;
    let (writer, mut beside) =
        (setup.stage.connect().await?, p99("500,000 firings of one statement"));
    setup.receiver.put_action(&setup.server, "other", json!({})).await?;
    setup.server.call(Method::POST, "actions/other/pause", json!({})).await?;
    for run in 1..=RUNS {
        let (name, text) =
            (format!("r{run}"), "ON INSERT ON t USING (max_rate = none) DO other[id]");
        setup.server.put_rule(&name, text).await?;
        writer.batch_execute(&format!("BEGIN; INSERT INTO t {}", rows(0, ROWS))).await?;
        beside.add(setup.canary_at_commit(&writer).await?);
        if run < RUNS {
            setup.delete_rule(&name).await?;
        }
    }
    setup.server.sync().await?;
    setup.stage.check(&format!("watchword.firings WHERE rule = 'r{RUNS}'"), ROWS).await?;
    Ok(vec![Figure::alone(beside, CANARY)])
}

/// All of a table's rows fall due at one moment, and each has a delivery for a paused action.
pub async fn burst() -> Result<Vec<Figure>> {
    const ROWS: u64 = 200_000;
    let mut setup = Setup::new().await?;
    let (watcher, mut beside) =
        (setup.stage.connect().await?, p99("200,000 timers that fall due at once"));
    setup.receiver.put_action(&setup.server, "other", json!({})).await?;
    setup.server.call(Method::POST, "actions/other/pause", json!({})).await?;
    for run in 1..=RUNS {
        let (name, mut worst) = (format!("r{run}"), 0_f64);
        let table = format!(
            "CREATE TABLE {name} AS SELECT id, now() + interval '6 seconds' AS ends FROM generate_series(1, {ROWS}) id;
             ALTER TABLE {name} ADD PRIMARY KEY (id)"
        );
        setup.stage.run(&table).await?;
        setup.server.put_rule(&name, &format!("ON {name} DUE ends DO other[id]")).await?;
        let (began, fired) = (Instant::now(), format!("watchword.firings WHERE rule = '{name}'"));
        while watcher
            .query(&format!("SELECT FROM {fired} OFFSET {ROWS} - 1"), &[])
            .await?
            .is_empty()
        {
            ensure!(began.elapsed() < PATIENCE, "not every row has fired");
            worst = worst.max(setup.canary().await?);
        }
        setup.stage.check(&fired, ROWS).await?;
        beside.add(worst);
    }
    Ok(vec![Figure::alone(beside, CANARY)])
}

/// The first run is beside the statement itself, and the others beside its open transaction.
pub async fn uncommitted() -> Result<Vec<Figure>> {
    let mut setup = Setup::new().await?;
    setup.stage.run(&format!("INSERT INTO t {}", rows(0, 1_000_000))).await?;
    setup.server.put_rule("each", "ON UPDATE ON t").await?;
    let mut beside = p99("an uncommitted update of a million rows");
    let mut load = Series::new("PostgreSQL's work for Watchword meanwhile", "% of a core");
    let writer = setup.stage.connect().await?;
    let update = async { Ok(writer.batch_execute("BEGIN; UPDATE t SET kind = kind + 1").await?) };
    beside.add(tokio::try_join!(setup.canary(), update)?.0);
    for run in 1..=RUNS {
        load.add(setup.load(LEAD).await?[1]);
        if run < RUNS {
            beside.add(setup.canary().await?);
        }
    }
    writer.batch_execute("ROLLBACK").await?;
    setup.server.sync().await?;
    setup.stage.check("watchword.firings WHERE rule = 'each'", 0).await?;
    Ok(vec![Figure::alone(beside, CANARY), Figure::alone(load, Goal::AtMost(20.0))])
}

/// Ten rows a second wait for an answer, from a table whose writer commits every 0.8 seconds.
pub async fn absence() -> Result<Vec<Figure>> {
    const WAITS: u64 = 55;
    let mut setup = Setup::new().await?;
    let rule = "ON (INSERT ON t) FOLLOWED-BY NOT (INSERT ON u) FOR 1 second PER id";
    setup.server.put_rule("absence", rule).await?;
    let (asker, answerer) = (setup.stage.connect().await?, setup.stage.connect().await?);
    let mut beside = p99("an absence whose table has 0.8 s transactions");
    for run in 0..RUNS {
        let ask = async {
            let mut beat = interval(Duration::from_millis(100));
            for n in run * WAITS..(run + 1) * WAITS {
                beat.tick().await;
                asker.batch_execute(&format!("INSERT INTO t VALUES ({n})")).await?;
            }
            Ok(())
        };
        let slow = "BEGIN; INSERT INTO u VALUES (-1); SELECT pg_sleep(0.8); COMMIT;".repeat(7);
        let answer = async { Ok(answerer.batch_execute(&slow).await?) };
        beside.add(tokio::try_join!(setup.canary(), ask, answer)?.0);
    }
    sleep(LEAD + LEAD / 4).await;
    setup.server.sync().await?;
    setup.stage.check("watchword.firings WHERE rule = 'absence'", RUNS * WAITS).await?;
    Ok(vec![Figure::alone(beside, CANARY)])
}

/// Rules with a part that only the database can compute. Each row fires one of them.
pub async fn asking() -> Result<Vec<Figure>> {
    let asks = |n| (format!("r{n}"), format!("ON INSERT ON t IF md5(note) = md5('k{n}')"));
    let is_plain = |n| (format!("r{n}"), format!("ON INSERT ON t IF note = 'k{n}'"));
    let (idle, plain, mut setup) = tokio::try_join!(Setup::new(), Setup::new(), Setup::new())?;
    idle.server.put_rules((0..200).map(asks)).await?;
    plain.server.put_rules((0..200).map(is_plain)).await?;
    setup.server.put_rules((0..100).map(asks)).await?;

    let mut load =
        Series::new("100 rules that ask the database, at 50 rows a second", "% of a core");
    let mut reads = Series::new("Their readers of the log", "shards");
    let mut beside = p99("them");
    let writer = setup.stage.connect().await?;
    let write = async {
        let mut beat = interval(Duration::from_millis(20));
        for n in 0_u64.. {
            beat.tick().await;
            writer.batch_execute(&format!("INSERT INTO t (note) VALUES ('k{}')", n % 100)).await?;
        }
        anyhow::Ok(())
    };
    let measure = async {
        sleep(2 * LEAD).await;
        for _ in 0..RUNS {
            beside.add(setup.canary().await?);
            load.add(setup.load(3 * LEAD).await?.iter().sum());
            let sql =
                "SELECT count(DISTINCT shard)::float8 FROM watchword.rules WHERE name <> 'canary'";
            reads.add(setup.stage.database.query_one(sql, &[]).await?.get(0));
        }
        anyhow::Ok(())
    };
    tokio::select! { ended = write => ended?, ended = measure => ended? }
    let written: i64 = writer.query_one("SELECT count(*) FROM t", &[]).await?.get(0);
    setup.server.sync().await?;
    setup.stage.check("watchword.firings WHERE rule <> 'canary'", written.cast_unsigned()).await?;
    drop(setup);

    let [mut resting, mut baseline] =
        ["200 such rules, idle", "200 plain rules"].map(|name| Series::new(name, "% of a core"));
    for _ in 0..RUNS {
        let (ours, theirs) = tokio::try_join!(idle.load(4 * LEAD), plain.load(4 * LEAD))?;
        resting.add(ours.iter().sum());
        baseline.add(theirs.iter().sum());
    }
    Ok(vec![
        Figure::alone(load, Goal::AtMost(30.0)),
        Figure::alone(reads, Goal::AtMost(1.0)),
        Figure::alone(beside, CANARY),
        Figure::beside(&resting, &baseline, Goal::AtMost(1.2)),
    ])
}
