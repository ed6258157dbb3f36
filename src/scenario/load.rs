//! Runs a schema in an empty database, and passes over what only its own server could run.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::SinkExt;
use serde::Serialize;
use tokio_postgres::Client;
use tokio_postgres::error::{DbError, ErrorPosition, SqlState};
use watchword_engine::scenario::{Rejected, Sql};
use watchword_engine::syntax::quote_name;

use super::provide::{self, RELEASE_USERS};
use super::server::{OWNER, Server};
use super::statement::{self, Name, Purpose};
use crate::postgres::Error;

/// Hosts keep extensions in the last, and put it on the path.
const SEARCH_PATH: &str = r#""$user", public, extensions"#;
const DUMPED_FROM: &str = "-- Dumped from database version ";

/// What fails for want of something else.
const UNDEFINED: [SqlState; 5] = [
    SqlState::UNDEFINED_OBJECT,
    SqlState::UNDEFINED_TABLE,
    SqlState::UNDEFINED_COLUMN,
    SqlState::UNDEFINED_FUNCTION,
    SqlState::INVALID_FOREIGN_KEY,
];

/// A database that holds a schema, and that is only ever copied.
pub struct Base {
    pub name: String,
    pub search_path: String,
    pub notes: Vec<Note>,
    schema: Vec<Arc<Sql>>,
    losses: Vec<Loss>,
    /// What to do about those.
    remedy: String,
}

/// What was done otherwise than a schema says, with the first place where it was.
#[derive(Clone, PartialEq, Serialize)]
pub struct Note {
    pub file: String,
    pub line: usize,
    pub message: String,
}

/// A statement that failed, and was passed over.
struct Loss {
    sql: Arc<Sql>,
    cause: String,
    file: String,
}

/// Why there is no database, with the place of the statement that is at fault, if one is.
pub struct Unloaded(pub Option<usize>, pub Rejected);

impl From<String> for Unloaded {
    fn from(message: String) -> Unloaded {
        Unloaded(None, Rejected { message, ..Rejected::default() })
    }
}

impl From<Error> for Unloaded {
    fn from(error: Error) -> Unloaded {
        format!("the private PostgreSQL failed: {error}").into()
    }
}

impl Base {
    pub async fn load(
        server: &Server,
        schema: &[Arc<Sql>],
        scenario: &Path,
    ) -> Result<Base, Unloaded> {
        let name = server.create_database(None, SEARCH_PATH).await?;
        let lease = server.connect(OWNER, &name).await?;
        let needs_auth = provide::provide(server, (&name, &lease), schema).await?;
        let mut loader = Loader {
            server,
            client: lease.client(),
            schema,
            scenario,
            is_hosted: needs_auth.is_some(),
            is_in_transaction: false,
            search_path: SEARCH_PATH.into(),
            passed: Vec::new(),
            losses: Vec::new(),
        };
        for (place, sql) in schema.iter().enumerate() {
            let at_fault = |why| Unloaded(Some(place), why);
            loader.take(sql).await.map_err(at_fault)?;
            if schema.get(place + 1).is_none_or(|next| next.file() != sql.file()) {
                loader.end_file().await.map_err(|error| at_fault(rejected(&error)))?;
            }
        }
        let mut notes = Vec::new();
        if let Some(sql) = needs_auth {
            lease.client().batch_execute(RELEASE_USERS).await.map_err(Error::from)?;
            let message = "the schema auth is the host's, so a stand-in takes its place, and foreign keys to auth.users are passed over";
            notes.push(loader.note(sql, message.into()));
        }
        notes.extend(loader.passed.iter().map(|(sql, cause, count)| {
            let more = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            loader.note(sql, format!("passed over this statement{more}: {cause}"))
        }));
        let (remedy, Loader { search_path, losses, .. }) = (loader.remedy(), loader);
        Ok(Base { name, search_path, notes, schema: schema.into(), losses, remedy })
    }

    pub fn is_of(&self, schema: &[Arc<Sql>]) -> bool {
        fn content(sql: &Arc<Sql>) -> (Option<&str>, &str, Option<&String>) {
            (sql.file(), &sql.text, sql.rows.as_ref())
        }
        self.schema.iter().map(content).eq(schema.iter().map(content))
    }

    /// Why a table is not as the schema would have it, if it is not.
    pub fn lack(&self, table: Name<'_>) -> Option<String> {
        let is_of = |loss: &&Loss| statement::shaped(&loss.sql).is_some_and(|it| may_be(it, table));
        let Loss { sql, cause, file } = self.losses.iter().find(is_of)?;
        let (name, line, remedy) = (quote_name(table.1), sql.line(), &self.remedy);
        Some(format!(
            "{name} needs the statement at {file}:{line}, which failed: {cause}\n{remedy}"
        ))
    }
}

