//! The ways to change a TAH, and what each would store.

use watchword_tah::{Edit, Node, Tah};

use crate::catalog::Error;
use crate::catalog::hierarchy::definition::{Definition, EditedGroup};
use crate::catalog::hierarchy::{decode, encode, groups, template, tree_of};
use crate::postgres::PgPool;
use crate::source::Sources;
use crate::store::tahs::{self, Content, StoredTah};

/// A request for a new version.
#[derive(Clone)]
pub enum Change {
    Put(Box<Put>),
    /// The stored definition, over today's rows.
    Regenerate,
    /// An earlier version; by default, the one before this.
    Rollback(Option<i32>),
    /// Edits of the stored tree, in order.
    Edit(Vec<Edit>),
    /// Of one group, as a path names it.
    Group(String, GroupChange),
}

#[derive(Clone)]
pub enum GroupChange {
    Put(Box<Node>),
    Edit(Vec<Edit>),
    /// Takes its edits back.
    Reset,
}

/// A whole TAH.
#[derive(Clone)]
pub struct Put {
    pub definition: Definition,
    /// With none, a tree is generated.
    pub root: Option<Node>,
    /// The TAH with parameters that an export says it was made from, and the arguments.
    pub instance_of: Option<(String, String)>,
}

/// What decides which terms mean a TAH.
pub(super) fn scope(content: &Content) -> sqlx::Result<impl PartialEq + use<>> {
    let Definition { zone, profile, context, .. } = decode(&content.definition)?;
    let Content { of_table, of_columns, of_groups, .. } = content;
    Ok((of_table.clone(), of_columns.clone(), of_groups.clone(), zone, profile, context))
}

impl Change {
    /// What to store, or `None` if there is nothing to change.
    pub(super) async fn prepare(
        &self,
        pool: &PgPool,
        sources: &Sources,
        name: &str,
        before: Option<&StoredTah>,
    ) -> Result<Option<Content>, Error> {
        if let Change::Put(body) = self {
            return put(sources, name, body, before).await;
        }
        let Some(before) = before else { return Ok(None) };
        let definition: Definition = decode(&before.content.definition)?;
        Ok(Some(match self {
            Change::Rollback(version) => earlier(pool, before, *version).await?,
            Change::Edit(edits) => {
                let old = tree_of(before)?;
                let tree = edits.iter().try_fold(old.clone(), |tree, edit| tree.edit(edit))?;
                Content {
                    cuts: before.content.cuts.clone(),
                    ..definition.count(sources, name, tree, Some(&old)).await?
                }
            }
            Change::Group(key, change) => {
                return change.prepare((pool, sources), before, key).await;
            }
            _ if definition.is_template() => before.content.clone(),
            _ if definition.generate.is_some() || definition.per.is_some() => {
                definition.generate_tree(sources, name, Some(&before.content)).await?
            }
            _ => {
                let why =
                    "this TAH was written by hand; to replace its tree, put it with `generate`";
                return Err(Error::Invalid(why.into()));
            }
        }))
    }
}

impl GroupChange {
    async fn prepare(
        &self,
        (pool, sources): (&PgPool, &Sources),
        before: &StoredTah,
        key: &str,
    ) -> Result<Option<Content>, Error> {
        let group = groups::get((pool, sources), before, key).await?;
        let root = match self {
            GroupChange::Put(root) => Some(group.tree.revise((**root).clone())?),
            GroupChange::Edit(edits) => {
                Some(edits.iter().try_fold(group.tree, |tree, edit| tree.edit(edit))?)
            }
            GroupChange::Reset => None,
        };
        if root.as_ref().is_some_and(|tree| !tree.is_of_numbers()) {
            return Err(Error::Invalid("root: a group's tree has ranges of numbers".into()));
        }
        let stored: Definition = decode(&before.content.definition)?;
        let mut edited = stored.edited_groups.clone().unwrap_or_default();
        edited.retain(|other| other.key != group.key);
        if let Some(root) = root {
            edited.push(
                stored
                    .count_group(sources, &before.name, EditedGroup { key: group.key, root })
                    .await?,
            );
        }
        edited.sort_by(|a, b| a.key.cmp(&b.key));
        let edited_groups = Some(edited).filter(|all| !all.is_empty());
        if edited_groups == stored.edited_groups {
            return Ok(None);
        }
        let definition = encode(&Definition { edited_groups, ..stored })?;
        Ok(Some(Content { definition, ..before.content.clone() }))
    }
}

