//! The feed of a site's part: dispatches from JetStream, and beats that say how far they reach.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Instant;

use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{RawMessageErrorKind, Stream};
use futures_util::{FutureExt, StreamExt};

use super::POLL;
use super::feed::{Clock, Reader};
use super::lane::{Item, Piece, What};
use super::results;
use crate::source::database::Error;
use crate::source::site::dispatch::{Beat, Dispatch, FORMAT, PLACE, Sent};
use crate::source::site::{Ask, Site, broken};
use crate::source::{Open, PATIENCE, within};
use crate::store::merges::Position;

/// A part's dispatches in the stream. Their numbers, and not the stream's, say what has been taken:
/// a broker that crashes with an empty stream may number it from 1 again. So nothing is purged, or
/// given up for lost, on the word of a number that was read earlier.
struct Mailbox {
    stream: Stream,
    subject: String,
    /// The stream's number to look from.
    next: u64,
    /// The life and number of each dispatch that is still in the stream, with the stream's number.
    read: VecDeque<(String, i64, u64)>,
    /// The number of the last piece of the dispatch that is being gathered, and its bytes so far.
    gathered: Option<(i64, Vec<u8>)>,
}

pub(super) async fn read(
    reader: &mut Reader,
    open: &Open,
    position: &mut Position,
) -> Result<Infallible, Error> {
    let Position::Site { part, .. } = position.clone() else { return Err(super::misplaced()) };
    let (name, site) = (&open.name, open.site()?);
    let beats = site.client.subscribe(site.subject(&format!("beat.{part}"))).await;
    let mut beats = beats.map_err(|error| broken("NATS", error))?;
    let mut mailbox = Mailbox {
        stream: within(name, PATIENCE, site.stream()).await?,
        subject: site.subject(&format!("sent.{part}")),
        next: 1,
        read: VecDeque::new(),
        gathered: None,
    };
    let (mut checked_at, mut beat) = (None::<Instant>, None::<Beat>);
    loop {
        let clock = reader.measure(open).await?;
        if checked_at.is_none_or(|at| at.elapsed() > POLL) {
            let committed = reader.outlet.wishes.borrow().committed.clone();
            within(name, PATIENCE, check(site, position)).await?;
            within(name, PATIENCE, mailbox.purge(site, &committed)).await?;
            checked_at = Some(Instant::now());
        }
        mailbox.empty(reader, (name, &clock), position).await?;
        if let (Some(beat), Position::Site { life, n, .. }) = (&beat, &*position)
            && (&beat.life, beat.sent) > (life, *n)
        {
            mailbox.rewind();
            mailbox.empty(reader, (name, &clock), position).await?;
        }
        if let (Some(beat), Position::Site { life, n, skip, .. }) = (beat.take(), &mut *position)
            && beat.life >= *life
        {
            // A beat follows what it counts, so that is not going to come.
            if beat.life > *life || beat.sent > *n {
                within(name, PATIENCE, mailbox.check(site)).await?;
                let message = loss(name, beat.life > *life);
                (*life, *n, *skip, mailbox.gathered) = (beat.life, beat.sent, 0, None);
                reader.outlet.report(message, position.clone()).await;
            }
            let mut piece = clock.reached(beat.until);
            piece.error += beat.error;
            piece.trouble =
                beat.trouble.map(|why| (format!("at the site {name}, {why}"), Instant::now()));
            reader.outlet.send(Piece { standing: Some(beat.standing), ..piece }).await;
        }
        let hurry = async {
            reader.outlet.wanted().await;
            let _ = site.client.publish(site.subject(&format!("hurry.{part}")), "".into()).await;
            tokio::time::sleep(POLL).await;
        };
        let mut newest = tokio::select! {
            message = beats.next() => message,
            () = hurry => None,
        };
        while let Some(Some(message)) = beats.next().now_or_never() {
            newest = Some(message);
        }
        beat = newest.and_then(|message| serde_json::from_slice(&message.payload).ok());
    }
}

/// See [`PLACE`].
fn place(message: &StreamMessage) -> Option<(String, i64, i64, bool)> {
    serde_json::from_str(message.headers.get(PLACE)?.as_str()).ok()
}

fn loss(site: &str, is_afresh: bool) -> String {
    match is_afresh {
        true => format!(
            "the site {site} has started its part of the rule afresh, and may have missed changes"
        ),
        false => format!("the broker has lost results of the site {site}"),
    }
}

/// A site that was restored would number new dispatches like ones that were taken.
async fn check(site: &Site, position: &Position) -> Result<(), Error> {
    let Position::Site { part, life, n, .. } = position else { return Ok(()) };
    match site.ask::<Option<(String, i64)>>(&Ask::Sent { part: part.clone() }).await? {
        Some((own, sent)) if own > *life || own == *life && sent >= *n => Ok(()),
        _ => {
            site.ask::<()>(&Ask::Remove { part: part.clone() }).await?;
            Err(Error::Connection(
                "it has lost its part of the rule, which is being installed again".into(),
            ))
        }
    }
}

