//! One attempt at one delivery, whatever the kind of action.

use std::time::{Duration, Instant};

use super::connections::Connections;
use super::message::{Failure, Message};
use super::{Options, args, email, nats, webhook};
use crate::definitions::action::{Action, Kind, Retry};
use crate::source::{HELD, Sources};
use crate::store::Store;
use crate::store::deliveries::State;
use crate::store::queue::{Claim, Outcome};

/// How soon an attempt that met a lock is made again.
const AFTER_A_LOCK: Duration = Duration::from_secs(2);

/// What attempts share: a client for each kind of action.
pub struct Runner {
    connections: Connections,
    http: webhook::Client,
    mail: email::Trust,
    nats: nats::Clients,
}

impl Runner {
    pub fn new(database: &Store, sources: Sources, options: &Options) -> reqwest::Result<Self> {
        Ok(Self {
            connections: Connections::new(database, sources),
            http: webhook::Client::new(options)?,
            mail: email::Trust::default(),
            nats: nats::Clients::default(),
        })
    }

    /// Runs the action and decides what becomes of the delivery.
    pub async fn attempt(&self, claim: Claim) -> Outcome {
        let started = Instant::now();
        let (result, retry) = match Action::from_stored(&claim.definition) {
            Some(action) => {
                let action = self.connections.sources.keyring().open(action);
                (self.run(&action, &claim).await, action.handling.retry)
            }
            None => {
                let reason = "this agent cannot read the action; is it older than the others?";
                (Err(reason.to_owned().into()), Retry::default())
            }
        };
        // An argument or a query may turn out to need another source.
        let is_passing = |failure: &Failure| failure.is_passing || failure.reason.contains(HELD);
        let is_failure = result.as_ref().is_err_and(|failure| !is_passing(failure));
        let (state, delay, status, error) = match result {
            Ok(status) => (State::Delivered, None, status, None),
            Err(failure) => {
                let delay = retry
                    .delay(claim.failures + 1, failure.retry_after, rand::random())
                    .filter(|_| !failure.is_final);
                let delay = if is_failure { delay } else { Some(AFTER_A_LOCK) };
                let state = if delay.is_some() { State::Pending } else { State::Dead };
                let (delivery, action, status) = (&claim.id, &claim.action, failure.status);
                if state == State::Dead {
                    tracing::warn!(delivery, action, status, "a delivery is dead");
                } else if claim.failures == 0 && is_failure {
                    tracing::info!(
                        delivery,
                        action,
                        status,
                        "a delivery failed and will be retried; /v1/deliveries says why"
                    );
                }
                // PostgreSQL would refuse a NUL, and with it every outcome recorded alongside.
                let reason = args::discreet(&claim, &failure.reason);
                let reason = reason.chars().filter(|c| *c != '\0').take(1000).collect();
                (state, delay, status, Some(reason))
            }
        };
        let (delay, duration) = (delay.unwrap_or_default(), started.elapsed());
        Outcome { lease: claim.lease, state, delay, duration, status, error, is_failure }
    }

    async fn run(&self, action: &Action, claim: &Claim) -> Result<Option<u16>, Failure> {
        let (connections, limit) = (&self.connections, action.handling.timeout);
        let stays = matches!(action.kind, Kind::Sql(_) | Kind::Query(_));
        // It was of another kind when it was chosen.
        if !stays && connections.sources.hold().is_on() {
            return Err(HELD.to_owned().into());
        }
        let args = args::complete(connections, claim, limit).await?;
        let Claim { id, time, firing, .. } = claim;
        let message = Message { id, time: *time, firing: firing.as_deref(), args: &args };
        match &action.kind {
            Kind::Webhook(webhook) => webhook.send(&self.http, &message, limit).await.map(Some),
            Kind::Email(email) => email.send(&self.mail, &message, limit).await.map(Some),
            Kind::Nats(nats) => nats.send(&self.nats, &message, limit).await.map(|()| None),
            // These record their own success, so the agent's record of it changes nothing.
            Kind::Query(query) => query.run(connections, claim, &args, limit).await.map(|()| None),
            Kind::Sql(sql) => sql.run(connections, claim, &args, limit).await.map(|()| None),
        }
    }
}
