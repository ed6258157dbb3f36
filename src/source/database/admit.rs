//! What must hold of a database before anything is set or made in it.

use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::health::publications;
use super::install::{self, State};
use super::{CaptureProblem, Database, Error, copy};
use crate::postgres::{Address, Lease};

const PROBE_WITHIN: Duration = Duration::from_secs(10);

impl Database {
    /// Refuses a database that Watchword would harm or could not work in. It changes nothing, and
    /// gives whether the database is a copy of the schema alone, which is to be [cleared](Self::clear_copy).
    pub async fn admit(&self) -> Result<bool, Error> {
        let session = refuse_pooler(&self.0.address).await?.with_settings().await?;
        let is_copy = copy::is_copy(session.client()).await?;
        let state = match is_copy {
            true => State::Absent { schema_exists: true, missing_grant: None },
            false => install::inspect(session.client()).await?,
        };
        if let State::Absent { missing_grant, .. } = state {
            if let Some(refusal) = missing_grant {
                return Err(Error::Refused(refusal));
            }
            // One that comes later is only reported, as stopping then would mend nothing.
            if let Some(CaptureProblem { message, hint, .. }) =
                publications(&session.client).await?.pop()
            {
                return Err(Error::Refused(format!("{message}; {hint}")));
            }
        }
        Ok(is_copy)
    }
}

/// Our settings would leak into other clients' sessions, so this runs before any is made. Gives
/// one of its connections.
pub(super) async fn refuse_pooler(address: &Address) -> Result<Lease, Error> {
    let (a, b) =
        tokio::try_join!(address.open_without_settings(), address.open_without_settings())?;
    let probe = async {
        let first = [backend(&a.client).await?, backend(&b.client).await?];
        let mut is_direct = first[0] != first[1];
        // The turns are uneven, so a pooler that goes round its servers shows too.
        for turn in [1, 0, 0, 1, 0] {
            is_direct &= backend(&[&a, &b][turn].client).await? == first[turn];
        }
        Ok::<_, Error>(is_direct)
    };
    let why = match timeout(PROBE_WITHIN, probe).await {
        Ok(Ok(true)) => return Ok(a),
        Ok(Ok(false)) => {
            "the URL leads to a pooler in transaction mode, such as PgBouncer, and Watchword's \
             connections keep settings, locks and LISTEN; connect to PostgreSQL directly, or \
             through a pool in session mode"
        }
        Ok(Err(error)) => return Err(error),
        Err(_) => {
            "two connections were not answered at once; if the URL leads to a pooler, its pool is full"
        }
    };
    Err(Error::Refused(why.into()))
}

/// A simple query, as a prepared one may not survive a pooler.
async fn backend(client: &Client) -> Result<Option<String>, Error> {
    let messages = client.simple_query("SELECT pg_catalog.pg_backend_pid()").await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    }))
}
