//! Stored TAHs and their versions. Definitions and trees are JSON that `crate::catalog::hierarchy` reads.

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

/// What a save writes.
#[derive(Clone, Default, sqlx::FromRow)]
pub struct Content {
    pub definition: String,
    /// The table whose terms it gives a meaning without `USE-TAH`.
    pub of_table: Option<String>,
    pub of_columns: Vec<String>,
    /// A TAH with parameters has none of its own.
    pub tree: Option<String>,
    /// Whether the tree is as it was generated.
    pub generated: bool,
    pub warnings: Vec<String>,
}

/// One version of a TAH.
#[derive(Clone, sqlx::FromRow)]
pub struct StoredTah {
    pub name: String,
    pub version: i32,
    pub id: String,
    pub template: Option<String>,
    pub arguments: Option<String>,
    #[sqlx(flatten)]
    pub content: Content,
    pub created_at: DateTime<Utc>,
    pub saved_at: DateTime<Utc>,
}

named!(
    StoredTah,
    "tah",
    "SELECT * FROM watchword.tahs JOIN watchword.tah_versions USING (name, version)"
);

/// The id of every current version, by name.
pub async fn ids(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT id FROM watchword.tahs JOIN watchword.tah_versions USING (name, version) ORDER BY name";
    sqlx::query_scalar(sql).fetch_all(db).await
}

/// The definition of every current version.
pub async fn definitions(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<String>> {
    let sql =
        "SELECT definition FROM watchword.tahs JOIN watchword.tah_versions USING (name, version)";
    sqlx::query_scalar(sql).fetch_all(db).await
}

/// The versions with these ids, current or not.
pub async fn by_ids(db: impl PgExecutor<'_>, ids: &[&str]) -> sqlx::Result<Vec<StoredTah>> {
    let sql = "SELECT v.*, t.template, t.arguments, t.created_at
               FROM watchword.tahs t JOIN watchword.tah_versions v USING (name) WHERE id = ANY ($1)";
    query_as!(sql, ids).fetch_all(db).await
}

/// The versions of one TAH after `after`, oldest first.
pub async fn versions(
    db: impl PgExecutor<'_>,
    name: &str,
    after: i32,
    limit: i64,
) -> sqlx::Result<Vec<StoredTah>> {
    let sql = "SELECT v.*, t.template, t.arguments, t.created_at
               FROM watchword.tahs t JOIN watchword.tah_versions v USING (name)
               WHERE name = $1 AND v.version > $2 ORDER BY v.version LIMIT $3";
    query_as!(sql, name, after, limit).fetch_all(db).await
}

/// The trees that a TAH with parameters has been asked for.
pub async fn instances(db: impl PgExecutor<'_>, template: &str) -> sqlx::Result<Vec<StoredTah>> {
    let sql = "SELECT * FROM watchword.tahs JOIN watchword.tah_versions USING (name, version)
               WHERE template = $1 ORDER BY name";
    query_as!(sql, template).fetch_all(db).await
}

/// Creates the TAH or gives it a new version. `instance_of` is a template and the arguments.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    content: &Content,
    instance_of: Option<&(String, String)>,
) -> sqlx::Result<StoredTah> {
    let sql = "WITH t AS (
                   INSERT INTO watchword.tahs AS t (name, template, arguments) VALUES ($1, $2, $3)
                   ON CONFLICT (name) DO UPDATE SET version = t.version + 1 RETURNING *
               ), v AS (
                   INSERT INTO watchword.tah_versions
                       (name, version, id, definition, of_table, of_columns, tree, generated, warnings)
                   SELECT name, version, $4, $5, $6, $7, $8, $9, $10 FROM t RETURNING *
               )
               SELECT * FROM t JOIN v USING (name, version)";
    let Content { definition, of_table, of_columns, tree, generated, warnings } = content;
    let (template, arguments) = instance_of.cloned().unzip();
    let id = format!("{:032x}", rand::random::<u128>());
    query_as!(
        sql, name, template, arguments, id, definition, of_table, of_columns, tree, generated,
        warnings
    )
    .fetch_one(tx)
    .await
}
