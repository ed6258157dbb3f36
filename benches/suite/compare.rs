//! This build beside another. The machine's speed drifts within minutes, so each build gets a
//! process of the suite, and the two take turns run by run.

use std::io::{BufRead, BufReader, Lines, Write, stdin};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::Row;
use crate::figure::{Series, rounded};

/// The rows that every release can run, and in which nothing goes on between two runs.
pub const ROWS: [Row; 10] = [
    Row::Writers,
    Row::Bulk,
    Row::Backlog,
    Row::Webhooks,
    Row::Latency,
    Row::Isolation,
    Row::Cosent,
    Row::Rules,
    Row::Partial,
    Row::Idle,
];

/// Set for the two processes.
const IN_TURNS: &str = "WATCHWORD_BENCH_IN_TURNS";
const HEAD: &str = "| Row | Work | This build | The other | Ratio | Runs that it won |\n|---|---|---|---|---|---|\n";

/// A series' name and unit, and the value of one of its runs.
type Run = (String, String, f64);

pub fn takes_turns() -> bool {
    std::env::var_os(IN_TURNS).is_some()
}

/// Reports a run, and waits while the other build has its own.
pub fn end_turn(series: &Series, value: f64) {
    println!("{}", serde_json::json!([series.name, series.unit, value]));
    assert!(matches!(stdin().lines().next(), Some(Ok(_))), "the comparison has ended");
}

/// One build's process, which stands still between its turns.
struct Side {
    child: Child,
    runs: Lines<BufReader<ChildStdout>>,
}

impl Side {
    fn start(row: &str, program: &Path) -> Result<Side> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["--bench", row])
            .env(IN_TURNS, "")
            .env("WATCHWORD_BIN", program)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let runs = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Side { child, runs })
    }

    /// Gives nothing once the row is done.
    fn turn(side: &mut Option<Side>, row: &str, program: &Path) -> Result<Option<Run>> {
        let side = match side {
            Some(side) => {
                writeln!(side.child.stdin.as_mut().context("no input")?)?;
                side
            }
            None => side.insert(Side::start(row, program)?),
        };
        let Some(line) = side.runs.next() else {
            ensure!(side.child.wait()?.success(), "{} failed the row {row}", program.display());
            return Ok(None);
        };
        Ok(Some(serde_json::from_str(&line?)?))
    }
}

/// The runs of one series on both sides, and each pair's ratio.
struct Pairs {
    sides: [Series; 2],
    ratios: Vec<f64>,
}

impl Pairs {
    fn line(&mut self, row: &str) -> String {
        let [ours, theirs] = &self.sides;
        let more_is_better = ours.unit.ends_with("/s");
        let is_won = |ratio: &&f64| if more_is_better { **ratio > 1.0 } else { **ratio < 1.0 };
        let (won, all) = (self.ratios.iter().filter(is_won).count(), self.ratios.len());
        self.ratios.sort_by(f64::total_cmp);
        let ratio = rounded(self.ratios[all / 2]);
        let (work, ours, theirs) = (&ours.name, ours.summary(), theirs.summary());
        format!("| `{row}` | {work} | {ours} | {theirs} | {ratio}× | {won} of {all} |\n")
    }
}

/// Prints a table of all series. Those of the baselines show how far two equal things differ.
pub fn run(other: &Path, rows: &[Row], rounds: usize) -> Result<()> {
    let programs = [Path::new(env!("CARGO_BIN_EXE_watchword")), other];
    ensure!(other.is_file(), "there is no program at {}", other.display());
    if let Some(row) = rows.iter().find(|row| !ROWS.contains(row)) {
        anyhow::bail!("the row {row:?} cannot take turns; those that can are {ROWS:?}");
    }
    print!("{HEAD}");
    for row in rows.iter().filter_map(Row::to_possible_value) {
        let (row, mut all) = (row.get_name(), Vec::<Pairs>::new());
        for round in 0..rounds {
            let mut sides = [None, None];
            loop {
                let mut runs = [None, None];
                // Whichever goes second meets what the first has left to the disk.
                for at in [round % 2, 1 - round % 2] {
                    runs[at] = Side::turn(&mut sides[at], row, programs[at])?;
                }
                let [Some((name, unit, ours)), Some((.., theirs))] = runs else { break };
                let is_it = |it: &Pairs| it.sides[0].name == name && it.sides[0].unit == unit;
                let at = all.iter().position(is_it).unwrap_or_else(|| {
                    let sides = [(); 2].map(|()| Series::new(&name, &unit));
                    all.push(Pairs { sides, ratios: Vec::new() });
                    all.len() - 1
                });
                all[at].sides[0].keep(ours);
                all[at].sides[1].keep(theirs);
                all[at].ratios.push(ours / theirs);
            }
        }
        print!("{}", all.iter_mut().map(|pairs| pairs.line(row)).collect::<String>());
    }
    Ok(())
}
