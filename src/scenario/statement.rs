//! Tells from a statement's first words what it is about. PostgreSQL alone parses it.

use watchword_engine::qualified_name;
use watchword_engine::scenario::Sql;
use watchword_engine::syntax::quote_name;

/// What is done with a statement of a schema.
pub enum Purpose<'a> {
    Run,
    /// It is run, and no failure counts: it is for a session on another server.
    Setting,
    /// It changes nothing that a scenario could see.
    Idle,
    /// It is passed over, for this reason.
    Unwanted(&'static str),
    /// A command of `psql` that would do more than a schema may.
    Command(&'a str),
    /// It may well be there already, and its owner does not count.
    Schema(&'a str),
    Extension(Extension<'a>),
    /// What follows `ALTER DATABASE … SET`.
    SearchPath(&'a str),
    /// Whether a transaction is open after it.
    Transaction(bool),
}

pub struct Extension<'a> {
    pub name: &'a str,
    pub schema: Option<&'a str>,
}

impl Extension<'_> {
    pub fn quoted_schema(&self) -> String {
        quote_name(self.schema.unwrap_or("public"))
    }

    pub fn installation(&self) -> String {
        format!(
            "CREATE EXTENSION {} SCHEMA {} CASCADE",
            quote_name(self.name),
            self.quoted_schema()
        )
    }
}

/// A table's schema, if that is written, and its name.
pub type Name<'a> = (Option<&'a str>, &'a str);

pub fn words(sql: &Sql) -> Vec<&str> {
    sql.words.iter().map(String::as_str).collect()
}

pub fn purpose(sql: &Sql) -> Purpose<'_> {
    let words = words(sql);
    match words[..] {
        [r"\restrict" | r"\unrestrict" | r"\connect" | r"\c" | r"\encoding", ..]
        | [r"\set" | r"\unset" | r"\echo" | r"\timing" | r"\pset", ..]
        | ["comment" | "analyze" | "vacuum" | "lock", ..]
        | ["set", "client_encoding" | "names", ..] => Purpose::Idle,
        [command, ..] if command.starts_with('\\') => Purpose::Command(command),
        ["alter", "database", _, "set", "search_path", ..] => {
            let at = sql.text.to_ascii_lowercase().find("search_path").unwrap_or_default();
            Purpose::SearchPath(&sql.text[at..])
        }
        ["create" | "alter" | "drop", "database", ..] => Purpose::Idle,
        ["select", ..] if words.iter().any(|it| it.starts_with("pg_restore_")) => Purpose::Idle,
        ["grant" | "revoke" | "reassign", ..]
        | ["alter", "default", "privileges", ..]
        | ["security", "label", ..]
        | ["create" | "alter" | "drop", "role" | "user" | "group" | "owned", ..]
        | ["set" | "reset", "role", ..]
        | ["set" | "reset", "session", "authorization", ..] => {
            Purpose::Unwanted("owners and grants do not count in a scenario")
        }
        ["alter", .., before, "owner", "to", _] if ![",", "rename", "column"].contains(&before) => {
            Purpose::Unwanted("owners and grants do not count in a scenario")
        }
        ["create" | "alter" | "drop", "publication" | "subscription", ..] => {
            Purpose::Unwanted("a scenario replicates nothing")
        }
        _ if is_watchwords(&words) => Purpose::Unwanted("Watchword installs its own objects anew"),
        ["set" | "reset", ..] => Purpose::Setting,
        ["begin", ..] | ["start", "transaction", ..] => Purpose::Transaction(true),
        ["savepoint" | "release", ..] => Purpose::Transaction(true),
        ["commit" | "end" | "rollback" | "abort", ..] => {
            Purpose::Transaction(words.contains(&"to") || words.ends_with(&["and", "chain"]))
        }
        ["create", "schema", ref rest @ ..] => match *after(rest, &["if", "not", "exists"]) {
            [name] | [name, "authorization", _] | ["authorization", name] => Purpose::Schema(name),
            _ => Purpose::Run,
        },
        ["create", "extension", ref rest @ ..] => match *after(rest, &["if", "not", "exists"]) {
            [name, ref rest @ ..] => {
                let schema = rest.windows(2).find(|pair| pair[0] == "schema").map(|pair| pair[1]);
                Purpose::Extension(Extension { name, schema })
            }
            [] => Purpose::Run,
        },
        _ => Purpose::Run,
    }
}

/// A dump of a watched database holds our schema and our triggers.
fn is_watchwords(words: &[&str]) -> bool {
    words.windows(2).any(|pair| {
        matches!(pair, ["watchword", "."] | ["schema", "watchword"])
            || pair[1].starts_with("!watchword_")
    })
}

/// The table that it makes.
pub fn created(sql: &Sql) -> Option<Name<'_>> {
    match after(after(&words(sql), &["create"]), &["unlogged"]) {
        ["table", rest @ ..] => name(after(rest, &["if", "not", "exists"])).map(|(name, _)| name),
        _ => None,
    }
}

/// The table whose rows would be other ones without it. Indexes, policies, foreign keys and what is
/// triggered afterwards leave a row as it is.
pub fn shaped(sql: &Sql) -> Option<Name<'_>> {
    let words = words(sql);
    match after(&words, &["create", "or", "replace"]) {
        ["alter", "table", rest @ ..] => {
            let (table, rest) = name(after(after(rest, &["if", "exists"]), &["only"]))?;
            let shapes = match rest {
                ["add", "constraint" | "foreign" | "check" | "unique" | "exclude", ..] => {
                    rest.contains(&"primary")
                }
                ["drop" | "rename" | "alter", "constraint", ..] => false,
                [verb, ..] => ["add", "alter", "drop", "rename", "attach"].contains(verb),
                [] => false,
            };
            shapes.then_some(table)
        }
        ["create", "trigger", _, "before", rest @ ..] | ["trigger", _, "before", rest @ ..] => {
            name(&rest[rest.iter().position(|word| *word == "on")? + 1..]).map(|(name, _)| name)
        }
        _ => created(sql),
    }
}

/// A statement that writes nothing, and fails if this `COPY` could not begin.
pub fn trial_of_copy(sql: &Sql) -> Option<String> {
    let words = words(sql);
    let ((schema, table), rest) = name(after(&words, &["copy"]))?;
    let table = schema.map_or(quote_name(table), |schema| qualified_name(schema, table));
    let listed = rest.strip_prefix(&["("]).and_then(|rest| rest.split(|it| *it == ")").next());
    let columns =
        Vec::from_iter(listed.unwrap_or_default().iter().step_by(2).map(|it| quote_name(it)));
    let values = match columns.len() {
        0 => "DEFAULT VALUES".into(),
        count => format!("({}) VALUES ({})", columns.join(", "), vec!["DEFAULT"; count].join(", ")),
    };
    Some(format!("EXPLAIN INSERT INTO {table} {values}"))
}

fn after<'w, 'a>(words: &'w [&'a str], optional: &[&'a str]) -> &'w [&'a str] {
    words.strip_prefix(optional).unwrap_or(words)
}

fn name<'w, 'a>(words: &'w [&'a str]) -> Option<(Name<'a>, &'w [&'a str])> {
    match words {
        [schema, ".", name, rest @ ..] => Some(((Some(schema), name), rest)),
        [name, rest @ ..] => Some(((None, name), rest)),
        [] => None,
    }
}
