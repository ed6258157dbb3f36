//! Watchword's rule language and its detector. No I/O, no clock, no async.
//!
//! [`compile`] turns a rule's text into a [`Plan`], and a [`Detector`] runs that over [`Change`]s.
//!
//! This crate is a part of the `watchword` program and offers no stable Rust interface of its own.

pub mod align;
mod change;
pub mod compile;
pub mod detect;
mod diagnostic;
pub mod limits;
mod plan;
mod relation;
pub mod row;
pub mod scenario;
pub mod sources;
pub mod syntax;
mod time;
mod value;
mod zone;

pub use change::{Change, Circumstances, Op, Provenance, Rows, Stamp, Writer};
pub use compile::compile;
pub use detect::Detector;
pub use diagnostic::Diagnostic;
pub use plan::{AlertEvent, Filter, Occasion, Plan, Signature, Watched};
pub use sources::qualified_name;
pub use time::{Time, rfc3339};
pub use zone::ZoneData;
