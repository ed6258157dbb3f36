//! `watchword serve`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::logging;
use super::signals::Signals;
use crate::api::Limits;
use crate::service::{AgentKind, Config, Home, Service};
use crate::{action, embedded, keyring, postgres, site};

#[derive(clap::Args)]
#[command(after_help = "Environment:
  WATCHWORD_TOKEN     The admin token. Without it, one is made and shown once
  WATCHWORD_KEY       Encrypts stored secrets. Without it WATCHWORD_TOKEN does, or else DIR/key
  WATCHWORD_OLD_KEY   The earlier key or token, whose secrets then move to the present key
  WATCHWORD_SECRET_*  Values that actions may refer to as {\"env\": \"NAME\"}
  WATCHWORD_PG_BIN    The folder of postgres and initdb, for the private PostgreSQL
  WATCHWORD_LOG       What to log, such as watchword=debug")]
pub struct Args {
    /// The database to watch and keep state in. Without it, a private PostgreSQL is started
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,

    /// Where the private PostgreSQL and a key that is made are kept [default: ~/.local/share/watchword]
    #[arg(long, env = "WATCHWORD_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Let the private PostgreSQL also listen on this loopback port, with the password in DIR/password
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    postgres_port: Option<u16>,

    /// The API's address. Port 0 takes any free one
    #[arg(long, env = "WATCHWORD_LISTEN", default_value = "127.0.0.1:7878", value_name = "HOST:PORT", value_parser = address)]
    listen: String,

    /// The agents to run in this process
    #[arg(long, env = "WATCHWORD_AGENTS", value_delimiter = ',', default_value = "trigger,action")]
    agents: Vec<AgentKind>,

    /// Say that this database, if it is a restored copy, takes the original's place. Give it only once
    #[arg(long)]
    confirm_restore: bool,

    /// The form of the log on stderr
    #[arg(long, env = "WATCHWORD_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: logging::Format,

    #[command(flatten)]
    connections: postgres::Options,

    #[command(flatten)]
    actions: action::Options,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    site: site::Options,
}

pub async fn run(args: Args) -> Result<()> {
    logging::start(tracing::Level::INFO, args.log_format);
    args.connections.apply();
    let mut signals = Signals::catch()?;
    let mut service = tokio::select! {
        started = Service::start(config(args)?) => started?,
        () = signals.next() => return Ok(()),
    };
    crate::memory::give_back();
    if let Some(token) = &service.new_token {
        let line = format!("The admin token, shown only this once: {token}");
        logging::always(tracing::Level::INFO, &line);
    }
    if let Some(cluster) = &service.cluster {
        tracing::info!("started a private PostgreSQL; open it with: {}", cluster.psql_command());
    }
    tracing::info!("the console is at http://{}/", service.address);
    tracing::info!("listening on http://{}", service.address);

    let result = tokio::select! {
        () = signals.next() => Ok(()),
        error = service.failure() => Err(error),
    };
    tracing::info!("stopping");
    tokio::select! {
        stopped = service.stop() => result.and(stopped),
        () = signals.next() => bail!("stopped at once by a second signal"),
    }
}

fn config(args: Args) -> Result<Config> {
    let dir = data_dir(args.data_dir);
    let home = match args.database_url.filter(|url| !url.is_empty()) {
        Some(url) => Home::Url(url),
        None => {
            let data_dir =
                Some(dir.clone().context("there is no home directory; give --data-dir")?);
            let port = args.postgres_port;
            Home::Private(embedded::Options { data_dir, port, ..Default::default() })
        }
    };
    let token = super::client::token();
    if token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
        bail!("WATCHWORD_TOKEN must hold only visible ASCII characters, as it is sent in a header");
    }
    let Args { listen, agents, confirm_restore, actions, limits, site, .. } = args;
    let keys = keyring::Given::read(token.clone(), dir);
    Ok(Config { home, listen, agents, confirm_restore, token, keys, actions, limits, site })
}

pub(super) fn data_dir(given: Option<PathBuf>) -> Option<PathBuf> {
    given.or_else(|| embedded::user_dir("XDG_DATA_HOME", ".local/share"))
}

fn address(text: &str) -> Result<String, &'static str> {
    let is_valid = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok();
    let address = text.rsplit_once(':').is_some_and(is_valid).then(|| text.to_owned());
    address.ok_or("expected HOST:PORT, such as 127.0.0.1:7878")
}
