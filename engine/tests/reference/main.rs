//! The detector against a slow, plain matcher, and against itself under batching and restores.
//!
//! `WATCHWORD_TEST_SEEDS=100000` runs that many seeds in place of the usual few.
#![cfg(test)]

mod agreement;
mod batching;
mod drive;
mod generate;
mod matches;
mod rule;
mod state;
mod stream;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("WATCHWORD_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}
