//! Receives webhooks, and times rows on their way there. A webhook names its row in `data.args`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Json;
use axum::routing::post;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};
use tokio_postgres::Client;

use crate::common::Server;
use crate::stage::PATIENCE;

const PERIOD: Duration = Duration::from_millis(10);
const WARM_UP: u64 = 50;
const SAMPLES: u64 = 500;
const SECRET: &str = "whsec_YmVuY2htYXJrLXNlY3JldC1iZW5jaG1hcmstc2VjcmV0";

#[derive(Deserialize)]
struct Body {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    args: [u64; 1],
}

/// It answers `/hook` at once, `/hang` never, and `/other` with 503 while that is down.
pub struct Receiver {
    pub other: Arc<Other>,
    address: SocketAddr,
    arrivals: mpsc::UnboundedReceiver<(u64, Instant)>,
    /// The next row's number. No two rows share one, so a repeated webhook shows.
    pub next: u64,
}

#[derive(Default)]
pub struct Other {
    pub is_down: AtomicBool,
    pub requests: AtomicU64,
}

/// In milliseconds.
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
}

impl Receiver {
    pub async fn start() -> Result<Receiver> {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let hook = async move |Json(body): Json<Body>| {
            let _ = sender.send((body.data.args[0], Instant::now()));
        };
        let other = Arc::<Other>::default();
        let state = other.clone();
        let count = async move || {
            state.requests.fetch_add(1, Relaxed);
            if state.is_down.load(Relaxed) {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            }
        };
        let routes = axum::Router::new()
            .route("/other", post(count))
            .route("/hook", post(hook))
            .route("/hang", post(std::future::pending::<()>));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Receiver { other, address, arrivals, next: 0 })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    /// Puts a signed webhook that is named after its path, with any further `fields`.
    pub async fn put_action(&self, server: &Server, path: &str, mut fields: Value) -> Result<()> {
        fields["kind"] = json!("webhook");
        (fields["url"], fields["secret"]) = (json!(self.url(path)), json!(SECRET));
        server.call(Method::PUT, &format!("actions/{path}"), fields).await.map(drop)
    }

    /// When the webhook of each of the next `count` rows came.
    pub async fn take(&mut self, count: u64) -> Result<Vec<Instant>> {
        let mut times = vec![None; count as usize];
        for _ in 0..count {
            let arrival = timeout(PATIENCE, self.arrivals.recv()).await;
            let (n, at) = arrival.context("a webhook did not come")?.context("no receiver")?;
            let time = n.checked_sub(self.next).and_then(|n| times.get_mut(n as usize));
            ensure!(time.is_some_and(|time| time.replace(at).is_none()), "a webhook too many");
        }
        self.next += count;
        Ok(times.into_iter().flatten().collect())
    }

    /// From commit to webhook, at 100 transactions a second. Writes do not wait for webhooks, so a
    /// stall counts against every row that it delays.
    pub async fn latency(&mut self, db: &Client, write: impl Fn(u64) -> String) -> Result<Latency> {
        self.latency_while(db, write, || false).await
    }

    /// The same, and for longer if something `goes_on`.
    pub async fn latency_while(
        &mut self,
        db: &Client,
        write: impl Fn(u64) -> String,
        goes_on: impl Fn() -> bool,
    ) -> Result<Latency> {
        let (mut beat, mut commits) = (interval(PERIOD), Vec::new());
        for n in (0..).take_while(|n| *n < WARM_UP + SAMPLES || goes_on()) {
            beat.tick().await;
            db.batch_execute(&write(self.next + n)).await?;
            commits.push(Instant::now());
        }
        let pairs = self.take(commits.len() as u64).await?.into_iter().zip(commits);
        let times = pairs.map(|(came, committed)| came.saturating_duration_since(committed));
        let mut times = Vec::from_iter(times.skip(WARM_UP as usize));
        times.sort();
        let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
        Ok(Latency { p50: at(50), p99: at(99) })
    }
}
