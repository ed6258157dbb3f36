//! The ways to change a TAH, and what each would store.

use watchword_tah::{Edit, Node, Tah};

use crate::catalog::Error;
use crate::catalog::hierarchy::definition::Definition;
use crate::catalog::hierarchy::{decode, template, tree_of};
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
    let Definition { profile, context, .. } = decode(&content.definition)?;
    Ok((content.of_table.clone(), content.of_columns.clone(), profile, context))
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
                let tree = edits.iter().try_fold(tree_of(before)?, |tree, edit| tree.edit(edit))?;
                definition.count(sources, name, tree).await?
            }
            _ if definition.is_template() => before.content.clone(),
            _ if definition.generate.is_some() => definition.generate_tree(sources, name).await?,
            _ => {
                let why =
                    "this TAH was written by hand; to replace its tree, put it with `generate`";
                return Err(Error::Invalid(why.into()));
            }
        }))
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
    let is_same = stored.as_ref() == Some(definition);
    let Some(mut root) = root.clone() else {
        if is_same && before.is_some_and(|old| old.generated) {
            return Ok(None);
        }
        if definition.is_template() {
            return template::content(sources, definition).await.map(Some);
        }
        return definition.generate_tree(sources, name).await.map(Some);
    };
    if definition.is_template() {
        return Err(Error::Invalid(format!(
            "root: a query with parameters has a tree for each set of arguments; give `generate` \
             here, and edit {name}(…) once a rule has used it"
        )));
    }
    let old = before.filter(|_| stored.is_some_and(|stored| stored.has_subject_of(definition)));
    let old: Option<Tah> = old.and_then(|old| old.tree.as_deref()).map(decode).transpose()?;
    let mut tree = Tah::new(root.clone())?;
    if let Some(old) = old.filter(|old| old.shape() == tree.shape()) {
        // What counting filled in is no difference from a tree that leaves it out.
        root.observed = root.observed.or(old.root().observed.clone());
        root.basis = old.basis();
        tree = old.revise(root).unwrap_or(tree);
        if is_same && tree == old {
            return Ok(None);
        }
    }
    definition.count(sources, name, tree).await.map(Some)
}

async fn earlier(pool: &PgPool, now: &StoredTah, version: Option<i32>) -> Result<Content, Error> {
    let wanted = version.unwrap_or(now.version - 1);
    let found = tahs::versions(pool, &now.name, wanted.saturating_sub(1), 1).await?.pop();
    found.filter(|found| found.version == wanted).map(|found| found.content).ok_or_else(|| {
        Error::Invalid(match version {
            Some(_) => format!("there is no version {wanted}; they run from 1 to {}", now.version),
            None => "this is the first version, so there is none to go back to".into(),
        })
    })
}
