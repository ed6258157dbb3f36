//! Compiles rules against declared tables, and finds the tests' files.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use watchword_engine::Diagnostic;
use watchword_engine::compile::{Compiled, Need, NoTable, NotCompiled, Refusal, TableName};
use watchword_engine::row::Type;
use watchword_engine::scenario::Schema;

/// A path from the root of the repository.
pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

pub fn read(path: &Path) -> String {
    std::fs::read_to_string(path).expect("a readable file").replace("\r\n", "\n")
}

/// The files of a folder with this extension, in order. There is at least one.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(path(folder)).expect("a folder").flatten();
    let mut found: Vec<_> = entries.map(|entry| entry.path()).collect();
    found.retain(|path| path.extension().is_some_and(|ending| ending == extension));
    found.sort();
    assert!(!found.is_empty(), "{folder} has no .{extension} file");
    found
}

/// The tables of the examples.
pub fn examples() -> Schema {
    let mut schema = Schema::default();
    schema.declare(&read(&path("examples/schema.sql"))).expect("the examples' schema");
    schema
}

/// Those, and what the language's own cases need.
pub fn schema() -> Schema {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let mut schema = examples();
        schema.declare(include_str!("schema.sql")).expect("the cases' schema");
        let catalog = &mut schema.catalog;
        let view = NoTable::Unwatchable("totals is a view, and only tables can be watched".into());
        catalog.tables.insert(
            TableName { source: None, schema: None, name: "totals".into(), query: None },
            Err(view),
        );
        catalog.failed_tahs.insert("weather.precip".into(), "the column has no rows".into());
        let actions = ["act", "page_ops", "remind", "nudge", "report_to_nearby_commanders"];
        catalog.actions = Some(actions.map(String::from).into());
        schema
    });
    SCHEMA.clone()
}

/// Compiles a rule. With no database to ask, a query has the first type that lets the rule
/// compile, and a default TAH cuts at 10, 20, 30 and 40.
pub fn compile(schema: &mut Schema, rule: &str) -> Result<Compiled, Vec<Diagnostic>> {
    let need = match schema.compile(rule) {
        Ok(compiled) => return Ok(compiled),
        Err(NotCompiled::Refused(faults)) => return Err(faults),
        Err(NotCompiled::Needs(mut needs)) => needs.remove(0),
    };
    let Need::Type(sql) = need else {
        if let Need::DefaultTah { table, column, per, zone, .. } = need {
            let on = format!(r#""{}"."{}" ("{column}")"#, table.schema, table.name);
            let (per, group) = match vec!["NULL"; per.len()].join(", ") {
                key if key.is_empty() => Default::default(),
                key => (
                    format!("PER ({})", per.join(", ")),
                    format!("GROUP ({key}) CUTS (1, 2, 3, 4)"),
                ),
            };
            let zone = zone.map(|zone| format!("ZONE '{zone}'")).unwrap_or_default();
            let tah = format!("CREATE TAH ON {on} {per} {zone} CUTS (10, 20, 30, 40) {group}");
            schema.declare(&tah).expect("a default TAH");
        } else if let Need::Groups { name, version } = need {
            let missing = Err(format!("it has no version {version} with groups"));
            schema.catalog.groups.get_or_insert_default().insert((name, version), missing);
        }
        return compile(schema, rule);
    };
    if sql.contains("no_such_function") {
        let message = "function no_such_function(integer) does not exist".into();
        let hint = Some("You might need to add explicit type casts.".into());
        schema.catalog.types.insert(sql, Err(Refusal { message, hint }));
        return compile(schema, rule);
    }
    let mut first_faults = None;
    for kind in [Type::Bool, Type::Text, Type::Numeric, Type::Timestamptz] {
        let mut trial = schema.clone();
        trial.catalog.types.insert(sql.clone(), Ok((kind, String::new())));
        match compile(&mut trial, rule) {
            Ok(compiled) => {
                *schema = trial;
                return Ok(compiled);
            }
            Err(faults) => first_faults = first_faults.or(Some(faults)),
        }
    }
    Err(first_faults.unwrap_or_default())
}
