//! Makes a rule stand alone: shared events are copied in, and each set of arguments gets a
//! definition of its own. Values replace parameters in the tree, so they never become syntax.

mod parameters;

use std::collections::BTreeMap;

pub(super) use parameters::{dotted, order_arguments, parameters};
pub use parameters::{fill_query, query_parameters};

use super::Catalog;
use crate::diagnostic::{Fallible, Fault, Span, nearest};
use crate::limits;
use crate::syntax::ast::{
    Call, Change, Define, Event, Name, OfIntervals, Part, Primary, Rule, Step, TableName,
};
use crate::syntax::expr::{Expr, ExprKind, Fragment, Level, Operator, Qualifier};
use crate::syntax::{parse_define, quote_name, too_deep};

pub(super) struct Expanded {
    /// No definition has parameters, and each stands before its first use.
    pub rule: Rule,
    pub shared: Vec<String>,
    pub warnings: Vec<Fault>,
}

pub(super) type Bindings = BTreeMap<String, Expr>;

pub(super) fn expand(mut rule: Rule, catalog: &Catalog) -> Fallible<Expanded> {
    let locals = std::mem::take(&mut rule.defines);
    refuse_twins(locals.iter().map(|define| &define.name), "event")?;
    let mut expander = Expander {
        catalog,
        locals: &locals,
        open: Vec::new(),
        height: rule.event.height(),
        made: Vec::new(),
        shared: Vec::new(),
        size: 0,
    };
    expander.event(&mut rule.event, &Bindings::new())?;
    let (bindings, unclear) = expander.bindings_for_calls();
    for arg in rule.calls.iter_mut().flat_map(|call| &mut call.args) {
        Filler { bindings: &bindings, unclear: &unclear, size: &mut expander.size }.fill(arg)?;
    }
    let is_unused = |local: &&Define| expander.made.iter().all(|made| made.of != local.name.text);
    let warnings = locals.iter().filter(is_unused).map(|Define { name, .. }| {
        Fault::new("unused_event", name.span, format!("{name} is defined but never used"))
            .hint("use it after ON, or remove it")
    });
    let mut warnings = Vec::from_iter(warnings);
    let Expander { made, shared, .. } = expander;
    rule.defines = made.into_iter().map(|made| made.define).collect();
    warnings.extend(super::alert::give_key(&mut rule, catalog));
    Ok(Expanded { rule, shared, warnings })
}

/// Puts values for the parameters of an expression that stands alone.
pub(super) fn fill(expr: &mut Expr, bindings: &Bindings) -> Fallible<()> {
    Filler { bindings, unclear: &[], size: &mut 0 }.fill(expr)
}

/// `DEFINE …; ON name[NULL, …]`, which is enough to check a definition's names.
pub(super) fn trial_rule(define: Define) -> Rule {
    let span = define.name.span;
    let args = define.params.iter().map(|param| Expr::new(ExprKind::Null, param.span)).collect();
    let call = Call { name: define.name.clone(), args };
    let primary = match (define.event.interval(), define.event.query()) {
        (Some(_), _) => Primary::OfIntervals(OfIntervals::End(call.into())),
        (_, Some(_)) => {
            let Call { name, args } = call;
            let table = TableName { source: None, schema: None, name, args, span };
            Primary::Change(vec![Change::Insert], table)
        }
        _ => Primary::Named(call),
    };
    let event = Event::of(primary, span);
    Rule { defines: vec![define], event, options: Vec::new(), calls: Vec::new(), alert: None }
}

fn refuse_twins<'a>(names: impl Iterator<Item = &'a Name>, what: &str) -> Fallible<()> {
    let mut seen = std::collections::BTreeSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => {
            Err(Fault::new("duplicate", name.span, format!("the {what} {name} is named twice"))
                .hint("give one of them another name"))
        }
        None => Ok(()),
    }
}

/// One definition with one set of arguments.
struct Instance {
    of: String,
    args: Vec<Expr>,
    bindings: Bindings,
    define: Define,
}

struct Expander<'a> {
    catalog: &'a Catalog,
    locals: &'a [Define],
    /// The definitions being expanded, outermost first.
    open: Vec<String>,
    /// The heights of the rule and of the open definitions, added up.
    height: usize,
    made: Vec<Instance>,
    shared: Vec<String>,
    size: usize,
}

