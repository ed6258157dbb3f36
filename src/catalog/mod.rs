//! What the compiler asks for: tables, types, TAHs, concepts and shared events.

mod error;
pub mod hierarchy;
mod reach;
mod resolve;
mod review;
mod spread;

pub use error::{Error, summary, warning};
pub use reach::Reach;
pub use resolve::{Resolver, compile_stored, table_reads};
pub use review::Review;
pub use spread::warn_of_uneven_keys;
