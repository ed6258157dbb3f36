//! `USE-TAH`, and TAHs from queries with parameters: each set of arguments has its own tree.

use std::convert::Infallible;

use super::expand::{self, Bindings};
use super::{Catalog, Compiler, NamedTah, Need, choose};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::ast::{Clause, Event, Name, Part};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{join, parse_expr};

/// The longest name that a resource can have.
const NAME_BYTES: usize = 200;

/// The `$parameters$` of a query, in order of first use. One that cannot be read has none, and
/// PostgreSQL will say what is wrong with it.
pub fn query_parameters(query: &str) -> Vec<String> {
    parse_query(query).map(|query| parameters(&query)).unwrap_or_default()
}

/// The query with these arguments for its parameters. They stay values, and never become syntax.
pub fn fill_query(query: &str, parameters: &[String], arguments: &str) -> Result<String, String> {
    let fill = || {
        let arguments = parse_expr(&format!("({arguments})"), None)?;
        let arguments = choose::parts(&arguments);
        if arguments.len() != parameters.len() {
            let message = format!("the query has {} parameters", parameters.len());
            return Err(Fault::new("arguments", Span::default(), message));
        }
        let bindings: Bindings = parameters.iter().cloned().zip(arguments.to_vec()).collect();
        let mut query = parse_query(query)?;
        expand::fill(&mut query, &bindings).map(|()| query.to_string())
    };
    fill().map_err(|fault| fault.message)
}

fn parse_query(query: &str) -> Fallible<Expr> {
    parse_expr(&format!("({}\n)", query.trim_end().trim_end_matches(';')), None)
}

/// Those that stand alone or within a string.
pub(super) fn parameters(expr: &Expr) -> Vec<String> {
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
pub(super) fn order_arguments(event: &mut Event, catalog: &Catalog) {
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

fn dotted(name: &[Name]) -> String {
    join(name.iter().map(|part| &part.text), ".")
}

impl<'a> Compiler<'a> {
    pub(super) fn named_tah(
        &mut self,
        name: &[Name],
        args: &[Expr],
        span: Span,
    ) -> Fallible<&'a NamedTah> {
        let (catalog, name) = (self.catalog, dotted(name));
        let arguments = join(args.iter().map(argument).collect::<Fallible<Vec<_>>>()?, ", ");
        let whole = if args.is_empty() { name.clone() } else { format!("{name}({arguments})") };
        for used in [&name, &whole] {
            if !self.tahs.contains(used) {
                self.tahs.push(used.clone());
            }
        }
        if let Some(found) = catalog.tahs.iter().find(|tah| tah.name == whole) {
            return Ok(found);
        }
        let wrong = |takes: &str, form: String| {
            Fault::new("arguments", span, format!("the TAH {name} takes {takes}"))
                .hint(format!("write USE-TAH {name}{form}"))
        };
        let Some(template) = catalog.templates.iter().find(|template| template.name == name) else {
            if catalog.tahs.iter().any(|tah| tah.name == name) {
                return Err(wrong("no arguments", String::new()));
            }
            let known = catalog.tahs.iter().map(|tah| &tah.name);
            return Err(Fault::new("unknown_tah", span, format!("no TAH is called {name}"))
                .hint(format!("create it with PUT /v1/tahs/{name}"))
                .suggest(&name, "TAHs", catalog.templates.iter().map(|t| &t.name).chain(known)));
        };
        if template.parameters.len() != args.len() {
            let form = format!("(${}$)", template.parameters.join("$, $"));
            return Err(wrong("an argument for each parameter of its query", form));
        }
        if whole.len() > NAME_BYTES || whole.contains(char::is_control) {
            let message =
                format!("a TAH's name and arguments are at most {NAME_BYTES} bytes on one line");
            return Err(Fault::new("limit", span, message).hint("pass shorter values"));
        }
        Err(match catalog.failed_tahs.get(&whole) {
            Some(why) => Fault::new("no_tah", span, format!("{whole} cannot be generated: {why}"))
                .hint("check the arguments, and the TAH's query"),
            None => {
                self.need(Need::InstanceTah { name: whole, template: template.clone(), arguments })
            }
        })
    }
}

fn argument(arg: &Expr) -> Fallible<String> {
    match &arg.kind {
        ExprKind::Term(text) => Ok(crate::syntax::quote_text(text)),
        ExprKind::Null => Ok(arg.to_string()),
        _ if super::nearness::constant(arg).is_some() => Ok(arg.to_string()),
        _ => Err(Fault::new("arguments", arg.span, format!("{arg} is no constant"))
            .hint("a TAH is generated when the rule is saved, so its arguments are literals")),
    }
}
