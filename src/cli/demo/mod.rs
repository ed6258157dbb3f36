//! `watchword demo`: the whole product on a private PostgreSQL, through its public API.

mod feed;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Json;
use axum::routing::post;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::client::{Client, plain, text};
use super::signals::Signals;
use crate::embedded::{self, Cluster};
use crate::service::{AgentKind, Config, Home, Service};
use crate::task::spawn;

const RULES: [(&str, &str); 4] = [
    ("gale_in_fog", include_str!("gale_in_fog.ww")),
    ("storm_delay", include_str!("storm_delay.ww")),
    ("bad_run", include_str!("bad_run.ww")),
    ("rough", include_str!("rough.ww")),
];

#[derive(clap::Args)]
pub struct Args {
    /// End after this many seconds of live data [default: run until Ctrl-C]
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,

    /// The API's address. Port 0 takes any free one
    #[arg(long, default_value = "127.0.0.1:0", value_name = "HOST:PORT")]
    listen: String,
}

pub async fn run(args: Args) -> Result<()> {
    super::logging::start(tracing::Level::WARN, super::logging::Format::Text);
    let mut signals = Signals::catch()?;
    eprintln!("Starting a private PostgreSQL, which is removed when the demo ends...");
    let config = Config {
        home: Home::Private(embedded::Options::default()),
        listen: args.listen,
        agents: vec![AgentKind::Trigger, AgentKind::Action],
        confirm_restore: false,
        token: None,
        keys: crate::keyring::Given::throw_away(),
        actions: Default::default(),
        limits: Default::default(),
        site: Default::default(),
    };
    let service = tokio::select! {
        started = Service::start(config) => started?,
        () = signals.next() => return Ok(()),
    };
    let result = tokio::select! {
        result = show(&service, args.seconds) => result,
        () = signals.next() => Ok(()),
    };
    result.and(service.stop().await)
}

async fn show(service: &Service, seconds: Option<u32>) -> Result<()> {
    let mut out = std::io::stdout();
    let url = format!("http://{}", service.address);
    let client = Client::new(url.parse()?, service.new_token.clone())?;
    let mut feed = feed::Feed::new(service.database().pool.clone());
    let rows = feed.history().await.context("cannot load the generated data")?;
    writeln!(
        out,
        "Loaded {rows} weather readings and {rows} flights. All of this data is generated; none is real."
    )?;

    let (receiver_url, mut webhooks, _receiver) = receiver().await?;
    let action = json!({"kind": "webhook", "url": receiver_url});
    client.json(client.request(Method::PUT, &["actions", "notify"]).json(&action)).await?;
    for (name, source) in RULES {
        let rule = client.json(client.request(Method::PUT, &["rules", name]).body(source)).await?;
        let (words, exact) = (indented(source), indented(plain(&rule["exact"])));
        writeln!(out, "\nRule {name}\n  in words  {words}\n  exact     {exact}")?;
    }

    let psql = service.cluster.as_ref().map(Cluster::psql_command).unwrap_or_default();
    let token = service.new_token.as_deref().unwrap_or_default();
    writeln!(
        out,
        "\nThe thresholds were clustered from the data. To fire a rule yourself, in another terminal:\n\n  \
         {psql} -c \"INSERT INTO weather (origin, wind_speed, visib) VALUES ('YOU', 60, 0.1)\"\n\n\
         Open the console, signed in:\n\n  {url}/#token={token}\n\n\
         The API is described at {url}/docs, and its token is {token}\n\n\
         Rows are now being inserted. Each line below is a signed webhook as it arrives{}.\n",
        if seconds.is_none() { "; Ctrl-C ends the demo" } else { "" }
    )?;
    let print = async {
        while let Some(webhook) = webhooks.recv().await {
            let firing = &webhook["data"];
            let [time, rule, says] =
                [&firing["fired_at"], &firing["rule"], &firing["args"][0]].map(text);
            let event = firing["alert"]["event"].as_str().unwrap_or("fired");
            writeln!(
                out,
                "{}  {:<18} {says}",
                time.get(11..19).unwrap_or_default(),
                format!("{event} {rule}")
            )?;
        }
        Ok(())
    };
    tokio::select! {
        result = print => result,
        result = feed.live() => result.context("cannot insert a generated row"),
        () = tokio::time::sleep(seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()))) => Ok(()),
    }
}

fn indented(text: &str) -> String {
    text.trim_end().replace('\n', "\n            ")
}

/// A webhook receiver on loopback: its URL, what it receives, and the task that runs it.
async fn receiver() -> Result<(String, mpsc::Receiver<Value>, AbortOnDropHandle<()>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let (sender, received) = mpsc::channel(100);
    let app =
        axum::Router::new().route("/", post(async move |Json(body)| drop(sender.send(body).await)));
    let task = spawn(async move { drop(axum::serve(listener, app).await) });
    Ok((url, received, AbortOnDropHandle::new(task)))
}
