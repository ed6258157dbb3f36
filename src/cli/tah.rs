//! `watchword tah`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Method, RequestBuilder, header};
use serde::Deserialize;
use serde_json::{Value, json};
use watchword_tah::{Bound, Tah};

use super::client::{self, Client, Refused, items, plain};

/// How often the server is asked how far it is.
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    client: client::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a TAH from today's rows, and draw it
    Generate(Generate),
    /// Draw a TAH with a bar for each node's rows, or list them all
    Show {
        name: Option<String>,
        /// Also draw the unnamed nodes below each class
        #[arg(long)]
        all: bool,
    },
    /// Change a TAH. With no change given, it opens in $VISUAL or $EDITOR
    Edit(Edit),
}

#[derive(clap::Args)]
struct Generate {
    /// Its name. Without a table or query, a stored one is generated again with the flags that
    /// are given, and a new one must be called TABLE.COLUMN
    name: String,
    /// The table to read
    #[arg(long)]
    table: Option<String>,
    /// A column or an expression; repeat it for several
    #[arg(long = "column")]
    columns: Vec<String>,
    /// A column or an expression whose every value gets a tree of its own; repeat it for several
    #[arg(long)]
    per: Vec<String>,
    /// A SELECT to read in place of a table
    #[arg(long)]
    query: Option<String>,
    /// One term for each class, lowest first, with commas between them
    #[arg(long, value_delimiter = ',')]
    terms: Option<Vec<String>>,
    /// By default, what suits the columns
    #[arg(long, value_parser = ["centred", "optimal", "disc", "kmeans", "dbscan", "pattern"])]
    method: Option<String>,
    /// Leave out the rows that fail this condition
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Option<String>,
    /// Let the most extreme values pull the cuts
    #[arg(long)]
    no_clamp: bool,
    /// The column that names each place
    #[arg(long)]
    label: Option<String>,
    /// The kind of user that it is for
    #[arg(long)]
    profile: Option<String>,
    /// The situation that it is for
    #[arg(long)]
    context: Option<String>,
    /// Save nothing, and show what would change
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
struct Edit {
    name: String,
    /// Move the cut at which a term starts
    #[arg(long, num_args = 2, value_names = ["TERM", "VALUE"], allow_negative_numbers = true)]
    cut: Vec<String>,
    /// Divide a term's range in two
    #[arg(long, num_args = 4, value_names = ["TERM", "VALUE", "BELOW", "ABOVE"], allow_negative_numbers = true)]
    split: Vec<String>,
    /// Join two siblings
    #[arg(long, num_args = 3, value_names = ["TERM", "TERM", "INTO"])]
    merge: Vec<String>,
    /// Delete a node
    #[arg(long, value_name = "TERM")]
    delete: Vec<String>,
    /// Give a node another term
    #[arg(long, num_args = 2, value_names = ["TERM", "TO"])]
    rename: Vec<String>,
    /// Put back what `show --json` printed, from a file or from - for standard input
    #[arg(long, conflicts_with_all = ["cut", "split", "merge", "delete", "rename"])]
    file: Option<PathBuf>,
    /// Save nothing, and show what would change
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let client = Client::from_args(&args.client)?;
    let (tah, all, dry_run) = match args.command {
        Command::Show { name: None, .. } => return list(&client, args.client.json).await,
        Command::Show { name: Some(name), all } => {
            (client.get(&["tahs", &name]).await?, all, false)
        }
        Command::Generate(what) => (generate(&client, &what).await?, false, what.dry_run),
        Command::Edit(what) => (edit(&client, &what).await?, false, what.dry_run),
    };
    let text = if args.client.json { format!("{tah:#}") } else { draw(&tah, all)? };
    for line in text.trim_end().lines() {
        // A category is a row's value.
        let line = if args.client.json { line.into() } else { client::safe(line) };
        writeln!(std::io::stdout(), "{line}")?;
    }
    for warning in items(&tah["warnings"]) {
        eprintln!("warning: {}", client::text(warning));
    }
    if dry_run {
        eprintln!("This was a dry run, and nothing was saved.");
    }
    Ok(())
}

async fn list(client: &Client, as_json: bool) -> Result<()> {
    let mut after = String::new();
    loop {
        let request = client.request(Method::GET, &["tahs"]).query(&[("after", &after)]);
        let page = client.json(request).await?;
        for tah in items(&page["items"]) {
            writeln!(std::io::stdout(), "{}", if as_json { tah.to_string() } else { title(tah) })?;
        }
        let Some(next) = page["next"].as_str() else { return Ok(()) };
        after = next.into();
    }
}

async fn generate(client: &Client, what: &Generate) -> Result<Value> {
    let Generate { name, table, columns, query, terms, method, filter, label, .. } = what;
    let stored = match client.get(&["tahs", name]).await {
        Err(error) if error.downcast_ref::<Refused>().is_some_and(|it| it.status == 404) => {
            Value::Null
        }
        stored => stored?,
    };
    let mut body = match (columns.as_slice(), name.rsplit_once('.')) {
        ([column], _) => json!({"table": table, "query": query, "column": column}),
        ([_, ..], _) => json!({"table": table, "query": query, "columns": columns}),
        _ if table.is_some() || query.is_some() => json!({"table": table, "query": query}),
        // The flags change only what they name.
        _ if !stored.is_null() => stored.clone(),
        (_, Some((table, column))) => json!({"table": table, "column": column}),
        (_, None) => bail!("say what {name} is of: give --table with --column, or --query"),
    };
    let terms =
        terms.as_ref().map(|terms| terms.iter().map(|term| term.trim()).collect::<Vec<_>>());
    let clamp = what.no_clamp.then_some(false);
    let how =
        json!({"terms": terms, "method": method, "where": filter, "clamp": clamp, "label": label});
    let is_stored = body == stored;
    let has_new_way = overlay(&mut body["generate"], how);
    let per = Some(&what.per).filter(|per| !per.is_empty());
    let audience = json!({"per": per, "profile": what.profile, "context": what.context});
    let has_new_audience = overlay(&mut body, audience);
    if !is_stored || has_new_way || has_new_audience {
        body["root"] = Value::Null;
        let put = client.request(Method::PUT, &["tahs", name]).json(&body);
        let saved = save(client, name, put, what.dry_run).await?;
        // The same body changes nothing, and this command is a request for today's rows.
        if saved["version"] != stored["version"] {
            return Ok(saved);
        }
    }
    save(client, name, client.request(Method::POST, &["tahs", name, "regenerate"]), what.dry_run)
        .await
}

/// Makes `target` an object with those of the members that are not null, and gives whether any is.
fn overlay(target: &mut Value, members: Value) -> bool {
    if target.is_null() {
        *target = json!({});
    }
    let given = members.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| target[name] = value.clone()).count() > 0
}

