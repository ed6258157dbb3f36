//! Gathers what became of each row, in a backtest that is run for a trace.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use watchword_engine::detect::Facts;
use watchword_engine::detect::trace::{Item, Teller};
use watchword_engine::limits::TRACE_EVENTS;
use watchword_engine::row::Column;
use watchword_engine::{Change, Plan, Time};

use crate::task::lock;

pub(super) const MOST_ROWS: u64 = 100_000;

pub(super) struct Tracer {
    pub key: Option<Vec<Value>>,
    pub around: Option<Time>,
    pub is_alone: bool,
    /// For each of the plan's tables, the values that the key's rows have.
    pub only: Vec<Vec<(Column, String)>>,
    pub told: Mutex<(Teller, VecDeque<Item>)>,
}

impl Tracer {
    pub fn add_facts(&self, plan: &Plan, facts: &Facts) {
        let items = lock(&self.told).0.facts(plan, facts);
        self.add(items.into_iter());
    }

    pub fn add_alone(&self, plan: &Plan, rows: &[Arc<Change>]) {
        self.add(rows.iter().filter_map(|row| Teller::alone(plan, row)));
    }

    /// Keeps the latest, or those nearest to the moment.
    fn add(&self, items: impl Iterator<Item = Item>) {
        let kept = &mut lock(&self.told).1;
        for item in items.filter(|item| item.concerns(self.key.as_deref())) {
            if kept.len() == TRACE_EVENTS {
                if self.around.is_some_and(|moment| kept[TRACE_EVENTS / 2].at > moment) {
                    return;
                }
                kept.pop_front();
            }
            kept.push_back(item);
        }
    }
}
