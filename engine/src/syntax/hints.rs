//! Hints for the common mistakes: habits from SQL, from triggers and from other pattern languages.

use super::lexer::Kind;
use super::parser::Parser;
use crate::diagnostic::Fault;
use crate::time::Duration;

/// What may follow a pattern.
const FOLLOWERS: [&str; 13] = [
    "FOLLOWED-BY",
    "IMMEDIATE-FOLLOWED-BY",
    "AND",
    "OR",
    "IF",
    "WITHIN",
    "PER",
    "OCCURS AT",
    "VALID",
    "USE-TAH",
    "RELAXATION-LEVEL",
    "FOR EACH",
    "USING",
];

const BRACKET_IT: &str = "within a pattern, a step with clauses is named by DEFINE EVENT or \
                          bracketed: (INSERT ON t IF …) FOLLOWED-BY …";
const CALENDAR: &str = "write EVERY 1 hour, EVERY DAY AT '09:00' or CRON '0 9 * * MON'";
const INTERVAL: &str = "in an expression, a length of time is written interval '5 minutes'";

/// By the word before the stray token, which passed for a name.
const AFTER: [(&[&str], &str); 6] = [
    (&["INSERT", "UPDATE", "DELETE", "TRUNCATE"], "write INSERT ON t, or INSERT OR UPDATE ON t"),
    (&["AFTER", "BEFORE"], "a rule sees changes once they are committed: write ON INSERT ON t"),
    (&["DO", "IF", "WITHIN", "PER", "USING"], "an event is missing before that keyword"),
    (&["EVERY"], CALENDAR),
    (&["AT", "CRON"], "the time goes in single quotes: AT '2026-01-31 09:00', CRON '0 9 * * *'"),
    (&["INTERVAL"], INTERVAL),
];

/// By the stray tokens themselves.
const FOUND: [(&[&str], &str); 14] = [
    (&["WHERE", "WHEN"], "a condition starts with IF"),
    (&["THEN", "->", "=>"], "write FOLLOWED-BY for a later event, or DO for an action"),
    (&["FOLLOWED-BY", "IMMEDIATE-FOLLOWED-BY", "AND", "OR"], BRACKET_IT),
    (&["IMMEDIATELY"], "did you mean IMMEDIATE-FOLLOWED-BY?"),
    (&["GROUP BY", "PARTITION BY", "BY"], "write PER column to match each key apart"),
    (&["WHILE", "SPANS"], "an interval has a definition of its own: DEFINE INTERVAL name AS …"),
    (&["UNTIL"], "write VALID FROM a TO b"),
    (&["AT"], CALENDAR),
    (&["("], "arguments go in square brackets"),
    (&[")"], "this bracket closes nothing"),
    (&["//", "#"], "a comment starts with --"),
    (&["≥", "≤", "≠"], "write >=, <= or <>"),
    (
        &["DO", "USING"],
        "end the definition or close the bracket first; only a rule has USING and DO",
    ),
    (&["AS"], "a name goes right after its step: (step IF …) AS name"),
];

impl Parser<'_> {
    /// The fault for a token that neither continues an event nor ends it.
    pub(super) fn stray(&self, wanted: &str) -> Fault {
        let fault = self.expected_keyword(wanted, &FOLLOWERS);
        match self.likely_mistake() {
            Some(hint) => fault.hint(hint),
            None if fault.hint.is_some() || self.is_done() => fault,
            None => fault.hint("a condition starts with IF, and an action with DO"),
        }
    }

    pub(super) fn likely_mistake(&self) -> Option<&'static str> {
        let is_number = |kind: &Kind| matches!(kind, Kind::Number(_));
        let is_unit = matches!(self.peek(0), Kind::Word(word) if Duration::unit(word).is_some());
        let was = |word: &&str| matches!(self.last(), Kind::Word(found) if found.eq_ignore_ascii_case(word));
        let after = || AFTER.iter().find(|(words, _)| words.iter().any(was));
        let found = || FOUND.iter().find(|(forms, _)| forms.iter().any(|form| self.is(form)));
        if is_unit && is_number(self.last()) {
            Some(INTERVAL)
        } else if self.is_at(1, "TIMES") {
            Some("the count comes first: 5 TIMES step")
        } else if self.is("FOR") && is_number(self.peek(1)) {
            Some("FOR bounds a NOT; to bound a pattern, write WITHIN, and for an interval, LASTS")
        } else {
            after().or_else(found).map(|(_, hint)| *hint)
        }
    }

    /// The fault for a token after a rule that is complete.
    pub(super) fn after_rule(&self, has_calls: bool) -> Fault {
        let changes = ["insert", "update", "delete", "truncate"];
        let hint = match self.last() {
            Kind::Word(word) if self.is("ON") && changes.contains(&word.as_str()) => BRACKET_IT,
            _ if self.is("ON") || self.is("DEFINE") => "a rule has one ON, after its DEFINEs",
            _ if has_calls && self.is("(") => "arguments go in square brackets",
            _ if has_calls && self.is("-") => "put a name with - in double quotes",
            _ if has_calls && self.is("AND") => "actions have commas between them",
            _ => "the order is ON, clauses, USING, DO",
        };
        self.expected("the end of the rule").hint(hint)
    }
}
