//! The tables and expressions of a text, for judging how far it reaches before anything is run for it.

use std::convert::Infallible;

use super::{Catalog, TableName, expand};
use crate::diagnostic::{Diagnostic, Fallible, Span};
use crate::syntax::ast::{Name, Part};
use crate::syntax::expr::{Expr, ExprKind, Level, Operator, Qualifier, Test};
use crate::syntax::{Parser, parse_define, parse_expr, parse_rule};

/// What a rule, a condition or a piece of SQL is made of.
#[derive(Clone, Default)]
pub struct Written {
    /// The tables that it names outside subqueries.
    pub tables: Vec<TableName>,
    /// The queries that it defines, which are judged as the subqueries that they are.
    queries: Vec<String>,
    /// What a `SELECT` calls its results.
    pub(super) aliases: Vec<String>,
    pub(super) pieces: Vec<Piece>,
}

/// An expression that is no chain of `AND`s.
#[derive(Clone)]
pub(super) struct Piece {
    pub expr: Expr,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// In a rule or a concept, where the engine resolves the names and has functions of its own.
    Clause,
    /// An argument of `DO`, whose value only its action gets.
    Argument,
    /// In a query's condition, where the engine resolves the names.
    Query,
    /// In SQL that PostgreSQL gets as it was written, or with values for its parameters.
    Sql { has_parameters: bool },
}

impl Written {
    /// A rule with its events filled in. `None` if it would not get as far as being compiled.
    pub fn rule(text: &str, catalog: &Catalog) -> Option<Written> {
        let mut rule = expand::expand(parse_rule(text).ok()?, catalog).ok()?.rule;
        let queries = rule.defines.iter().filter(|define| define.event.query().is_some());
        let queries = queries.map(|define| define.name.text.clone()).collect();
        let mut written = Written { queries, ..Written::default() };
        let defined = rule.defines.iter_mut().map(|define| &mut define.event);
        for event in defined.chain([&mut rule.event]) {
            let Ok(()) = event.visit(&mut |part| written.take(part));
        }
        for arg in rule.calls.into_iter().flat_map(|call| call.args) {
            written.pieces.push(Piece { expr: arg, place: Place::Argument });
        }
        Some(written)
    }

    /// A shared definition, with its parameters open.
    pub fn event(text: &str) -> Option<Written> {
        let mut written = Written::default();
        let Ok(()) = parse_define(text, None).ok()?.event.visit(&mut |part| written.take(part));
        Some(written)
    }

    /// What a concept means.
    pub fn concept(text: &str) -> Option<Written> {
        Written::expression(text, Place::Clause).ok()
    }

    /// A cooperative query's condition.
    pub fn query(text: &str) -> Option<Written> {
        Written::expression(text, Place::Query).ok()
    }

    /// Adds an expression in SQL.
    pub fn add_sql(&mut self, text: &str) -> Result<(), Diagnostic> {
        let sql = Written::expression(text, Place::Sql { has_parameters: false });
        sql.map(|sql| self.pieces.extend(sql.pieces)).map_err(|fault| fault.locate(text))
    }

    /// `SELECT [DISTINCT] value [AS name], … FROM table [WHERE condition]`, and nothing more.
    pub fn select(text: &str, has_parameters: bool) -> Result<Written, Diagnostic> {
        let (mut written, place) = (Written::default(), Place::Sql { has_parameters });
        let mut parse = || {
            let mut parser = Parser::new(text.trim_end().trim_end_matches(';'))?;
            parser.expect("SELECT")?;
            parser.eat("DISTINCT");
            for (value, alias) in parser.list(|parser| Ok((parser.expr()?, alias(parser)?)))? {
                written.add(&value, place);
                written.aliases.extend(alias.map(|alias| alias.text));
            }
            parser.expect("FROM")?;
            written.tables.push(TableName::of(&parser.table()?));
            if parser.eat("WHERE") {
                written.add(&parser.expr()?, place);
            }
            if parser.is_done() { Ok(()) } else { Err(parser.expected("WHERE, or the end")) }
        };
        parse().map_err(|fault| fault.locate(text))?;
        Ok(written)
    }

    /// Drops the expressions that `stored` has too, also with other terms, if their text passes
    /// `may_go`. The numbers that one compares with may differ as well, if it passes `may_vary`.
    pub fn forget(
        &mut self,
        stored: &Written,
        may_go: impl Fn(&str) -> bool,
        may_vary: impl Fn(&str) -> bool,
    ) {
        self.pieces.retain(|piece| {
            let text = piece.expr.to_string();
            let numbers = may_vary(&text);
            let own = outline(&piece.expr, numbers);
            let is_argument = |piece: &Piece| piece.place == Place::Argument;
            let alike = stored.pieces.iter().filter(|it| is_argument(it) == is_argument(piece));
            !may_go(&text)
                || alike.map(|other| outline(&other.expr, numbers)).all(|other| other != own)
        });
    }

    fn expression(text: &str, place: Place) -> Fallible<Written> {
        let mut written = Written::default();
        written.add(&parse_expr(text, None)?, place);
        Ok(written)
    }

    fn take(&mut self, part: Part<'_>) -> Result<(), Infallible> {
        match part {
            Part::Expr(expr) => self.add(expr, Place::Clause),
            Part::Table(name)
                if self.queries.contains(&name.name.text) && name.schema.is_none() => {}
            Part::Table(name) => self.tables.push(TableName::of(name)),
            Part::Use(_) | Part::Operand(_) | Part::Clauses(_) => {}
        }
        Ok(())
    }

    fn add(&mut self, expr: &Expr, place: Place) {
        let parts = expr.conjuncts().into_iter();
        self.pieces.extend(parts.map(|expr| Piece { expr: expr.clone(), place }));
    }
}

fn alias(parser: &mut Parser<'_>) -> Fallible<Option<Name>> {
    parser.eat("AS").then(|| parser.name("a name")).transpose()
}

/// An expression's text without its terms, and perhaps without the numbers that it compares with.
fn outline(expr: &Expr, numbers: bool) -> String {
    fn blank(expr: &mut Expr, numbers: bool) {
        let compares = match &mut expr.kind {
            ExprKind::Sql(..) => return,
            ExprKind::Binary(_, symbol, _) => Level::of_operator(symbol) == Level::Compare,
            ExprKind::Test { test, .. } => matches!(**test, Test::Between { .. }),
            ExprKind::Cooperative(words) => {
                if let Operator::Is { qualifier, term, .. } = &mut words.operator {
                    (*qualifier, term.kind) = (Qualifier::Exactly, ExprKind::Null);
                }
                true
            }
            _ => false,
        };
        for child in expr.children_mut() {
            let unsigned = if let ExprKind::Prefix(sign, inner) = &child.kind
                && sign == "-"
            {
                inner
            } else {
                &*child
            };
            if numbers && compares && matches!(unsigned.kind, ExprKind::Number(_)) {
                *child = Expr::new(ExprKind::Number("0".into()), Span::default());
            }
            blank(child, numbers);
        }
    }
    let mut copy = expr.clone();
    blank(&mut copy, numbers);
    copy.to_string()
}
