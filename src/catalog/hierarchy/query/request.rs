//! A cooperative query as it is written, and the checks that need only its table.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};
use utoipa::ToSchema;
use watchword_engine::compile::no_such_column;
use watchword_engine::row::{Table, Type};
use watchword_tah::{Bound, Category};

use crate::catalog::{Error, hierarchy::names};

const DEFAULT_LIMIT: u64 = 1_000;
const MAX_LIMIT: u64 = 10_000;

/// Values, by column.
type Lists = BTreeMap<String, Vec<Category>>;

/// A query that widens its condition until it has enough rows.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"table": "planes", "where": "seats APPROXIMATELY 150", "at_least": 10})))]
pub struct Query {
    /// The table, as a rule would name it.
    pub table: String,
    /// A condition, as in a rule. Its parts that are joined by `AND` are widened one at a time.
    #[serde(rename = "where")]
    pub condition: String,
    /// The values of the condition's `$parameters$`, by name.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub args: Map<String, Value>,
    /// How many rows are enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = 1)]
    at_least: Option<u64>,
    /// What sum is enough: `{"column": "units", "value": 10000}`, or `{"units": 10000}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    at_least_sum: Option<Map<String, Value>>,
    /// The most rows to give.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(default = 1000, maximum = 10000)]
    limit: Option<u64>,
    /// Chooses TAHs and concepts, and gives defaults for the five controls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Chooses TAHs and concepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// TAHs, each as `USE-TAH` would name it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub use_tah: Vec<String>,
    /// Columns to widen first, each as far as it goes. The others then take turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    relaxation_order: Option<Vec<String>>,
    /// Columns that are never widened.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_relaxable: Option<Vec<String>>,
    /// For each column, values to try first, in order.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    preference_list: Option<Lists>,
    /// For each column, values that are never returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    unacceptable_list: Option<Lists>,
    /// The most steps to take.
    #[serde(skip_serializing_if = "Option::is_none")]
    relaxation_level: Option<usize>,
}

/// The relaxation controls. As a profile's defaults, they apply to the tables that have the columns.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Controls {
    /// Columns to widen first, each as far as it goes.
    pub(super) relaxation_order: Vec<String>,
    /// Columns that are never widened.
    not_relaxable: Vec<String>,
    /// For each column, values to try first, in order.
    #[schema(value_type = Object)]
    pub(super) preference_list: Lists,
    /// For each column, values that are never returned.
    #[schema(value_type = Object)]
    pub(super) unacceptable_list: Lists,
    /// The most steps to take.
    pub(super) relaxation_level: Option<usize>,
}

impl Controls {
    /// Whether a part that reads these columns may be widened.
    pub(super) fn allow(&self, columns: &[String]) -> bool {
        !columns.iter().any(|column| self.not_relaxable.contains(column))
    }
}

/// What is enough.
pub(super) struct Goal {
    rows: u64,
    pub sum: Option<(String, BigDecimal)>,
    pub limit: u64,
}

impl Goal {
    pub fn is_met(&self, rows: u64, sum: Option<&Number>) -> bool {
        let sum = sum.and_then(|sum| sum.as_str().parse::<BigDecimal>().ok());
        rows >= self.rows && self.sum.as_ref().is_none_or(|(_, least)| sum.as_ref() >= Some(least))
    }
}

