//! Times rows from their commit to their webhook.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Json;
use axum::routing::post;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};
use tokio_postgres::Client;

use crate::common::Server;

const PERIOD: Duration = Duration::from_millis(10);
const WARM_UP: usize = 100;
const PATIENCE: Duration = Duration::from_secs(300);
const SECRET: &str = "whsec_YmVuY2htYXJrLXNlY3JldC1iZW5jaG1hcmstc2VjcmV0";

/// Two tables with a rule and a signed webhook each. The receiver answers `quick` at once, and
/// `hang` never.
pub struct Timer {
    pub database: Client,
    arrivals: mpsc::UnboundedReceiver<(Option<u64>, Instant)>,
}

impl Timer {
    pub async fn new(server: &Server) -> Result<Timer> {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let quick = async move |Json(body): Json<Value>| {
            let _ = sender.send((body["data"]["args"][0].as_u64(), Instant::now()));
        };
        let routes = axum::Router::new()
            .route("/quick", post(quick))
            .route("/hang", post(std::future::pending::<()>));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, routes).into_future());

        let database = server.connect().await?;
        for name in ["quick", "hang"] {
            database.batch_execute(&format!("CREATE TABLE {name} (n bigint)")).await?;
            let action = json!({"kind": "webhook", "url": format!("http://{address}/{name}"), "secret": SECRET});
            server.call(Method::PUT, &format!("actions/{name}"), action).await?;
            // The test for loops would add its own pauses to the tail that is being compared.
            let rule =
                format!("ON INSERT ON {name} IF n >= 0 USING (max_rate = none) DO {name}[n]");
            server.call(Method::PUT, &format!("rules/{name}"), json!({"source": rule})).await?;
        }
        Ok(Timer { database, arrivals })
    }

    /// The median and the 99th percentile of `samples` rows, at 100 a second. Inserts do not wait for
    /// webhooks, so a stall counts against every row that it delays.
    pub async fn measure(&mut self, samples: usize) -> Result<[Duration; 2]> {
        let insert = self.database.prepare("INSERT INTO quick VALUES ($1)").await?;
        let (mut beat, mut commits) = (interval(PERIOD), Vec::new());
        for n in 0..(WARM_UP + samples) as i64 {
            beat.tick().await;
            self.database.execute(&insert, &[&n]).await?;
            commits.push(Instant::now());
        }
        let mut times = vec![None; commits.len()];
        for _ in 0..commits.len() {
            let (n, at) = timeout(PATIENCE, self.arrivals.recv()).await?.context("no receiver")?;
            let n = n
                .map(|n| n as usize)
                .filter(|n| *n < commits.len())
                .context("a webhook for no row")?;
            ensure!(
                times[n].replace(at.saturating_duration_since(commits[n])).is_none(),
                "a webhook came twice"
            );
        }
        Ok(percentiles(times.into_iter().flatten().skip(WARM_UP)))
    }
}

/// The median and the 99th percentile.
pub fn percentiles(times: impl Iterator<Item = Duration>) -> [Duration; 2] {
    let mut times: Vec<_> = times.collect();
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100])
}
