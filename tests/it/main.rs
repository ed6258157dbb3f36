//! The real `watchword` program against real PostgreSQL. Start with [`harness`].
#![cfg(test)]

#[path = "../../src/embedded/mod.rs"]
mod embedded;
mod harness;
#[path = "../../engine/tests/language/markdown.rs"]
mod markdown;

mod actions;
mod api;
mod backtests;
mod browse;
mod conditions;
mod faults;
mod files;
mod floors;
mod hierarchies;
mod real;
mod rules;
mod safety;
mod scenarios;
mod serve;
mod sources;
mod streams;
mod webhooks;