impl Expander<'_> {
    fn event(&mut self, event: &mut Event, bindings: &Bindings) -> Fallible<()> {
        order_arguments(event, self.catalog);
        event.visit(&mut |part| match part {
            Part::Expr(expr) => Filler { bindings, unclear: &[], size: &mut self.size }.fill(expr),
            Part::Use(step) => self.step(step),
            Part::Operand(call) => self.operand(call),
            Part::Table(table) => self.table(table),
            Part::Clauses(_) => Ok(()),
        })
    }

    /// A query hides a table of its name, unless that is written with its schema.
    fn table(&mut self, table: &mut TableName) -> Fallible<()> {
        let name = &table.name;
        let is_query = |define: &Define| define.event.query().is_some();
        let is_query = match self.locals.iter().find(|local| local.name.text == name.text) {
            Some(local) => is_query(local),
            None => self.catalog.events.get(&name.text).is_some_and(|shared| {
                parse_define(shared, None).is_ok_and(|define| is_query(&define))
            }),
        };
        if is_query && table.schema.is_none() {
            let mut call = Call { name: name.clone(), args: std::mem::take(&mut table.args) };
            self.call(&mut call)?;
            table.name = call.name;
        } else if !table.args.is_empty() {
            return Err(Fault::new("arguments", table.span, format!("no query is called {name}"))
                .hint("only a DEFINE QUERY takes arguments; pick a table's rows with IF"));
        }
        Ok(())
    }

    fn step(&mut self, step: &mut Step) -> Fallible<()> {
        let Primary::Named(call) = &mut step.primary else { return Ok(()) };
        let written = self.call(call)?;
        if written.text != call.name.text {
            step.alias.get_or_insert(written);
        }
        Ok(())
    }

    fn operand(&mut self, call: &mut Call) -> Fallible<()> {
        let name = &call.name;
        let known =
            || self.locals.iter().map(|local| &local.name.text).chain(self.catalog.events.keys());
        if known().any(|known| *known == name.text) {
            return self.call(call).map(drop);
        }
        let hint = match nearest(
            &name.text,
            &known().map(|known| quote_name(known)).collect::<Vec<_>>(),
        ) {
            Some(near) => format!("did you mean {near}?"),
            None => {
                format!("define it: DEFINE INTERVAL {name} AS table WHILE condition PER key")
            }
        };
        Err(Fault::new("unknown_event", name.span, format!("no interval is called {name}"))
            .hint(hint))
    }

    /// Points a call at its instance, and gives the name that it was written with.
    fn call(&mut self, call: &mut Call) -> Fallible<Name> {
        let args = std::mem::take(&mut call.args);
        let known =
            self.made.iter().position(|made| made.of == call.name.text && made.args == args);
        let index = match known {
            Some(index) => index,
            None => self.instantiate(&call.name, args)?,
        };
        let (name, written) = (&self.made[index].define.name, call.name.clone());
        if name.text != written.text {
            call.name = Name { span: written.span, ..name.clone() };
        }
        Ok(written)
    }

    fn instantiate(&mut self, name: &Name, args: Vec<Expr>) -> Fallible<usize> {
        if let Some(start) = self.open.iter().position(|open| *open == name.text) {
            let path = self.open[start..].join(" uses ");
            return Err(Fault::new("cycle", name.span, format!("{path} uses {}", name.text))
                .hint("an event cannot be part of itself; repeat one with TIMES or +"));
        }
        if self.open.len() >= limits::PATTERN_NESTING {
            return Err(too_deep(name.span, limits::PATTERN_NESTING));
        }
        if self.open.len() + self.made.len() >= 2 * limits::STEPS {
            return Err(too_large(name.span));
        }
        let mut define = self.find(name)?;
        refuse_twins(define.params.iter(), "parameter")?;
        let params: Vec<_> = define.params.drain(..).map(|param| param.text).collect();
        if params.len() != args.len() {
            let wanted = match params.len() {
                0 => "no arguments".into(),
                1 => "1 argument".into(),
                count => format!("{count} arguments"),
            };
            let message = format!("{name} takes {wanted}, but is given {}", args.len());
            let form =
                if params.is_empty() { String::new() } else { format!("[{}]", params.join(", ")) };
            return Err(
                Fault::new("arguments", name.span, message).hint(format!("write {name}{form}"))
            );
        }
        let bindings = params.into_iter().zip(args.iter().cloned()).collect();
        let height = define.event.height();
        self.height += height;
        if self.height > limits::PATTERN_NESTING + limits::STEPS {
            return Err(too_large(name.span));
        }
        self.open.push(name.text.clone());
        self.event(&mut define.event, &bindings)?;
        self.height -= height;
        self.open.pop();
        if self.made.iter().any(|made| made.of == name.text) {
            define.name = self.fresh_name(&define.name);
        }
        self.made.push(Instance { of: name.text.clone(), args, bindings, define });
        Ok(self.made.len() - 1)
    }

    fn find(&mut self, name: &Name) -> Fallible<Define> {
        if let Some(local) = self.locals.iter().find(|local| local.name.text == name.text) {
            return Ok(local.clone());
        }
        let Some(source) = self.catalog.events.get(&name.text) else {
            let locals = self.locals.iter().map(|local| &local.name.text);
            let known = locals.chain(self.catalog.events.keys()).map(|known| quote_name(known));
            let fault =
                Fault::new("unknown_event", name.span, format!("no event is called {name}"));
            let hint =
                format!("define it with DEFINE EVENT, or for a table write INSERT ON {name}");
            return Err(match nearest(&name.text, &known.collect::<Vec<_>>()) {
                Some(near) => fault.hint(format!("did you mean {near}?")),
                None => fault.hint(hint),
            });
        };
        if !self.shared.contains(&name.text) {
            self.shared.push(name.text.clone());
        }
        parse_define(source, Some(name.span))
    }

    fn fresh_name(&self, name: &Name) -> Name {
        let is_taken = |text: &String| {
            let made = self.made.iter().map(|made| &made.define);
            self.catalog.events.contains_key(text)
                || self.locals.iter().chain(made).any(|define| define.name.text == *text)
        };
        let stem = &name.text[..name.text.floor_char_boundary(56)];
        let text = (2..).map(|n| format!("{stem}_{n}")).find(|text| !is_taken(text));
        Name::new(&text.unwrap_or_default(), name.span)
    }

    /// `DO` may use a parameter that has one value in the whole rule. Also gives those with several.
    fn bindings_for_calls(&self) -> (Bindings, Vec<String>) {
        let mut all = Bindings::new();
        let mut unclear = Vec::new();
        for (param, value) in self.made.iter().flat_map(|made| &made.bindings) {
            if all.insert(param.clone(), value.clone()).is_some_and(|other| other != *value) {
                unclear.push(param.clone());
            }
        }
        (all, unclear)
    }
}

