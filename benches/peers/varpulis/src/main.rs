//! Pairs each A with its key's next B within two seconds: `varpulis-driver EVENTS RUNS`.
//!
//! It prints `run MATCHES NANOSECONDS` for each run. In event time the engine looks at every open
//! match for each event. So it is given no window, and the pairs that took too long are left out here.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, TimeDelta};
use varpulis_core::Event;
use varpulis_sase::{MatchResult, PatternBuilder, SaseEngine, SharedEvent};

const WINDOW: TimeDelta = TimeDelta::seconds(2);

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let events = read(&std::fs::read(args.next().ok_or("no events")?)?);
    for _ in 0..args.next().ok_or("no runs")?.parse()? {
        let pattern = PatternBuilder::seq(["A", "B"].map(PatternBuilder::event).into());
        let mut engine = SaseEngine::new(pattern).with_partition_by("key".into());
        let (began, mut matches) = (Instant::now(), 0);
        for event in &events {
            matches += engine.process_shared(event.clone()).iter().filter(is_in_time).count();
        }
        println!("run {matches} {}", began.elapsed().as_nanos());
    }
    Ok(())
}

fn is_in_time(pair: &&MatchResult) -> bool {
    pair.stack[1].event.timestamp - pair.stack[0].event.timestamp <= WINDOW
}

/// Each event is two big-endian 32-bit numbers.
fn read(bytes: &[u8]) -> Vec<SharedEvent> {
    let [a, b, key] = ["A", "B", "key"].map(Arc::<str>::from);
    let event = |(millis, numbers): (i64, &[[u8; 4]])| {
        let kind = if numbers[1] == [0; 4] { &a } else { &b };
        let time = DateTime::UNIX_EPOCH + TimeDelta::milliseconds(millis);
        let event = Event::with_capacity_at(kind.clone(), 1, time);
        Arc::new(event.with_field(key.clone(), i64::from(u32::from_be_bytes(numbers[0]))))
    };
    (1..).zip(bytes.as_chunks().0.chunks(2)).map(event).collect()
}
