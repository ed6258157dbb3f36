//! Holds expressions to the visible columns of their own tables. What is not known to be harmless is refused.

use std::collections::BTreeSet;

use super::is_in;
use super::written::{Piece, Place, Written};
use crate::row::{Column, Table, Type, is_credential};
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind, Fragment, Test};
use crate::syntax::{OPERATOR_CHARS, is_reserved, join, quote_name};

/// These are PostgreSQL's grammar, or the event's time, and name no function.
const FORMS: &str = "coalesce greatest least now nullif row";

/// Built-in types whose input reads no table, by the first word of their names.
const TYPES: &str = "bigint bit bool boolean box bpchar bytea char character cidr circle date \
    daterange decimal double float float4 float8 inet int int2 int4 int4range int8 int8range integer \
    interval json jsonb macaddr money numeric numrange point polygon real smallint text time \
    timestamp timestamptz timetz tsquery tsrange tstzrange tsvector uuid varbit varchar";

/// The words that may stand between the arguments of `substring`, `trim` and their like.
const KEYWORDS: &str = "all and any array as between both case cast days else end escape false for \
    from hours ilike in is leading like mins months nfc nfd nfkc nfkd not null or placing precision \
    secs similar some then trailing true varying weeks when years";

/// Forms of the grammar that depend on the session, or that no immutable function stands behind.
const UNSTABLE: &str = "current_user session_user current_schema xmlexists xmlparse json_exists \
    json_query json_value";

/// What only the database can settle of expressions that are otherwise within bounds.
#[derive(Debug, Default, PartialEq)]
pub struct Open {
    /// The functions that they call.
    pub functions: BTreeSet<String>,
    /// The operators that they use.
    pub operators: BTreeSet<String>,
    /// What they read inside JSON, as SQL, each with the place of its table. None may be an object.
    pub members: BTreeSet<(usize, String)>,
}

type Verdict = Result<(), String>;

impl Written {
    /// Gives what is still open, or why it reaches past the visible columns of `tables`.
    pub fn confine(&self, tables: &[Table]) -> Result<Open, String> {
        let mut open = Open::default();
        for Piece { expr, place } in &self.pieces {
            Judge { tables, aliases: &self.aliases, place: *place, open: &mut open }.expr(expr)?;
        }
        Ok(open)
    }
}

struct Judge<'a> {
    tables: &'a [Table],
    aliases: &'a [String],
    place: Place,
    open: &'a mut Open,
}

