//! Counts a backtest's firings by time and by key, in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use watchword_engine::detect::{self, Firing, NoticeKind, Output};
use watchword_engine::{AlertEvent, Time, rfc3339};

const SECOND: Time = 1_000_000;
/// What the width of the timeline's bars is multiplied by in turn, from one second: to 5 and 30
/// seconds, 1, 5 and 30 minutes, 1 and 6 hours, and 1, 7, 28 and 364 days. Then it is by ten.
const WIDENINGS: [Time; 12] = [5, 6, 2, 5, 6, 2, 6, 4, 7, 4, 13, 10];
const MOST_BARS: Time = 100;
const BUSIEST: usize = 20;
/// When the keys take more memory than this, the quieter half of them is forgotten.
const KEY_BYTES: usize = 32 << 20;
const BYTES_PER_KEY: usize = 64;
const NOTICES: usize = 10;
const ALERTS: usize = 5000;

/// What a backtest has found so far.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = BacktestSummary)]
pub struct Summary {
    /// From 0 to 1.
    pub progress: f64,
    /// The rows that were replayed.
    pub rows: u64,
    /// The firings.
    pub count: u64,
    /// How many of them `throttle` would have kept from running actions.
    pub throttled: u64,
    /// How many of them `/firings` lists: the first 50,000, within 64 MB.
    pub stored: u64,
    /// Up to 100 periods of one length, with no gaps. Empty for a rule with no time.
    pub timeline: Vec<Bar>,
    /// The 20 keys that fired most. Empty for a rule with no key.
    pub keys: Vec<KeyCount>,
    /// Whether there were too many keys to keep, so that the counts in `keys` may be too low.
    pub keys_are_estimated: bool,
    /// How many alerts fired.
    pub alert_count: u64,
    /// The first 5,000 of them, in the order in which they fired.
    pub alerts: Vec<Alert>,
    /// Rows that were set aside because they have no time.
    pub late: u64,
    /// Evaluations that failed, and counted as false.
    pub errors: u64,
    /// Partial matches that were dropped at `max_partial`.
    pub dropped: u64,
    /// The first few different reasons for `late` and `errors`.
    pub notices: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = BacktestPeriod)]
pub struct Bar {
    #[schema(format = DateTime)]
    pub start: String,
    #[schema(format = DateTime)]
    pub end: String,
    pub count: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = BacktestKey)]
pub struct KeyCount {
    /// As in a firing.
    pub key: Vec<Value>,
    pub count: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = BacktestAlert)]
pub struct Alert {
    pub id: String,
    pub key: Vec<Value>,
    #[schema(format = DateTime)]
    pub since: String,
    #[schema(format = DateTime)]
    pub fired_at: String,
    /// Null if it was still firing at the end.
    #[schema(format = DateTime)]
    pub resolved_at: Option<String>,
}

pub(super) struct Tally {
    /// Less what [`Tally::summarize`] works out.
    pub summary: Summary,
    /// The rows to replay.
    pub total: u64,
    timeline: Option<Timeline>,
    keys: HashMap<String, u64>,
    key_bytes: usize,
    /// The place of each listed alert that is open, by its id.
    open: HashMap<String, usize>,
}

struct Timeline {
    width: Time,
    widenings: usize,
    /// By time divided by `width`. The first and the last bar are always there.
    bars: BTreeMap<Time, u64>,
}

impl Tally {
    pub fn new(has_times: bool) -> Self {
        let timeline = Timeline { width: SECOND, widenings: 0, bars: BTreeMap::new() };
        let (summary, keys, open) = Default::default();
        Self {
            summary,
            total: 0,
            timeline: has_times.then_some(timeline),
            keys,
            key_bytes: 0,
            open,
        }
    }

    /// Makes the timeline reach to a time.
    pub fn cover(&mut self, time: Time) {
        self.timeline.iter_mut().for_each(|timeline| timeline.add(time, 0));
    }

    pub fn add(&mut self, firing: &Firing, key: Vec<Value>) {
        self.summary.count += 1;
        self.summary.throttled += u64::from(firing.throttled);
        self.timeline.iter_mut().for_each(|timeline| timeline.add(firing.at, 1));
        if let Some(((event, _), alert)) = firing.alert.as_deref() {
            self.add_alert(*event, alert, firing.at, &key);
        }
        if !key.is_empty() {
            self.add_key(Value::Array(key).to_string());
        }
    }

