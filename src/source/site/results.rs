//! A site's part of a rule as a source: its dispatches, and the beats that say how far they reach.

use std::time::{Duration, Instant};

use async_nats::Subscriber;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout;
use watchword_engine::Time;

use super::dispatch::{Beat, LOOK};
use super::mailbox::{Mail, Mailbox};
use super::{Ask, Site, broken, translate};
use crate::failpoint::failpoint;
use crate::postgres::Error;
use crate::source::clock::Clock;
use crate::source::{
    Batch, Demand, PATIENCE, Position, SitePosition, Source, Sources, Writers, within,
};
use crate::store::clock;

/// How often the site is asked whether it still has its part, and how long a beat is waited for.
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(in crate::source) struct Results {
    sources: Sources,
    name: String,
    position: SitePosition,
    committed: SitePosition,
    /// Made again after an error.
    link: Option<Link>,
    clock: Clock,
    /// The barrier that is being answered, with the time that a beat must pass for that.
    barrier: Option<(Instant, Time)>,
    answered: Option<Instant>,
}

struct Link {
    site: Site,
    mailbox: Mailbox,
    beats: Subscriber,
    /// The newest, until the dispatches that it counts have been given.
    beat: Option<Beat>,
    checked_at: Option<Instant>,
}

impl Source for Results {
    fn next<'a>(&'a mut self, demand: &'a Demand) -> BoxFuture<'a, Result<Batch, Error>> {
        Box::pin(async {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => self.connect().await?,
            };
            self.read(&mut link, demand).await.inspect(|_| self.link = Some(link))
        })
    }

    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match &mut self.link {
                Some(link) => link.await_beat().await,
                None => std::future::pending().await,
            }
        })
    }

    fn rewind(&mut self, to: &Position) {
        if let Position::Site(to) = to {
            (self.position, self.link, self.answered) = (to.clone(), None, None);
        }
    }

    fn ack(&mut self, position: &Position) {
        if let Position::Site(position) = position {
            self.committed = position.clone();
        }
    }
}

impl Results {
    pub fn new(sources: &Sources, name: String, position: SitePosition) -> Self {
        let (sources, committed, clock) = (sources.clone(), position.clone(), Clock::of(&name));
        Self {
            sources,
            name,
            position,
            committed,
            link: None,
            clock,
            barrier: None,
            answered: None,
        }
    }

    async fn connect(&self) -> Result<Link, Error> {
        let (site, part) =
            (self.sources.get(&self.name).await?.site()?.clone(), &self.position.part);
        let beats = site.client.subscribe(site.subject(&format!("beat.{part}"))).await;
        let beats = beats.map_err(|error| broken("NATS", error))?;
        let mailbox = within(&self.name, PATIENCE, Mailbox::open(&site, part)).await?;
        Ok(Link { site, mailbox, beats, beat: None, checked_at: None })
    }

    async fn read(&mut self, link: &mut Link, demand: &Demand) -> Result<Batch, Error> {
        let (name, home) = (self.name.clone(), self.sources.home().clone());
        loop {
            if self.barrier.is_none() && demand.barrier > self.answered {
                self.barrier = Some((Instant::now(), home.clock().await?));
            }
            self.clock.measure(&home, || within(&name, PATIENCE, link.site.clock())).await?;
            if link.checked_at.is_none_or(|at| at.elapsed() > CHECK_EVERY) {
                within(&name, PATIENCE, check(&link.site, &self.position)).await?;
                within(&name, PATIENCE, link.mailbox.purge(&link.site, &self.committed)).await?;
                link.checked_at = Some(Instant::now());
            }
            let now = clock::now().timestamp_micros().max(demand.watermark);
            if demand.writers.need_a_look(&name, &demand.deadlines, now) {
                link.hurry(&self.position, LOOK).await;
            }
            while link.await_beat().now_or_never().is_some() {}
            let is_ahead =
                |beat: &Beat| (&beat.life, beat.sent) > (&self.position.life, self.position.n);
            let is_ahead = link.beat.as_ref().is_some_and(is_ahead);
            let mut mail = link.mailbox.next(&name, &self.position).await?;
            if mail.is_none() && is_ahead {
                link.mailbox.rewind();
                mail = link.mailbox.next(&name, &self.position).await?;
            }
            match (mail, link.beat.take()) {
                (Some(mail), beat) => {
                    link.beat = beat;
                    return self.of_mail(mail, demand);
                }
                // A beat follows what it counts, so that is not going to come.
                (None, Some(beat)) if is_ahead => {
                    within(&name, PATIENCE, link.mailbox.check(&link.site)).await?;
                    link.mailbox.rewind();
                    return self.of_mail(Mail::Gap(beat.life, beat.sent), demand);
                }
                (None, Some(beat)) if beat.life >= self.position.life => {
                    return Ok(self.of_beat(beat));
                }
                (None, _) => {}
            }
            link.hurry(&self.position, "").await;
            let _ = timeout(CHECK_EVERY, link.await_beat()).await;
        }
    }

