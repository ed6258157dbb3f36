//! The language as its users meet it: rules in, and messages, exact forms and firings out.
#![cfg(test)]

mod cases;
mod docs;
mod gaps;
mod harness;
mod limits;
mod markdown;
mod printing;
mod scenarios;
mod sites;
