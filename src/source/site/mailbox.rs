//! A part's dispatches in JetStream.
//!
//! Their numbers, and not the stream's, say what has been taken: a broker that crashes with an
//! empty stream may number it from 1 again. So nothing is purged, or given up for lost, on the word
//! of a number that was read earlier.

use std::collections::VecDeque;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{RawMessageErrorKind, Stream};

use super::dispatch::PLACE;
use super::{Site, broken};
use crate::postgres::Error;
use crate::source::{PATIENCE, SitePosition, within};

pub(super) struct Mailbox {
    stream: Stream,
    subject: String,
    /// The stream's number to look from.
    next: u64,
    /// The life and number of each dispatch that is still in the stream, with the stream's number.
    read: VecDeque<(String, i64, u64)>,
    /// The number of the last fragment of the dispatch that is being gathered, and its bytes so far.
    gathered: Option<(i64, Vec<u8>)>,
}

pub(super) enum Mail {
    /// A whole dispatch, with the number of its last fragment.
    Dispatch(i64, Vec<u8>),
    /// The next dispatch that there is follows this number of this life.
    Gap(String, i64),
}

impl Mailbox {
    pub async fn open(site: &Site, part: &str) -> Result<Mailbox, Error> {
        let (stream, subject) = (site.stream().await?, site.subject(&format!("sent.{part}")));
        Ok(Mailbox { stream, subject, next: 1, read: VecDeque::new(), gathered: None })
    }

    /// What the stream has next after `position`, if anything.
    pub async fn next(
        &mut self,
        name: &str,
        position: &SitePosition,
    ) -> Result<Option<Mail>, Error> {
        let mut is_from_start = self.next == 1;
        while let Some(message) = within(name, PATIENCE, self.first_from(self.next)).await? {
            self.next = message.sequence + 1;
            let Some((life, first, number, more)) = place(&message) else { continue };
            self.read.push_back((life.clone(), number, message.sequence));
            let last = self.gathered.as_ref().map_or(position.n, |(last, _)| *last);
            if (&life, number) <= (&position.life, last) {
                continue;
            }
            if life > position.life || number > last + 1 {
                if !std::mem::replace(&mut is_from_start, true) {
                    self.rewind();
                } else if number == first {
                    (self.next, self.gathered) = (message.sequence, None);
                    return Ok(Some(Mail::Gap(life, number - 1)));
                }
                continue;
            }
            let (_, mut bytes) = self.gathered.take().unwrap_or_default();
            bytes.extend_from_slice(&message.payload);
            match more {
                true => self.gathered = Some((number, bytes)),
                false => return Ok(Some(Mail::Dispatch(number, bytes))),
            }
        }
        Ok(None)
    }

    /// Looks from the start of the stream again.
    pub fn rewind(&mut self) {
        (self.next, self.gathered) = (1, None);
        self.read.clear();
    }

    /// The first of the part's messages from a number of the stream on.
    async fn first_from(&self, sequence: u64) -> Result<Option<StreamMessage>, Error> {
        match self.stream.get_first_raw_message_by_subject(&self.subject, sequence).await {
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            other => other.map(Some).map_err(|error| broken("JetStream", error)),
        }
    }

    /// Fails if the broker has lost the stream, whose numbers have then begun again.
    pub async fn check(&self, site: &Site) -> Result<(), Error> {
        match site.stream().await?.cached_info().created == self.stream.cached_info().created {
            true => Ok(()),
            false => Err(broken("JetStream", "the site's stream was made anew")),
        }
    }

    /// Removes what has been committed.
    pub async fn purge(&mut self, site: &Site, committed: &SitePosition) -> Result<(), Error> {
        self.check(site).await?;
        let (mut through, committed) = (None, (&committed.life, committed.n));
        while let Some(read) = self.read.pop_front_if(|read| (&read.0, read.1) <= committed) {
            through = Some(read);
        }
        let Some((life, number, through)) = through else { return Ok(()) };
        let found = self.first_from(through).await?.filter(|message| message.sequence == through);
        if found.as_ref().and_then(place).is_none_or(|place| (place.0, place.2) != (life, number)) {
            self.rewind();
            return Ok(());
        }
        let purge = self.stream.purge().filter(&self.subject).sequence(through + 1);
        purge.await.map(drop).map_err(|error| broken("JetStream", error))
    }
}

/// See [`PLACE`].
fn place(message: &StreamMessage) -> Option<(String, i64, i64, bool)> {
    serde_json::from_str(message.headers.get(PLACE)?.as_str()).ok()
}