async fn put(
    sources: &Sources,
    name: &str,
    Put { definition, root, .. }: &Put,
    before: Option<&StoredTah>,
) -> Result<Option<Content>, Error> {
    let before = before.map(|before| &before.content);
    let stored: Option<Definition> = before.map(|old| decode(&old.definition)).transpose()?;
    // A body that says nothing of the edited groups keeps them.
    let same_groups =
        stored.iter().filter(|it| it.has_subject_of(definition) && it.per == definition.per);
    let kept = same_groups.filter_map(|stored| stored.edited_groups.clone()).next();
    let edited_groups = definition.edited_groups.clone().or(kept).filter(|all| !all.is_empty());
    let definition = &Definition { edited_groups, ..definition.clone() };
    let cuts = before.filter(|_| stored.as_ref().is_some_and(|it| it.has_groups_of(definition)));
    let cuts = cuts.and_then(|before| before.cuts.clone());
    let is_same = stored.as_ref() == Some(definition);
    let Some(mut root) = root.clone() else {
        if is_same && before.is_some_and(|old| old.generated) {
            return Ok(None);
        }
        if definition.is_template() {
            return template::content(sources, definition).await.map(Some);
        }
        return definition.generate_tree(sources, name, before).await.map(Some);
    };
    if definition.is_template() {
        return Err(Error::Invalid(format!(
            "root: a query with parameters has a tree for each set of arguments; give `generate` \
             here, and edit {name}(…) once a rule has used it"
        )));
    }
    let has_same_rows = stored.as_ref().is_some_and(|stored| stored.has_rows_of(definition));
    let old = before.filter(|_| stored.is_some_and(|stored| stored.has_subject_of(definition)));
    let old: Option<Tah> = old.and_then(|old| old.tree.as_deref()).map(decode).transpose()?;
    let mut tree = Tah::new(root.clone())?;
    if let Some(old) = old.as_ref().filter(|old| old.shape() == tree.shape()) {
        // What counting filled in is no difference from a tree that leaves it out.
        root.observed = root.observed.or(old.root().observed.clone());
        (root.basis, root.method) = (old.basis(), root.method.or(old.root().method));
        tree = old.revise(root).unwrap_or(tree);
        if is_same && tree == *old {
            return Ok(None);
        }
    }
    let old = old.as_ref().filter(|_| has_same_rows);
    let content = Content { cuts, ..definition.count(sources, name, tree, old).await? };
    if definition.per.is_none() || content.cuts.is_some() {
        return Ok(Some(content));
    }
    // No body holds the generated groups, so they are made from the rows.
    let Content { cuts, new_groups, .. } = definition.generate_tree(sources, name, None).await?;
    Ok(Some(Content { cuts, new_groups, ..content }))
}

async fn earlier(pool: &PgPool, now: &StoredTah, version: Option<i32>) -> Result<Content, Error> {
    let wanted = version.unwrap_or(now.version - 1);
    let found = tahs::version(pool, &now.name, wanted).await?;
    found.map(|found| found.content).ok_or_else(|| {
        Error::Invalid(match version {
            _ if (1..now.version).contains(&wanted) => {
                format!(
                    "version {wanted} was pruned; /v1/tahs/{}/versions lists those that are kept",
                    now.name
                )
            }
            Some(_) => format!("there is no version {wanted}; they run from 1 to {}", now.version),
            None => "this is the first version, so there is none to go back to".into(),
        })
    })
}
