//! The grammar of rules, definitions and clauses.

use super::ast::{Action, Clause, Define, Event, Name, Primary, Rule, Setting, TableName};
use super::expr::{Expr, ExprKind};
use super::lexer::Kind;
use super::parser::{Parser, Place};
use super::template;
use crate::diagnostic::{Fallible, Fault, Span};
use crate::limits;

/// Parses a rule. After a fault it goes on at the next definition, so each reports its own.
pub(crate) fn parse_rule(source: &str) -> Result<Rule, Vec<Fault>> {
    let mut parser = bounded(source, Place::From(0)).map_err(|fault| vec![fault])?;
    let mut faults = Vec::new();
    let mut defines = Vec::new();
    while parser.is("DEFINE") {
        match parser.define() {
            Ok(define) => defines.push(define),
            Err(fault) => {
                faults.push(fault);
                let starts = ["DEFINE EVENT", "DEFINE INTERVAL", "DEFINE QUERY"];
                while !starts.iter().any(|start| parser.is(start))
                    && !parser.eat(";")
                    && !parser.is_done()
                {
                    parser.advance();
                }
            }
        }
    }
    if faults.is_empty() || !parser.is_done() {
        match parser.rule(defines) {
            Ok(rule) if faults.is_empty() => return Ok(rule),
            Ok(_) => {}
            Err(fault) => faults.push(fault),
        }
    }
    Err(faults)
}

/// Parses a shared definition. With `used_at`, all of it counts as standing there.
pub(crate) fn parse_define(source: &str, used_at: Option<Span>) -> Fallible<Define> {
    let mut parser = bounded(source, used_at.map_or(Place::From(0), Place::At))?;
    let define = parser.define()?;
    if !parser.is_done() {
        return Err(parser.expected("the end of the definition").hint("share one event at a time"));
    }
    Ok(define)
}

/// Parses an expression that stands alone. One that is not the user's text is shown at `used_at`.
pub(crate) fn parse_expr(source: &str, used_at: Option<Span>) -> Fallible<Expr> {
    let mut parser = bounded(source, used_at.map_or(Place::From(0), Place::At))?;
    let expr = parser.expr()?;
    if parser.is_done() { Ok(expr) } else { Err(parser.expected("the end of the condition")) }
}

/// Parses a table's name that stands alone.
pub(crate) fn parse_table(source: &str) -> Option<TableName> {
    let mut parser = bounded(source, Place::From(0)).ok()?;
    parser.table().ok().filter(|table| parser.is_done() && table.args.is_empty())
}

fn bounded(source: &str, place: Place) -> Fallible<Parser<'_>> {
    if source.len() > limits::RULE_BYTES {
        let message = format!("a rule is at most {} KiB of text", limits::RULE_BYTES / 1024);
        return Err(Fault::new("limit", Span::default(), message)
            .hint("keep long lists in a table, and read them with a subquery"));
    }
    Parser::placed(source, place)
}

