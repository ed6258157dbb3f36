//! Finds `:(expr)` in the strings of a `DO`.

use super::expr::{Expr, ExprKind, Fragment};
use super::parser::{Parser, Place};
use crate::diagnostic::{Fallible, Fault, Span};

/// Turns the strings of an argument into templates. Those of a subquery are PostgreSQL's.
pub(super) fn find_in(expr: &mut Expr) -> Fallible<()> {
    match &expr.kind {
        ExprKind::Text(text) => expr.kind = parse(text, expr.span)?,
        ExprKind::Sql(..) => {}
        _ => expr.children_mut().into_iter().try_for_each(find_in)?,
    }
    Ok(())
}

fn parse(text: &str, span: Span) -> Fallible<ExprKind> {
    let mut fragments = Vec::new();
    let mut plain = String::new();
    let mut at = 0;
    while let Some(found) = text[at..].find(":(") {
        plain += &text[at..at + found];
        let open = at + found + 1;
        if text[at..at + found].ends_with(':') {
            plain.push('(');
            at = open + 1;
            continue;
        }
        at = closing(text, open).ok_or_else(|| {
            Fault::new("syntax", span, "a :( in this string is never closed")
                .hint("close it with ), or write ::( for the characters themselves")
        })?;
        if !plain.is_empty() {
            fragments.push(Fragment::Text(std::mem::take(&mut plain)));
        }
        let mut parser = Parser::placed(&text[open..at], Place::From(span.start + 1 + open))?;
        fragments.push(Fragment::Expr(parser.expr()?));
    }
    plain += &text[at..];
    if fragments.is_empty() {
        return Ok(ExprKind::Text(plain));
    }
    fragments.extend((!plain.is_empty()).then_some(Fragment::Text(plain)));
    Ok(ExprKind::Template(fragments))
}

/// The offset just after the bracket that closes the one at `open`.
fn closing(text: &str, open: usize) -> Option<usize> {
    let mut depth = 0;
    let mut quote = None;
    for (at, c) in text[open..].char_indices() {
        match (quote, c) {
            (Some(close), _) if c == close => quote = None,
            (None, '\'' | '"') => quote = Some(c),
            (None, '(') => depth += 1,
            (None, ')') if depth == 1 => return Some(open + at + 1),
            (None, ')') => depth -= 1,
            _ => {}
        }
    }
    None
}
