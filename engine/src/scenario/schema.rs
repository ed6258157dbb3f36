//! Tables, enums, TAHs and shared events that are declared in text. Simple tables and enums exist
//! nowhere else, and any other schema is a database's.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::file::{Failure, File};
use super::host::{Host, Private, with_remedy};
use super::sql::Sql;
use crate::compile::{
    Catalog, Compiled, Need, NoTable, NotCompiled, SourceFacts, TableName, compile, find_zone,
};
use crate::diagnostic::{Diagnostic, Fallible, Fault, Span};
use crate::row::{Column, Layout, Listed, Table, Type};
use crate::sources::qualified_name;
use crate::sources::table_at;
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{Parser, parse_define, quote_name};
use crate::zone::{Zone, ZoneData};

/// What `CREATE TABLE`, `CREATE TYPE`, `CREATE TAH` and `DEFINE EVENT` have declared.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    /// What rules are compiled against. Tables enter it when a rule asks for them.
    pub catalog: Catalog,
    /// What every source says of its zone.
    pub zone: SourceFacts,
    tables: Vec<Arc<Declared>>,
    enums: BTreeMap<String, Vec<String>>,
    /// The statements that a database is made of, if one holds the tables.
    pub(super) sql: Option<Vec<Arc<Sql>>>,
    /// That database, while it is open.
    pub(super) database: Option<Arc<dyn Private>>,
}

#[derive(Debug)]
pub(super) struct Declared {
    pub table: Table,
    pub name: Arc<str>,
    pub layout: Arc<Layout>,
    /// What each column holds when an `INSERT` leaves it out.
    pub fills: Vec<Fill>,
}

#[derive(Clone, Debug)]
pub(super) enum Fill {
    Null,
    /// 1, 2, 3, as integers or as UUIDs.
    Serial,
    Value(Expr),
}

/// The constraints of a table that count only in a database.
const IGNORED: [&str; 5] = ["UNIQUE", "CHECK", "FOREIGN KEY", "EXCLUDE USING", "EXCLUDE ("];

const SERIALS: [(&str, &str); 3] =
    [("smallserial", "smallint"), ("serial", "integer"), ("bigserial", "bigint")];

impl Schema {
    pub(super) fn new(zone_data: ZoneData) -> Schema {
        Schema { catalog: Catalog { zone_data, ..Catalog::default() }, ..Schema::default() }
    }

    pub(super) fn in_a_database(self) -> Schema {
        Schema { sql: Some(Vec::new()), ..self }
    }

    /// Opens its database, if it has one, for what stands at `span`.
    pub(super) fn open(
        &mut self,
        host: &mut dyn Host,
        file: &File,
        span: Span,
    ) -> Result<(), Box<Failure>> {
        let Some((sql, databases)) = self.sql.as_ref().zip(host.databases()) else { return Ok(()) };
        let opened = databases.open(sql).map_err(|(place, why)| match place {
            Some(place) => sql[place].failure(why),
            None => {
                file.fault(Fault { hint: why.hint, ..Fault::new("no_database", span, why.message) })
            }
        });
        self.database = Some(opened?);
        Ok(())
    }

    /// Adds the declarations of a text that holds nothing else.
    pub fn declare(&mut self, source: &str) -> Result<(), Diagnostic> {
        let mut read = || {
            let mut parser = Parser::new(source)?;
            while !parser.is_done() {
                if !self.declaration(&mut parser, source)? {
                    let starts = ["CREATE", "DEFINE EVENT"];
                    return Err(parser.expected_keyword("CREATE or DEFINE EVENT", &starts));
                }
                end(&mut parser)?;
            }
            Ok(())
        };
        read().map_err(|fault| fault.locate(source))
    }

    /// Compiles a rule. What it still needs is never a table or a zone.
    pub fn compile(&mut self, rule: &str) -> Result<Compiled, NotCompiled> {
        self.catalog.source_facts = Some(BTreeMap::new());
        self.catalog.groups.get_or_insert_default();
        loop {
            let needs = match compile(rule, &self.catalog) {
                Err(NotCompiled::Needs(needs)) => needs,
                done => return done,
            };
            if let Some(Need::Facts(question)) =
                needs.iter().find(|it| matches!(it, Need::Facts(_)))
            {
                let facts = self.facts(&question.words).map_err(|why| {
                    NotCompiled::Refused(vec![Fault::new("sql", Span::default(), why).locate(rule)])
                })?;
                self.catalog.source_facts.get_or_insert_default().insert(question.clone(), facts);
                continue;
            }
            let known = self.catalog.tables.len();
            for need in &needs {
                if let Need::Table(name) = need {
                    let found = self.find(name, false).map(|declared| match name.query.clone() {
                        Some(query) => Table {
                            primary_key: query.key.clone(),
                            query: Some(query),
                            ..declared.table.clone()
                        },
                        None => declared.table.clone(),
                    });
                    self.catalog.tables.insert(name.clone(), found);
                }
            }
            if self.catalog.tables.len() == known {
                return Err(NotCompiled::Needs(needs));
            }
        }
    }

