//! At a site: moves a part's dispatches from their table to JetStream, and sends its beats.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, jetstream};
use futures_util::StreamExt;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use watchword_engine::Time;

use crate::failpoint::failpoint;
use crate::postgres::{Error, PgPool};
use crate::source::site::dispatch::{Beat, LOOK, PLACE};
use crate::source::site::{Site, broken};
use crate::source::{Hold, of_store};
use crate::store::clock;
use crate::store::dispatches::{self, Part};
use crate::task::{repeat, spawn};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// While rows go to the parent, it is told of the open transactions so often. In a backlog it then
/// holds few rows behind a deadline.
const LOOK_EVERY: Time = 1_000_000;

pub struct Uplink {
    pub part: Part,
    /// The number of the last fragment that was handed to a commit.
    pub sent: i64,
    pub beats: watch::Sender<Option<Beat>>,
    /// The parent is to hear of the transactions that wrote before this time.
    pub look_at: Option<Time>,
    hurry: Arc<Hurry>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Hurry {
    asked: Notify,
    wants_look: AtomicBool,
}

struct Sender {
    pool: PgPool,
    site: Site,
    shard: i32,
    part: Part,
}

impl Uplink {
    pub fn start(
        pool: PgPool,
        (site, hold): (Site, Hold),
        shard: i32,
        part: Part,
        sent: i64,
    ) -> Self {
        let ((beats, receiver), hurry) = (watch::channel(None), Arc::<Hurry>::default());
        let (sender, wake) = (Sender { pool, site, shard, part: part.clone() }, hurry.clone());
        let task = spawn(async move {
            hold.lifted().await;
            let listen = async {
                let subject = sender.site.subject(&format!("hurry.{}", sender.part.id));
                let Ok(mut requests) = sender.site.client.subscribe(subject).await else { return };
                while let Some(request) = requests.next().await {
                    wake.wants_look.fetch_or(request.payload == LOOK, Ordering::Relaxed);
                    wake.asked.notify_one();
                }
            };
            let warning = "results for the parent wait at the site";
            tokio::join!(listen, repeat(RETRY_AFTER, warning, || sender.send(receiver.clone())));
        });
        Self { part, sent, beats, look_at: None, hurry, _task: AbortOnDropHandle::new(task) }
    }

    /// Returns when the parent asks for a beat. It is safe to cancel.
    pub async fn hurried(&mut self) {
        self.hurry.asked.notified().await;
        if self.hurry.wants_look.swap(false, Ordering::Relaxed) {
            let now = clock::now().timestamp_micros();
            self.look_at = Some(self.look_at.map_or(now, |at| at.min(now)));
        }
    }

    /// Notes up to when the open transactions are known, and whether rows go to the parent.
    pub fn has_looked(&mut self, until: Time, sends_rows: bool) {
        self.look_at.take_if(|at| *at <= until);
        self.look_at = self.look_at.or(sends_rows.then_some(until + LOOK_EVERY));
    }
}

impl Sender {
    /// One fragment at a time, so that the stream has them in order. It drops one that is sent again.
    async fn send(&self, mut beats: watch::Receiver<Option<Beat>>) -> Result<Infallible, Error> {
        let (Part { id, life, .. }, site) = (&self.part, &self.site);
        site.stream().await?;
        let (jetstream, mut stored) = (jetstream::new(site.client.clone()), None);
        loop {
            let beat = beats.borrow_and_update().clone();
            while stored.is_none() || stored < beat.as_ref().map(|beat| beat.sent) {
                let fragments = dispatches::next(&self.pool, self.shard, stored.unwrap_or(0));
                let fragments = fragments.await.map_err(of_store)?;
                if fragments.is_empty() {
                    stored = stored.max(Some(beat.as_ref().map_or(0, |beat| beat.sent)));
                }
                for (n, first, more, body) in fragments {
                    site.check()?;
                    let mut headers = HeaderMap::new();
                    headers.insert(NATS_MESSAGE_ID, format!("{life}/{n}"));
                    headers.insert(PLACE, json!([life, first, n, more]).to_string());
                    let subject = site.subject(&format!("sent.{id}"));
                    let ack = async {
                        jetstream.publish_with_headers(subject, headers, body.into()).await?.await
                    };
                    ack.await.map_err(|error| broken("JetStream", error))?;
                    failpoint!("dispatch.after_send");
                    stored = Some(n);
                }
            }
            if let Some(beat) = beat {
                site.check()?;
                let body = json!(beat).to_string();
                let sent = site.client.publish(site.subject(&format!("beat.{id}")), body.into());
                sent.await.map_err(|error| broken("NATS", error))?;
            }
            if beats.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
