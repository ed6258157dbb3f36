//! Looks tables up by name.

use futures_util::future::try_join_all;
use watchword_engine::align::Listing;
use watchword_engine::row::Table;

use super::entry::parse_layout;
use super::stamp::Stamp;
use super::{Database, Error, TableName};
use crate::postgres::Lease;

/// What a name stands for in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Described {
    /// A table that can be watched, less the columns that are left out of capture.
    Table(Table),
    /// Nothing has that name.
    Missing {
        /// The tables that there are, unquoted. One has its schema in front unless the name that
        /// was asked for had none and the table is on the search path.
        existing: Vec<String>,
    },
    /// Something that has rows but can't have our triggers, and why.
    Pollable(Table, String),
    /// A table or view of PostgreSQL's own, and why that can't be watched.
    System(Table, String),
    /// Something that can't be watched, and why.
    Unwatchable(String),
}

impl Database {
    /// While this stays the same, so does what the database says of a query.
    pub async fn catalog_digest(&self) -> Result<String, Error> {
        Ok(self.query_one(include_str!("sql/catalog_digest.sql"), &[]).await?.get(0))
    }

    /// Describes each `(schema, name)`, all at once. With no schema, the role's search path
    /// decides, less our own schema.
    pub async fn describe(&self, names: &[(Option<&str>, &str)]) -> Result<Vec<Described>, Error> {
        if !self.0.installs {
            return try_join_all(names.iter().map(|name| self.describe_read_only(*name))).await;
        }
        let lease = self.0.quick.get().await?;
        let Some(stamp) = Stamp::of(&lease, names).await? else {
            return describe(&lease, names).await;
        };
        let owned =
            |(schema, name): &(Option<&str>, &str)| (schema.map(String::from), (*name).into());
        let asked = Vec::from_iter(names.iter().map(owned));
        if let Some(described) = self.0.described.get(&asked, Some(&stamp)) {
            return Ok(described);
        }
        let described = describe(&lease, names).await?;
        // The others depend on tables that the stamp knows nothing of.
        if described.iter().all(|it| matches!(it, Described::Table(_) | Described::Pollable(..))) {
            self.0.described.keep(asked, stamp, described.clone());
        }
        Ok(described)
    }
}

pub(super) async fn describe(
    lease: &Lease,
    names: &[(Option<&str>, &str)],
) -> Result<Vec<Described>, Error> {
    // No name holds a NUL, and PostgreSQL would reject the whole question for one.
    let clean = |name: &str| if name.contains('\0') { String::new() } else { name.to_owned() };
    let (schemas, tables): (Vec<_>, Vec<_>) =
        names.iter().map(|(schema, name)| (schema.map(clean), clean(name))).unzip();
    let rows = lease.query(include_str!("sql/describe.sql"), &[&schemas, &tables]).await?;
    let described = rows.iter().zip(tables).map(|(row, name)| {
        let Some(schema) = row.get::<_, Option<String>>("schema_name") else {
            return Ok(Described::Missing { existing: row.get("existing") });
        };
        let why = obstacle(&schema, row.get("kind"), row.get("temporary"));
        let why = why.filter(|_| Listing::of(&schema, &name).is_none());
        let why = why.map(|why| format!("{schema}.{name} {why}"));
        let is_system = is_system(&schema) && !row.get::<_, bool>("temporary");
        if let Some(why) =
            why.as_ref().filter(|_| !is_system && !has_rows(&schema, row.get("kind")))
        {
            return Ok(Described::Unwatchable(why.clone()));
        }
        let layout = parse_layout(row.get("columns"))?;
        let mut primary_key: Vec<String> = row.get("primary_key");
        // A key that is partly left out of capture tells no rows apart.
        if primary_key.iter().any(|column| layout.position(column).is_none()) {
            primary_key.clear();
        }
        let table = Table { schema, name, layout, primary_key, ..Table::default() };
        Ok(match why {
            Some(why) if is_system => Described::System(table, why),
            Some(why) => Described::Pollable(table, why),
            None => Described::Table(table),
        })
    });
    described.collect()
}

/// Each table as it is now, or why it can't be watched.
pub(super) async fn require(
    lease: &Lease,
    tables: &[&TableName],
) -> Result<Vec<Result<Table, String>>, Error> {
    let names: Vec<_> = tables.iter().map(|t| (Some(t.schema.as_str()), t.name.as_str())).collect();
    let described = describe(lease, &names).await?.into_iter().zip(tables);
    let required = described.map(|(described, name)| match described {
        Described::Table(table) => Ok(table),
        Described::Missing { .. } => Err(format!("table {name} does not exist")),
        Described::Pollable(_, why) | Described::System(_, why) | Described::Unwatchable(why) => {
            Err(why)
        }
    });
    Ok(required.collect())
}

fn is_system(schema: &str) -> bool {
    schema == "information_schema" || schema.starts_with("pg_")
}

fn has_rows(schema: &str, kind: &str) -> bool {
    matches!(kind, "v" | "m" | "f") && obstacle(schema, "r", false).is_none()
}

fn obstacle(schema: &str, kind: &str, temporary: bool) -> Option<&'static str> {
    Some(match kind {
        _ if temporary => "is a temporary table, which only its own session can see",
        _ if schema == "watchword" => "is in Watchword's own schema",
        _ if is_system(schema) => "is in a system schema",
        "r" | "p" => return None,
        "v" => "is a view, which has no rows of its own; watch the tables that it reads",
        "m" => "is a materialized view, which can't have triggers; watch the tables that it reads",
        "f" => "is a foreign table, whose rows change on another server",
        _ => "is not a table",
    })
}
