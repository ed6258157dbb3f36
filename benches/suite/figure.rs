//! Runs, their medians, and how one stands to its baseline.

use serde::{Deserialize, Serialize};

use crate::compare;

pub const RUNS: usize = 5;

/// The runs of one thing that is measured.
#[derive(Clone, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub unit: String,
    runs: Vec<f64>,
}

impl Series {
    pub fn new(name: &str, unit: &str) -> Series {
        Series { name: name.into(), unit: unit.into(), runs: Vec::new() }
    }

    /// Ends a run, and shows it as progress.
    pub fn add(&mut self, value: f64) {
        self.keep(value);
        eprintln!("  {}. {}: {} {}", self.runs.len(), self.name, rounded(value), self.unit);
        if compare::takes_turns() {
            compare::end_turn(self, value);
        }
    }

    pub fn keep(&mut self, value: f64) {
        self.runs.push(value);
        self.runs.sort_by(f64::total_cmp);
    }

    pub fn median(&self) -> f64 {
        self.runs[self.runs.len() / 2]
    }

    /// The median, then the least and the greatest.
    pub fn summary(&self) -> String {
        let [least, median, greatest] =
            [0, self.runs.len() / 2, self.runs.len() - 1].map(|at| rounded(self.runs[at]));
        format!("{median} {} ({least} to {greatest})", self.unit)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

/// One line of the table. The goal is for the ratio if there is a baseline, else for the median.
#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    pub ours: Series,
    pub baseline: Option<Series>,
    pub goal: Goal,
}

impl Figure {
    pub fn beside(ours: &Series, baseline: &Series, goal: Goal) -> Figure {
        Figure { ours: ours.clone(), baseline: Some(baseline.clone()), goal }
    }

    pub fn alone(ours: Series, goal: Goal) -> Figure {
        Figure { ours, baseline: None, goal }
    }

    pub fn reached(&self) -> f64 {
        self.ours.median() / self.baseline.as_ref().map_or(1.0, Series::median)
    }

    /// 1 at the goal, and more beyond it.
    pub fn margin(&self) -> f64 {
        match self.goal {
            Goal::AtLeast(goal) => self.reached() / goal,
            Goal::AtMost(goal) => goal / self.reached(),
        }
    }

    pub fn is_met(&self) -> bool {
        self.margin() >= 1.0
    }

    pub fn goal_text(&self) -> String {
        let unit = self.baseline.as_ref().map_or(format!(" {}", self.ours.unit), |_| "×".into());
        match self.goal {
            Goal::AtLeast(goal) => format!("≥ {goal}{unit}"),
            Goal::AtMost(goal) => format!("≤ {goal}{unit}"),
        }
    }
}

/// Three significant digits, with commas between thousands.
pub fn rounded(value: f64) -> String {
    let magnitude = if value > 0.0 { value.log10().floor() as i32 } else { 2 };
    if magnitude < 2 {
        return format!("{value:.*}", (2 - magnitude) as usize);
    }
    let step = 10_f64.powi(magnitude - 2);
    let mut text = format!("{:.0}", (value / step).round() * step);
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}
