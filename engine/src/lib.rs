//! Watchword's rule language and its detector. No I/O, no clock, no async.
//!
//! This crate is a part of the `watchword` program and offers no stable Rust interface of its own.

pub mod row;