fn may_be(one: Name<'_>, other: Name<'_>) -> bool {
    one.1 == other.1 && one.0.zip(other.0).is_none_or(|(one, other)| one == other)
}

struct Loader<'a> {
    server: &'a Server,
    client: &'a Client,
    schema: &'a [Arc<Sql>],
    scenario: &'a Path,
    /// Whether the schema counts on what a host provides.
    is_hosted: bool,
    is_in_transaction: bool,
    search_path: String,
    /// Each cause, with the first statement that was passed over for it and their number.
    passed: Vec<(Arc<Sql>, String, usize)>,
    losses: Vec<Loss>,
}

type Ran = Result<(), tokio_postgres::Error>;

impl Loader<'_> {
    async fn take(&mut self, sql: &Arc<Sql>) -> Result<(), Rejected> {
        let ran = match statement::purpose(sql) {
            Purpose::Idle => Ok(()),
            Purpose::Unwanted(why) => {
                self.pass_over(sql, why);
                Ok(())
            }
            Purpose::Command(command) => return Err(of_command(command)),
            Purpose::Setting => self.attempt(&sql.text, None).await.or(Ok(())),
            Purpose::Transaction(is_open) => {
                self.is_in_transaction = is_open;
                self.client.batch_execute(&sql.text).await
            }
            Purpose::SearchPath(setting) => self.keep_search_path(setting).await,
            Purpose::Schema(name) => {
                let create = format!("CREATE SCHEMA IF NOT EXISTS {}", quote_name(name));
                self.attempt(&create, None).await
            }
            Purpose::Extension(extension) if extension.name == "moddatetime" => Ok(()),
            Purpose::Extension(_) => match self.attempt(&sql.text, None).await {
                Err(error) if error.code() == Some(&SqlState::DUPLICATE_OBJECT) => Ok(()),
                other => other,
            },
            Purpose::Run => self.run(sql).await,
        };
        let Err(error) = ran else {
            // A later migration may make anew what an earlier one could not.
            let may_exist = sql.words.iter().take(6).any(|word| word == "exists");
            if let Some(table) = statement::created(sql).filter(|_| !may_exist) {
                self.losses
                    .retain(|it| !statement::shaped(&it.sql).is_some_and(|it| may_be(it, table)));
            }
            return Ok(());
        };
        let Some(cause) = error.as_db_error().and_then(|error| self.excuse(sql, error)) else {
            let why = rejected(&error);
            // A position would be one in the trial.
            return Err(Rejected { position: why.position.filter(|_| sql.rows.is_none()), ..why });
        };
        self.pass_over(sql, &cause);
        self.losses.push(Loss { sql: sql.clone(), cause, file: self.file(sql) });
        Ok(())
    }

    async fn run(&self, sql: &Sql) -> Ran {
        // The driver loses its connection over a COPY that fails before its rows.
        if let Some(trial) = sql.rows.as_ref().and_then(|_| statement::trial_of_copy(sql)) {
            self.attempt(&trial, None).await?;
        }
        let mut mended = Vec::new();
        loop {
            let ran = self.attempt(&sql.text, sql.rows.as_deref()).await;
            let error = ran.as_ref().err().and_then(|error| error.as_db_error());
            match error.map(|it| it.message().to_owned()).filter(|it| !mended.contains(it)) {
                Some(message) if self.mend(&message).await => mended.push(message),
                _ => return ran,
            }
        }
    }

    /// Makes what an error says is missing, if that is something that dumps leave out.
    async fn mend(&self, message: &str) -> bool {
        let Some((missing, _)) = message.split_once(" does not exist") else { return false };
        if let Some(role) = missing.strip_prefix("role \"").and_then(|it| it.strip_suffix('"')) {
            return self.server.provide_role(role).await.is_ok();
        }
        let Some(extension) = provide::extension_with(missing) else { return false };
        self.attempt(&extension.installation(), None).await.is_ok()
    }

    /// A failure leaves an open transaction as it was.
    async fn attempt(&self, sql: &str, rows: Option<&str>) -> Ran {
        let run = async {
            let Some(rows) = rows else { return self.client.batch_execute(sql).await };
            let mut sink = pin!(self.client.copy_in(sql).await?);
            sink.send(Bytes::copy_from_slice(rows.as_bytes())).await?;
            sink.finish().await.map(drop)
        };
        if !self.is_in_transaction {
            return run.await;
        }
        self.client.batch_execute("SAVEPOINT watchword").await?;
        let ran = run.await;
        let undo = if ran.is_ok() { "" } else { "ROLLBACK TO watchword;" };
        self.client.batch_execute(&format!("{undo} RELEASE watchword")).await?;
        ran
    }

    async fn keep_search_path(&mut self, setting: &str) -> Ran {
        self.client.batch_execute(&format!("SET {setting}")).await?;
        self.search_path = self.client.query_one("SHOW search_path", &[]).await?.get(0);
        Ok(())
    }

    /// Each file has a session of its own, as it has with `psql`.
    async fn end_file(&mut self) -> Ran {
        self.is_in_transaction = false;
        self.client.batch_execute("COMMIT; RESET ALL").await?;
        let set = "SELECT pg_catalog.set_config('search_path', $1, false)";
        self.client.execute(set, &[&self.search_path]).await.map(drop)
    }

    /// Why a statement may fail here though it runs where it came from. What a scenario itself
    /// declares has to run.
    fn excuse(&self, sql: &Sql, error: &DbError) -> Option<String> {
        let (code, message) = (error.code(), error.message());
        sql.file()?;
        if let Purpose::Extension(extension) = statement::purpose(sql) {
            return Some(match *code == SqlState::INSUFFICIENT_PRIVILEGE {
                true => format!("the extension {} needs a superuser", extension.name),
                false => format!("the extension {} is not available", extension.name),
            });
        }
        let named = message.split('"').nth(1).and_then(|name| name.split_once('.'));
        let is_elsewhere = named.is_some_and(|(schema, _)| {
            schema != "public"
                && *code != SqlState::UNDEFINED_COLUMN
                && !provide::makes(self.schema, schema)
        });
        // Nothing tells what an absent extension or a host would have provided.
        let may_follow = self.is_hosted || !self.losses.is_empty() || is_elsewhere;
        let is_of_machine = message.starts_with("collation ") || message.starts_with("tablespace ");
        let is_excused = [SqlState::INSUFFICIENT_PRIVILEGE, SqlState::INVALID_SCHEMA_NAME]
            .contains(code)
            || self.absent().any(|extension| message.contains(extension))
            || (UNDEFINED.contains(code) && (may_follow || is_of_machine))
            || self.dumped_from(sql).is_some_and(|version| version > self.server.version);
        is_excused.then(|| message.into())
    }

    /// The major version of the server that its file is a dump of.
    fn dumped_from(&self, sql: &Sql) -> Option<u32> {
        let version =
            sql.source().lines().take(20).find_map(|line| line.strip_prefix(DUMPED_FROM))?;
        version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    /// The extensions that could not be installed.
    fn absent(&self) -> impl Iterator<Item = &str> {
        self.losses.iter().filter_map(|loss| match statement::purpose(&loss.sql) {
            Purpose::Extension(extension) => Some(extension.name),
            _ => None,
        })
    }

    fn remedy(&self) -> String {
        let (version, extensions) = (self.server.version, Vec::from_iter(self.absent()).join(", "));
        let lacks = if extensions.is_empty() { "" } else { ", without " };
        format!(
            "the private server is PostgreSQL {version}{lacks}{extensions}, so set WATCHWORD_PG_BIN \
             to one that has what is missing, or declare that before the INCLUDE"
        )
    }

    fn pass_over(&mut self, sql: &Arc<Sql>, cause: &str) {
        match self.passed.iter_mut().find(|(_, known, _)| known == cause) {
            Some((.., count)) => *count += 1,
            None => self.passed.push((sql.clone(), cause.into(), 1)),
        }
    }

    fn file(&self, sql: &Sql) -> String {
        let path =
            sql.file().map_or(self.scenario.into(), |name| self.scenario.with_file_name(name));
        path.display().to_string()
    }

    fn note(&self, sql: &Sql, message: String) -> Note {
        Note { file: self.file(sql), line: sql.line(), message }
    }
}

fn of_command(command: &str) -> Rejected {
    let hint = match command {
        r"\i" | r"\ir" | r"\include" | r"\include_relative" => {
            "give that file an INCLUDE of its own"
        }
        _ => "take it out, or include what pg_dump writes of the result",
    };
    let message = format!("{command} is a command of psql, which a scenario does not run");
    Rejected { message, hint: Some(hint.into()), position: None }
}

/// In PostgreSQL's words.
pub fn rejected(error: &tokio_postgres::Error) -> Rejected {
    let Some(error) = error.as_db_error() else {
        return Rejected {
            message: format!("the private PostgreSQL failed: {error}"),
            ..Rejected::default()
        };
    };
    let position = match error.position() {
        Some(ErrorPosition::Original(position)) => (*position as usize).checked_sub(1),
        _ => None,
    };
    let more = Vec::from_iter([error.detail(), error.hint(), error.where_()].into_iter().flatten());
    let hint = (!more.is_empty()).then(|| more.join("\n"));
    Rejected { message: error.message().into(), hint, position }
}
