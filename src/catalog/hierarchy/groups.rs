//! The trees of a TAH's groups: making them in one pass over the rows, and reading them back.
//!
//! A group's key is a JSON array with the text of each of its values, or null.

use std::sync::Arc;

use serde_json::Value;
use sqlx::PgConnection;
use watchword_engine::compile::Grouped;
use watchword_engine::syntax::quote_text;
use watchword_tah::generate::Grouper;
use watchword_tah::{Group, Groups, Tah};

use super::definition::{Definition, EditedGroup, Generate};
use super::subject::{Field, Subject, at};
use super::{Error, decode, tree_of};
use crate::postgres::PgPool;
use crate::source::{Reading, Sources};
use crate::store::tahs::{self, Content, StoredTah};
use crate::store::{groups, text};

/// PostgreSQL's index of the keys holds little more.
const KEY_BYTES: usize = 1000;

/// A cast to text is not always the form that a logged row has.
fn as_text(Field { sql, is_decimal, .. }: &Field) -> String {
    let value = if *is_decimal { format!("pg_catalog.trim_scale({sql})") } else { sql.clone() };
    format!("CASE WHEN {sql} IS NOT NULL THEN pg_catalog.concat({value}) END")
}

/// Leaves only one group's rows to count.
pub(super) fn narrow(subject: &mut Subject, key: &[Option<String>]) {
    for (field, value) in subject.per.iter().zip(key) {
        let value = value.as_deref().map_or("NULL".into(), quote_text);
        subject.filter += &format!(" AND {} IS NOT DISTINCT FROM {value}", as_text(field));
    }
}

/// Reads every row's group and value, and ends the reading.
pub(super) async fn read(
    reading: Reading,
    subject: &Subject,
    generate: &Generate,
) -> Result<Grouper, Error> {
    let Subject { from, filter, fields, per, table, .. } = subject;
    let key = Vec::from_iter(per.iter().map(as_text)).join(", ");
    let sql =
        format!("SELECT CASE WHEN {filter} THEN {}::text END, {key} FROM {from}", fields[0].sql);
    let mut grouper = Grouper::new(generate.min_rows.unwrap_or(Grouper::MIN_ROWS));
    let mut key = Vec::new();
    let take = |row: &[Option<&str>]| {
        key.clear();
        serde_json::to_writer(&mut key, &row[1..])
            .map_err(|why| Error::Invalid(why.to_string()))?;
        if key.len() > KEY_BYTES {
            let why =
                format!("per: a group's values are over {KEY_BYTES} bytes; group by their md5()");
            return Err(Error::Invalid(why));
        }
        let value = row[0].and_then(|text| text.parse().ok());
        Ok(grouper.add(str::from_utf8(&key).unwrap_or_default(), value)?)
    };
    reading.each_row(&sql, take).await.map_err(|error: Error| error.discreet(&sql, &[table]))?;
    reading.end().await?;
    Ok(grouper)
}

/// A version as the compiler wants it, or why there is none.
pub async fn load(
    db: &mut PgConnection,
    name: &str,
    version: i32,
) -> sqlx::Result<Result<Arc<Grouped>, String>> {
    let found = tahs::version(&mut *db, name, version).await?;
    let Some((cuts, content)) = found.and_then(|it| Some((it.content.cuts.clone()?, it.content)))
    else {
        return Ok(Err(format!("it has no version {version} with groups")));
    };
    let generated = groups::from(db, &cuts, "", i64::MAX).await?;
    Ok(Ok(Arc::new(grouped(&content, generated)?)))
}

pub(super) fn grouped(content: &Content, generated: Vec<Group>) -> sqlx::Result<Grouped> {
    let Definition { generate, edited_groups, .. } = decode(&content.definition)?;
    let edited = edited_groups.into_iter().flatten().map(|it| (it.key_text(), it.root)).collect();
    let groups = Groups { terms: generate.and_then(|it| it.terms), generated, edited };
    Ok(Grouped { all: decode(content.tree.as_deref().unwrap_or_default())?, groups })
}

/// A group with its tree.
pub struct Shown {
    pub key: Vec<Option<String>>,
    /// Whether it was edited, generated, or has none of its own.
    pub origin: Origin,
    pub tree: Tah,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = GroupOrigin)]
