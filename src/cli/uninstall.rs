//! `watchword uninstall`.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::postgres::Address;
use crate::source::database::Installation;

#[derive(clap::Args)]
pub struct Args {
    /// The database to remove Watchword from
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: String,

    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first. Only a terminal is ever asked
    #[arg(long, short)]
    yes: bool,

    /// How long to keep trying a table that is in use
    #[arg(long, default_value_t = 60, value_name = "SECONDS")]
    wait: u32,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let found = Installation::find(&Address::parse(&args.database_url)?).await?;
    let removes = found.is_some() && !args.dry_run;
    let outcome = match &found {
        None => "Watchword is not installed in this database.".into(),
        Some(found) if args.dry_run => format!("Would remove {}.", contents(found)),
        Some(found) => {
            if !args.yes && std::io::stdin().is_terminal() {
                confirm(found)?;
            }
            found.remove(Duration::from_secs(args.wait.into())).await?;
            format!("Removed {}.", contents(found))
        }
    };
    let text = match args.json {
        true => json!({"found": found, "removed": removes}).to_string(),
        false => outcome,
    };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

fn contents(Installation { database, tables, .. }: &Installation) -> String {
    let triggers = match tables.join(", ") {
        tables if tables.is_empty() => tables,
        tables => format!("the triggers on {tables}, and "),
    };
    format!(
        "from the database {database} {triggers}the schema watchword with any rules, firings and deliveries"
    )
}

fn confirm(found: &Installation) -> Result<()> {
    eprint!("Remove {}? [y/N] ", contents(found));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was removed");
    Ok(())
}
