//! The JSON operators, which are listed with a constant on their right.

use super::Context;
use super::coerce::{Listed, Operand, Stop, listed_if, typed};
use crate::compile::Compiler;
use crate::plan::{Expr as Plan, Typed};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, Level};
use crate::syntax::{Kind, tokens};
use crate::value::Value;
use crate::value::json::{self, Operator, Turn};

pub(super) const OPERATORS: &str = "-> ->> #> #>> ? ?| ?& @>";

impl Compiler<'_> {
    pub(super) fn json(
        &mut self,
        (left, symbol, right): (&Expr, &str, &Expr),
        context: Context,
    ) -> Listed<Operand> {
        let is_jsonb = self.is_jsonb(left, context)?;
        let as_text = symbol.ends_with(">>");
        let get = |path| Operator::Get { path, as_text, is_jsonb };
        let operator = match symbol {
            "->" | "->>" => get(vec![self.turn(right, context)?]),
            "#>" | "#>>" => {
                let turn = |key: String| {
                    let index = key.trim_start_matches([' ', '\t', '\n', '\r', '\x0b', '\x0c']);
                    Turn { index: index.parse().ok(), key: Some(key) }
                };
                get(texts(right)?.into_iter().map(turn).collect())
            }
            _ if !is_jsonb => return Err(Stop::Unlisted),
            "@>" => {
                let part = json::literal(literal(right, "jsonb").ok_or(Stop::Unlisted)?);
                Operator::Contains(part.ok_or(Stop::Unlisted)?)
            }
            "?" => {
                let key = self.turn(right, context)?.key.ok_or(Stop::Unlisted)?;
                Operator::Has { keys: vec![key], needs_all: false }
            }
            _ => Operator::Has { keys: texts(right)?, needs_all: symbol == "?&" },
        };
        listed_if(is_jsonb || context.may_be_unsure)?;
        let kind = match operator {
            Operator::Get { as_text: true, .. } => Type::Text,
            Operator::Get { .. } => Type::Json,
            _ => Type::Bool,
        };
        let left = self.part(left, context)?.exactly(&Type::Json, self)?;
        Ok(typed(Plan::Json(Box::new(left), Box::new(operator)), kind))
    }

    /// Whether a column, or a part of one, is `jsonb` and not `json`. Anything else is unlisted.
    fn is_jsonb(&self, expr: &Expr, context: Context) -> Listed<bool> {
        match &expr.kind {
            ExprKind::Column(names) => {
                let resolved = self.resolve(names, context.scope)?;
                listed_if(resolved.column().kind == Type::Json)?;
                Ok(resolved.column().sql_type == "jsonb")
            }
            ExprKind::Binary(left, symbol, _) if symbol == "->" || symbol == "#>" => {
                self.is_jsonb(left, context)
            }
            _ => Err(Stop::Unlisted),
        }
    }

    fn turn(&mut self, expr: &Expr, context: Context) -> Listed<Turn> {
        match self.listed(expr, Context { may_split: false, ..context })?.settle() {
            Typed { expr: Plan::Const(Value::Text(key)), kind: Type::Text } => {
                Ok(Turn { key: Some(key.into()), index: None })
            }
            Typed { expr: Plan::Const(Value::Int(index)), kind: Type::Int2 | Type::Int4 } => {
                Ok(Turn { key: None, index: index.try_into().ok() })
            }
            _ => Err(Stop::Unlisted),
        }
    }
}

/// A string, bare or with a cast to the type of this name.
fn literal<'e>(expr: &'e Expr, name: &str) -> Option<&'e str> {
    match &expr.kind {
        ExprKind::Text(text) => Some(text),
        ExprKind::Cast(inner, to) if to == name => literal(inner, name),
        _ => None,
    }
}

/// The elements of `ARRAY['a', 'b']`, or of `'{a,b}'` if none of them is NULL or needs an escape.
fn texts(expr: &Expr) -> Listed<Vec<String>> {
    let from_literal = |text: &str| -> Option<Vec<String>> {
        let inner = text.strip_prefix('{')?.strip_suffix('}')?;
        let element = |element: &str| {
            let element = element.trim_matches(' ');
            let quoted = element.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            let is_special = |c: char| c.is_control() || "\"\\{}".contains(c);
            let text = quoted.unwrap_or(element);
            let is_text = !element.is_empty() && !element.eq_ignore_ascii_case("null");
            (is_text && !text.contains(is_special)).then(|| text.to_owned())
        };
        inner.split(',').filter(|_| !inner.is_empty()).map(element).collect()
    };
    let from_constructor = || -> Option<Vec<String>> {
        let kinds = Vec::from_iter(tokens(&expr.to_string()).ok()?.into_iter().map(|it| it.kind));
        let [Kind::Word(word), _, elements @ .., Kind::End] = &kinds[..] else { return None };
        let element = |pair: &[Kind]| match pair {
            [Kind::Text(text), Kind::Symbol(mark)] if mark == "," || mark == "]" => {
                (word == "array").then(|| text.clone())
            }
            _ => None,
        };
        elements.chunks(2).map(element).collect()
    };
    let found = match expr.kind {
        ExprKind::Sql(Level::Atom, _) => from_constructor(),
        _ => literal(expr, "text[]").and_then(from_literal),
    };
    found.ok_or(Stop::Unlisted)
}
