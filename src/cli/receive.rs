//! `watchword receive`.

use std::io::Write;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::signals::Signals;

const MAX_BODY: usize = 64 << 20;

#[derive(clap::Args)]
#[command(after_help = "It is for trying things: it listens on loopback, and checks no signature.")]
pub struct Args {
    /// The port. 0 takes any free one
    #[arg(long, default_value_t = 9000)]
    port: u16,
}

pub async fn run(Args { port }: Args) -> Result<()> {
    let mut signals = Signals::catch()?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener
        .with_context(|| format!("cannot listen on port {port}; give another with --port"))?;
    eprintln!("Printing the webhooks that reach http://{}/", listener.local_addr()?);
    let (sender, mut received) = mpsc::channel(16);
    let app = axum::Router::new()
        .fallback(post(async move |body: Bytes| drop(sender.send(body).await)))
        .layer(DefaultBodyLimit::max(MAX_BODY));
    let print = async {
        while let Some(body) = received.recv().await {
            let text = match serde_json::from_slice::<Value>(&body) {
                Ok(json) => format!("{json:#}"),
                Err(_) => String::from_utf8_lossy(&body).into_owned(),
            };
            let text = text.replace(|c: char| c.is_control() && c != '\n', " ");
            writeln!(std::io::stdout(), "{text}")?;
        }
        Ok(())
    };
    tokio::select! {
        result = print => result,
        result = axum::serve(listener, app) => Ok(result?),
        () = signals.next() => Ok(()),
    }
}