    pub(super) fn facts(&self, words: &[String]) -> Result<SourceFacts, String> {
        let Some(database) = &self.database else { return Ok(self.zone.clone()) };
        Ok(SourceFacts { given: self.zone.given.clone(), ..database.facts(words)? })
    }

    fn lack(&self, name: &TableName) -> NoTable {
        let known = self.tables.iter().filter_map(|declared| declared.table.source.clone());
        let known: Vec<_> = known.collect();
        match &name.source {
            Some(source) if !known.contains(source) => NoTable::NoSource(known),
            _ => NoTable::Missing(self.table_names()),
        }
    }

    /// With `only_rows`, it need not be a table that a rule can watch.
    fn find(&self, name: &TableName, only_rows: bool) -> Result<Arc<Declared>, NoTable> {
        let found = match &self.database {
            Some(database) => {
                let plain = TableName { source: None, query: None, ..name.clone() };
                database.describe(&plain, only_rows).map(|table| {
                    let fills = vec![Fill::Null; table.layout.columns.len()];
                    Arc::new(Declared::new(Table { source: name.source.clone(), ..table }, fills))
                })
            }
            None => self.in_memory(name).cloned().ok_or_else(|| self.lack(name)),
        };
        found.map_err(|lack| match name.query {
            Some(_) => NoTable::Unwatchable(format!(
                "a scenario writes a query's rows itself; declare their columns with CREATE TABLE {} (…)",
                name.name
            )),
            None => lack,
        })
    }

    fn in_memory(&self, name: &TableName) -> Option<&Arc<Declared>> {
        let wanted = qualified_name(name.schema.as_deref().unwrap_or("public"), &name.name);
        let wanted = table_at(name.source.as_deref(), &wanted);
        self.tables.iter().find(|declared| *declared.name == wanted)
    }

    fn table_names(&self) -> Vec<String> {
        let short = |name: &str| name.strip_prefix("public.").unwrap_or(name).to_owned();
        self.tables.iter().map(|declared| short(&declared.name)).collect()
    }

    /// Reads the name of a table that has been declared.
    pub(super) fn table(&self, parser: &mut Parser<'_>) -> Fallible<Arc<Declared>> {
        let name = parser.table()?;
        self.find(&TableName::of(&name), true).map_err(|lack| {
            let known = match lack {
                NoTable::Missing(known) => known,
                NoTable::NoSource(_) => self.table_names(),
                NoTable::Unwatchable(why) | NoTable::OnlyRows(why, _) => {
                    let (why, hint) = with_remedy(&why);
                    return Fault { hint, ..Fault::new("unwatchable_table", name.span, why) };
                }
            };
            Fault::new("unknown_table", name.span, format!("no table is called {name}"))
                .hint("declare it first, with CREATE TABLE")
                .suggest(&name.name.text, "tables", known)
        })
    }

    /// Reads a declaration, if one is next.
    pub(super) fn declaration(&mut self, parser: &mut Parser<'_>, source: &str) -> Fallible<bool> {
        let start = parser.span();
        if parser.is("DEFINE") {
            skip_until(parser, &[]);
            let text = &source[start.start..parser.since(start).end];
            let define = parse_define(text, None).map_err(|fault| {
                let Span { start: from, end: to } = fault.span;
                Fault { span: Span { start: start.start + from, end: start.start + to }, ..fault }
            })?;
            self.catalog.events.insert(define.name.text, text.into());
        } else if parser.eat("SET SOURCE ZONE") {
            self.zone.given = Some(self.read_zone(parser)?.name().into());
        } else if !parser.eat("CREATE") {
            return Ok(false);
        } else if parser.eat("TABLE") {
            self.create_table(parser)?;
        } else if parser.eat("TYPE") {
            let name = parser.type_name()?;
            parser.expect("AS ENUM (")?;
            let labels =
                parser.list_until(")", |parser| parser.text("a label in single quotes"))?;
            self.enums.insert(name, labels);
        } else if parser.eat("TAH") {
            self.create_tah(parser)?;
        } else if parser.eat("INDEX") || parser.eat("UNIQUE INDEX") || parser.eat("SCHEMA") {
            skip_until(parser, &[]);
        } else {
            return Err(parser.expected_keyword("TABLE, TYPE or TAH", &["TABLE", "TYPE", "TAH"]));
        }
        Ok(true)
    }

    pub(super) fn read_zone(&self, parser: &mut Parser<'_>) -> Fallible<Zone> {
        let span = parser.span();
        find_zone(self.catalog.zone_data, &parser.text("a zone in single quotes")?, span)
    }