impl Mailbox {
    /// Hands on every dispatch that the stream has now.
    async fn empty(
        &mut self,
        reader: &mut Reader,
        (site, clock): (&str, &Clock),
        position: &mut Position,
    ) -> Result<(), Error> {
        let mut is_from_start = self.next == 1;
        loop {
            let found = self.first_from(self.next);
            let Some(message) = within(site, PATIENCE, found).await? else { return Ok(()) };
            self.next = message.sequence + 1;
            let Some((own, first, number, more)) = place(&message) else { continue };
            self.read.push_back((own.clone(), number, message.sequence));
            let Position::Site { life, n, skip, .. } = position else { return Ok(()) };
            let last = self.gathered.as_ref().map_or(*n, |(last, _)| *last);
            if (&own, number) <= (&*life, last) {
                continue;
            }
            if own > *life || number > last + 1 {
                if !std::mem::replace(&mut is_from_start, true) {
                    self.rewind();
                    continue;
                }
                if number != first {
                    continue;
                }
                let message = loss(site, own > *life);
                (*life, *n, *skip, self.gathered) = (own, number - 1, 0, None);
                reader.outlet.report(message, position.clone()).await;
            }
            let (_, mut bytes) = self.gathered.take().unwrap_or_default();
            bytes.extend_from_slice(&message.payload);
            if more {
                self.gathered = Some((number, bytes));
                continue;
            }
            let piece = piece(reader, (site, clock), &bytes, number, position)?;
            reader.outlet.send(piece).await;
        }
    }

    fn rewind(&mut self) {
        self.next = 1;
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
    async fn check(&self, site: &Site) -> Result<(), Error> {
        match site.stream().await?.cached_info().created == self.stream.cached_info().created {
            true => Ok(()),
            false => Err(broken("JetStream", "the site's stream was made anew")),
        }
    }

    /// Removes what has been committed.
    async fn purge(&mut self, site: &Site, committed: &Position) -> Result<(), Error> {
        let Position::Site { life, n, .. } = committed else { return Ok(()) };
        self.check(site).await?;
        let mut through = None;
        while let Some(read) = self.read.pop_front_if(|read| (&read.0, read.1) <= (life, *n)) {
            through = Some(read);
        }
        let Some((life, number, through)) = through else { return Ok(()) };
        let found = self.first_from(through).await?.filter(|message| message.sequence == through);
        if found.as_ref().and_then(place).is_none_or(|own| (own.0, own.2) != (life, number)) {
            self.rewind();
            return Ok(());
        }
        let purge = self.stream.purge().filter(&self.subject).sequence(through + 1);
        purge.await.map(drop).map_err(|error| broken("JetStream", error))
    }
}

/// A dispatch in our names and times. `position` moves past it.
fn piece(
    reader: &Reader,
    (site, clock): (&str, &Clock),
    bytes: &[u8],
    number: i64,
    position: &mut Position,
) -> Result<Piece, Error> {
    let unreadable = || {
        Error::Refused(format!(
            "the site {site} sends what this Watchword cannot read; upgrade this one"
        ))
    };
    let dispatch =
        serde_json::from_slice::<Dispatch>(bytes).ok().filter(|own| own.format <= FORMAT);
    let Dispatch { layouts, results, .. } = dispatch.ok_or_else(unreadable)?;
    let (partly, mut items, mut time) = (position.clone(), VecDeque::new(), reader.outlet.floor());
    let Position::Site { n, skip, .. } = position else { return Err(super::misplaced()) };
    for (sent, mark) in results.into_iter().zip(1..).filter(|(_, mark)| mark > skip) {
        let what = match sent {
            Sent::Change(change) => {
                let mut change = change.into_change(&layouts).ok_or_else(unreadable)?;
                results::change_from(site, clock, &mut change);
                time = time.max(change.written + change.stamp.error);
                What::Change(change.into())
            }
            Sent::Firing(mut fired) => {
                let (at, stamp) = clock.convert(fired.at, Default::default());
                (fired.at, time) = (at, time.max(at + stamp.error));
                What::Fired(results::firing_from(site, clock, &reader.plans, fired))
            }
            Sent::Notice(noted) => What::Noted(results::notice_from(site, noted)),
        };
        items.push_back(Item { time, what, mark: Some(mark) });
    }
    (*n, *skip) = (number, 0);
    Ok(Piece { items, partly: Some(partly), end: Some(position.clone()), ..Piece::default() })
}