impl Judge<'_> {
    fn expr(&mut self, expr: &Expr) -> Verdict {
        if let Some((name, path)) = self.member(expr)? {
            return self.inside(name, path);
        }
        match &expr.kind {
            ExprKind::Param(name) if self.place == (Place::Sql { has_parameters: false }) => {
                return Err(format!("${name}$ is no parameter here"));
            }
            ExprKind::Column(names) => {
                return self.column(names, matches!(self.place, Place::Sql { .. }));
            }
            ExprKind::Test { subject, test, .. }
                if **test == Test::Null && self.member(subject)?.is_some() =>
            {
                return Ok(());
            }
            ExprKind::Binary(left, symbol, right)
                if matches!(symbol.as_str(), "?" | "@>") && self.member(left)?.is_some() =>
            {
                return key(right);
            }
            ExprKind::Binary(_, symbol, _) | ExprKind::Prefix(symbol, _) => {
                self.open.operators.insert(symbol.clone());
            }
            ExprKind::Writer { .. } => return Err(not_built_in(&expr.to_string())),
            ExprKind::Cast(_, name) => cast(name)?,
            ExprKind::Function(function) => {
                let is_ours = matches!(self.place, Place::Clause | Place::Argument)
                    && super::typing::is_stateful(function);
                if !is_ours {
                    self.function(&function.name)?;
                }
            }
            ExprKind::Sql(_, fragments) => self.verbatim(fragments)?,
            _ => {}
        }
        expr.children().into_iter().try_for_each(|child| self.expr(child))
    }

    /// If it is a column that may have hidden keys, or a part of one: the column, and the way there in SQL.
    fn member<'e>(&self, expr: &'e Expr) -> Result<Option<(&'e str, String)>, String> {
        let (inner, step) = match &expr.kind {
            ExprKind::Column(names) => {
                let name = names.last().map_or("", |name| name.text.as_str());
                let is_withheld = self.tables.iter().any(|table| table.withholds(name));
                let has_keys = !is_withheld && self.with_keys(name).next().is_some();
                return Ok(has_keys.then(|| (name, quote_name(name))));
            }
            ExprKind::Cast(inner, name) if name == "json" || name == "jsonb" => (inner, None),
            ExprKind::Binary(inner, symbol, to) if is_in("-> ->> #> #>>", symbol) => {
                (inner, Some((symbol, to)))
            }
            _ => return Ok(None),
        };
        let Some((name, path)) = self.member(inner)? else { return Ok(None) };
        let path = match step {
            Some((symbol, to)) => key(to).map(|()| format!("({path} {symbol} {to})"))?,
            None => format!("{path}::jsonb"),
        };
        Ok(Some((name, path)))
    }

    /// The places of the tables in which a column of this name may have hidden keys that get read.
    fn with_keys(&self, name: &str) -> impl Iterator<Item = usize> {
        let has =
            move |table: &Table| !table.reveals(name) && table.column(name).is_some_and(has_keys);
        let tables = self.tables.iter().enumerate().filter(|_| self.place != Place::Argument);
        tables.filter(move |(_, table)| has(table)).map(|(at, _)| at)
    }

    fn inside(&mut self, name: &str, path: String) -> Verdict {
        if !path.starts_with('(') {
            return Err(whole(name));
        }
        let members = Vec::from_iter(self.with_keys(name).map(|at| (at, path.clone())));
        self.open.members.extend(members);
        Ok(())
    }

    /// To PostgreSQL, a name that is no column may be a whole row, or a function of one.
    fn column(&self, names: &[Name], must_exist: bool) -> Verdict {
        let name = names.last().map_or("", |name| name.text.as_str());
        let exists = self.tables.iter().any(|table| table.column(name).is_some())
            || names.len() == 1 && self.is_alias(name);
        match self.tables.iter().find(|table| table.withholds(name)) {
            Some(table) => Err(withheld(table, name)),
            None if self.with_keys(name).next().is_some() => Err(whole(name)),
            None if must_exist && !exists => Err(format!("{} is no column", join(names, "."))),
            None => Ok(()),
        }
    }

    /// Within its own `SELECT`, an alias that is also the table's name would be the whole row.
    fn is_alias(&self, name: &str) -> bool {
        self.aliases.iter().any(|it| it == name) && self.tables.iter().all(|it| it.name != name)
    }

    fn function(&mut self, names: &[Name]) -> Verdict {
        match names {
            [name] if !name.quoted && is_in(FORMS, &name.text) => {}
            [name] => self.open.functions.extend([name.text.clone()]),
            [schema, name] if schema.text == "pg_catalog" => {
                self.open.functions.insert(name.text.clone());
            }
            _ => return Err(not_built_in(&join(names, "."))),
        }
        Ok(())
    }

    /// A form that our parser has left as words and marks.
    fn verbatim(&mut self, fragments: &[Fragment]) -> Verdict {
        let all = Vec::from_iter(fragments.iter().filter(|it| **it != Fragment::Text(" ".into())));
        let is = |at: usize, words: &str| matches!(all.get(at), Some(Fragment::Text(text) | Fragment::Words(_, text)) if is_in(words, text));
        let is_string = |at: usize| {
            matches!(all.get(at), Some(Fragment::Expr(Expr { kind: ExprKind::Text(_), .. })))
        };
        if (1..all.len()).any(|at| is(at - 1, "(") && is(at, "select table values with")) {
            return Err("it has a subquery".into());
        }
        for (at, fragment) in all.iter().enumerate() {
            match fragment {
                // PostgreSQL would join them, and read the second by the rules of the first.
                Fragment::Expr(_) if is_string(at) && is_string(at + 1) => {
                    return Err("it has two strings with nothing between them".into());
                }
                Fragment::Expr(_) => {}
                Fragment::Text(text) => self.mark(text)?,
                Fragment::Words(_, text) if is(at.wrapping_sub(1), ":: as") => cast(text)?,
                Fragment::Words(names, text) if is_in(KEYWORDS, text) => {
                    let is_table = self.tables.iter().any(|it| it.name.eq_ignore_ascii_case(text));
                    self.column(names, is_table)?;
                    // Most of them may also name a function.
                    if is(at + 1, "(") && !is_reserved(&names[0].text) {
                        self.function(names)?;
                    }
                }
                Fragment::Words(names, _) if is(at + 1, "(") => self.function(names)?,
                Fragment::Words(_, text) if is_string(at + 1) => cast(text)?,
                Fragment::Words(names, _) => self.column(names, true)?,
            }
        }
        Ok(())
    }

    fn mark(&mut self, text: &str) -> Verdict {
        // `(value).name` also calls the function of that name.
        if text
            .strip_prefix('.')
            .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
        {
            return Err(format!("it selects the field {text} of a value"));
        }
        if is_in(UNSTABLE, text) {
            return Err(not_built_in(&text.to_lowercase()));
        }
        let operators =
            text.split_whitespace().filter(|it| it.chars().all(|c| OPERATOR_CHARS.contains(c)));
        self.open.operators.extend(operators.map(String::from));
        Ok(())
    }
}

fn has_keys(column: &Column) -> bool {
    fn of(kind: &Type) -> bool {
        match kind {
            Type::Json | Type::Hstore => true,
            Type::Array(item) => of(item),
            Type::Composite(fields) => {
                fields.iter().any(|it| is_credential(&it.name) || has_keys(it))
            }
            _ => false,
        }
    }
    of(&column.json_kind())
}

/// What leads into JSON has to say where, and lead past every credential.
fn key(expr: &Expr) -> Verdict {
    match &expr.kind {
        ExprKind::Number(_) => Ok(()),
        ExprKind::Cast(inner, name) if name == "jsonb" || name == "text[]" => key(inner),
        // An escape or a parameter could spell any key.
        ExprKind::Text(text) if !text.contains(['\\', '$']) => {
            match text.split(['{', '}', ',', '"', ':', '=']).find(|key| is_credential(key)) {
                Some(key) => Err(format!("the key {} is hidden", key.trim())),
                None => Ok(()),
            }
        }
        _ => Err(format!("{expr} leads into JSON, and is no plain constant")),
    }
}

fn cast(name: &str) -> Verdict {
    let first = name.split([' ', '(', '[']).next().unwrap_or_default();
    match is_in(TYPES, first.strip_prefix("pg_catalog.").unwrap_or(first)) {
        true => Ok(()),
        false => Err(format!("it casts to {name}, which is not one of PostgreSQL's plain types")),
    }
}

fn whole(name: &str) -> String {
    let name = quote_name(name);
    format!("{name} may hold hidden keys, so read one member of it, as in {name} ->> 'key'")
}

/// Says that a column is hidden or left out.
pub fn withheld(table: &Table, name: &str) -> String {
    let how = if table.column(name).is_some() { "hidden" } else { "excluded" };
    format!("{}.{} is {how}", quote_name(&table.name), quote_name(name))
}

/// Says that a function may not be called.
pub fn not_built_in(name: &str) -> String {
    format!("{name} is not one of PostgreSQL's immutable built-in functions")
}
