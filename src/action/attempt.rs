//! One attempt at one delivery, whatever the kind of action.

use std::time::Duration;

use tokio::time::Instant;
use watchword_engine::AlertEvent;

use super::connections::Connections;
use super::failure::{Cause, Failure, taken};
use super::message::Message;
use super::summary::Console;
use super::{Options, args, email, nats, slack, webhook};
use crate::definitions::action::template::Format;
use crate::definitions::action::{Action, Kind, Retry};
use crate::source::{HELD, Sources};
use crate::store::deliveries::{self, Item, State};
use crate::store::queue::{self, Claim, Exchange, LEASE, Lease, Outcome, Sign};
use crate::store::{Store, reason};

/// How soon an attempt that met a lock is made again.
const AFTER_A_LOCK: Duration = Duration::from_secs(2);
/// How many characters are kept of an error or a reply, and of a body.
const SHORT: usize = 1000;
const LONG: usize = 64 * 1024;

/// What attempts share: a client for each kind of action.
pub struct Runner {
    pub(super) connections: Connections,
    pub(super) http: webhook::Client,
    console: Console,
    mail: email::Trust,
    nats: nats::Clients,
}

impl Runner {
    pub fn new(database: &Store, sources: Sources, options: &Options) -> reqwest::Result<Self> {
        Ok(Self {
            connections: Connections::new(database, sources),
            http: webhook::Client::new(options)?,
            console: options.public_url.clone().unwrap_or_default(),
            mail: email::Trust::default(),
            nats: nats::Clients::default(),
        })
    }

    /// Runs the action and decides what becomes of the delivery. Its lease began after `asked_at`.
    pub async fn attempt(&self, mut claim: Claim, asked_at: Instant) -> Outcome {
        let started = Instant::now();
        let (id, items) = (claim.id.clone(), vec![std::mem::take(&mut claim.item)]);
        let mut message = Message {
            id,
            time: claim.time,
            items,
            count: claim.lease.digest_size,
            is_shown: false,
        };
        let mut exchange = Exchange { reached: claim.reached.take(), ..Exchange::default() };
        let action = Action::from_stored(&claim.definition);
        let action = action.map(|action| self.connections.sources.keyring().open(action));
        let result = match &action {
            Some(action) => self.run(action, (&claim, asked_at), &mut message, &mut exchange).await,
            None => Err("this agent cannot read the action; is it older than the others?"
                .to_owned()
                .into()),
        };
        let mut outcome = Outcome::delivered(&claim.lease, started.elapsed(), None);
        match result {
            Ok(()) => {
                outcome.args = match claim.lease.digest_size {
                    None => message.items.first().and_then(|it| it.hidden_args()),
                    Some(1) => message.shown().items.pop().map(|it| it.args),
                    Some(_) => None,
                };
                outcome.sign = Some(Sign::Up);
            }
            Err(failure) => {
                let retry = action.as_ref().map(|it| it.handling.retry.clone()).unwrap_or_default();
                outcome.fail(&claim, &failure, &retry, exchange.status);
                exchange.error = Some(failure.reason);
            }
        }
        for text in [&mut exchange.error, &mut exchange.reply].into_iter().flatten() {
            let masked =
                action.iter().fold(message.discreet(text), |text, it| it.mask_secrets(text));
            *text = storable_start(&masked, SHORT);
        }
        Outcome { exchange, ..outcome }
    }

    async fn run(
        &self,
        action: &Action,
        (claim, asked_at): (&Claim, Instant),
        message: &mut Message,
        exchange: &mut Exchange,
    ) -> Result<(), Failure> {
        let (connections, limit) = (&self.connections, action.handling.timeout);
        // It was of another kind when it was chosen.
        if !matches!(action.kind, Kind::Sql(_) | Kind::Query(_))
            && connections.sources.hold().is_on()
        {
            return Err(HELD.to_owned().into());
        }
        args::complete(connections, claim, message, limit).await?;
        self.check_sense(action, claim, message).await?;
        // Its templates are for digests, so what is invoked by hand is made to look like one.
        message.count = message.count.or(action.handling.digest.as_ref().map(|_| 1));
        let (message, id) = (&*message, claim.id.as_str());
        let mut body = |kind: &Kind| {
            let own = self.body(kind, message)?;
            exchange.sent = match (&own, claim.lease.digest_size.or(message.count)) {
                (None, None) => Some(String::new()),
                _ => {
                    let shown = message.shown();
                    let body =
                        self.body(kind, &shown).ok().map(|it| it.unwrap_or_else(|| shown.json()));
                    body.map(|body| storable_start(&body, LONG)).filter(|body| !body.is_empty())
                }
            };
            Ok::<_, Failure>(own.unwrap_or_else(|| message.json()))
        };
        let check_lease = || self.check_lease(&claim.lease, asked_at);
        let post = match &action.kind {
            // These record their own success, so the agent's record of it changes nothing.
            Kind::Query(query) => return query.run(connections, claim, message, limit).await,
            Kind::Sql(sql) => return sql.run(connections, claim, message, limit).await,
            kind @ Kind::Email(email) => {
                body(kind)?;
                check_lease().await?;
                return email.send(&self.mail, message, limit, exchange).await;
            }
            kind @ Kind::Nats(nats) => {
                let body = body(kind)?;
                check_lease().await?;
                return nats.send(&self.nats, (id, body), limit).await;
            }
            kind @ Kind::Webhook(webhook) => webhook.post(&self.http, id, body(kind)?)?,
            kind @ Kind::Slack(slack) => {
                self.http.post_to(&slack.url, id, body(kind)?)?.for_a_service()
            }
            kind @ Kind::PagerDuty(pagerduty) => {
                self.http.post_to(&pagerduty.url, id, body(kind)?)?.for_a_service()
            }
            kind @ Kind::Alertmanager(alertmanager) => {
                let body = body(kind)?;
                super::alertmanager::remember(
                    connections,
                    &claim.lease.action,
                    message,
                    &self.console,
                )
                .await?;
                alertmanager.post(&self.http, id, body)?
            }
        };
        check_lease().await?;
        self.http.send(post, limit, exchange).await
    }

