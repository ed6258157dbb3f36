//! What a process does as a site: it answers its parent, and sends it results.

mod answer;
mod uplink;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use url::Url;
use watchword_engine::sources;

pub use answer::answer;
pub use uplink::Uplink;

use crate::postgres::Error;
use crate::setting::is_loopback;
use crate::source::site::{Site, options};

/// What makes a process a site.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Sites")]
#[group(id = "site-options")]
pub struct Options {
    /// Run as the site of this name, which the parent registers as a source
    #[arg(long, env = "WATCHWORD_SITE", value_name = "NAME", requires = "parent", value_parser = name)]
    site: Option<String>,

    /// The NATS server where the site meets its parent, as nats://USER:PASSWORD@HOST:PORT
    #[arg(
        long,
        env = "WATCHWORD_PARENT",
        hide_env_values = true,
        value_name = "URL",
        requires = "site"
    )]
    parent: Option<String>,

    /// A .creds file for that server
    #[arg(long, env = "WATCHWORD_PARENT_CREDENTIALS", value_name = "FILE", requires = "parent")]
    parent_credentials: Option<PathBuf>,
}

fn name(text: &str) -> Result<String, &'static str> {
    sources::is_name(text).then(|| text.into()).ok_or("must hold 1 to 40 letters, digits, _ and -")
}

impl Options {
    /// This process's own end of the link, if it is a site. It starts with the broker down too.
    pub async fn join(&self) -> anyhow::Result<Option<Site>> {
        let (Some(name), Some(parent)) = (&self.site, &self.parent) else { return Ok(None) };
        let url = Url::parse(parent).ok().filter(|url| matches!(url.scheme(), "nats" | "tls"));
        let url = url.context("--parent must look like nats://USER:PASSWORD@HOST:PORT")?;
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let credentials = self.parent_credentials.as_ref().map(read).transpose()?;
        ensure!(
            credentials.is_some() || !url.username().is_empty() || is_loopback(&url),
            "--parent has no login, and whoever can reach an open broker could read this site's \
             tables; give the broker a user and put that in the URL, or give --parent-credentials"
        );
        let options = || options(&url, credentials.as_deref());
        match Site::with(options()?, &url, name).await {
            Err(Error::Connection(why)) => {
                tracing::warn!("{why}; the site keeps trying");
                Ok(Some(Site::with(options()?.retry_on_initial_connect(), &url, name).await?))
            }
            other => Ok(Some(other?)),
        }
    }
}
