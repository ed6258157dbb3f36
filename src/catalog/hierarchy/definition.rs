//! What a TAH is a hierarchy of, and how it is generated, as its maker wrote it.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use watchword_tah::{Method, Options, Tah};

/// All of a TAH but its tree.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TahDefinition)]
pub struct Definition {
    /// The table, as a rule would name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// A column, or an expression over the table's columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// Several of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    /// The columns or expressions whose every value has a tree of its own, for `FOR ITS`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<Vec<String>>,
    /// The time zone that those are worked out in. By default, UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// A `SELECT` to read in place of the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The order in which `USE-TAH` gives the query's `$parameters$`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Vec<String>>,
    /// The kind of user that it is for.
    pub profile: Option<String>,
    /// The situation that it is for.
    pub context: Option<String>,
    /// How the tree is made from the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generate: Option<Generate>,
    /// The groups whose trees were edited. Regenerating leaves them alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edited_groups: Option<Vec<EditedGroup>>,
}

/// A group with a tree that stands in place of the generated one.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EditedGroup {
    /// A value for each of `per`.
    #[serde(deserialize_with = "key")]
    pub key: Vec<Option<String>>,
    #[schema(value_type = Object)]
    pub root: Tah,
}

impl EditedGroup {
    /// A number or a truth value may come without quotes.
    pub(super) fn key_of(values: Vec<Value>) -> Vec<Option<String>> {
        let text = |value| match value {
            Value::Null => None,
            Value::String(text) => Some(text),
            Value::Bool(truth) => Some(if truth { "t" } else { "f" }.into()),
            other => Some(other.to_string()),
        };
        values.into_iter().map(text).collect()
    }

    pub fn key_text(&self) -> String {
        Value::from(self.key.as_slice()).to_string()
    }
}

fn key<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Option<String>>, D::Error> {
    Vec::deserialize(from).map(EditedGroup::key_of)
}

/// How to make a tree from rows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Generate {
    /// One term for each class, lowest first. By default, "very low" to "very high".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms: Option<Vec<String>>,
    /// `centred`, `optimal`, `disc`, `kmeans`, `dbscan` or `pattern`. By default, what suits the columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub method: Option<Method>,
    /// A condition in SQL. Rows that fail it are left out.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Whether `centred` and `optimal` keep the outer half percent on each side from pulling the cuts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = true)]
    pub clamp: Option<bool>,
    /// How much each of several columns counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<Vec<f64>>,
    /// Whether the two columns are latitude and longitude. By default, their names decide.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub places: Option<bool>,
    /// The column that names each place. By default, the first of text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// For `pattern`, the columns that describe a category. By default, the first 16 others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Vec<String>>,
    /// For `dbscan`, how near a neighbour is: in kilometres for places, else in scaled columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub radius: Option<f64>,
    /// With `per`, how many rows get a group a tree: 50 by default. For `dbscan`, how many rows
    /// within `radius` make a cluster: 5 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_rows: Option<usize>,
    /// The seed of `kmeans`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = 0)]
    pub seed: Option<u64>,
}

impl Definition {
    /// All that it says in SQL of its rows, each with the field that holds it.
    pub fn sql(&self) -> Vec<(&'static str, &str)> {
        let columns = self.column.iter().chain(self.columns.iter().flatten());
        let mut all = Vec::from_iter(columns.map(|text| ("column", text.as_str())));
        all.extend(self.per.iter().flatten().map(|text| ("per", text.as_str())));
        if let Some(Generate { filter, label, by, .. }) = &self.generate {
            all.extend(filter.iter().map(|text| ("where", text.as_str())));
            all.extend(label.iter().map(|text| ("label", text.as_str())));
            all.extend(by.iter().flatten().map(|text| ("by", text.as_str())));
        }
        all
    }

    /// Whether the two are hierarchies of the same values.
    pub fn has_subject_of(&self, other: &Definition) -> bool {
        (&self.table, &self.column, &self.columns, &self.query)
            == (&other.table, &other.column, &other.columns, &other.query)
    }
}

impl Definition {
    /// Whether the two count the same rows.
    pub fn has_rows_of(&self, other: &Definition) -> bool {
        let filter = |of: &Definition| of.generate.as_ref().and_then(|it| it.filter.clone());
        self.has_subject_of(other) && filter(self) == filter(other)
    }

    /// Whether the two would generate the same groups from the same rows.
    pub fn has_groups_of(&self, other: &Definition) -> bool {
        self.has_subject_of(other)
            && (&self.per, &self.zone, &self.generate) == (&other.per, &other.zone, &other.generate)
    }
}

impl Generate {
    pub(super) fn options(&self) -> Options {
        Options {
            terms: self.terms.clone(),
            clamp: self.clamp.unwrap_or(true),
            seed: self.seed.unwrap_or(0),
        }
    }
}
