//! One transaction on a stream: move its order on, then store all that follows from that.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;
use watchword_engine::align::{Aligner, Delivered, Id, Output, Receipt};

use super::{Error, Message, Posted};
use crate::definitions::stream::Settings;
use crate::failpoint::failpoint;
use crate::postgres::{PgPool, PgTransaction};
use crate::store::deliveries::{self, Call};
use crate::store::streams::listings::{self, Placed};
use crate::store::streams::{self, Gap, StoredStream};

/// A relayed list ends with the message that reaches this size, to fit the next stream's limit.
const RELAYED_BYTES: usize = 512 << 10;

pub(super) struct Turn {
    tx: PgTransaction,
    stream: StoredStream,
    settings: Settings,
    aligner: Aligner,
    now: DateTime<Utc>,
    /// Messages that are not in the table of those that wait, with their times of arrival.
    in_hand: BTreeMap<Id, (Message, DateTime<Utc>)>,
    output: Vec<Output>,
    gaps: Vec<Gap>,
    posted: Posted,
}

/// A stream's settings and its order.
pub fn read(stream: &StoredStream) -> Result<(Settings, Aligner), Error> {
    Ok((serde_json::from_str(&stream.settings)?, serde_json::from_str(&stream.aligner)?))
}

impl Turn {
    pub async fn begin(pool: &PgPool, name: &str) -> Result<Self, Error> {
        let mut tx = pool.begin().await?;
        let (stream, now) =
            streams::lock(&mut tx, name).await?.ok_or_else(|| Error::Missing(name.into()))?;
        let (settings, aligner) = read(&stream)?;
        let (in_hand, output, gaps, posted) = Default::default();
        Ok(Self { tx, stream, settings, aligner, now, in_hand, output, gaps, posted })
    }

    pub fn max_wait(&self) -> Duration {
        self.settings.max_wait.duration()
    }

    pub fn offer(&mut self, messages: Vec<Message>) -> Result<(), Error> {
        let Settings { max_waiting, max_sources, .. } = self.settings;
        if self.aligner.sources() + messages.len() > max_sources {
            self.aligner.forget((self.now - self.settings.keep.duration()).timestamp_micros());
        }
        let (backlog, sources) = (self.aligner.backlog(), self.aligner.sources());
        for message in messages {
            let (id, now) = (message.id(), self.now.timestamp_micros());
            match self.aligner.offer(&id, message.kind, &message.history(), now, &mut self.output) {
                Receipt::Accepted => {
                    self.posted.accepted += 1;
                    self.in_hand.insert(id, (message, self.now));
                }
                Receipt::Repeated => self.posted.repeated += 1,
                Receipt::Late => {
                    self.note("late", &id, id.seq, "came after its place was given up".into());
                    self.posted.late.push(id.into());
                }
            }
            if self.aligner.sources() > max_sources.max(sources) {
                return Err(Error::TooManySources(max_sources));
            }
        }
        // Only at the end, so that a full stream still takes what it is waiting for.
        match self.aligner.backlog() > max_waiting.max(backlog) {
            true => Err(Error::Full(max_waiting)),
            false => Ok(()),
        }
    }

    pub fn give_up(&mut self) {
        self.aligner.give_up((self.now - self.max_wait()).timestamp_micros(), &mut self.output);
    }

    pub async fn commit(mut self) -> Result<Posted, Error> {
        self.fetch_waiting().await?;
        let relayed = self.store_output().await?;
        let Self { mut tx, stream, aligner, settings, now, in_hand, gaps, posted, .. } = self;
        let name = &stream.name;
        if !in_hand.is_empty() {
            let waiting: Vec<_> = in_hand.into_values().map(|(message, _)| message).collect();
            streams::add_waiting(&mut tx, name, &serde_json::to_value(waiting)?, now).await?;
        }
        if !gaps.is_empty() {
            tracing::warn!(stream = name, count = gaps.len(), "a stream went on without messages");
            streams::add_gaps(&mut tx, name, &gaps).await?;
        }
        let since = aligner.waiting_since().and_then(DateTime::from_timestamp_micros);
        let due_at = since.map(|since| since + settings.max_wait.duration());
        let order = serde_json::to_string(&aligner)?;
        streams::advance(&mut tx, name, &order, due_at, posted.delivered).await?;
        if let Some(action) = settings.relay {
            for list in lists(relayed) {
                let mut call = Call::new(action.clone(), vec![list]);
                call.about.hides_all = true;
                deliveries::invoke(&mut tx, &call, Some(name.as_bytes())).await?;
            }
        }
        failpoint!("stream.before_commit");
        tx.commit().await?;
        failpoint!("stream.after_commit");
        Ok(Posted { waiting: aligner.waiting(), ..posted })
    }