    fn of_mail(&mut self, mail: Mail, demand: &Demand) -> Result<Batch, Error> {
        let (site, start) = (&self.name, self.position.clone());
        match mail {
            Mail::Dispatch(n, bytes) => {
                let batch = translate::batch(site, &self.clock, &bytes, start.skip, demand)?;
                (self.position.n, self.position.skip) = (n, 0);
                let [start, end] =
                    [start, self.position.clone()].map(|at| Some(Position::Site(at)));
                Ok(Batch { start, end, has_more: true, ..batch })
            }
            Mail::Gap(life, n) => {
                let message = match life > start.life {
                    true => format!(
                        "the site {site} has started its part of the rule afresh, and may have missed changes"
                    ),
                    false => format!("the broker has lost results of the site {site}"),
                };
                self.position = SitePosition { life, n, skip: 0, ..start };
                Ok(Batch::of_loss(demand, message, Position::Site(self.position.clone())))
            }
        }
    }

    fn of_beat(&mut self, Beat { until, error, writers, trouble, standing, .. }: Beat) -> Batch {
        let watermark = until.map(|until| {
            let mut watermark = self.clock.watermark(until, None);
            watermark.error += error;
            let passed =
                self.barrier.take_if(|(_, time)| watermark.time - watermark.error >= *time);
            self.answered = passed.map(|(instant, _)| instant).or(self.answered);
            watermark.as_of = self.answered;
            watermark
        });
        let trouble = trouble.map(|why| format!("at the site {}, {why}", self.name));
        let writers = match writers {
            Some(writers) => Some(translate::writers_from(&self.name, &self.clock, writers)),
            None => watermark.map(|watermark| Writers::none(watermark.time)),
        };
        Batch {
            watermark,
            writers: writers.map(Into::into),
            trouble,
            standing: Some(standing),
            ..Batch::default()
        }
    }
}

impl Link {
    /// Asks for a beat. If the request is lost, another follows.
    async fn hurry(&self, SitePosition { part, .. }: &SitePosition, wish: &'static str) {
        let _ = self
            .site
            .client
            .publish(self.site.subject(&format!("hurry.{part}")), wish.into())
            .await;
    }

    async fn await_beat(&mut self) {
        match self.beats.next().await {
            Some(message) => self.beat = serde_json::from_slice(&message.payload).ok(),
            None => std::future::pending().await,
        }
    }
}

/// A site that was restored would number new dispatches like ones that were taken.
async fn check(
    site: &Site,
    SitePosition { part, life, n, .. }: &SitePosition,
) -> Result<(), Error> {
    let is_whole = async || {
        let found = site.ask::<Option<(String, i64)>>(&Ask::Sent { part: part.clone() }).await?;
        Ok::<_, Error>(found.is_some_and(|(theirs, sent)| (&theirs, sent) >= (life, *n)))
    };
    if is_whole().await? {
        return Ok(());
    }
    // The version comes before the look that counts, so that a part which is installed later stays.
    let replaces = site.version(part).await?;
    if !is_whole().await? {
        failpoint!("part.before_remove");
        site.ask::<()>(&Ask::Remove { part: part.clone(), replaces }).await?;
    }
    Err(Error::Connection(
        "it has lost its part of the rule, which is being installed again".into(),
    ))
}
