//! `session_user`, `current_user` and `current_setting('app.user_id')`: facts about who wrote a row.

use super::expr::{Expr, ExprKind};
use super::lexer::Kind;
use super::parser::Parser;
use crate::diagnostic::Fallible;

const ROLES: [(&str, &str); 3] = [
    ("session_user", "session_user"),
    ("current_user", "current_user"),
    ("current_role", "current_user"),
];

/// Whether a setting is one that applications make for themselves. The others are the server's.
pub(crate) fn is_writers_setting(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._$".contains(c));
    is_plain && (name.contains('.') || name.eq_ignore_ascii_case("application_name"))
}

/// How a fact is written, in a rule and in SQL.
pub(crate) fn print_fact(fact: &str) -> String {
    if is_writers_setting(fact) { format!("current_setting('{fact}', TRUE)") } else { fact.into() }
}

impl Parser<'_> {
    /// Reads a fact with the step before it, if one is next.
    pub(super) fn writer(&mut self) -> Fallible<Option<Expr>> {
        let Some((names, fact, length)) = self.writer_ahead() else { return Ok(None) };
        let (start, mut step) = (self.span(), Vec::new());
        for _ in 0..names {
            step.push(self.name("a step")?);
            self.advance();
        }
        (0..length).for_each(|_| drop(self.advance()));
        step.retain(|name| name.text != "pg_catalog");
        Ok(Some(Expr::new(ExprKind::Writer { step, fact }, self.since(start))))
    }

    /// How many names come before the fact that is next, the fact, and its length in tokens.
    pub(super) fn writer_ahead(&self) -> Option<(usize, String, usize)> {
        let names = (0..).take_while(|n| self.is_name(2 * n) && self.is_at(2 * n + 1, ".")).count();
        let is = |ahead: usize, word| self.is_at(2 * names + ahead, word);
        if let Some((_, role)) = ROLES.into_iter().find(|(word, _)| is(0, word)) {
            return Some((names, role.into(), 1));
        }
        let Kind::Text(name) = self.peek(2 * names + 2) else { return None };
        let has_flag = is(3, ",") && (is(4, "true") || is(4, "false"));
        let length = if has_flag { 6 } else { 4 };
        (is(0, "current_setting") && is(1, "(") && is(length - 1, ")") && is_writers_setting(name))
            .then(|| (names, name.to_ascii_lowercase(), length))
    }
}