    /// Takes in hand the stored messages whose turn has come.
    async fn fetch_waiting(&mut self) -> Result<(), Error> {
        let stored = self.output.iter().filter_map(|output| match output {
            Output::Delivered(Delivered { id, .. }) if !self.in_hand.contains_key(id) => {
                Some((id.source.as_str(), id.seq))
            }
            _ => None,
        });
        let (sources, seqs): (Vec<_>, Vec<_>) = stored.unzip();
        if seqs.is_empty() {
            return Ok(());
        }
        let taken = streams::take_waiting(&mut self.tx, &self.stream.name, &sources, &seqs).await?;
        for (text, arrived_at) in taken {
            let message: Message = serde_json::from_str(&text)?;
            self.in_hand.insert(message.id(), (message, arrived_at));
        }
        Ok(())
    }

    /// Writes messages and slots in the order that rules must see. Gives the messages to relay.
    async fn store_output(&mut self) -> Result<Vec<Value>, Error> {
        let (name, mut placed, mut relayed) = (self.stream.name.clone(), Vec::new(), Vec::new());
        for output in take(&mut self.output) {
            match output {
                Output::Delivered(delivered) => {
                    let (message, arrived_at) =
                        self.in_hand.remove(&delivered.id).ok_or(sqlx::Error::RowNotFound)?;
                    if self.settings.relay.is_some() {
                        relayed.push(serde_json::to_value(next_hop(&message, &delivered))?);
                    }
                    placed.push(self.place(delivered, message, arrived_at));
                }
                Output::Closed(slot) => {
                    listings::add_messages(&mut self.tx, &name, &take(&mut placed)).await?;
                    listings::add_slot(&mut self.tx, &name, &slot).await?;
                }
                Output::Gap { from, to } => {
                    let why = format!("did not come within {}", self.settings.max_wait);
                    self.note("missing", &from, to, why);
                }
            }
        }
        listings::add_messages(&mut self.tx, &name, &placed).await?;
        Ok(relayed)
    }

    fn place(
        &mut self,
        delivered: Delivered,
        message: Message,
        arrived_at: DateTime<Utc>,
    ) -> Placed {
        let Delivered { id: Id { source, seq }, slot, unmet, .. } = delivered;
        for id in unmet {
            let why =
                format!("is in the history of {source} {seq}, which was delivered without it");
            self.note("history", &id, id.seq, why);
        }
        self.posted.delivered += 1;
        let closeness = message.location.and_then(|at| self.settings.closeness(at, message.hops()));
        let age = || TimeDelta::microseconds((closeness.unwrap_or(0.0) * 1e6) as i64);
        Placed {
            position: self.stream.delivered + self.posted.delivered as i64,
            source,
            seq,
            kind: message.kind,
            slot,
            closeness,
            hops: message.hops().into(),
            arrived_at,
            occurred_at: self.settings.is_timed().then(|| arrived_at - age()),
            data: message.data,
        }
    }

    fn note(&mut self, kind: &str, Id { source, seq }: &Id, last: i64, why: String) {
        let to = if last == *seq { String::new() } else { format!(" to {last}") };
        let message = format!("{source} {seq}{to} {why}");
        let (kind, source) = (kind.into(), source.clone());
        self.gaps.push(Gap { n: 0, at: self.now, kind, source, first: *seq, last, message });
    }
}

fn next_hop(message: &Message, delivered: &Delivered) -> Message {
    let history = delivered.history(&message.history()).into_iter().map(Into::into).collect();
    let hops = message.hops().saturating_add(1);
    Message { history: Some(history), hops: Some(hops), ..message.clone() }
}

fn lists(messages: Vec<Value>) -> Vec<Value> {
    let (mut lists, mut list, mut bytes) = (Vec::new(), Vec::new(), 0);
    for message in messages {
        bytes += message.to_string().len();
        list.push(message);
        if bytes >= RELAYED_BYTES {
            lists.push(take(&mut list));
            bytes = 0;
        }
    }
    lists.into_iter().chain([list]).filter(|list| !list.is_empty()).map(Value::Array).collect()
}