pub enum Origin {
    Generated,
    Edited,
    AllRows,
}

impl Shown {
    /// What groups are ordered by.
    pub fn cursor(&self) -> String {
        stored_key(&self.key)
    }
}

fn stored_key(key: &[Option<String>]) -> String {
    text::storable(Value::from(key).to_string())
}

/// Up to `limit` of the groups that have a tree, from a cursor on.
pub async fn list(
    db: &mut PgConnection,
    stored: &StoredTah,
    first: &str,
    limit: i64,
) -> Result<Vec<Shown>, Error> {
    let cuts = stored.content.cuts.as_ref().ok_or_else(|| no_groups(stored))?;
    let Definition { generate, edited_groups, .. } = decode(&stored.content.definition)?;
    let terms = generate.and_then(|generate| generate.terms);
    let edited = edited_groups.into_iter().flatten();
    let edited =
        edited.map(|EditedGroup { key, root }| Shown { key, origin: Origin::Edited, tree: root });
    let mut all = Vec::from_iter(edited.filter(|group| *group.cursor() >= *first));
    for group in groups::from(db, cuts, first, limit).await? {
        let (key, tree) = (decode(&group.key)?, group.tree(terms.as_deref())?);
        all.push(Shown { key, origin: Origin::Generated, tree });
    }
    all.sort_by_cached_key(Shown::cursor);
    all.dedup_by(|generated, edited| generated.key == edited.key);
    all.truncate(limit as usize);
    Ok(all)
}

/// The key that a request means by one value, or by a JSON array of them.
pub fn key(stored: &StoredTah, written: &str) -> Result<Vec<Option<String>>, Error> {
    let per = &stored.content.of_groups;
    let listed = serde_json::from_str(written).ok().map(EditedGroup::key_of);
    match (listed, &per[..]) {
        (_, []) => Err(no_groups(stored)),
        (Some(key), _) if key.len() == per.len() => Ok(key),
        (_, [_]) => Ok(vec![Some(written.into())]),
        _ => Err(Error::Invalid(format!(
            "a group is a JSON array with a value for each of {}",
            per.join(", ")
        ))),
    }
}

fn no_groups(StoredTah { name, .. }: &StoredTah) -> Error {
    Error::Invalid(format!("{name} has no groups; put it with `per`, or use FOR ITS in a rule"))
}

/// The tree that applies to the group with this [`key`].
pub async fn get(
    (pool, sources): (&PgPool, &Sources),
    stored: &StoredTah,
    written: &str,
) -> Result<Shown, Error> {
    let mut key = key(stored, written)?;
    let mut found = own(pool, stored, &key).await?;
    if found.is_none() {
        key = as_read(sources, stored, &key).await?;
        found = own(pool, stored, &key).await?;
    }
    found.map_or_else(|| Ok(Shown { key, origin: Origin::AllRows, tree: tree_of(stored)? }), Ok)
}

async fn own(
    pool: &PgPool,
    stored: &StoredTah,
    key: &[Option<String>],
) -> Result<Option<Shown>, Error> {
    let first = list(&mut *pool.acquire().await?, stored, &stored_key(key), 1).await?.pop();
    Ok(first.filter(|group| group.key == key))
}

/// A key in the text that its rows would give, such as `t` for `true`.
async fn as_read(
    sources: &Sources,
    stored: &StoredTah,
    key: &[Option<String>],
) -> Result<Vec<Option<String>>, Error> {
    let (reading, Subject { from, per, .. }) =
        Subject::open(sources, &decode(&stored.content.definition)?).await?;
    let typed = |(field, value): (&Field, &Option<String>)| {
        let value = value.as_deref().map_or("NULL".into(), quote_text);
        let sql = format!("coalesce((SELECT {} FROM {from} WHERE false), {value})", field.sql);
        as_text(&Field { sql, ..field.clone() })
    };
    let sql = format!("SELECT {}", Vec::from_iter(per.iter().zip(key).map(typed)).join(", "));
    let row = reading.rows(&sql).await.map_err(at("key"))?.pop();
    reading.end().await?;
    Ok(row.unwrap_or_default())
}
