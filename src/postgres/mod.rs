//! Connections to PostgreSQL, for both drivers: sqlx, which serves our own tables and SQL actions,
//! and tokio-postgres, which serves sources.
//!
//! Neither driver decides anything. An [`Address`] finds the server and secures the line for both,
//! and one lender for each database holds both to one budget, which is shared out by [`Purpose`].

mod address;
mod budget;
mod certificate;
mod dial;
mod error;
mod lender;
mod parameters;
mod pg_pool;
mod pool;
mod relay;
mod session;
#[cfg(test)]
mod tests;
mod tls;

pub use address::Address;
pub use budget::{Options, Purpose, max_connections};
pub use error::{Error, is_passing};
pub use lender::shortages;
pub use parameters::{masked, names_a_database};
pub use pg_pool::{PgLease, PgPool, PgTransaction};
pub use pool::{Lease, Params, Pool, SetUp};
pub use tls::Security;
