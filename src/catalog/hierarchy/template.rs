//! A TAH whose query has parameters. It has no tree; each set of arguments is a TAH of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use watchword_engine::compile::{TableName, fill_query, query_parameters};

use super::definition::Definition;
use super::{Error, decode, encode};
use crate::postgres::{self, PgPool};
use crate::source::Sources;
use crate::store::tahs::{self, Content};

/// Bad syntax, no such table, no such column: faults whatever the arguments are.
const CERTAIN: [&str; 3] = ["42601", "42P01", "42703"];

impl Definition {
    /// Fills in `parameters` from the query, or checks them against it.
    pub fn with_parameters(mut self) -> Result<Definition, Error> {
        let found = self.query.as_deref().map(query_parameters).unwrap_or_default();
        if self.per.is_some() && !found.is_empty() {
            return Err(Error::Invalid("per: a query with parameters can have no groups".into()));
        }
        let Some(given) = &mut self.parameters else {
            self.parameters = Some(found).filter(|found| !found.is_empty());
            return Ok(self);
        };
        given.iter_mut().for_each(|name| *name = name.trim_matches('$').to_ascii_lowercase());
        match (0..given.len())
            .find(|&i| !found.contains(&given[i]) || given[..i].contains(&given[i]))
        {
            Some(i) => Err(Error::Invalid(format!(
                "parameters: ${}$ is listed twice, or is not in the query",
                given[i]
            ))),
            None => Ok(self),
        }
    }

    pub fn is_template(&self) -> bool {
        self.parameters.as_ref().is_some_and(|parameters| !parameters.is_empty())
    }

    /// The definition for one set of arguments. Only `USE-TAH` reaches it, so it has no table.
    pub(super) fn instance(&self, arguments: &str) -> Result<Definition, Error> {
        let (query, parameters) = (self.query.as_deref(), self.parameters.as_deref());
        let query =
            fill_query(query.unwrap_or_default(), parameters.unwrap_or_default(), arguments);
        Ok(Definition {
            query: Some(query.map_err(|why| Error::Invalid(format!("query: {why}")))?),
            column: self.column.clone(),
            columns: self.columns.clone(),
            generate: self.generate.clone(),
            ..Definition::default()
        })
    }
}

/// Checks the query as far as it can be without arguments.
pub async fn content(sources: &Sources, definition: &Definition) -> Result<Content, Error> {
    let trial = vec!["'1'"; definition.parameters.as_ref().map_or(0, Vec::len)].join(", ");
    let query = definition.instance(&trial)?.query.unwrap_or_default();
    let table = definition.table.as_deref().and_then(TableName::parse).unwrap_or_default();
    let reading = sources.reading(table.source.as_deref(), Duration::from_secs(5)).await?;
    let prepared = reading.columns(&query).await;
    reading.end().await?;
    if let Err(postgres::Error::Statement { code, message, .. }) = prepared
        && CERTAIN.contains(&code.as_str())
    {
        return Err(Error::Invalid(format!("query: {message}")));
    }
    Ok(Content { definition: encode(definition)?, generated: true, ..Content::default() })
}

/// Whether a definition is the one that a TAH with parameters gives for these arguments.
pub fn is_instance(given: &Definition, template: &Content, arguments: &str) -> Result<bool, Error> {
    let template: Definition = decode(&template.definition)?;
    Ok(template.instance(arguments).is_ok_and(|expected| expected == *given))
}

/// New trees, by name, for the sets of arguments that rules have used. Those that can no longer be
/// made are left out.
pub async fn instances(
    pool: &PgPool,
    sources: &Sources,
    name: &str,
    content: &Content,
) -> Result<BTreeMap<String, Content>, Error> {
    let (definition, mut made): (Definition, _) = (decode(&content.definition)?, BTreeMap::new());
    for old in tahs::instances(pool, name).await? {
        let Ok(instance) = definition.instance(&old.arguments.unwrap_or_default()) else {
            continue;
        };
        match instance.generate_tree(sources, name, Some(&old.content)).await {
            Ok(content) => drop(made.insert(old.name, content)),
            Err(Error::Invalid(_)) => {}
            Err(other) => return Err(other),
        }
    }
    Ok(made)
}
