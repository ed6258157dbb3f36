//! The table of figures, and each row's latest, which are kept so that rows can be run apart.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};

use crate::figure::{Figure, rounded};
use crate::{Row, chart};

const KEPT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/figures.json");
const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.md");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.svg");
const HEAD: &str =
    "| Work | Watchword | Baseline | Ratio | Goal | Met |\n|---|---|---|---|---|---|\n";

pub fn table(figures: &[Figure]) -> String {
    let line = |figure: &Figure| {
        let (baseline, ratio) = figure.baseline.as_ref().map_or_else(Default::default, |own| {
            (format!("{}: {}", own.name, own.summary()), format!("{}×", rounded(figure.reached())))
        });
        let (work, ours, goal) = (&figure.ours.name, figure.ours.summary(), figure.goal_text());
        let met = if figure.is_met() { "yes" } else { "**no**" };
        format!("| {work} | {ours} | {baseline} | {ratio} | {goal} | {met} |\n")
    };
    HEAD.to_owned() + &figures.iter().map(line).collect::<String>()
}

fn kept() -> Result<BTreeMap<Row, Vec<Figure>>> {
    match fs::read_to_string(KEPT) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
        text => serde_json::from_str(&text?).with_context(|| format!("cannot read {KEPT}")),
    }
}

pub fn keep(row: Row, figures: &[Figure]) -> Result<()> {
    let mut all = kept()?;
    all.insert(row, figures.to_vec());
    Ok(fs::write(KEPT, serde_json::to_string(&all)?)?)
}

/// Replaces the page's table, and draws the chart.
pub fn publish() -> Result<()> {
    let (mut all, mut figures) = (kept()?, Vec::new());
    for row in <Row as clap::ValueEnum>::value_variants() {
        match all.remove(row) {
            Some(own) => figures.extend(own),
            None => eprintln!("{row:?} has not been measured here, and is left out"),
        }
    }
    ensure!(!figures.is_empty(), "run the suite first");
    let page = fs::read_to_string(PAGE)?;
    let (before, rest) = page.split_once(HEAD).context("the page has no table of figures")?;
    let after: String =
        rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    fs::write(PAGE, format!("{before}{}{after}", table(&figures)))?;
    Ok(fs::write(CHART, chart::draw(&figures))?)
}
