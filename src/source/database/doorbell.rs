//! Wakes readers when the log may have grown, and hears every other notification that we wait for.
//!
//! A writer tries to take an advisory lock shared, and notifies only if it can't. We hold that lock
//! while a reader sleeps. A writer that got it commits before we can, so ringing once after taking
//! it covers every silent writer; while we can't take it, we ring on a timer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use tokio_util::task::AbortOnDropHandle;

use super::{Database, Error};
use crate::postgres::{Address, Lease};
use crate::task::{lock, spawn};

const FIRST_POLL: Duration = Duration::from_millis(1);
/// The longest pause while writers may be silent.
const SILENT_POLL: Duration = Duration::from_millis(25);
/// The longest pause while another process holds the lock, and between tries to reconnect.
const SLOW_POLL: Duration = Duration::from_millis(500);
/// A long wait ends early by up to this much.
const SPREAD: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(5);

/// The timeout ends the session of a frozen process, which would fill the notification queue.
const LISTEN: &str = "SET idle_session_timeout = '15s'; LISTEN watchword_log";
const TAKE: &str = "SELECT CASE
        WHEN current_setting('max_prepared_transactions') <> '0' THEN 'silent'
        WHEN pg_try_advisory_lock($1) THEN 'taken'
        WHEN pg_try_advisory_xact_lock_shared($1) THEN 'silent'
        ELSE 'theirs' END";

/// One reader's handle on the source's doorbell.
pub struct Doorbell {
    bell: Arc<Bell>,
    rings: watch::Receiver<()>,
}

/// Hears one other channel, on the doorbell's connection.
pub struct Listener {
    _bell: Arc<Bell>,
    payloads: watch::Receiver<String>,
}

/// The latest payload on each channel that somebody has asked for.
type Channels = watch::Sender<BTreeMap<&'static str, watch::Sender<String>>>;

pub(super) struct Bell {
    rings: watch::Receiver<()>,
    sleeper: Arc<Notify>,
    channels: Channels,
    _task: AbortOnDropHandle<()>,
}

impl Database {
    /// A handle for one reader.
    pub fn doorbell(&self) -> Doorbell {
        let bell = self.bell();
        let mut rings = bell.rings.clone();
        rings.mark_changed();
        Doorbell { bell, rings }
    }

    pub fn listen(&self, channel: &'static str) -> Listener {
        let bell = self.bell();
        bell.channels.send_if_modified(|all| {
            let before = all.len();
            all.entry(channel).or_default();
            all.len() > before
        });
        let payloads = bell.channels.borrow()[channel].subscribe();
        Listener { _bell: bell, payloads }
    }

    /// All handles share one connection, which closes with the last.
    fn bell(&self) -> Arc<Bell> {
        let mut shared = lock(&self.0.bell);
        let bell = shared.upgrade().unwrap_or_else(|| {
            let (ring, rings) = watch::channel(());
            let (sleeper, channels) = (Arc::new(Notify::new()), Channels::default());
            let task = spawn(run(self.0.address.clone(), ring, sleeper.clone(), channels.clone()));
            Arc::new(Bell { rings, sleeper, channels, _task: AbortOnDropHandle::new(task) })
        });
        *shared = Arc::downgrade(&bell);
        bell
    }
}

impl Listener {
    /// The latest payload since the last return, or an empty one if some may have been missed. It
    /// is safe to cancel.
    pub async fn heard(&mut self) -> String {
        let _ = self.payloads.changed().await;
        self.payloads.borrow_and_update().clone()
    }
}

impl Doorbell {
    /// Returns when something may have been committed since the last return, or within `max`.
    /// Read after every return. It is safe to cancel.
    pub async fn wait(&mut self, mut max: Duration) {
        // Idle readers that woke together would each keep a connection in use.
        if max > SLOW_POLL {
            max -= SPREAD.mul_f64(rand::random());
        }
        if !self.rings.has_changed().unwrap_or(false) {
            self.bell.sleeper.notify_one();
        }
        if let Ok(Err(_stopped)) = timeout(max, self.rings.changed()).await {
            sleep(max.min(SLOW_POLL)).await;
        }
    }
}

async fn run(
    address: Arc<Address>,
    ring: watch::Sender<()>,
    sleeper: Arc<Notify>,
    channels: Channels,
) {
    loop {
        let listen = async {
            let (session, notified) = (address.open().await?, Notify::new());
            tokio::select! {
                ended = ring_for_log(&session.client, &notified, &ring, &sleeper) => ended,
                ended = pass_on(&session, &notified, &channels) => ended,
            }
        };
        let Err(error) = listen.await;
        tracing::debug!(%error, "the doorbell is down; polling until it is back");
        ring.send_replace(());
        sleep(SLOW_POLL).await;
        // The ring above may have come before a sleeper's request was answered.
        sleeper.notify_one();
    }
}

/// Hands each notification to those who listen on its channel.
async fn pass_on(
    session: &Lease,
    of_log: &Notify,
    channels: &Channels,
) -> Result<Infallible, Error> {
    let (mut wanted, mut known) = (channels.subscribe(), BTreeMap::new());
    wanted.mark_changed();
    loop {
        tokio::select! {
            _ = wanted.changed() => {
                known = wanted.borrow_and_update().clone();
                for (channel, payloads) in &known {
                    session.client.batch_execute(&format!("LISTEN {channel}")).await?;
                    payloads.send_replace(String::new());
                }
            }
            heard = session.notification() => {
                let heard = heard.ok_or_else(|| Error::Connection("the connection has ended".into()))?;
                match known.get(heard.channel()) {
                    Some(payloads) => drop(payloads.send_replace(heard.payload().into())),
                    None => of_log.notify_one(),
                }
            }
        }
    }
}

async fn ring_for_log(
    client: &Client,
    notified: &Notify,
    ring: &watch::Sender<()>,
    sleeper: &Notify,
) -> Result<Infallible, Error> {
    client.batch_execute(LISTEN).await?;
    let key: i64 = client.query_one("SELECT bell FROM watchword.capture", &[]).await?.get(0);
    let take = client.prepare(TAKE).await?;
    let release = client.prepare("SELECT pg_advisory_unlock($1)").await?;
    let until = async |signal: &Notify| {
        while timeout(HEARTBEAT, signal.notified()).await.is_err() {
            client.batch_execute("").await?;
        }
        Ok::<_, Error>(())
    };
    let mut pause = FIRST_POLL;
    // Each turn ends with a ring, so whoever sleeps after it asks for the next turn.
    loop {
        until(sleeper).await?;
        let answer = client.query_one(&take, &[&key]).await?;
        let longest = match answer.get(0) {
            "taken" => {
                ring.send_replace(());
                until(notified).await?;
                // Drop the requests of those who sleep now, as this ring answers them.
                let _ = futures_util::FutureExt::now_or_never(sleeper.notified());
                ring.send_replace(());
                client.execute(&release, &[&key]).await?;
                pause = FIRST_POLL;
                continue;
            }
            "silent" => SILENT_POLL,
            _ => SLOW_POLL,
        };
        pause = match timeout(pause.min(longest), notified.notified()).await {
            Ok(()) => FIRST_POLL,
            Err(_) => (pause * 2).min(longest),
        };
        ring.send_replace(());
    }
}
