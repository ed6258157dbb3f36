//! How well `UNUSUAL` does on series that its margins were not chosen on.
//!
//! `WATCHWORD_TEST_DATA=… cargo bench -p watchword-tah --bench margins` reads the Numenta Anomaly
//! Benchmark from the folder `nab` there. Each fifth of the series is judged with the margins that
//! score best on the rest.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use chrono::NaiveDateTime;
use serde_json::Value;
use watchword_tah::{Baseline, Margins, Moment};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FOLDS: usize = 5;
const THROTTLE: i64 = 6 * 3600;

fn main() -> Result<()> {
    let folder = Path::new(&std::env::var("WATCHWORD_TEST_DATA")?).join("nab");
    let read = |file: &str| std::fs::read_to_string(folder.join(file));
    let windows: serde_json::Map<String, Value> = serde_json::from_str(&read("windows.json")?)?;
    let mut by_setting = Vec::new();
    for margins in settings() {
        let mut folds = vec![String::new(); FOLDS];
        for (index, name) in windows.keys().enumerate() {
            folds[index % FOLDS] += &alarms(name, &read(&format!("{name}.csv"))?, &margins)?;
        }
        by_setting.push((margins, folds));
    }
    let mut held_out = String::new();
    for fold in 0..FOLDS {
        let mut scored = Vec::new();
        for (margins, folds) in &by_setting {
            let others = folds[..fold].concat() + &folds[fold + 1..].concat();
            scored.push((
                score(&folder, &others)?["score"].as_f64().unwrap_or(0.0),
                margins,
                folds,
            ));
        }
        let (_, margins, folds) =
            scored.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or("no settings")?;
        println!("fold {fold}: {margins:?}");
        held_out += &folds[fold];
    }
    println!("cross-validated: {}", score(&folder, &held_out)?);
    Ok(())
}

/// Each margin at half of what it is, as it is, and at twice that.
fn settings() -> impl Iterator<Item = Margins> {
    let Margins { anytime, hour, own_hour } = Margins::NORMAL;
    let factor = |digits: i32| 2_f64.powi(digits % 3 - 1);
    (0..27).map(move |n| Margins {
        anytime: anytime * factor(n),
        hour: hour * factor(n / 3),
        own_hour: own_hour * factor(n / 9),
    })
}

/// As the scorer reads them.
fn alarms(name: &str, series: &str, margins: &Margins) -> Result<String> {
    let (mut baseline, mut quiet_until, mut lines) = (Baseline::default(), i64::MIN, String::new());
    for (stamp, value) in series.lines().skip(1).filter_map(|line| line.split_once(',')) {
        let utc = NaiveDateTime::parse_from_str(stamp, "%F %T")?.and_utc().timestamp();
        let value = value.parse()?;
        let expected = baseline.take(Moment { utc, local: utc }, value, margins);
        if utc >= quiet_until && expected.is_some_and(|it| !it.contains(value)) {
            quiet_until = utc + THROTTLE;
            writeln!(lines, "{name},{stamp}")?;
        }
    }
    Ok(lines)
}

fn score(folder: &Path, alarms: &str) -> Result<Value> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("alarms.csv");
    std::fs::write(&file, alarms)?;
    let scored = Command::new("python3").arg(folder.join("score.py")).arg(file).output()?;
    Ok(serde_json::from_slice(&scored.stdout)?)
}
