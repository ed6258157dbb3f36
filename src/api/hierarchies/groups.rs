//! `/v1/tahs/{name}/groups`.

use axum::extract::Path;
use watchword_tah::{Node, Tah};

use super::tahs::Edits;
use crate::api::prelude::*;
use crate::catalog::hierarchy::groups::{self, Origin, Shown};
use crate::definitions::Refreshed;
use crate::definitions::tah::{self, GroupChange};
use crate::store::tahs;

pub fn routes() -> Routes {
    serve!(list_groups, get_group, put_group, edit_group, reset_group)
}

#[derive(Serialize, ToSchema)]
#[schema(as = TahGroup)]
struct Group {
    /// The text of each value that `per` gives for its rows.
    key: Vec<Option<String>>,
    /// Where its tree comes from. A group with too few rows has that of `all_rows`.
    origin: Origin,
    #[schema(value_type = Object)]
    root: Tah,
    /// The TAH's version.
    version: i32,
    /// After a save or a dry run, the rules that were relaxed again.
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<Vec<Refreshed>>,
}

fn reply(Shown { key, origin, tree }: Shown, version: i32) -> Group {
    Group { key, origin, root: tree, version, rules: None }
}

#[derive(Deserialize)]
struct Named {
    key: String,
}

/// List the groups that have a tree of their own
#[utoipa::path(get, path = "/v1/tahs/{name}/groups", tag = "hierarchies",
    params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of groups", body = Page<Group>)))]
async fn list_groups(state: AppState, Name(name): Name, paging: Paging) -> Paged<Group> {
    let mut db = crate::store::snapshot(&state.pool).await?;
    let stored = found(tahs::get(&mut *db, &name).await?, &name)?;
    let after = paging.after.as_deref().unwrap_or_default();
    let mut rows = groups::list(&mut db, &stored, after, paging.fetch() + 1).await?;
    rows.retain(|group| group.cursor() != after);
    rows.truncate(paging.fetch() as usize);
    paging.page(rows, Shown::cursor, |group| Ok(reply(group, stored.version)))
}

/// Get the tree that applies to a group
///
/// `key` is the group's value, or a JSON array with one for each of `per`.
#[utoipa::path(get, path = "/v1/tahs/{name}/groups/{key}", tag = "hierarchies",
    params(("name" = String, Path), ("key" = String, Path)),
    responses((status = 200, description = "The group", body = Group)))]
async fn get_group(
    state: AppState,
    Name(name): Name,
    Path(Named { key }): Path<Named>,
) -> Versioned<Group> {
    let stored = found(tahs::get(&state.pool, &name).await?, &name)?;
    let group = groups::get((&state.pool, &state.sources), &stored, &key).await?;
    Tagged::new(stored, false, |stored| Ok(reply(group, stored.version)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = TahGroupBody)]
struct GroupBody {
    #[schema(value_type = Object)]
    root: Node,
}

impl Input for GroupBody {
    const READ_ONLY: &[&str] = &["key", "origin", "version", "rules"];
}

async fn save(
    state: &AppState,
    target: Target,
    key: String,
    change: GroupChange,
) -> Versioned<Group> {
    let outcome = target.change(Change::Tah(tah::Change::Group(key.clone(), change))).await?;
    let stored = target.row(outcome.stored.tahs)?;
    let group = groups::get((&state.pool, &state.sources), &stored, &key).await?;
    let rules = Some(outcome.refreshed);
    Tagged::new(stored, false, |stored| Ok(Group { rules, ..reply(group, stored.version) }))
}

/// Give a group a tree of its own
///
/// It is saved as a new version of the TAH, and regenerating leaves it alone.
#[utoipa::path(put, path = "/v1/tahs/{name}/groups/{key}", tag = "hierarchies", request_body = GroupBody,
    params(("name" = String, Path), ("key" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 200, description = "The group", body = Group)))]
async fn put_group(
    state: AppState,
    target: Target,
    Path(Named { key }): Path<Named>,
    Body(GroupBody { root }): Body<GroupBody>,
) -> Versioned<Group> {
    save(&state, target, key, GroupChange::Put(Box::new(root))).await
}

/// Edit the nodes of a group's tree
#[utoipa::path(post, path = "/v1/tahs/{name}/groups/{key}/edit", tag = "hierarchies", request_body = Edits,
    params(("name" = String, Path), ("key" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 200, description = "The group", body = Group)))]
async fn edit_group(
    state: AppState,
    target: Target,
    Path(Named { key }): Path<Named>,
    Body(body): Body<Edits>,
) -> Versioned<Group> {
    save(&state, target, key, GroupChange::Edit(body.into_edits()?)).await
}

/// Take a group's edits back
#[utoipa::path(delete, path = "/v1/tahs/{name}/groups/{key}", tag = "hierarchies",
    params(("name" = String, Path), ("key" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 200, description = "The group, with the tree that now applies", body = Group)))]
async fn reset_group(
    state: AppState,
    target: Target,
    Path(Named { key }): Path<Named>,
) -> Versioned<Group> {
    save(&state, target, key, GroupChange::Reset).await
}
