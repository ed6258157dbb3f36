//! Watchword beside its baselines: `cargo bench --bench suite -- [--publish | --beside PROGRAM] [ROW]…`.
//!
//! `docs/performance.md` describes each row. A wrong count fails the run, and a missed goal does not.

mod alerts;
mod backlog;
mod chart;
#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "the suite starts PostgreSQL itself")]
mod common;
mod compare;
mod detector;
#[path = "../../src/embedded/mod.rs"]
#[expect(dead_code, reason = "only the program prints the psql command")]
mod embedded;
mod figure;
mod judging;
mod memory;
mod neighbours;
mod peer;
mod receiver;
mod report;
mod scale;
mod stage;
mod trace;
mod webhooks;
mod words;
mod writes;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use figure::Figure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
enum Row {
    Detector,
    Writers,
    Bulk,
    Counters,
    Pgbench,
    Backfill,
    Partitioned,
    Session,
    Backlog,
    Drasi,
    Webhooks,
    Latency,
    Isolation,
    Costly,
    Firings,
    Burst,
    Uncommitted,
    Absence,
    Asking,
    Flood,
    Outage,
    Cosent,
    Rules,
    Partial,
    Checkpoint,
    Due,
    Readings,
    Keys,
    Alerts,
    Query,
    Words,
    Operators,
    Windows,
    Expired,
    Adjacent,
    Casts,
    Trace,
    Idle,
}

impl Row {
    async fn measure(self) -> Result<Vec<Figure>> {
        match self {
            Row::Detector => detector::measure().await,
            Row::Writers => writes::writers().await,
            Row::Bulk => writes::bulk().await,
            Row::Counters => writes::counters().await,
            Row::Pgbench => writes::pgbench().await,
            Row::Backfill => writes::backfill().await,
            Row::Partitioned => writes::partitioned().await,
            Row::Session => writes::session().await,
            Row::Backlog => backlog::beside_copy().await,
            Row::Drasi => backlog::beside_drasi().await,
            Row::Webhooks => webhooks::throughput().await,
            Row::Latency => webhooks::latency().await,
            Row::Isolation => webhooks::isolation().await,
            Row::Costly => neighbours::costly().await,
            Row::Firings => neighbours::firings().await,
            Row::Burst => neighbours::burst().await,
            Row::Uncommitted => neighbours::uncommitted().await,
            Row::Absence => neighbours::absence().await,
            Row::Asking => neighbours::asking().await,
            Row::Flood => webhooks::flood().await,
            Row::Outage => webhooks::outage().await,
            Row::Cosent => scale::cosent().await,
            Row::Rules => scale::rules().await,
            Row::Partial => scale::partial().await,
            Row::Checkpoint => memory::checkpoint().await,
            Row::Due => memory::due().await,
            Row::Readings => memory::readings().await,
            Row::Keys => memory::keys().await,
            Row::Alerts => alerts::keys().await,
            Row::Query => alerts::query().await,
            Row::Words => words::measure(),
            Row::Operators => judging::operators().await,
            Row::Windows => judging::windows().await,
            Row::Expired => judging::expired().await,
            Row::Adjacent => judging::adjacent().await,
            Row::Casts => judging::casts().await,
            Row::Trace => trace::measure().await,
            Row::Idle => scale::idle().await,
        }
    }
}

#[derive(Parser)]
struct Args {
    /// The rows to measure [default: all]
    rows: Vec<Row>,
    /// Measure nothing, and put each row's latest figures into docs/performance.md and its chart
    #[arg(long, conflicts_with = "rows")]
    publish: bool,
    /// Set this build beside another, run by run
    #[arg(long, value_name = "PROGRAM", conflicts_with = "publish")]
    beside: Option<PathBuf>,
    /// How often to repeat each row of that, with the other build first every second time
    #[arg(long, default_value_t = 2, requires = "beside")]
    rounds: usize,
    /// Cargo passes this, except under `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

/// The program's own, for the rows that run the detector in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if args.publish {
        return report::publish();
    }
    ensure!(args.bench, "run the suite with `cargo bench --bench suite`");
    if let Some(other) = &args.beside {
        let rows = if args.rows.is_empty() { &compare::ROWS[..] } else { &args.rows };
        return compare::run(other, rows, args.rounds);
    }
    if let (true, [row]) = (compare::takes_turns(), &args.rows[..]) {
        return row.measure().await.map(drop);
    }
    let rows = if args.rows.is_empty() { Row::value_variants() } else { &args.rows };
    let (began, mut all) = (Instant::now(), Vec::new());
    for (number, row) in (1..).zip(rows) {
        eprintln!("[{number}/{}] {row:?}, at {:.0?}", rows.len(), began.elapsed());
        let figures = row.measure().await.with_context(|| format!("the row {row:?} failed"))?;
        report::keep(*row, &figures)?;
        all.extend(figures);
    }
    eprintln!("done in {:.0?}", began.elapsed());
    print!("{}", report::table(&all));
    Ok(())
}
