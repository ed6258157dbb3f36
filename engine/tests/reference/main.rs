//! The detector against a slow, plain matcher, and against itself under batching and restores.
//!
//! `WATCHWORD_TEST_SEEDS=100000`, or `=100000..200000`, runs those seeds in place of the usual few.
#![cfg(test)]

mod agreement;
mod alerts;
mod batching;
mod bounds;
mod drive;
mod formats;
mod generate;
mod intervals;
mod matches;
mod memory;
mod ranges;
mod rule;
mod sieve;
mod state;
mod stream;
mod trace;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("WATCHWORD_TEST_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}
