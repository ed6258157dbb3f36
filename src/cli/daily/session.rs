//! The three things that a verb does: list, show and change.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;

use super::view::{self, Column};
use super::{Limit, Query};
use crate::cli::client::{self, Client, Refused, items, json, plain, safe};

/// How long a read waits for a server that says nothing. A change of many may take any time.
const PATIENCE: Duration = Duration::from_secs(30);
const PAGE: usize = 1000;
const LINES: usize = 100;

pub struct Session {
    client: Client,
    is_json: bool,
}

pub struct Listing<'a> {
    pub path: &'a [&'a str],
    pub query: Query,
    /// The filters that the server does not apply.
    pub keeps: &'a dyn Fn(&Value) -> bool,
    /// For what grows with time. Anything else is listed whole.
    pub limit: Option<Limit>,
    pub columns: &'a [Column],
    /// What is said in place of an empty table.
    pub none: &'a str,
}

impl Session {
    pub fn new(args: &client::Args) -> Result<Self> {
        Ok(Session { client: Client::from_args(args)?, is_json: args.json })
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.client.request(method, path)
    }

    /// The server's answer, which is `{}` if it has no body.
    pub async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let response = self.client.send(request).await?;
        if response.status() == StatusCode::NO_CONTENT {
            return Ok(Value::Object(Default::default()));
        }
        response.json().await.context("the server's answer is not JSON")
    }

    pub async fn get(&self, path: &[&str], query: &Query) -> Result<Value> {
        self.send(self.request(Method::GET, path).query(query).timeout(PATIENCE)).await
    }

    pub async fn list(&self, listing: Listing<'_>) -> Result<()> {
        let Listing { path, query, keeps, limit, columns, none } = listing;
        let most = match limit {
            Some(Limit { limit: Some(most) }) => most.get(),
            Some(_) if !self.is_json => LINES,
            _ => usize::MAX,
        };
        // What the first page has beside its items, but with the last one's `next`.
        let (mut rows, mut count, mut rest) = (Vec::new(), 0, Value::Null);
        loop {
            let size = PAGE.min(most - count).to_string();
            let paging =
                [("limit", Some(size)), ("after", rest["next"].as_str().map(String::from))];
            let mut page = self.get(path, &[&query[..], &paging].concat()).await?;
            // JSON goes out as it comes, since there may be millions.
            let mut text = String::new();
            let all = page.as_object_mut().and_then(|page| page.shift_remove("items"));
            let all = all.context("the server's answer is not a list")?;
            for item in items(&all).iter().filter(|item| keeps(item)) {
                match self.is_json {
                    true if count == 0 => text += &format!("{{\"items\": [\n{}", json(item)),
                    true => text += &format!(",\n{}", json(item)),
                    false => rows.push(view::row(columns, item)),
                }
                count += 1;
            }
            io::stdout().write_all(text.as_bytes())?;
            let next = page["next"].clone();
            if rest.is_null() {
                rest = page;
            }
            rest["next"] = next;
            if rest["next"].is_null() || count >= most {
                break;
            }
        }
        if count == 0 {
            self.check_names(&query).await?;
        }
        match (self.is_json, count) {
            (true, 0) => say(&format!("{{\"items\": [], {}", &json(&rest)[1..])),
            (true, _) => say(&format!("\n], {}", &json(&rest)[1..])),
            (false, 0) => say(none),
            (false, _) => say(&view::table(columns, rows)),
        }?;
        if self.is_json {
            return Ok(());
        }
        items(&rest["notes"]).iter().map(plain).for_each(note);
        if !rest["next"].is_null() {
            note(&format!("These are the newest {count}. Narrow the list, or raise --limit."));
        }
        Ok(())
    }

    /// For a filter that has selected nothing, which may be because a name in it is mistyped.
    pub async fn check_names(&self, query: &Query) -> Result<()> {
        for (filter, name) in query {
            if let ("rule" | "action", Some(name)) = (*filter, name) {
                self.get(&[&format!("{filter}s"), name], &Query::new()).await?;
            }
        }
        Ok(())
    }

    pub async fn show(&self, path: &[&str], words: fn(&Value) -> String) -> Result<()> {
        let reply = self.get(path, &Query::new()).await?;
        self.print(&reply, &words(&reply))
    }

    /// Makes one change to each of some things, also after one is refused. `words` gets each name and reply.
    pub async fn change_each(
        &self,
        names: &[String],
        request: &dyn Fn(&str) -> RequestBuilder,
        words: fn(&str, &Value) -> String,
    ) -> Result<()> {
        let mut refused = 0;
        for name in names {
            match self.send(request(name)).await {
                Ok(reply) => self.print(&reply, &safe(&words(name, &reply)))?,
                Err(error) if names.len() > 1 && error.is::<Refused>() => {
                    note(&format!("error: {name}: {error}"));
                    refused += 1;
                }
                Err(error) => return Err(error),
            }
        }
        if refused > 0 {
            bail!("{refused} of {} failed", names.len());
        }
        Ok(())
    }

    /// The same for `POST /v1/NOUN/NAME/VERB`.
    pub async fn post_each(
        &self,
        [noun, verb]: [&str; 2],
        names: &[String],
        words: fn(&str, &Value) -> String,
    ) -> Result<()> {
        self.change_each(names, &|name| self.request(Method::POST, &[noun, name, verb]), words)
            .await
    }

    pub fn print(&self, reply: &Value, words: &str) -> Result<()> {
        if self.is_json { say(&json(reply)) } else { say(words) }
    }
}

/// A reader that has gone stops no change, and hides no failure.
fn say(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// A line for a person, which no script reads as data.
pub fn note(text: &str) {
    writeln!(io::stderr(), "{}", safe(text)).ok();
}