async fn edit(client: &Client, what: &Edit) -> Result<Value> {
    let Edit { name, cut, split, merge, delete, rename, file, dry_run } = what;
    let mut edits = Vec::new();
    for words in cut.chunks(2) {
        edits.push(json!({"move_cut": {"node": words[0], "to": words[1].parse::<Bound>()?}}));
    }
    for words in split.chunks(4) {
        let at = words[1].parse::<Bound>()?;
        edits.push(json!({"split": {"node": words[0], "at": at, "into": words[2..]}}));
    }
    edits.extend(merge.chunks(3).map(|w| json!({"merge": {"nodes": w[..2], "into": w[2]}})));
    edits.extend(delete.iter().map(|node| json!({"delete": {"node": node}})));
    edits.extend(rename.chunks(2).map(|w| json!({"rename": {"node": w[0], "to": w[1]}})));
    let put = client.request(Method::PUT, &["tahs", name]);
    let request = match file {
        Some(path) => put.body(super::text::read(path)?),
        None if edits.is_empty() => return in_editor(client, name, put, *dry_run).await,
        None => {
            client.request(Method::POST, &["tahs", name, "edit"]).json(&json!({"edits": edits}))
        }
    };
    save(client, name, request, *dry_run).await
}

async fn in_editor(
    client: &Client,
    name: &str,
    put: RequestBuilder,
    dry_run: bool,
) -> Result<Value> {
    let editor = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor = editor.into_iter().find(|editor| !editor.trim().is_empty());
    let editor = editor.context("set EDITOR, or give a change such as --cut TERM VALUE")?;
    let response = client.send(client.request(Method::GET, &["tahs", name])).await?;
    let etag = response.headers().get(header::ETAG).cloned().context("the reply has no ETag")?;
    let file = tempfile::Builder::new().prefix("tah-").suffix(".json").tempfile()?.into_temp_path();
    std::fs::write(&file, format!("{:#}\n", response.json::<Value>().await?))?;
    let mut shell = tokio::process::Command::new("sh");
    if !shell.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(&file).status().await?.success() {
        bail!("the editor failed, so nothing was saved");
    }
    let request = put.header(header::IF_MATCH, etag).body(super::text::read(&file)?);
    match save(client, name, request, dry_run).await {
        Err(error) => bail!("{error}; your text is kept in {}", file.keep()?.display()),
        saved => saved,
    }
}

