//! The `$parameters$` of a TAH's query or a condition, and filling them in.

use std::convert::Infallible;

use super::{Bindings, fill};
use crate::compile::Catalog;
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::ast::{Clause, Event, Name, Part};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{join, parse_expr};

/// The `$parameters$` of a query, in order of first use. One that cannot be read has none, and
/// PostgreSQL will say what is wrong with it.
pub fn query_parameters(query: &str) -> Vec<String> {
    parse_query(query).map(|query| parameters(&query)).unwrap_or_default()
}

/// The query with these arguments for its parameters. They stay values, and never become syntax.
pub fn fill_query(query: &str, parameters: &[String], arguments: &str) -> Result<String, String> {
    let filled = || {
        let arguments = parse_expr(&format!("({arguments})"), None)?;
        let arguments = arguments.parts();
        if arguments.len() != parameters.len() {
            let message = format!("the query has {} parameters", parameters.len());
            return Err(Fault::new("arguments", Span::default(), message));
        }
        let bindings: Bindings = parameters.iter().cloned().zip(arguments.to_vec()).collect();
        let mut query = parse_query(query)?;
        fill(&mut query, &bindings).map(|()| query.to_string())
    };
    filled().map_err(|fault| fault.message)
}

fn parse_query(query: &str) -> Fallible<Expr> {
    parse_expr(&format!("({}\n)", query.trim_end().trim_end_matches(';')), None)
}

/// Those that stand alone or within a string.
pub(in crate::compile) fn parameters(expr: &Expr) -> Vec<String> {
    let is_name = |word: &&str| {
        word.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && word.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let all: Vec<String> = match &expr.kind {
        ExprKind::Param(name) => vec![name.clone()],
        ExprKind::Text(text) => {
            let enclosed = text.rsplit_once('$').map_or("", |(before, _)| before).split('$');
            enclosed.skip(1).step_by(2).filter(is_name).map(str::to_ascii_lowercase).collect()
        }
        _ => expr.children().into_iter().flat_map(parameters).collect(),
    };
    let mut seen = std::collections::BTreeSet::new();
    all.into_iter().filter(|name| seen.insert(name.clone())).collect()
}

/// Arguments that are all written as the TAH's own parameters go by name, and not by position.
pub(in crate::compile) fn order_arguments(event: &mut Event, catalog: &Catalog) {
    let Ok(()) = event.visit::<Infallible>(&mut |part| {
        let Part::Clauses(clauses) = part else { return Ok(()) };
        for (clause, _) in clauses {
            if let Clause::UseTah { name, args } = clause
                && let Some(template) = catalog.templates.iter().find(|t| t.name == dotted(name))
                && template.parameters.len() == args.len()
            {
                let called = |wanted: &String| {
                    args.iter().find(|arg| arg.kind == ExprKind::Param(wanted.clone())).cloned()
                };
                if let Some(ordered) = template.parameters.iter().map(called).collect() {
                    *args = ordered;
                }
            }
        }
        Ok(())
    });
}

pub(in crate::compile) fn dotted(name: &[Name]) -> String {
    join(name.iter().map(|part| &part.text), ".")
}
