//! Connections to PostgreSQL, for both drivers: sqlx, which serves our own tables and SQL actions,
//! and tokio-postgres, which serves sources. Every connection starts from an [`Address`], and every
//! pool from a [`Purpose`].

mod address;
mod budget;
mod error;
mod pool;
mod tls;

pub use address::{Address, Session, read_url};
pub use budget::{CONNECT_TIMEOUT, Purpose};
pub use error::Error;
pub use pool::{Lease, Params, Pool, SetUp};
