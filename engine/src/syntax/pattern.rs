//! The grammar of patterns and steps.

use super::ast::{
    Call, Change, Link, Name, OfIntervals, Pattern, PatternKind, Primary, Repeat, Step, TableName,
};
use super::expr::{Expr, ExprKind};
use super::lexer::Kind;
use super::parser::{Nest, Parser, too_many_steps};
use crate::align::Listing;
use crate::diagnostic::{Fallible, Fault, Span, nearest};
use crate::limits;

pub(super) const CHANGES: [&str; 4] = ["INSERT", "UPDATE", "DELETE", "TRUNCATE"];

impl Parser<'_> {
    pub(super) fn pattern(&mut self) -> Fallible<Pattern> {
        let all = |parser: &mut Self| parser.joined("AND", PatternKind::And, Self::sequence);
        self.nested(Nest::Pattern, |parser| parser.joined("OR", PatternKind::Or, all))
    }

    fn joined(
        &mut self,
        keyword: &str,
        kind: fn(Vec<Pattern>) -> PatternKind,
        part: impl Fn(&mut Self) -> Fallible<Pattern>,
    ) -> Fallible<Pattern> {
        let start = self.span();
        let first = part(self)?;
        if !self.is(keyword) {
            return Ok(first);
        }
        let mut parts = vec![first];
        while self.eat(keyword) {
            parts.push(part(self)?);
        }
        Ok(Pattern { kind: kind(parts), span: self.since(start) })
    }

    /// Applies `grow` for each `keyword`, to the pattern so far.
    fn chain(
        &mut self,
        keyword: &str,
        first: fn(&mut Self) -> Fallible<Pattern>,
        grow: fn(&mut Self, Box<Pattern>) -> Fallible<PatternKind>,
    ) -> Fallible<Pattern> {
        let start = self.span();
        let mut left = first(self)?;
        while self.eat(keyword) {
            let kind = grow(self, Box::new(left))?;
            left = Pattern { kind, span: self.since(start) };
        }
        Ok(left)
    }

    fn sequence(&mut self) -> Fallible<Pattern> {
        self.chain("FOLLOWED-BY", Self::adjacent, |parser, left| {
            let start = parser.span();
            if !parser.eat("NOT") {
                return Ok(PatternKind::Then(left, Link::Anything, Box::new(parser.adjacent()?)));
            }
            let absent = parser.step()?;
            if parser.is("FOLLOWED-BY NOT") {
                return Err(unbounded_not(parser.since(start))
                    .hint("to rule out several events, write NOT (b OR c)"));
            }
            if parser.eat("FOLLOWED-BY") {
                let right = Box::new(parser.adjacent()?);
                Ok(PatternKind::Then(left, Link::AnythingBut(absent), right))
            } else if !parser.is("FOR EACH") && parser.eat("FOR") {
                Ok(PatternKind::Absent(left, absent, parser.duration()?))
            } else {
                Err(unbounded_not(parser.since(start)))
            }
        })
    }

    fn adjacent(&mut self) -> Fallible<Pattern> {
        self.chain("IMMEDIATE-FOLLOWED-BY", Self::counted, |parser, left| {
            Ok(PatternKind::Then(left, Link::Nothing, Box::new(parser.counted()?)))
        })
    }

    fn counted(&mut self) -> Fallible<Pattern> {
        let start = self.span();
        let kind = match self.peek(0) {
            Kind::Number(_) if self.is_at(1, "TIMES") => {
                let count = self.count("a whole number")?;
                self.advance();
                PatternKind::Times(count, self.step()?)
            }
            Kind::Number(_) => {
                let forms = |fault: Fault| match fault.code {
                    "syntax" => fault.hint("write 5 TIMES step, or 5 minutes AFTER step"),
                    _ => fault,
                };
                let delay = self.duration().map_err(forms)?;
                self.expect("AFTER").map_err(forms)?;
                PatternKind::After(delay, self.step()?)
            }
            _ => PatternKind::Step(self.step()?),
        };
        Ok(Pattern { kind, span: self.since(start) })
    }

    pub(super) fn step(&mut self) -> Fallible<Box<Step>> {
        self.eat("ON");
        let start = self.span();
        let primary = self.primary()?;
        let mut occurrences = Vec::new();
        if self.eat("{") {
            occurrences = self.list(Self::occurrences)?;
            self.expect("}")?;
        }
        let marks = [("*", Repeat::Any), ("+", Repeat::OneOrMore), ("?", Repeat::AtMostOne)];
        let repeat = marks.into_iter().find(|(mark, _)| self.eat(mark)).map(|(_, repeat)| repeat);
        let alias = if self.eat("AS") { Some(self.name("a name for the step")?) } else { None };
        Ok(Box::new(Step { primary, occurrences, repeat, alias, span: self.since(start) }))
    }

    fn occurrences(&mut self) -> Fallible<(u32, Option<u32>)> {
        let start = self.span();
        let first = self.count("an occurrence's number")?;
        let last = match self.eat("-") {
            false => Some(first),
            true if self.is(",") || self.is("}") => None,
            true => Some(self.count("an occurrence's number")?),
        };
        if first == 0 || last.is_some_and(|last| last < first) {
            return Err(Fault::new("no_match", self.since(start), "no occurrence has this number")
                .hint("count from 1, lowest first: {1, 3-4, 6-}"));
        }
        Ok((first, last))
    }

    fn primary(&mut self) -> Fallible<Primary> {
        if self.eat("(") {
            let event = self.event()?;
            return match self.eat(")") {
                true => Ok(Primary::Group(event)),
                false => Err(self.stray("an operator, a clause or )")),
            };
        }
        self.steps += 1;
        if self.steps > limits::STEPS {
            return Err(too_many_steps(self.span()));
        }
        if let Some(primary) = self.time_event()? {
            return Ok(primary);
        }
        if self.is_change(0) {
            let mut changes = vec![self.change()?];
            while self.eat("OR") {
                changes.push(self.change()?);
            }
            self.expect("ON")?;
            return Ok(Primary::Change(changes, self.table()?));
        }
        if let Some(table) = self.stream()? {
            return Ok(Primary::Change(vec![Change::Insert], table));
        }
        if let Some(event) = self.of_intervals()? {
            return Ok(Primary::OfIntervals(event));
        }
        if self.is_table_before("DUE") {
            let table = self.table()?;
            self.advance();
            return Ok(Primary::Due(table, self.expr()?));
        }
        self.refuse_common_mistakes()?;
        let call = self.call("an event")?;
        if self.eat("LASTS") {
            return Ok(Primary::OfIntervals(OfIntervals::Lasts(call.into(), self.duration()?)));
        }
        Ok(Primary::Named(call))
    }

    pub(super) fn call(&mut self, what: &str) -> Fallible<Call> {
        let name = self.name(what)?;
        let args = if self.eat("[") { self.list_until("]", Self::value)? } else { Vec::new() };
        Ok(Call { name, args })
    }

    /// Names what was likely meant, where the next word would otherwise pass for an event's name.
    fn refuse_common_mistakes(&self) -> Fallible<()> {
        let is_any = |forms: &[&str]| forms.iter().any(|form| self.is(form));
        if self.is("NOT") {
            return Err(unbounded_not(self.span()));
        }
        if is_any(&["INSERT INTO", "DELETE FROM"]) {
            return Err(self.expected("an event").hint("write INSERT ON t or DELETE ON t"));
        }
        match self.peek(0) {
            Kind::Text(_) => Err(self
                .expected("an event")
                .hint("a time event is AT '2026-01-31 09:00' or EVERY DAY AT '09:00'")),
            Kind::Word(word)
                if self.is_at(1, "ON")
                    && word.len() > 4
                    && nearest(word, &CHANGES).is_some()
                    && !self.has_defined(word) =>
            {
                Err(self.expected_keyword("INSERT, UPDATE, DELETE or TRUNCATE", &CHANGES))
            }
            _ => Ok(()),
        }
    }

    fn time_event(&mut self) -> Fallible<Option<Primary>> {
        let string_follows = matches!(self.peek(1), Kind::Text(_) | Kind::Param(_));
        Ok(Some(if self.eat("EVERY DAY") {
            self.expect("AT").map_err(|fault| fault.hint("write EVERY DAY AT '09:00'"))?;
            Primary::Daily(self.string("a time such as '09:00'")?, self.zone()?)
        } else if matches!(self.peek(1), Kind::Number(_)) && self.eat("EVERY") {
            Primary::Every(self.duration()?)
        } else if string_follows && self.eat("AT") {
            Primary::At(self.string("a timestamp")?)
        } else if string_follows && self.eat("CRON") {
            Primary::Cron(self.string("a schedule")?, self.zone()?)
        } else {
            return Ok(None);
        }))
    }

    fn zone(&mut self) -> Fallible<Option<Expr>> {
        if self.eat("IN") {
            self.string("a zone such as 'Europe/Berlin'").map(Some)
        } else {
            Ok(None)
        }
    }

    fn string(&mut self, what: &str) -> Fallible<Expr> {
        let span = self.span();
        if let Kind::Param(name) = self.peek(0).clone() {
            self.advance();
            return Ok(Expr::new(ExprKind::Param(name), span));
        }
        let text = self.text(what).map_err(|fault| fault.hint("put it in single quotes"))?;
        Ok(Expr::new(ExprKind::Text(text), span))
    }

    /// `INSERT` and the others are also fine names, so what follows decides.
    fn is_change(&self, mut ahead: usize) -> bool {
        while CHANGES.iter().any(|change| self.is_at(ahead, change)) {
            if !self.is_at(ahead + 1, "OR") {
                return self.is_at(ahead + 1, "ON") || self.is_at(ahead + 1, "OF");
            }
            ahead += 2;
        }
        false
    }

    fn change(&mut self) -> Fallible<Change> {
        if self.eat("UPDATE OF") {
            if self.is("ON") && !self.is("ON ON") && !self.is("ON ,") {
                return Err(self.expected("a column").hint("for any column, write UPDATE ON t"));
            }
            return Ok(Change::Update(self.list(|parser| parser.name("a column"))?));
        }
        let kinds = [Change::Insert, Change::Update(Vec::new()), Change::Delete, Change::Truncate];
        let found = CHANGES.into_iter().zip(kinds).find(|(keyword, _)| self.eat(keyword));
        let wanted = "INSERT, UPDATE, DELETE or TRUNCATE";
        found.map(|(_, change)| change).ok_or_else(|| self.expected_keyword(wanted, &CHANGES))
    }

    /// `MESSAGE ON s` or `SLOT ON s`, as the table whose inserts they are.
    fn stream(&mut self) -> Fallible<Option<TableName>> {
        let eaten = |listing: &Listing| self.eat(&format!("{} ON", listing.keyword()));
        let Some(listing) = Listing::BOTH.into_iter().find(eaten) else { return Ok(None) };
        let Name { text, span, .. } = self.name("a stream")?;
        let (schema, name) = (Name::new(Listing::SCHEMA, span), listing.table(&text));
        Ok(Some(TableName {
            source: None,
            schema: Some(schema),
            name: Name::new(&name, span),
            args: Vec::new(),
            span,
        }))
    }

    pub(super) fn is_table_before(&self, keyword: &str) -> bool {
        let mut ahead = if self.is_at(1, ":") { 2 } else { 0 };
        ahead += if self.is_at(ahead + 1, ".") { 2 } else { 0 };
        let mut depth = 0;
        while (depth > 0 || self.is_at(ahead + 1, "[")) && *self.peek(ahead + 1) != Kind::End {
            ahead += 1;
            depth += i32::from(self.is_at(ahead, "[")) - i32::from(self.is_at(ahead, "]"));
        }
        self.is_name(0) && self.is_at(ahead + 1, keyword)
    }

    pub fn table(&mut self) -> Fallible<TableName> {
        let start = self.span();
        let mut qualifier = |mark: &str| -> Fallible<_> {
            if !self.is_at(1, mark) {
                return Ok(None);
            }
            let name = self.name("a table")?;
            self.advance();
            Ok(Some(name))
        };
        let (source, schema) = (qualifier(":")?, qualifier(".")?);
        let Call { name, args } = self.call("a table")?;
        Ok(TableName { source, schema, name, args, span: self.since(start) })
    }
}

fn unbounded_not(span: Span) -> Fault {
    Fault::new("unbounded_not", span, "NOT needs an event before it and a bound after it")
        .hint("write a FOLLOWED-BY NOT b FOR 30 minutes, or a FOLLOWED-BY NOT b FOLLOWED-BY c")
}
