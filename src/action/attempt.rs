//! One attempt at one delivery, whatever the kind of action.

use std::time::{Duration, Instant};

use chrono::{DateTime, SecondsFormat, Utc};

use super::connections::Connections;
use super::handling::Retry;
use super::{Action, Kind, Options, args, email, nats, webhook};
use crate::period::Period;
use crate::source::Sources;
use crate::store::Store;
use crate::store::deliveries::State;
use crate::store::queue::{Claim, Outcome};

/// What attempts share: a client for each kind of action.
pub struct Runner {
    connections: Connections,
    sources: Sources,
    http: webhook::Client,
    mail: email::Trust,
    nats: nats::Clients,
}

/// What an action is told. It is the same on every attempt.
pub struct Message<'a> {
    pub id: &'a str,
    pub time: DateTime<Utc>,
    firing: Option<&'a str>,
    args: &'a str,
}

/// Why an attempt failed.
pub struct Failure {
    /// May quote a row's values, so it is stored but not logged.
    pub reason: String,
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// Trying again is pointless.
    pub is_final: bool,
}

impl Failure {
    pub fn timed_out(limit: Period) -> Self {
        format!("timed out: no answer within {limit}").into()
    }
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, status: None, retry_after: None, is_final: false }
    }
}

impl Runner {
    pub fn new(database: &Store, sources: Sources, options: &Options) -> reqwest::Result<Self> {
        Ok(Self {
            connections: Connections::new(database),
            sources,
            http: webhook::Client::new(options)?,
            mail: email::Trust::default(),
            nats: nats::Clients::default(),
        })
    }

    /// Runs the action and decides what becomes of the delivery.
    pub async fn attempt(&self, claim: Claim) -> Outcome {
        let started = Instant::now();
        let (result, retry) = match Action::from_stored(&claim.definition) {
            Some(action) => (self.run(&action, &claim).await, action.handling.retry),
            None => {
                let reason = "this agent cannot read the action; is it older than the others?";
                (Err(reason.to_owned().into()), Retry::default())
            }
        };
        let (state, delay, status, error) = match result {
            Ok(status) => (State::Delivered, None, status, None),
            Err(failure) => {
                let delay = retry
                    .delay(claim.failures + 1, failure.retry_after, rand::random())
                    .filter(|_| !failure.is_final);
                let state = if delay.is_some() { State::Pending } else { State::Dead };
                let (delivery, action, status) = (&claim.id, &claim.action, failure.status);
                if state == State::Dead {
                    tracing::warn!(delivery, action, status, "a delivery is dead");
                } else if claim.failures == 0 {
                    tracing::info!(
                        delivery,
                        action,
                        status,
                        "a delivery failed and will be retried; /v1/deliveries says why"
                    );
                }
                // PostgreSQL would refuse a NUL, and with it every outcome recorded alongside.
                let reason = failure.reason.chars().filter(|c| *c != '\0').take(1000).collect();
                (state, delay, status, Some(reason))
            }
        };
        Outcome {
            lease: claim.lease,
            state,
            delay: delay.unwrap_or_default(),
            duration: started.elapsed(),
            status,
            error,
        }
    }

    async fn run(&self, action: &Action, claim: &Claim) -> Result<Option<u16>, Failure> {
        let limit = action.handling.timeout;
        let args = args::complete((&self.connections, &self.sources), claim, limit).await?;
        let message = Message {
            id: &claim.id,
            time: claim.time,
            firing: claim.firing.as_deref(),
            args: &args,
        };
        match &action.kind {
            Kind::Webhook(webhook) => webhook.send(&self.http, &message, limit).await.map(Some),
            Kind::Email(email) => email.send(&self.mail, &message, limit).await.map(Some),
            Kind::Nats(nats) => nats.send(&self.nats, &message, limit).await.map(|()| None),
            // These record their own success, so the agent's record of it changes nothing.
            Kind::Query(query) => query
                .run((&self.connections, &self.sources), claim, &args, limit)
                .await
                .map(|()| None),
            Kind::Sql(sql) => Ok(sql
                .run((&self.connections, &self.sources), claim, &args, limit)
                .await
                .map(|()| None)?),
        }
    }
}

impl Message<'_> {
    /// The default body. The firing's JSON is spliced in, as parsing it could fail or change it.
    pub fn json(&self) -> String {
        let kind = if self.firing.is_some() { "firing" } else { "invocation" };
        let time = self.time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let object = self.firing.unwrap_or("{}").trim();
        let members =
            object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or("").trim();
        let comma = if members.is_empty() { "" } else { "," };
        let args = self.args;
        format!(
            r#"{{"type":"watchword.{kind}","timestamp":"{time}","data":{{{members}{comma}"args":{args}}}}}"#
        )
    }
}