    /// The last step before sending. While this agent stood still, another may have sent the delivery
    /// and the next in its lane, such as the end of its alert.
    async fn check_lease(&self, lease: &Lease, asked_at: Instant) -> Result<(), Failure> {
        if asked_at.elapsed() < LEASE / 2 {
            return Ok(());
        }
        let _turn = self.connections.turn(&lease.action).await;
        match queue::is_held(&self.connections.pool, lease).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(taken()),
            Err(error) => Err(Cause::Passing.because()(reason(&error))),
        }
    }

    /// Refuses what has been overtaken since the delivery was made.
    async fn check_sense(
        &self,
        action: &Action,
        claim: &Claim,
        message: &Message,
    ) -> Result<(), Failure> {
        if message.count.is_some() {
            return action.fits_digests().map_err(|why| {
                Cause::Final.because()(format!(
                    "it is a digest, which the action no longer takes: {why}"
                ))
            });
        }
        let follows = matches!(action.kind, Kind::PagerDuty(_) | Kind::Alertmanager(_));
        let item = message.items.first().filter(|it| follows && !it.about().acknowledges);
        if let Some(alert) =
            item.and_then(Item::alert).filter(|it| it.event != AlertEvent::Resolved)
        {
            let _turn = self.connections.turn(&claim.lease.action).await;
            if deliveries::would_reopen(&self.connections.pool, claim.lease.seq, &alert.id).await? {
                let why = "its alert has resolved, and nothing would end it again; discard it";
                return Err(Cause::Final.because()(why.into()));
            }
        }
        Ok(())
    }

    /// `None` is the default body.
    fn body(&self, kind: &Kind, message: &Message) -> Result<Option<String>, Failure> {
        let render = |body: &Option<String>, format| {
            body.as_ref().map(|body| message.render("body", body, format)).transpose()
        };
        Ok(Some(match kind {
            Kind::Webhook(webhook) if webhook.body.is_some() => {
                return render(&webhook.body, webhook.format()?);
            }
            Kind::Nats(nats) => return render(&nats.body, Format::Json),
            Kind::Webhook(_) | Kind::Sql(_) | Kind::Query(_) => return Ok(None),
            Kind::Email(email) => format!("Subject: {}", email.texts(message)?.join("\n\n")),
            Kind::Slack(_) => slack::body(message, &self.console),
            Kind::PagerDuty(pagerduty) => pagerduty.body(message, &self.console)?,
            Kind::Alertmanager(alertmanager) => alertmanager.body(message, &self.console),
        }))
    }
}

impl Outcome {
    fn fail(&mut self, claim: &Claim, failure: &Failure, retry: &Retry, status: Option<u16>) {
        // An argument or a query may turn out to need another source.
        let cause = if failure.reason.contains(HELD) { Cause::Passing } else { failure.cause };
        let (failures, asked) = (claim.failures + 1, failure.retry_after);
        let is_down = cause == Cause::Unreachable || cause == Cause::Receiver && claim.is_down;
        let while_down = retry.delay_while_down(failures).filter(|_| is_down && asked.is_none());
        let has_waited =
            (claim.is_down || while_down.is_some()) && claim.age >= retry.patience().as_secs_f64();
        let delay = match cause {
            Cause::Passing => Some(AFTER_A_LOCK),
            Cause::Final | Cause::Gone => None,
            _ if is_down && has_waited => None,
            _ => while_down.or_else(|| retry.delay(failures, asked, rand::random())),
        };
        self.is_failure = cause != Cause::Passing && while_down.is_none();
        self.state = if delay.is_some() { State::Pending } else { State::Dead };
        self.delay = delay.unwrap_or_default();
        self.sign = match cause {
            Cause::Gone => Some(Sign::Gone),
            Cause::Unreachable | Cause::Receiver => Some(Sign::Failing(
                retry.trouble(asked.filter(|_| matches!(status, Some(429 | 503)))),
            )),
            Cause::Delivery | Cause::Final | Cause::Passing => status.map(|_| Sign::Up),
        };
        let (delivery, action) = (&claim.id, &claim.lease.action);
        if self.state == State::Dead {
            tracing::warn!(delivery, action, status, "a delivery is dead");
        } else if claim.failures == 0 && self.is_failure {
            tracing::info!(
                delivery,
                action,
                status,
                "a delivery failed and will be retried; /v1/deliveries says why"
            );
        }
    }
}

/// PostgreSQL would refuse a NUL, and with it every outcome recorded alongside.
fn storable_start(text: &str, length: usize) -> String {
    text.chars().filter(|c| *c != '\0').take(length).collect()
}
