//! `watchword tokens`.

use anyhow::{Result, bail};
use reqwest::{Method, StatusCode, header};
use serde_json::{Value, json};

use super::Noun;
use super::session::{Listing, note};
use super::view::{Column, details, time, value};
use crate::cli::client::{Refused, text};

const ROLES: [&str; 4] = ["viewer", "operator", "ingest", "admin"];

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List tokens by name
    List(List),
    /// Show a token's role
    Show { name: String },
    /// Make a token, and print it this once
    #[command(visible_alias = "add")]
    Create {
        name: String,
        /// What it may do
        #[arg(long, value_parser = ROLES)]
        role: String,
    },
    /// Delete tokens, which stop working at once
    #[command(visible_alias = "revoke")]
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    /// Only those with this role
    #[arg(long, value_parser = ROLES)]
    role: Option<String>,
}

const TOKEN: &[Column] = &[
    Column("Name", "/name", value),
    Column("Role", "/role", value),
    Column("Made (UTC)", "/created_at", time),
];

pub async fn run(args: Noun<Verb, List>) -> Result<()> {
    let (session, verb) = args.open(Verb::List)?;
    match verb {
        Verb::List(List { role }) => {
            let listing = Listing {
                path: &["tokens"],
                query: Vec::new(),
                keeps: &|token| role.as_ref().is_none_or(|role| token["role"] == *role),
                limit: None,
                columns: TOKEN,
                none: "No token was found. The one that the server starts with is not listed.",
            };
            session.list(listing).await
        }
        Verb::Show { name } => session.show(&["tokens", &name], |it| details(&[TOKEN], it)).await,
        Verb::Create { name, role } => {
            // A plain PUT would give the role to whoever holds a token of that name.
            match session.get(&["tokens", &name], &Vec::new()).await {
                Ok(_) => {
                    bail!("there is a token {name:?} already; delete it, or take another name")
                }
                Err(error) if error.downcast_ref().is_some_and(is_missing) => {}
                Err(error) => return Err(error),
            }
            let request = session.request(Method::PUT, &["tokens", &name]);
            let request = request.header(header::IF_NONE_MATCH, "*").json(&json!({"role": role}));
            let reply = session.send(request).await?;
            note("Keep this token now, as it is not shown again.");
            session.print(&reply, &text(&reply["token"]))
        }
        Verb::Delete { names } => {
            let request = |name: &str| session.request(Method::DELETE, &["tokens", name]);
            let words = |name: &str, _: &Value| format!("The token {name} is deleted.");
            session.change_each(&names, &request, words).await
        }
    }
}

fn is_missing(refused: &Refused) -> bool {
    refused.status == StatusCode::NOT_FOUND
}
