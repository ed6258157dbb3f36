//! The grammar of alerts.

use std::mem::discriminant;

use super::ast::{Action, Alert, Define, Event, Handler, Occasion, Primary, Rule};
use super::parser::Parser;
use crate::diagnostic::{Fallible, Fault};

const ORDER: &str = "the order is ALERT t WHILE … UNTIL …, clauses and FOR, USING, and then DO, \
    REMIND EVERY, ESCALATE AFTER and ON RESOLVE DO";

impl Parser<'_> {
    /// What follows `ALERT`.
    pub(super) fn alert(&mut self, defines: Vec<Define>) -> Fallible<Rule> {
        let start = self.span();
        if self.is("ON") && self.is_name(1) && !self.is("ON WHILE") {
            return Err(self.expected("a table").hint("write ALERT table WHILE condition"));
        }
        let mut event = Event::of(Primary::Interval(self.while_interval()?), self.since(start));
        let mut alert = Alert { lasts: None, handlers: Vec::new() };
        loop {
            let start = self.span();
            if let Some(clause) = self.clause()? {
                event.clauses.push((clause, self.since(start)));
            } else if !self.eat("FOR") {
                break;
            } else if alert.lasts.replace(self.duration()?).is_some() {
                let fault = Fault::new("duplicate", self.since(start), "this alert has FOR twice");
                return Err(fault.hint("keep one"));
            }
        }
        let (options, mut calls) = (self.options()?, Vec::new());
        while let Some(handler) = self.handler(&alert.handlers, &mut calls)? {
            alert.handlers.push(handler);
        }
        self.eat(";");
        if self.is_done() {
            return Ok(Rule { defines, event, options, calls, alert: Some(alert) });
        }
        let words = ["DO", "REMIND EVERY", "ESCALATE AFTER", "ON RESOLVE DO", "USING"];
        let fault = self.expected_keyword("the end of the alert", &words);
        Err(match self.likely_mistake() {
            _ if self.is("LASTS") => fault.hint("write FOR 10 minutes"),
            _ if ["FOR", "UNTIL", "PER", "USING"].iter().any(|it| self.is(it)) => fault.hint(ORDER),
            _ if fault.hint.is_some() => fault,
            _ if self.is("(") => fault.hint("arguments go in square brackets"),
            hint => fault.hint(hint.unwrap_or(ORDER)),
        })
    }

    fn handler(&mut self, earlier: &[Handler], all: &mut Vec<Action>) -> Fallible<Option<Handler>> {
        let start = self.span();
        let occasion = if self.is("DO") {
            Occasion::Fire
        } else if self.eat("ON RESOLVE") {
            Occasion::Resolve
        } else if self.eat("REMIND EVERY") {
            Occasion::Remind(self.duration()?)
        } else if self.eat("ESCALATE AFTER") {
            Occasion::Escalate(self.duration()?)
        } else {
            return Ok(None);
        };
        let span = self.since(start);
        if let Occasion::Remind(wait) | Occasion::Escalate(wait) = occasion
            && wait.0 < crate::time::SECOND / 10
        {
            return Err(Fault::new("bad_time", span, "this takes at least 100 ms")
                .hint("write a duration such as 30 minutes"));
        }
        let is_same = |other: &Handler| match occasion {
            Occasion::Escalate(_) => other.occasion == occasion,
            _ => discriminant(&other.occasion) == discriminant(&occasion),
        };
        if earlier.iter().any(is_same) {
            return Err(Fault::new("duplicate", start, "the alert has this handler twice")
                .hint("keep one, and put commas between its actions"));
        }
        let first = all.len();
        if self.is("DO") || !matches!(occasion, Occasion::Remind(_)) {
            self.expect("DO")?;
            all.extend(self.list(Self::action)?);
        }
        Ok(Some(Handler { occasion, calls: first..all.len() }))
    }
}
