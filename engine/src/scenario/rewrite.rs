//! Fits SQL to a scenario's database. There `now()` gives the virtual clock, so the keywords and
//! literals that would read the machine's become calls of it.

use crate::compile::is_in;
use crate::diagnostic::Span;
use crate::syntax::{Kind, Token, quote_text, sql_tokens};

const KEYWORDS: [(&str, &str); 5] = [
    ("current_timestamp", "timestamptz"),
    ("current_date", "date"),
    ("current_time", "timetz"),
    ("localtimestamp", "timestamp"),
    ("localtime", "time"),
];
const LITERALS: [(&str, &str); 4] = [
    ("now", "pg_catalog.now()"),
    ("today", "CAST(pg_catalog.now() AS date)"),
    ("tomorrow", "(CAST(pg_catalog.now() AS date) + 1)"),
    ("yesterday", "(CAST(pg_catalog.now() AS date) - 1)"),
];
const TIMES: &str = "timestamptz timestamp date time timetz";
/// What stands before the name of a table.
const BEFORE_TABLES: &str = "exists from into join on table truncate update";
/// Strings within strings are followed so far.
const DEPTH: usize = 8;

/// No line is added or lost.
pub(super) fn for_database(sql: &str) -> String {
    rewritten(sql, 0)
}

fn rewritten(sql: &str, depth: usize) -> String {
    let tokens = Tokens(sql_tokens(sql));
    let is_routine = (1..4).any(|at| tokens.is(at, "function procedure"));
    // Any string may be a part of what is executed.
    let builds_sql = depth > 0 && (0..tokens.0.len()).any(|at| tokens.is(at, "execute"));
    let mut edits = Vec::new();
    for (at, token) in tokens.0.iter().enumerate() {
        let before = at.wrapping_sub(1);
        let is_code = builds_sql || tokens.is(0, "do") || (is_routine && tokens.is(before, "as"));
        edits.extend(match &token.kind {
            Kind::Word(_) | Kind::Quoted(_)
                if depth == 0 && tokens.is(before, BEFORE_TABLES) && tokens.is(at + 1, ":") =>
            {
                // The one database stands for every source.
                Some((tokens.span(at, at + 1), String::new()))
            }
            Kind::Word(_) if !tokens.is(before, ". as") => tokens.keyword(at, sql),
            Kind::Text(text) => tokens.literal(at).or_else(|| {
                let code = (is_code && depth < DEPTH).then(|| rewritten(text, depth + 1))?;
                (code != *text).then(|| (token.span, format!(" {}", quote_text(&code))))
            }),
            _ => None,
        });
    }
    edited(sql, Span { start: 0, end: sql.len() }, edits)
}

/// A part of `source` with pieces replaced, which are in order.
pub(super) fn edited(source: &str, part: Span, edits: Vec<(Span, String)>) -> String {
    let (mut text, mut from) = (String::new(), part.start);
    for (span, new) in edits {
        text.extend([&source[from..span.start], &new]);
        from = span.end;
    }
    text + &source[from..part.end]
}

/// A literal such as `'today'` that PostgreSQL may take for a time, by the machine's clock.
pub(super) fn stray_literal(sql: &str) -> Option<String> {
    let tokens = Tokens(sql_tokens(&for_database(sql)));
    tokens.0.iter().enumerate().find_map(|(at, token)| {
        let Kind::Text(text) = &token.kind else { return None };
        let is_text = tokens.is(at + 1, "::") || tokens.is(at.wrapping_sub(1), "when then else");
        call_for(text).filter(|_| !is_text).map(|_| quote_text(text))
    })
}

/// What gives the time that a literal names by the clock.
pub(super) fn call_for(text: &str) -> Option<&'static str> {
    LITERALS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())).map(|(_, call)| *call)
}

struct Tokens(Vec<Token>);

impl Tokens {
    fn word(&self, at: usize) -> &str {
        match self.0.get(at).map(|token| &token.kind) {
            Some(Kind::Word(word) | Kind::Symbol(word)) => word,
            _ => "",
        }
    }

    fn is(&self, at: usize, list: &str) -> bool {
        is_in(list, self.word(at))
    }

    fn span(&self, first: usize, last: usize) -> Span {
        self.0[first].span.to(self.0[last].span)
    }

    fn keyword(&self, at: usize, sql: &str) -> Option<(Span, String)> {
        let (_, name) = KEYWORDS.iter().find(|(keyword, _)| *keyword == self.word(at))?;
        let is_sized = self.is(at + 1, "(")
            && matches!(self.0.get(at + 2), Some(Token { kind: Kind::Number(_), .. }))
            && self.is(at + 3, ")");
        let span = self.span(at, if is_sized { at + 3 } else { at });
        let size = &sql[self.0[at].span.end..span.end];
        Some((span, format!("CAST(pg_catalog.now() AS {name}{size})")))
    }

    /// `'now'::date`, `date 'today'`, and `('now'::text)::date` as old servers stored it.
    fn literal(&self, at: usize) -> Option<(Span, String)> {
        let Token { kind: Kind::Text(text), span } = &self.0[at] else { return None };
        let (call, before) = (call_for(text)?, at.wrapping_sub(1));
        let is_cast = |at: usize| self.is(at, ":: as") && self.is(at + 1, TIMES);
        let is_old = self.is(at + 2, "text") && self.is(at + 3, ")") && is_cast(at + 4);
        if is_cast(at + 1) || is_old {
            return Some((*span, call.into()));
        }
        self.is(before, TIMES)
            .then(|| (self.span(before, at), format!("CAST({call} AS {})", self.word(before))))
    }
}
