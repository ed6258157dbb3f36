//! `watchword doctor`.

use std::io::Write;

use anyhow::{Context, Result, bail};
use serde_json::json;
use watchword_engine::sources::HOME;

use super::client::{self, Client};
use crate::definitions::keys;
use crate::keyring::Given;
use crate::postgres::{self, Address, Purpose};
use crate::source::database::{self, Check, Database, Level};
use crate::source::{Hold, Sources};
use crate::{status, store};

#[derive(clap::Args)]
pub struct Args {
    /// The database to examine, which works while Watchword is stopped. Without it, the server at --url is asked
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,

    #[command(flatten)]
    connections: postgres::Options,

    #[command(flatten)]
    client: client::Args,
}

pub async fn run(args: Args) -> Result<()> {
    args.connections.apply();
    let checks = match args.database_url.filter(|url| !url.is_empty()) {
        Some(url) => examine(&url).await?,
        None => ask(&args.client).await.context("no --database-url was given")?,
    };
    let errors = checks.iter().filter(|check| check.level == Level::Error).count();
    let mut out = std::io::stdout().lock();
    if args.client.json {
        writeln!(out, "{}", json!({"ok": errors == 0, "checks": checks}))?;
    } else {
        for Check { level, subject, message, hint, .. } in &checks {
            let level = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Error => "error",
            };
            writeln!(out, "{level:8} {subject}: {message}")?;
            if let Some(hint) = hint {
                writeln!(out, "{:8} {hint}", "")?;
            }
        }
    }
    match errors {
        0 => Ok(()),
        1 => bail!("1 check failed"),
        _ => bail!("{errors} checks failed"),
    }
}

async fn examine(url: &str) -> Result<Vec<Check>> {
    let address = Address::parse(url)?;
    let mut checks = database::examine(&address).await;
    if checks.first().is_some_and(|database| database.level == Level::Ok)
        && let Err(error) = store::check_format(&address).await
    {
        checks.push(Check::refusal("catalog", &error.to_string()));
    }
    // Before the first start there are no rules to read.
    if checks.first().is_some_and(|database| database.level == Level::Ok) {
        let pool = store::pool(&address, Purpose::Store);
        let dir = super::serve::data_dir(std::env::var_os("WATCHWORD_DATA_DIR").map(Into::into));
        let keyring = keys::find(&pool, &Given::read(client::token(), dir)).await;
        let sources = Sources::new(
            pool.clone(),
            Database::open(&address, false),
            keyring.unwrap_or_default(),
        );
        // An earlier version's tables cannot say.
        let copy = status::restore::examine(&pool, &address.spellings()).await.unwrap_or_default();
        let sources = sources.under(Hold::new(copy.is_some()));
        checks.extend(copy);
        let _ = status::doctor::examine(&pool, &sources, HOME, &mut checks).await;
    }
    Ok(checks)
}

async fn ask(args: &client::Args) -> Result<Vec<Check>> {
    let client = Client::from_args(args)?;
    let mut reply = client.get(&["sources", "default", "doctor"]).await?;
    serde_json::from_value(reply["checks"].take()).context("the server's answer has no checks")
}