    fn create_table(&mut self, parser: &mut Parser<'_>) -> Fallible<()> {
        let may_exist = parser.eat("IF NOT EXISTS");
        let name = parser.table()?;
        if self.in_memory(&TableName::of(&name)).is_some() {
            if may_exist {
                skip_until(parser, &[]);
                return Ok(());
            }
            return Err(twice(name.span, format!("the table {name}")));
        }
        let (mut layout, mut fills, mut key) = (Layout::default(), Vec::new(), Vec::new());
        parser.expect("(")?;
        parser.list_until(")", |parser| {
            if parser.eat("CONSTRAINT") {
                parser.name("the constraint's name")?;
            }
            if parser.eat("PRIMARY KEY (") {
                key = parser.list_until(")", |parser| parser.name("a column"))?;
            } else if parser.is("LIKE") {
                return Err(parser.expected("a column"));
            } else if !IGNORED.iter().any(|word| parser.is(word)) {
                let name = parser.name("a column")?;
                if layout.position(&name.text).is_some() {
                    return Err(twice(name.span, format!("the column {name}")));
                }
                let (column, fill, is_key) = self.column(parser, &name.text)?;
                layout.columns.push(column);
                fills.push(fill);
                key.extend(is_key.then_some(name));
            }
            skip_until(parser, &[",", ")"]);
            Ok(())
        })?;
        let TableName { source, schema, name, .. } = TableName::of(&name);
        let schema = schema.unwrap_or("public".into());
        let primary_key = key.iter().map(|column| column.text.clone()).collect();
        let table = Table { source, schema, name, layout, primary_key, ..Table::default() };
        let declared = Declared::new(table, fills);
        key.iter().try_for_each(|column| declared.position(column).map(drop))?;
        self.tables.push(Arc::new(declared));
        self.catalog.tables.retain(|_, found| found.is_ok());
        Ok(())
    }

    /// A column, its default, and whether it is the primary key. Other constraints are passed over.
    fn column(&self, parser: &mut Parser<'_>, name: &str) -> Fallible<(Column, Fill, bool)> {
        let written = parser.type_name()?;
        let serial = SERIALS.into_iter().find(|(serial, _)| *serial == written);
        let sql_type = serial.map_or(written, |(_, integer)| integer.into());
        let mut fill = if serial.is_some() { Fill::Serial } else { Fill::Null };
        let mut is_key = false;
        loop {
            skip_until(parser, &["DEFAULT", "IDENTITY", "PRIMARY KEY", "AS (", ",", ")"]);
            if parser.is("AS (") {
                return Err(parser.expected("a column that is not generated"));
            } else if parser.eat("DEFAULT AS IDENTITY") || parser.eat("IDENTITY") {
                fill = Fill::Serial;
            } else if parser.eat("DEFAULT") {
                let value = parser.expr()?;
                // Supabase's `auth.uid()` is the writer's.
                let is_random = sql_type == "uuid"
                    && matches!(&value.kind, ExprKind::Function(it) if it.name[0].text != "auth");
                fill = if is_random { Fill::Serial } else { Fill::Value(value) };
            } else if parser.eat("PRIMARY KEY") {
                is_key = true;
            } else {
                let kind = self.kind(&sql_type);
                return Ok((
                    Column { name: name.into(), kind, sql_type, collation: None },
                    fill,
                    is_key,
                ));
            }
        }
    }

    fn kind(&self, sql_type: &str) -> Type {
        if sql_type.ends_with("[]") {
            return Type::Array(Box::new(self.kind(sql_type.trim_end_matches("[]"))));
        }
        let without_size = match sql_type.split_once('(').zip(sql_type.split_once(')')) {
            Some(((before, _), (_, after))) => format!("{before}{after}"),
            None => sql_type.into(),
        };
        match (without_size.as_str(), self.enums.get(sql_type)) {
            (_, Some(labels)) => Type::Enum(labels.clone()),
            ("json" | "jsonb", _) => Type::Json,
            (name, _) => Type::named(name).unwrap_or(Type::Other),
        }
    }
}

impl Declared {
    fn new(table: Table, fills: Vec<Fill>) -> Declared {
        // A scenario's rows are made up, and what it expects may name any of their values.
        let revealed = table.layout.columns.iter().map(|column| column.name.clone()).collect();
        let table = Table { listed: Listed { revealed, ..Listed::default() }, ..table };
        Declared {
            name: table.full_name().into(),
            layout: table.layout.clone().into(),
            table,
            fills,
        }
    }

    pub fn position(&self, name: &crate::syntax::ast::Name) -> Fallible<usize> {
        self.layout.position(&name.text).ok_or_else(|| {
            let message = format!("{} has no column {name}", quote_name(&self.table.name));
            let known = self.layout.columns.iter().map(|column| quote_name(&column.name));
            Fault::new("unknown_column", name.span, message).suggest(&name.text, "columns", known)
        })
    }
}

fn twice(span: Span, what: String) -> Fault {
    Fault::new("duplicate", span, format!("{what} is declared twice")).hint("keep one")
}

/// Passes over tokens up to the end of the statement, or to one of `stops` outside brackets.
pub(super) fn skip_until(parser: &mut Parser<'_>, stops: &[&str]) {
    let mut depth = 0usize;
    while !parser.is_done() && !parser.is(";") {
        if depth == 0 && stops.iter().any(|stop| parser.is(stop)) {
            return;
        }
        depth = (depth + usize::from(parser.is("("))).saturating_sub(usize::from(parser.is(")")));
        parser.advance();
    }
}

/// The end of a statement.
pub(super) fn end(parser: &mut Parser<'_>) -> Fallible<()> {
    if parser.eat(";") || parser.is_done() { Ok(()) } else { Err(parser.expected(";")) }
}
