//! How the names of tables, and queries, say which source they belong to. `None` is the home
//! database, and `east/plant` is the source `plant` of the site `east`.

use crate::syntax::quote_name;

/// What users call the home database.
pub const HOME: &str = "default";

/// A table's name with its schema, quoted where SQL needs it.
pub fn qualified_name(schema: &str, table: &str) -> String {
    format!("{}.{}", quote_name(schema), quote_name(table))
}

const OPENING: &str = "/* source ";
const CLOSING: &str = " */ ";

/// Whether a source may have this name. None needs escaping in SQL or in a NATS subject.
pub fn is_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=40).contains(&name.len()) && name.bytes().all(is_plain)
}

/// The source of ours that leads to `path`, and the rest of the way from there.
pub fn first(path: &str) -> (&str, Option<&str>) {
    path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest)))
}

/// What a site's parent calls a source of that site.
pub fn through(site: &str, source: Option<&str>) -> String {
    source.map_or_else(|| site.into(), |source| format!("{site}/{source}"))
}

/// A table's name with its source in front.
pub fn table_at(source: Option<&str>, table: &str) -> String {
    source.map_or_else(|| table.into(), |source| format!("{}:{table}", quote_name(source)))
}

/// Undoes [`table_at`].
pub fn of_table(name: &str) -> (Option<&str>, &str) {
    let split = match name.strip_prefix('"') {
        Some(rest) => {
            rest.split_once('"').and_then(|(source, rest)| Some((source, rest.strip_prefix(':')?)))
        }
        None => name.split_once(':').filter(|(source, _)| !source.contains('.')),
    };
    split.map_or((None, name), |(source, table)| (Some(source), table))
}

/// A query that says in a comment where it is to run.
pub fn query_at(source: Option<&str>, sql: &str) -> String {
    source.map_or_else(|| sql.into(), |source| format!("{OPENING}{source}{CLOSING}{sql}"))
}

/// Undoes [`query_at`].
pub fn of_query(sql: &str) -> (Option<&str>, &str) {
    let split = sql.strip_prefix(OPENING).and_then(|rest| rest.split_once(CLOSING));
    split.map_or((None, sql), |(source, sql)| (Some(source), sql))
}

const APART: &str = " /* each event apart */";

/// A query that asks in a comment for no event to fail the others. If any fails, the answer has as
/// many rows again, with the error of each. A site that does not know the comment fails as a whole.
pub fn apart(sql: &str) -> String {
    format!("{sql}{APART}")
}

/// Undoes [`apart`], if that made it.
pub fn of_apart(sql: &str) -> Option<&str> {
    sql.strip_suffix(APART)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_schema_or_table_passes_for_a_source() {
        for source in [None, Some("east"), Some("east/Plant-1")] {
            for (schema, table) in [("public", "t"), ("a:b", "c:d"), ("a\":b", "t"), ("s", "\":")] {
                let table = qualified_name(schema, table);
                assert_eq!(of_table(&table_at(source, &table)), (source, table.as_str()));
            }
        }
    }
}
