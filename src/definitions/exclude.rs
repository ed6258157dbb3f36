//! Leaving columns out of capture, unless a rule needs them.

use watchword_engine::sources::HOME;

use super::{Edit, Error};
use crate::catalog::{self, Resolver};
use crate::source::capture;
use crate::source::database::{ColumnName, Database};
use crate::store::rules;

impl Edit {
    /// Makes `names` the columns that `source` leaves out.
    pub(super) async fn exclude_columns(
        &mut self,
        (name, source): (&str, &Database),
        names: &[String],
    ) -> Result<(), Error> {
        let columns = source.find_columns(names).await?;
        let [mut before, mut after] =
            [(); 2].map(|()| Resolver::new(self.registry.sources.clone()));
        for rule in rules::list(&mut *self.tx, None, i64::MAX).await? {
            let exact = &rule.definition.exact;
            let watches = rule.definition.watches.iter().filter(|watched| watched.source == name);
            let mut tables = watches.map(|watched| capture::watch(watched).table);
            if !tables.any(|table| columns.iter().any(|column| column.table == table)) {
                continue;
            }
            match before.compile(exact).await {
                // A rule that is broken already does not stand in the way.
                Err(catalog::Error::Refused(_)) => continue,
                other => other?,
            };
            after.catalog.tables = before.catalog.tables.clone();
            let tables = after.catalog.tables.values_mut().flatten();
            for table in tables.filter(|table| table.source.as_deref().unwrap_or(HOME) == name) {
                let is_of_table = |column: &&ColumnName| {
                    (&column.table.schema, &column.table.name) == (&table.schema, &table.name)
                };
                for ColumnName { name, .. } in columns.iter().filter(is_of_table) {
                    table.layout.columns.retain(|column| column.name != *name);
                    if table.primary_key.contains(name) {
                        table.primary_key.clear();
                    }
                }
            }
            match after.compile(exact).await {
                Err(catalog::Error::Refused(diagnostics)) => {
                    return Err(Error::WouldBreak { rule: rule.name, diagnostics });
                }
                other => other?,
            };
        }
        Ok(source.exclude_columns(&columns).await?)
    }
}