impl Query {
    /// Its own controls, and a profile's for those that it leaves out. `subjects` are of concepts.
    pub(super) fn controls(
        &self,
        table: &Table,
        subjects: &[&str],
        mut defaults: Controls,
    ) -> Result<Controls, Error> {
        let is_column = |name: &str| table.layout.position(name).is_some();
        let parts =
            [("relaxation_order", &self.relaxation_order), ("not_relaxable", &self.not_relaxable)];
        for (control, names) in parts {
            let mut names =
                names.iter().flatten().filter(|name| !subjects.contains(&name.as_str()));
            names.try_for_each(|name| require(table, control, name))?;
        }
        let lists = [
            ("preference_list", &self.preference_list),
            ("unacceptable_list", &self.unacceptable_list),
        ];
        for (control, lists) in lists {
            lists.iter().flatten().try_for_each(|(name, _)| require(table, control, name))?;
        }
        // A profile's names cannot be checked against any one table, so they are read as SQL would.
        let spelled = |name: String| if is_column(&name) { name } else { names::folded(&name) };
        for list in [&mut defaults.relaxation_order, &mut defaults.not_relaxable] {
            *list = list.drain(..).map(spelled).collect();
        }
        for lists in [&mut defaults.preference_list, &mut defaults.unacceptable_list] {
            *lists = std::mem::take(lists)
                .into_iter()
                .map(|(name, values)| (spelled(name), values))
                .collect();
        }
        defaults.unacceptable_list.retain(|name, _| is_column(name));
        Ok(Controls {
            relaxation_order: self.relaxation_order.clone().unwrap_or(defaults.relaxation_order),
            not_relaxable: self.not_relaxable.clone().unwrap_or(defaults.not_relaxable),
            preference_list: self.preference_list.clone().unwrap_or(defaults.preference_list),
            unacceptable_list: self.unacceptable_list.clone().unwrap_or(defaults.unacceptable_list),
            relaxation_level: self.relaxation_level.or(defaults.relaxation_level),
        })
    }

    /// The names in its lists of values, or else in a profile's, and in its sum.
    pub(super) fn columns_read(&self, defaults: Controls) -> Vec<String> {
        let preferred = self.preference_list.clone().unwrap_or(defaults.preference_list);
        let refused = self.unacceptable_list.clone().unwrap_or(defaults.unacceptable_list);
        let sum = self.at_least_sum.iter().flatten();
        let sum = sum.map(|(name, value)| value.as_str().unwrap_or(name).to_owned());
        preferred.into_keys().chain(refused.into_keys()).chain(sum).collect()
    }

    pub(super) fn goal(&self, table: &Table) -> Result<Goal, Error> {
        let rows = self.at_least.unwrap_or(u64::from(self.at_least_sum.is_none()));
        let limit = self.limit.unwrap_or(rows.clamp(DEFAULT_LIMIT, MAX_LIMIT));
        if limit > MAX_LIMIT {
            return Err(Error::Invalid(format!("limit: it is at most {MAX_LIMIT}")));
        }
        let sum = self.at_least_sum.as_ref().map(|sum| least_sum(sum, table)).transpose()?;
        Ok(Goal { rows, sum, limit })
    }
}

fn least_sum(members: &Map<String, Value>, table: &Table) -> Result<(String, BigDecimal), Error> {
    let pair = match (members.get("column"), members.len()) {
        (Some(Value::String(column)), 2) => members.get("value").map(|value| (column, value)),
        (_, 1) => members.iter().next(),
        _ => None,
    };
    let read = |(column, value): (&String, &Value)| {
        Some((column.clone(), value.as_number()?.as_str().parse::<Bound>().ok()?.value().clone()))
    };
    let (column, least) = pair.and_then(read).ok_or_else(|| {
        Error::Invalid(r#"at_least_sum: write it as {"column": "units", "value": 10000}"#.into())
    })?;
    require(table, "at_least_sum", &column)?;
    let numbers = [Type::Int2, Type::Int4, Type::Int8, Type::Numeric, Type::Float4, Type::Float8];
    match table.layout.columns.iter().any(|it| it.name == column && numbers.contains(&it.kind)) {
        true => Ok((column, least)),
        false => Err(Error::Invalid(format!("at_least_sum: {column} holds no numbers"))),
    }
}

fn require(table: &Table, control: &str, column: &str) -> Result<(), Error> {
    match table.layout.position(column) {
        Some(_) => Ok(()),
        None => Err(Error::Invalid(format!("{control}: {}", no_such_column(table, column)))),
    }
}
