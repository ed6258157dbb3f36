//! A TAH as JSON. A reply can be edited and put back.

use serde_json::value::RawValue;
use watchword_tah::Node;

use crate::api::prelude::*;
use crate::catalog::hierarchy::decode;
use crate::catalog::hierarchy::definition::{Definition, EditedGroup, Generate};
use crate::definitions::Refreshed;
use crate::definitions::tah::{self, Put};
use crate::store::tahs::StoredTah;

/// What a TAH is of, with either its tree or how to generate one.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"table": "weather", "column": "wind_speed", "generate": {}})))]
pub struct TahBody {
    /// The table, as a rule would name it.
    table: Option<String>,
    /// A column, or an expression over the table's columns.
    column: Option<String>,
    /// Several of them.
    columns: Option<Vec<String>>,
    /// The columns or expressions whose every value has a tree of its own, for `FOR ITS`.
    per: Option<Vec<String>>,
    /// The time zone that those are worked out in. By default, UTC.
    zone: Option<String>,
    /// The groups with trees that were edited. By default, the stored ones stay.
    edited_groups: Option<Vec<EditedGroup>>,
    /// A `SELECT` to read in place of the table. It may hold `$parameters$`.
    query: Option<String>,
    /// The order in which `USE-TAH` gives those. By default, that of their first use.
    parameters: Option<Vec<String>>,
    /// The kind of user that it is for.
    profile: Option<String>,
    /// The situation that it is for.
    context: Option<String>,
    generate: Option<Generate>,
    /// The tree, which wins over `generate`. A node is
    /// `{"term", "min", "max", "values", "rows", "children"}`, and any of them may be left out.
    #[schema(value_type = Option<Object>)]
    root: Option<Node>,
}

impl Input for TahBody {
    const READ_ONLY: &[&str] = &[
        "name",
        "version",
        "generated",
        "instance_of",
        "warnings",
        "rules",
        "created_at",
        "updated_at",
    ];
}

impl TahBody {
    pub fn into_change(
        self,
        instance_of: Option<(String, String)>,
    ) -> Result<tah::Change, Problem> {
        let TahBody {
            table,
            column,
            columns,
            query,
            parameters,
            profile,
            context,
            generate,
            root,
            ..
        } = self;
        let TahBody { per, zone, edited_groups, .. } = self;
        let zone = zone.filter(|zone| !zone.eq_ignore_ascii_case("UTC"));
        if generate.is_none() && root.is_none() {
            return Err(Problem::invalid(
                "give `root`, or `generate` to make the tree from the rows; `{}` takes the defaults",
            ));
        }
        let definition = Definition {
            table,
            column,
            columns,
            per,
            zone,
            query,
            parameters,
            profile,
            context,
            generate,
            edited_groups,
        };
        let definition = definition.with_parameters()?;
        Ok(tah::Change::Put(Box::new(Put { definition, root, instance_of })))
    }
}

/// One version of a TAH.
#[derive(Serialize, ToSchema)]
pub struct TahReply {
    name: String,
    version: i32,
    #[serde(flatten)]
    definition: Definition,
    /// The tree. Its `basis` says how many rows were left out, and whether it is from a sample.
    /// Null for a TAH with parameters, which has one tree for each set of arguments.
    #[schema(value_type = Option<Object>)]
    root: Option<Box<RawValue>>,
    /// Whether the tree is as it was generated, and not written or edited by hand.
    generated: bool,
    /// The TAH with parameters that this one was made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    instance_of: Option<String>,
    /// What the maker of this version should know.
    warnings: Vec<String>,
    /// After a save or a dry run, the rules that were relaxed again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<Refreshed>>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// Gives a TAH a new version.
pub async fn save(target: Target, change: tah::Change) -> Versioned<TahReply> {
    let outcome = target.change(Change::Tah(change)).await?;
    let mut saved = Tagged::new(target.row(outcome.stored.tahs)?, outcome.has_created, reply)?;
    saved.body.rules = Some(outcome.refreshed);
    Ok(saved)
}

pub fn reply(stored: StoredTah) -> Result<TahReply, Problem> {
    Ok(TahReply {
        name: stored.name,
        version: stored.version,
        definition: decode(&stored.content.definition)?,
        root: stored.content.tree.as_deref().map(decode).transpose()?,
        generated: stored.content.generated,
        instance_of: stored.template,
        warnings: stored.content.warnings,
        rules: None,
        created_at: stored.created_at,
        updated_at: stored.saved_at,
    })
}
