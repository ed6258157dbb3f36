//! What a parent asks of a site, and how an answer of any size comes back.

use std::time::Duration;

use async_nats::{HeaderMap, StatusCode, Subject};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use watchword_engine::Time;
use watchword_engine::compile::{Relaxed, Sends, SourceQuestion, TableName};
use watchword_engine::row::Table;

use super::{FRAGMENT, Site, broken};
use crate::postgres::Error;
use crate::task::boxed;
use watchword_engine::detect::Recent;

const MORE: &str = "Watchword-More";

/// A request. Sites and parents are upgraded one at a time, so variants and fields are only added.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ask {
    Installation,
    Clock,
    Describe {
        names: Vec<TableName>,
        only_rows: bool,
    },
    /// Here and in `Compute`, the query has had its turn at the parent. Version 0.1.0 sends no limit.
    Type {
        sql: String,
        limit: Option<Duration>,
    },
    Compute {
        sql: String,
        input: String,
        zone: String,
        limit: Option<Duration>,
    },
    Scan {
        table: Box<Table>,
        recent: Option<Recent>,
    },
    Columns {
        source: Option<String>,
        sql: String,
    },
    Rows {
        source: Option<String>,
        sql: String,
        limit: Duration,
        #[serde(default)]
        zone: Option<String>,
    },
    /// Gives the part's life.
    Install(Install),
    Remove {
        part: String,
        /// As for an [`Install`].
        replaces: Option<String>,
    },
    /// Gives the text of each part whose id starts so.
    Parts {
        parent: String,
    },
    /// Gives the part's life and the number of its last dispatch, if the site has it.
    Sent {
        part: String,
    },
    Facts(SourceQuestion),
    /// Gives a tag that every `Install` of the part changes.
    Version {
        part: String,
    },
}

/// A part for a site to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Install {
    pub part: String,
    pub sends: Sends,
    pub text: String,
    /// For the firings of a whole rule.
    pub terms: Vec<Relaxed>,
    /// The site is busy unless this is still the answer to [`Ask::Version`].
    pub replaces: Option<String>,
}

impl Site {
    /// Settles which installation is spoken to: the one so far if it answers, or else any of this name.
    pub async fn identify(&mut self) -> Result<String, Error> {
        let found: String = match self.ask(&Ask::Installation).await {
            Ok(found) => found,
            Err(_) => self.clone().of(None).ask(&Ask::Installation).await?,
        };
        Ok(self.installation.insert(found).clone())
    }

    pub async fn clock(&self) -> Result<Time, Error> {
        self.ask(&Ask::Clock).await
    }

    /// The caller limits the time.
    pub async fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> Result<T, Error> {
        serde_json::from_slice(&self.exchange(ask).await?)
            .map_err(|_| broken("the site's answer", "it cannot be read"))?
    }

    #[boxed]
    async fn exchange(&self, ask: &Ask) -> Result<Vec<u8>, Error> {
        self.check()?;
        let request = serde_json::to_vec(ask).map_err(|error| broken("a request", error))?;
        if request.len() > self.client.server_info().max_payload {
            // As a fault of the statement, so that a batch of events is halved.
            let message = "the request is larger than the NATS server's max_payload".into();
            return Err(Error::Statement { code: "54000".into(), message, hint: None });
        }
        let inbox = self.client.new_inbox();
        let mut fragments =
            self.client.subscribe(inbox.clone()).await.map_err(|e| broken("NATS", e))?;
        let subject = self.installation.as_ref().map_or("ask".into(), |id| format!("ask.{id}"));
        let sent = self.client.publish_with_reply(self.subject(&subject), inbox, request.into());
        sent.await.map_err(|error| broken("NATS", error))?;
        let mut answer = Vec::new();
        while let Some(fragment) = fragments.next().await {
            if fragment.status == Some(StatusCode::NO_RESPONDERS) {
                let known = " and the database that it was registered with";
                let known = if self.installation.is_some() { known } else { "" };
                let why =
                    format!("no Watchword with `--site {}`{known} is connected to NATS", self.name);
                return Err(Error::Connection(why));
            }
            answer.extend_from_slice(&fragment.payload);
            if fragment.headers.is_none_or(|headers| headers.get(MORE).is_none()) {
                break;
            }
        }
        Ok(answer)
    }

    pub async fn reply(&self, to: Subject, answer: Bytes) {
        for start in (0..answer.len()).step_by(FRAGMENT) {
            let (end, mut headers) = (answer.len().min(start + FRAGMENT), HeaderMap::new());
            if end < answer.len() {
                headers.insert(MORE, "yes");
            }
            // If this fails, the parent's time runs out.
            let fragment = answer.slice(start..end);
            let _ = self.client.publish_with_headers(to.clone(), headers, fragment).await;
        }
    }
}
