//! `watchword restore`.

use std::io::Write;

use anyhow::Result;
use reqwest::Method;

use super::client::{self, Client};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    client: client::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say that this copy takes the original's place, and send all that it has held
    Confirm,
}

pub async fn run(Args { command: Command::Confirm, client: args }: Args) -> Result<()> {
    let client = Client::from_args(&args)?;
    let reply = client.json(client.request(Method::POST, &["restore", "confirm"])).await?;
    let mut out = std::io::stdout().lock();
    match (args.json, reply["confirmed"] == true) {
        (true, _) => writeln!(out, "{reply}")?,
        (false, true) => writeln!(out, "Confirmed. What was held goes out now.")?,
        (false, false) => writeln!(out, "Nothing was held.")?,
    }
    Ok(())
}
