//! Finds the query that a table's name stands for, and checks it.

use super::zone::Stake;
use super::{Compiler, TableName, is_in, scope};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::Steps;
use crate::row::{Query, Table};
use crate::sources::HOME;
use crate::syntax::ast::{self, Name};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{Kind, quote_name, tokens, writes};
use crate::time::Duration;

fn defined<'r>(
    rule: &'r ast::Rule,
    name: &ast::TableName,
) -> Option<(&'r Expr, Duration, Vec<&'r Name>)> {
    let define = rule.defines.iter().find(|define| define.name.text == name.name.text);
    let (select, period, key) = define.filter(|_| name.schema.is_none())?.event.query()?;
    let column = |part: &'r Expr| match &part.kind {
        ExprKind::Column(names) => names.last(),
        _ => None,
    };
    Some((select, period, key.iter().filter_map(column).collect()))
}

/// What to ask the catalog for.
pub(super) fn wanted(rule: &ast::Rule, name: &ast::TableName) -> Fallible<TableName> {
    let mut wanted = TableName::of(name);
    if let Some((select, Duration(period), key)) = defined(rule, name) {
        let (source, select) = without_source(select, name.source.as_ref())?;
        let key = key.into_iter().map(|column| column.text.clone()).collect();
        wanted.source = source.filter(|source| source != HOME);
        wanted.query = Some(Query { select, period, key });
    }
    Ok(wanted)
}

/// The source that a query's tables name, as in `FROM east:jobs`, and its text as PostgreSQL takes it.
fn without_source(select: &Expr, given: Option<&Name>) -> Fallible<(Option<String>, String)> {
    let mut text = select.to_string();
    let (all, mut source) = (tokens(&text)?, given.map(|name| name.text.clone()));
    let word = |at: usize| match all.get(at).map(|token| &token.kind) {
        Some(Kind::Word(text) | Kind::Symbol(text)) => text.as_str(),
        _ => "",
    };
    let mut depth = 0;
    for at in (1..all.len()).rev() {
        let (before, here, next) = (word(at - 1), word(at), word(at + 1));
        if before == "(" && is_in("insert update delete merge", here) && !is_in(") , (", next)
            || is_in("nextval setval", here) && next == "("
            || before == "for" && is_in("update share", here)
        {
            let what = if before == "for" { format!("for {here}") } else { here.into() };
            return Err(writes(select.span, &what.to_uppercase()));
        }
        depth += i32::from(here == "]") - i32::from(here == "[");
        if let (Kind::Word(name) | Kind::Quoted(name), ":", 0) = (&all[at].kind, next, depth)
            && is_in("from join ,", before)
        {
            if let Some(other) = source.replace(name.clone()).filter(|other| other != name) {
                let message =
                    format!("a query runs in one source, and this names {name} and {other}");
                return Err(Fault::new("several_sources", select.span, message)
                    .hint("define a query for each, and combine them in the rule"));
            }
            text.replace_range(all[at].span.start..all[at + 1].span.end, "");
        }
    }
    Ok((source, text))
}

/// Where the text of the query stands that a name stands for.
pub(super) fn span_of(rule: &ast::Rule, name: &ast::TableName) -> Option<Span> {
    defined(rule, name).map(|(select, ..)| select.span)
}

/// What to write for something that has rows but cannot have triggers.
pub(super) fn to_paste(name: &ast::TableName, key: &str) -> String {
    let (own, key) = (&name.name, quote_name(key));
    let using = if name.schema.is_some() { format!(", and call it {own}") } else { String::new() };
    format!(
        "watch it as a query: DEFINE QUERY {own} AS (SELECT * FROM {name}) EVERY 1 minute PER {key}; \
         put that before the rule{using}"
    )
}

impl Compiler<'_> {
    /// For the step that is about to be added.
    pub(super) fn check_query(&mut self, name: &ast::TableName, table: &Table) -> Fallible<()> {
        let (Some((select, _, key)), Some(query)) = (defined(self.rule, name), &table.query) else {
            return Ok(());
        };
        let names = Vec::from_iter(table.layout.columns.iter().map(|column| &column.name));
        if let Some(twin) = (1..names.len()).find(|at| names[..*at].contains(&names[*at])) {
            let message = format!("{name} has two columns called {}", quote_name(names[twin]));
            return Err(Fault::new("duplicate", select.span, message)
                .hint("give each a name of its own with AS"));
        }
        if let Some(lacking) = key.into_iter().find(|name| table.column(&name.text).is_none()) {
            return Err(scope::unknown_column(table, lacking));
        }
        self.zone_for(Some(Stake::Sql));
        let step = Steps::of(self.steps.len().min(crate::limits::STEPS - 1));
        self.claim_zone(select.span, &query.select, step);
        Ok(())
    }
}
