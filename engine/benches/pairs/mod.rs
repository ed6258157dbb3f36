//! The work on which the detector is compared with its peers: each A pairs with its key's next B
//! within two seconds.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::detect::NoDatabase;
use watchword_engine::row::Row;
use watchword_engine::scenario::Schema;
use watchword_engine::{Change, Detector, Plan};

pub type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Key and kind. Events are a millisecond apart.
pub type Event = [u32; 2];

pub const EVENTS: usize = 2_000_000;
const KEYS: u32 = 1000;
pub const RULE: &str =
    "ON (INSERT ON events IF kind = 0) FOLLOWED-BY (INSERT ON events IF kind = 1)
     WITHIN 2 seconds PER key USING (report = each)";

pub fn stream(length: usize, kinds: u32) -> Vec<Event> {
    let mut rng = StdRng::seed_from_u64(1);
    Vec::from_iter((0..length).map(|_| [rng.gen_range(0..KEYS), rng.gen_range(0..kinds)]))
}

pub fn count(events: &[Event]) -> usize {
    let (mut next, mut count) = (vec![usize::MAX; KEYS as usize], 0);
    for (at, [key, kind]) in events.iter().enumerate().rev() {
        match kind {
            0 => count += usize::from(next[*key as usize] - at <= 2000),
            _ => next[*key as usize] = at,
        }
    }
    count
}

/// A rule, and its rows made beforehand.
pub struct Work {
    plan: Arc<Plan>,
    changes: Vec<Arc<Change>>,
}

impl Work {
    /// Both of the table's columns have the type `of`.
    pub fn new(rule: &str, of: &str, events: &[Event]) -> Outcome<Work> {
        let mut schema = Schema::default();
        let table = format!("CREATE TABLE events (key {of}, kind {of})");
        schema.declare(&table).map_err(|why| format!("{why:?}"))?;
        let plan = schema.compile(rule).map_err(|why| format!("{why:?}"))?.plan;
        let watched = &plan.tables()[0];
        let layout = Arc::new(watched.table.layout.clone());
        let change = |(millis, event): (i64, &Event)| {
            let row = Row::from_fields(layout.clone(), event.map(|n| Some(n.to_string())))?;
            Ok(Arc::new(Change::of_row(watched.name.clone(), millis * 1000, None, Some(row))))
        };
        let changes = (1..).zip(events).map(change).collect::<Outcome<_>>()?;
        Ok(Work { plan, changes })
    }

    /// Gives the events a second. `prepare` is called before each batch.
    pub fn run(&self, expected: usize, prepare: fn(&mut Detector)) -> Outcome<f64> {
        let (mut detector, mut firings) = (Detector::new(self.plan.clone(), 0), 0);
        let began = Instant::now();
        for batch in self.changes.chunks(1000) {
            prepare(&mut detector);
            detector.push(batch, &mut NoDatabase)?;
            firings += detector.take_output().firings.len();
        }
        match firings == expected {
            true => Ok(self.changes.len() as f64 / began.elapsed().as_secs_f64()),
            false => Err(format!("the detector fired {firings} times, not {expected}").into()),
        }
    }
}
