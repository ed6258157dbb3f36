//! `USE-TAH`, and TAHs from queries with parameters: each set of arguments has its own tree.

use crate::compile::expand::dotted;
use crate::compile::{Compiler, NamedTah, Need};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::join;

/// The longest name that a resource can have.
const NAME_BYTES: usize = 200;

impl<'a> Compiler<'a> {
    pub(in crate::compile) fn named_tah(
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