    fn add_alert(&mut self, event: AlertEvent, alert: &detect::Alert, at: Time, key: &[Value]) {
        let (id, Summary { alerts, alert_count, .. }) = (alert.id(), &mut self.summary);
        // One that a throttle held back says `fired` again when that ends.
        if event == AlertEvent::Fired && alert.fired_at() == Some(at) {
            *alert_count += 1;
            if alerts.len() < ALERTS {
                self.open.insert(id.clone(), alerts.len());
                let (since, fired_at) = (rfc3339(alert.since()), rfc3339(at));
                alerts.push(Alert { id, key: key.into(), since, fired_at, resolved_at: None });
            }
        } else if let Some((end, _)) = alert.end()
            && let Some(place) = self.open.remove(&id)
        {
            alerts[place].resolved_at = Some(rfc3339(end));
        }
    }

    fn add_key(&mut self, key: String) {
        let bytes = |key: &String| key.len() + BYTES_PER_KEY;
        let size = bytes(&key);
        *self.keys.entry(key).or_insert_with(|| {
            self.key_bytes += size;
            0
        }) += 1;
        if self.key_bytes > KEY_BYTES {
            let kept = busiest(&self.keys, self.keys.len() / 2).into_iter();
            self.keys = kept.map(|(Reverse(count), key)| (key.clone(), count)).collect();
            self.key_bytes = self.keys.keys().map(bytes).sum();
            self.summary.keys_are_estimated = true;
        }
    }

    /// Counts all of the output but its firings.
    pub fn note(&mut self, output: &Output, counts_late: bool) {
        let Summary { late, errors, dropped, notices, .. } = &mut self.summary;
        *late += if counts_late { output.late } else { 0 };
        *errors += output.errors;
        *dropped += output.dropped;
        for notice in &output.notices {
            if notices.len() < NOTICES && (counts_late || notice.kind != NoticeKind::Late) {
                let step = notice.step.as_ref().map_or(String::new(), |step| format!("{step}: "));
                let text = step + &notice.message;
                notices.extend((!notices.contains(&text)).then_some(text));
            }
        }
    }

    pub fn summarize(&self) -> Summary {
        let keys = busiest(&self.keys, BUSIEST).into_iter().map(|(Reverse(count), key)| KeyCount {
            key: serde_json::from_str(key).unwrap_or_default(),
            count,
        });
        Summary {
            // Time runs on after the last row, so only the end is 1.
            progress: (self.summary.rows * 999 / self.total.max(1)) as f64 / 1000.0,
            timeline: self.timeline.as_ref().map_or(Vec::new(), Timeline::bars),
            keys: keys.collect(),
            ..self.summary.clone()
        }
    }
}

fn busiest(keys: &HashMap<String, u64>, most: usize) -> Vec<(Reverse<u64>, &String)> {
    let mut all: Vec<_> = keys.iter().map(|(key, count)| (Reverse(*count), key)).collect();
    if most < all.len() {
        all.select_nth_unstable(most);
        all.truncate(most);
    }
    all.sort_unstable();
    all
}

impl Timeline {
    fn add(&mut self, time: Time, count: u64) {
        *self.bars.entry(time.div_euclid(self.width)).or_default() += count;
        while self.ends().is_some_and(|(first, last)| last - first >= MOST_BARS) {
            let factor = WIDENINGS[self.widenings.min(WIDENINGS.len() - 1)];
            (self.width, self.widenings) = (self.width * factor, self.widenings + 1);
            for (bar, count) in std::mem::take(&mut self.bars) {
                *self.bars.entry(bar.div_euclid(factor)).or_default() += count;
            }
        }
    }

    fn ends(&self) -> Option<(Time, Time)> {
        Some((*self.bars.first_key_value()?.0, *self.bars.last_key_value()?.0))
    }

    fn bars(&self) -> Vec<Bar> {
        let bars = self.ends().into_iter().flat_map(|(first, last)| first..=last).map(|bar| Bar {
            start: rfc3339(bar * self.width),
            end: rfc3339((bar + 1) * self.width),
            count: self.bars.get(&bar).copied().unwrap_or_default(),
        });
        bars.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_key_outlasts_more_keys_than_are_kept() {
        let mut tally = Tally::new(false);
        let padding = "x".repeat(10_000);
        for n in 0..5000 {
            tally.add_key(format!("[{n},\"{padding}\"]"));
            tally.add_key("[\"busy\"]".into());
            assert!(tally.key_bytes <= KEY_BYTES);
        }
        let summary = tally.summarize();
        assert!(summary.keys_are_estimated);
        assert_eq!((&summary.keys[0].key[0], summary.keys[0].count), (&"busy".into(), 5000));
    }
}