/// Sends a request that may take long, and meanwhile shows how far it is.
async fn save(
    client: &Client,
    name: &str,
    request: RequestBuilder,
    dry_run: bool,
) -> Result<Value> {
    let spinner = ProgressBar::new_spinner();
    spinner.set_style(ProgressStyle::with_template("{spinner} {msg} ({elapsed})")?);
    let follow = async {
        loop {
            tokio::time::sleep(POLL).await;
            let progress = client.get(&["tahs", name, "progress"]).await.unwrap_or_default();
            let stage = progress["stage"].as_str().unwrap_or("saving").to_owned();
            if !std::io::stderr().is_terminal() && stage != spinner.message() {
                eprintln!("{name}: {stage}");
            }
            spinner.set_message(stage);
        }
    };
    let saved = tokio::select! {
        saved = client.json(request.query(&[("dry_run", dry_run)])) => saved,
        never = follow => never,
    };
    spinner.finish_and_clear();
    saved
}

fn draw(tah: &Value, all: bool) -> Result<String> {
    let mut text = title(tah) + "\n";
    text += &match Option::<Tah>::deserialize(&tah["root"]).context("cannot read the tree")? {
        Some(tree) => tree.draw(all),
        None => {
            format!("It has a tree for each set of arguments, named {}(…).", plain(&tah["name"]))
        }
    };
    let rules = items(&tah["rules"]).iter();
    for rule in rules.filter(|rule| rule["before"] != rule["after"]) {
        text = format!("{}\n\nrule {}", text.trim_end(), plain(&rule["rule"]));
        for (mark, side) in [('-', "before"), ('+', "after")] {
            text.extend(plain(&rule[side]).lines().map(|line| format!("\n{mark} {line}")));
        }
    }
    Ok(text)
}

fn title(tah: &Value) -> String {
    let mut title = format!("{}, version {}", plain(&tah["name"]), tah["version"]);
    let columns = items(&tah["columns"]).iter().chain(tah.get("column"));
    title += &match tah.get("query") {
        Some(_) => ", of a query".into(),
        None => {
            let columns: Vec<_> = columns.map(plain).collect();
            format!(", of {} ({})", plain(&tah["table"]), columns.join(", "))
        }
    };
    if let [_, ..] = items(&tah["per"]) {
        title +=
            &format!(", per {}", Vec::from_iter(items(&tah["per"]).iter().map(plain)).join(", "));
    }
    for audience in ["profile", "context"] {
        title.extend(tah[audience].as_str().map(|value| format!(", {audience} {value}")));
    }
    title
}