impl Parser<'_> {
    fn rule(&mut self, defines: Vec<Define>) -> Fallible<Rule> {
        if self.eat("ALERT") {
            return self.alert(defines);
        }
        if !self.eat("ON") {
            let fault = self.expected_keyword("ON or ALERT", &["ON", "ALERT", "DEFINE EVENT"]);
            let example = match self.is("#") || self.is("//") {
                true => "a comment starts with --",
                false => "a rule reads like ON INSERT ON orders IF total > 100 DO notify",
            };
            return Err(if fault.hint.is_some() { fault } else { fault.hint(example) });
        }
        self.steps = 0;
        let event = self.event()?;
        let options = self.options()?;
        let calls = if self.eat("DO") { self.list(Self::action)? } else { Vec::new() };
        let ended = self.eat(";");
        if self.is_done() {
            Ok(Rule { defines, event, options, calls, alert: None })
        } else if ["REMIND", "ESCALATE", "ON RESOLVE", "WHILE"].iter().any(|it| self.is(it)) {
            let hint = "that is for an alert: ALERT table WHILE condition DO action";
            Err(self.expected("the end of the rule").hint(hint))
        } else if ended
            || !calls.is_empty()
            || !options.is_empty()
            || self.is("ON")
            || self.is("DEFINE")
        {
            Err(self.after_rule(!calls.is_empty()))
        } else {
            Err(self.stray("an operator, a clause, USING or DO"))
        }
    }

    pub(super) fn options(&mut self) -> Fallible<Vec<Setting>> {
        if !self.eat("USING") {
            return Ok(Vec::new());
        }
        self.expect("(").map_err(|fault| fault.hint("write USING (name = value, …)"))?;
        self.list_until(")", Self::setting)
    }

    fn define(&mut self) -> Fallible<Define> {
        let form = |fault: Fault| fault.hint("write DEFINE EVENT name AS …, or name[$param$] AS …");
        self.expect("DEFINE").map_err(form)?;
        let kinds = ["event", "interval", "query"];
        let kind = kinds.into_iter().find(|kind| self.eat(kind));
        let kind = kind.ok_or_else(|| form(self.expected("EVENT, INTERVAL or QUERY")))?;
        let name = self.name(&format!("the {kind}'s name"))?;
        let params = if self.eat("[") { self.list_until("]", Self::param)? } else { Vec::new() };
        self.expect("AS").map_err(form)?;
        self.steps = 0;
        let start = self.span();
        let event = match kind {
            "interval" => {
                let event = Event::of(Primary::Interval(self.interval()?), self.since(start));
                Event { clauses: self.clauses()?, ..event }
            }
            "query" => self.query()?,
            _ => self.event()?,
        };
        let goes_on = ["DEFINE", "ON", "ALERT"].iter().any(|next| self.is(next));
        if !self.eat(";") && !goes_on && !self.is_done() {
            return Err(self.stray("an operator, a clause or ;"));
        }
        Ok(Define { name, params, event })
    }

    fn param(&mut self) -> Fallible<Name> {
        match self.peek(0).clone() {
            Kind::Param(text) | Kind::Word(text) if !text.contains(['-', '$']) => {
                let span = self.span();
                self.advance();
                Ok(Name { text, quoted: false, span })
            }
            _ => Err(self.expected("a parameter such as $place$")),
        }
    }

    fn setting(&mut self) -> Fallible<Setting> {
        let name = self.name("an option's name")?;
        self.expect("=")?;
        let span = self.span();
        let (value, quoted) = match self.peek(0).clone() {
            Kind::Word(value) | Kind::Number(value) => (value, false),
            Kind::Text(value) => (value, true),
            _ => return Err(self.expected("a word, a number or a string in single quotes")),
        };
        self.advance();
        if !quoted && (self.is_name(0) || self.is("/")) {
            let hint =
                "options have commas between them, and a duration or a zone is quoted: '5 minutes'";
            return Err(self.expected("a comma or )").hint(hint));
        }
        Ok(Setting { name, value, quoted, span })
    }

    pub(super) fn action(&mut self) -> Fallible<Action> {
        let name = self.name("an action's name")?;
        let all = if self.eat("[") { self.list_until("]", Self::argument)? } else { Vec::new() };
        let mut action = Action { name, args: Vec::new(), names: Vec::new() };
        let mut seen = std::collections::BTreeSet::new();
        for (place, (name, mut value)) in all.into_iter().enumerate() {
            if let Some(name) = name.as_ref().filter(|name| !seen.insert(name.text.clone())) {
                let message = format!("two arguments are called {name}");
                return Err(Fault::new("duplicate", name.span, message).hint("rename one"));
            }
            template::find_in(&mut value)?;
            action.names.extend(name.map(|name| (place, name)));
            action.args.push(value);
        }
        Ok(action)
    }

    /// The name of an argument is a key of JSON, so it keeps its case.
    fn argument(&mut self) -> Fallible<(Option<Name>, Expr)> {
        if self.is_name(0) && self.is_at(1, ":") && !self.is_at(2, "(") {
            let fault = Fault::new("syntax", self.span(), "an argument is named with =>");
            return Err(fault.hint(format!("write {} => value", self.spelling())));
        }
        if !self.is_at(1, "=>") {
            return Ok((None, self.expr()?));
        }
        let (span, spelling) = (self.span(), self.spelling());
        let text = match self.peek(0).clone() {
            Kind::Word(_) => spelling.into(),
            Kind::Quoted(text) | Kind::Text(text) => text,
            _ => return Err(self.expected("an argument's name")),
        };
        self.advance();
        self.advance();
        Ok((Some(Name::new(&text, span)), self.expr()?))
    }

    /// An argument of an event or a TAH, where double quotes mean a term.
    pub(super) fn value(&mut self) -> Fallible<Expr> {
        match self.peek(0).clone() {
            Kind::Quoted(term) if [",", "]", ")"].iter().any(|end| self.is_at(1, end)) => {
                let span = self.span();
                self.advance();
                Ok(Expr::new(ExprKind::Term(term), span))
            }
            _ => self.expr(),
        }
    }

    pub(super) fn event(&mut self) -> Fallible<Event> {
        Ok(Event { pattern: self.pattern()?, clauses: self.clauses()? })
    }

    fn clauses(&mut self) -> Fallible<Vec<(Clause, Span)>> {
        let mut clauses = Vec::new();
        loop {
            let start = self.span();
            let Some(clause) = self.clause()? else { return Ok(clauses) };
            clauses.push((clause, self.since(start)));
        }
    }

    pub(super) fn clause(&mut self) -> Fallible<Option<Clause>> {
        Ok(Some(if self.eat("IF") {
            Clause::If(self.expr()?)
        } else if self.eat("WITHIN") {
            Clause::Within(self.duration()?)
        } else if self.eat("PER ( )") {
            Clause::Per(Vec::new())
        } else if self.eat("PER") {
            Clause::Per(self.list(Self::expr)?.into_iter().flat_map(key_parts).collect())
        } else if self.eat("OCCURS AT") {
            Clause::OccursAt(self.expr()?, self.eat("+-").then(|| self.duration()).transpose()?)
        } else if self.eat("VALID") {
            let from = if self.eat("FROM") { Some(self.step()?) } else { None };
            let to = if self.eat("TO") { Some(self.step()?) } else { None };
            if from.is_none() && to.is_none() {
                return Err(self.expected_keyword("FROM or TO", &["FROM", "TO"]));
            }
            Clause::Valid { from, to }
        } else if self.eat("USE-TAH") {
            let name = self.dotted("a TAH's name")?;
            let args = if self.eat("(") { self.list_until(")", Self::value)? } else { Vec::new() };
            Clause::UseTah { name, args }
        } else if self.eat("RELAXATION-LEVEL") {
            Clause::RelaxationLevel(self.count("a number of levels")?)
        } else if self.is("FOR ITS") {
            return Err(Fault::new("syntax", self.span(), "FOR ITS follows only a term")
                .hint("write it as in amount IS \"very high\" FOR ITS merchant_id"));
        } else if self.eat("FOR EACH") {
            let statement = self.eat("STATEMENT");
            if !statement && !self.eat("ROW") {
                return Err(self.expected_keyword("ROW or STATEMENT", &["ROW", "STATEMENT"]));
            }
            Clause::ForEach { statement }
        } else {
            return Ok(None);
        }))
    }
}

/// `PER (a, b)` means `PER a, b`.
fn key_parts(expr: Expr) -> Vec<Expr> {
    match expr.kind {
        ExprKind::Row(parts) => parts.into_iter().flat_map(key_parts).collect(),
        _ => vec![expr],
    }
}
