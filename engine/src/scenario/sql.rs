//! Statements that are left to PostgreSQL. All that is known of one here is where it ends.

use super::file::{Failure, File};
use super::rewrite;
use crate::compile::is_in;
use crate::diagnostic::{Fault, Span};
use crate::syntax::{Kind, Parser};

/// Words that begin a scenario's statements, and no line of SQL.
const NO_SQL: &str = "define expect given include rule scenario wait";

/// A statement of a schema, or a command of `psql`.
#[derive(Debug)]
pub struct Sql {
    /// As it is to be run, with the virtual clock in place of the machine's.
    pub text: String,
    /// Its keywords, names and marks, with `'` for each value.
    pub words: Vec<String>,
    /// What follows a `COPY … FROM stdin`.
    pub rows: Option<String>,
    file: File,
    span: Span,
}

/// Why a statement did not run.
#[derive(Clone, Debug, Default)]
pub struct Rejected {
    /// The cause.
    pub message: String,
    /// More about it, or what to do.
    pub hint: Option<String>,
    /// How many characters of the statement come before the fault, if that is known.
    pub position: Option<usize>,
}

impl Sql {
    /// Reads one, with its `;`.
    pub(super) fn read(parser: &mut Parser<'_>, file: &File) -> Sql {
        let (start, first) = (parser.span(), parser.spelling());
        let is_command = first.starts_with('\\');
        let words = if is_command {
            parser.advance();
            first.split_whitespace().map(String::from).collect()
        } else {
            skip_statement(parser)
        };
        let span = parser.since(start);
        let has_rows = !is_command
            && parser.eat(";")
            && words.first().is_some_and(|word| word == "copy")
            && words.iter().any(|word| word == "stdin")
            && *parser.peek(0) == Kind::Verbatim;
        let rows = has_rows.then(|| (parser.spelling().to_owned(), parser.advance()).0);
        let text = rewrite::for_database(&file.text[span.start..span.end]);
        Sql { text, words, rows, file: file.clone(), span }
    }

    /// The name of the included file that it is in, if it is not in the scenario's own.
    pub fn file(&self) -> Option<&str> {
        self.file.name.as_deref()
    }

    /// All the text of that file.
    pub fn source(&self) -> &str {
        &self.file.text
    }

    /// The line that it starts on.
    pub fn line(&self) -> usize {
        self.file.text[..self.span.start].matches('\n').count() + 1
    }

    pub(super) fn failure(&self, rejected: Rejected) -> Failure {
        self.file.fault(rejected.fault(&self.text, &self.file.text, self.span))
    }
}

/// Passes over the tokens before a statement's `;`, and gives them as [`Sql::words`] does.
pub(super) fn skip_statement(parser: &mut Parser<'_>) -> Vec<String> {
    // Only a body and the actions of a rewrite rule hold statements of their own.
    let is_rule = parser.is("CREATE RULE") || parser.is("CREATE OR REPLACE RULE");
    let (open, close) = if is_rule { ("(", ")") } else { ("CASE", "END") };
    let (mut words, mut depth) = (Vec::new(), 0usize);
    while !parser.is_done() && (depth > 0 || !parser.is(";")) {
        let opens = parser.is("BEGIN ATOMIC") || (parser.is(open) && (is_rule || depth > 0));
        depth = (depth + usize::from(opens)).saturating_sub(parser.is(close).into());
        words.push(match parser.advance() {
            Kind::Word(word) | Kind::Quoted(word) | Kind::Symbol(word) => word,
            _ => "'".into(),
        });
    }
    words
}

impl Rejected {
    /// Shows it in `source`, of which `span` was run as `sent`.
    pub(super) fn fault(self, sent: &str, source: &str, span: Span) -> Fault {
        let written = &source[span.start..span.end];
        let before = self.position.map(|count| String::from_iter(sent.chars().take(count)));
        let (skipped, is_exact) = match &before {
            Some(before) if written.starts_with(before) => (before.len(), true),
            // Rewriting has moved it, but not to another line.
            Some(before) => {
                let lines = written.split_inclusive('\n').take(before.matches('\n').count());
                (lines.map(str::len).sum(), false)
            }
            None => (0, false),
        };
        let rest = written[skipped..].trim_start();
        let ends = |c: char| c == '\n' || c == '\r' || (is_exact && " \t(),".contains(c));
        let start = span.end - rest.len();
        let span = Span { start, end: start + rest.find(ends).unwrap_or(rest.len()) };
        let first = source[..start].rsplit('\n').next().unwrap_or_default().to_owned() + rest;
        let is_run_on = self.message.starts_with("syntax error")
            && first.split_whitespace().next().is_some_and(|word| is_in(NO_SQL, word))
            && written[..skipped].contains('\n');
        let hint = is_run_on.then(|| "end the statement before this line with ;".into());
        Fault { hint: hint.or(self.hint), ..Fault::new("sql", span, self.message) }
    }
}
