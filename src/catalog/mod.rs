//! What the compiler asks for: tables, types, TAHs, concepts and shared events.

mod error;
pub mod hierarchy;
mod reach;
mod resolve;
mod review;

pub use error::{Error, summary, warning};
pub use reach::Reach;
pub use resolve::{Resolver, table_reads};
pub use review::Review;
