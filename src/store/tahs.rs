//! Stored TAHs and their versions. Definitions and trees are JSON that `crate::catalog::hierarchy` reads.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};
use watchword_tah::Group;

/// What a save writes.
#[derive(Clone, Default, sqlx::FromRow)]
pub struct Content {
    pub definition: String,
    /// The table whose terms it gives a meaning without `USE-TAH`.
    pub of_table: Option<String>,
    pub of_columns: Vec<String>,
    /// What it has a tree for each of.
    pub of_groups: Vec<String>,
    /// Names the generated trees of those groups.
    pub cuts: Option<String>,
    /// Those trees, if they are yet to be stored.
    #[sqlx(skip)]
    pub new_groups: Option<Arc<[Group]>>,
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

/// One version, unless it was pruned.
pub async fn version(
    db: impl PgExecutor<'_>,
    name: &str,
    version: i32,
) -> sqlx::Result<Option<StoredTah>> {
    Ok(versions(db, name, version.saturating_sub(1), 1)
        .await?
        .pop()
        .filter(|it| it.version == version))
}

/// Whether a version `v` may go, but for its firings. The last ten stay, with up to three sets of
/// groups among them, and so does a single tree that was made by hand.
macro_rules! is_spare {
    () => {
        "(v.generated OR v.cuts IS NOT NULL)
         AND (SELECT count(*) > 10 OR count(DISTINCT n.cuts) > 3
              FROM watchword.tah_versions n WHERE n.name = v.name AND n.version >= v.version)
         AND NOT EXISTS (SELECT FROM watchword.firings f WHERE f.seq = v.last_firing)
         AND NOT EXISTS (
             SELECT FROM watchword.rule_revisions r
             WHERE r.terms @> jsonb_build_array(jsonb_build_object('tah', v.name, 'tah_version', v.version, 'is_concept', false)))"
    };
}

/// The versions that no rule needs, and no firing that is known of.
pub async fn spare_versions(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<(String, i32)>> {
    let sql = concat!(
        "SELECT name, v.version FROM watchword.tah_versions v JOIN watchword.tahs t USING (name)
         WHERE v.version < t.version - 2 AND ",
        is_spare!()
    );
    sqlx::query_as(sql).fetch_all(db).await
}

/// Looks for a version's last firing. That reads the firings, so it is done once and under no lock.
pub async fn find_last_firing(
    db: impl PgExecutor<'_>,
    name: &str,
    version: i32,
) -> sqlx::Result<()> {
    let named = format!("\"tah\":{},\"tah_version\":{version},", serde_json::Value::from(name));
    let sql = "UPDATE watchword.tah_versions v SET last_firing = coalesce((
                   SELECT seq FROM watchword.firings WHERE fired_at >= v.saved_at AND strpos(body, $3) > 0
                   ORDER BY seq DESC LIMIT 1), 0)
               WHERE name = $1 AND version = $2";
    query!(sql, name, version, super::text::storable(named)).execute(db).await.map(drop)
}

/// Deletes what is spare. The caller keeps edits waiting, as one might name such a version.
pub async fn prune(tx: &mut PgConnection) -> sqlx::Result<()> {
    let sql = concat!(
        "DELETE FROM watchword.tah_versions v WHERE v.last_firing IS NOT NULL AND ",
        is_spare!()
    );
    sqlx::query(sql).execute(tx).await.map(drop)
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
                       (name, version, id, definition, of_table, of_columns, tree, generated, warnings, of_groups, cuts)
                   SELECT name, version, $4, $5, $6, $7, $8, $9, $10, $11, $12 FROM t RETURNING *
               )
               SELECT * FROM t JOIN v USING (name, version)";
    let Content {
        definition,
        of_table,
        of_columns,
        of_groups,
        cuts,
        tree,
        generated,
        warnings,
        ..
    } = content;
    if let Some((cuts, groups)) = cuts.as_ref().zip(content.new_groups.as_ref()) {
        super::groups::add(tx, cuts, groups).await?;
    }
    let (template, arguments) = instance_of.cloned().unzip();
    let id = format!("{:032x}", rand::random::<u128>());
    query_as!(
        sql, name, template, arguments, id, definition, of_table, of_columns, tree, generated,
        warnings, of_groups, cuts
    )
    .fetch_one(tx)
    .await
}
