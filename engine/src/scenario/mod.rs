//! Scenarios: tables, a rule, rows at times and the firings expected, run with no database.

mod schema;

pub use schema::Schema;