fn too_large(span: Span) -> Fault {
    Fault::new("limit", span, "this rule grows too large when its definitions are filled in")
        .hint("split it into several rules")
}

struct Filler<'a> {
    bindings: &'a Bindings,
    unclear: &'a [String],
    size: &'a mut usize,
}

impl Filler<'_> {
    fn fill(&mut self, expr: &mut Expr) -> Fallible<()> {
        self.replace(expr)?;
        if expr.height() > limits::NESTING {
            return Err(too_large(expr.span));
        }
        *self.size = self.size.saturating_add(expr.unfolded_size());
        if *self.size <= limits::EXPANSION {
            return Ok(());
        }
        let message = format!("a rule's expressions have at most {} parts", limits::EXPANSION);
        Err(Fault::new("limit", expr.span, message)
            .hint("keep long lists in a table, and read them with a subquery"))
    }

    fn value(&mut self, param: &str, span: Span) -> Fallible<&Expr> {
        if self.unclear.iter().any(|unclear| unclear == param) {
            let message = format!("${param}$ has more than one value in this rule");
            return Err(Fault::new("ambiguous", span, message).hint("read a step's column instead"));
        }
        let value = self.bindings.get(param).ok_or_else(|| {
            let known = self.bindings.keys().map(|known| format!("${known}$"));
            Fault::new("unknown_parameter", span, format!("no parameter is called ${param}$"))
                .hint(format!("declare it, as in DEFINE EVENT name[${param}$]"))
                .suggest(&format!("${param}$"), "parameters", known)
        })?;
        *self.size += value.size() + value.to_string().len() / 8;
        if *self.size > limits::EXPANSION { Err(too_large(span)) } else { Ok(value) }
    }

    fn replace(&mut self, expr: &mut Expr) -> Fallible<()> {
        let span = expr.span;
        expr.children_mut().into_iter().try_for_each(|child| self.replace(child))?;
        match &mut expr.kind {
            ExprKind::Param(param) => *expr = self.value(param, span)?.clone(),
            ExprKind::Text(text) => *text = self.text(text, span)?,
            ExprKind::Template(fragments) => {
                for fragment in fragments {
                    if let Fragment::Text(text) = fragment {
                        *text = self.text(text, span)?;
                    }
                }
            }
            ExprKind::Cooperative(cooperative) => {
                if let Operator::Is { term, .. } = &mut cooperative.operator
                    && let ExprKind::Text(text) = &term.kind
                {
                    term.kind = ExprKind::Term(text.clone());
                }
            }
            ExprKind::Binary(subject, symbol, term)
                if matches!(term.kind, ExprKind::Term(_)) && (symbol == "=" || symbol == "<>") =>
            {
                let (subject, term) = ((**subject).clone(), (**term).clone());
                expr.kind = Expr::is_term(subject, symbol == "<>", Qualifier::Exactly, term).kind;
            }
            _ => {}
        }
        Ok(())
    }

    /// Fills in the parameters within a string. Other dollars stay as they are.
    fn text(&mut self, text: &str, span: Span) -> Fallible<String> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            filled += before;
            let param =
                after.split_once('$').map(|(param, tail)| (param.to_ascii_lowercase(), tail));
            let Some((param, tail)) = param.filter(|(param, _)| self.bindings.contains_key(param))
            else {
                filled.push('$');
                rest = after;
                continue;
            };
            let value = self.value(&param, span)?;
            filled += &match &value.kind {
                ExprKind::Text(text) | ExprKind::Term(text) => text.clone(),
                ExprKind::Null | ExprKind::Bool(_) | ExprKind::Number(_) => value.to_string(),
                _ if value.level() == Level::Sign && value.size() == 2 => value.to_string(),
                _ => {
                    let message =
                        format!("${param}$ stands in a string, but {value} is no literal");
                    return Err(Fault::new("type", span, message).hint("join them with || instead"));
                }
            };
            rest = tail;
        }
        Ok(filled + rest)
    }
}
