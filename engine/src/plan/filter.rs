//! The part of a rule's conditions that a trigger can apply, as SQL.
//!
//! It runs with our rights inside the application's statement, so it is printed from the plan and
//! holds only comparisons of built-in types.

use std::collections::BTreeSet;

use super::{Comparison, Expr, Plan, Side, Source, StepId};
use crate::change::Op;
use crate::row::{Column, Type};
use crate::syntax::{double_quoted, join, quote_text};
use crate::zone::Zone;

/// A condition on the rows that a statement inserts or deletes. One that fails it changes no firing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// SQL over a row called `r`, for a search path of `pg_catalog` alone.
    pub test: String,
    /// It means what the rule does only while the table has these columns.
    pub columns: Vec<Column>,
}

impl Plan {
    /// For one of [`Plan::tables`], by its place. `None` if any row may matter.
    pub fn filter(&self, table: usize, op: Op) -> Option<Filter> {
        let side = match op {
            Op::Insert => Side::New,
            Op::Delete => Side::Old,
            Op::Update | Op::Truncate => return None,
        };
        let steps = self.steps_to_filter(table, op)?;
        let all = &self.tables[table].table.layout.columns;
        let mut printer = Printer { side, all, read: Vec::new() };
        let tests = steps.into_iter().map(|id| printer.step(self, id));
        let test = tests.collect::<Option<Vec<_>>>()?.join(" OR ");
        Some(Filter { test, columns: printer.read })
    }

    /// An update of that table which changes none of these columns changes no firing. `None` if any
    /// update may, or if none is watched.
    pub fn updated_columns(&self, table: usize) -> Option<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for id in self.steps_to_filter(table, Op::Update)? {
            let Expr::Changed { columns, .. } = &self.steps[id].conditions.first()?.expr else {
                return None;
            };
            names.extend(columns.iter().map(|(name, _)| name.clone()));
        }
        Some(names)
    }

    /// The steps that see such changes, if there are any and each needs only those that meet its condition.
    fn steps_to_filter(&self, table: usize, op: Op) -> Option<Vec<StepId>> {
        if self.tables.get(table)?.statements.contains(&op) {
            return None;
        }
        let mut steps = Vec::new();
        for (id, step) in self.steps.iter().enumerate() {
            match &step.source {
                Source::Due { table: watched, .. } if *watched == table => return None,
                Source::Rows { table: watched, ops, .. }
                    if *watched == table && ops.contains(&op) =>
                {
                    steps.push(self.may_skip_failing_rows(id).then_some(id)?);
                }
                _ => {}
            }
        }
        (!steps.is_empty()).then_some(steps)
    }

    /// The places in [`Plan::step_names`] of the steps that see each such row of a table.
    pub fn steps_on(&self, name: &str, op: Op) -> impl Iterator<Item = usize> {
        let sees = move |source: &Source| match source {
            Source::Rows { table, ops, statement: false } => {
                *self.tables[*table].name == *name && ops.contains(&op)
            }
            _ => false,
        };
        (0..self.steps.len()).filter(move |id| sees(&self.steps[*id].source))
    }
}

struct Printer<'p> {
    side: Side,
    all: &'p [Column],
    read: Vec<Column>,
}

impl Printer<'_> {
    /// Stops at the first part that it cannot print, as that may have errors to list for any row.
    fn step(&mut self, plan: &Plan, id: StepId) -> Option<String> {
        let step = &plan.steps[id];
        let parts = step.conditions[..step.plain].iter().map_while(|part| self.test(&part.expr));
        let parts = Vec::from_iter(parts);
        (!parts.is_empty()).then(|| parts.join(" AND "))
    }

    fn test(&mut self, expr: &Expr) -> Option<String> {
        Some(match expr {
            Expr::Column { kind: Type::Bool, .. } => self.value(expr)?.0,
            Expr::Not(inner) => format!("(NOT {})", self.test(inner)?),
            Expr::And(parts) | Expr::Or(parts) => {
                let word = if matches!(expr, Expr::And(_)) { " AND " } else { " OR " };
                let parts = parts.iter().map(|part| self.test(part));
                format!("({})", join(parts.collect::<Option<Vec<_>>>()?, word))
            }
            Expr::IsNull(inner) => format!("({} IS NULL)", self.value(inner)?.0),
            Expr::Compare(comparison, pair) => {
                let (left, right) = match &**pair {
                    [operand, constant @ Expr::Const(_)] => self.beside(operand, constant)?,
                    [constant, operand] => self.beside(operand, constant).map(|(a, b)| (b, a))?,
                };
                format!("({left} {} {right})", operator(*comparison))
            }
            _ => return None,
        })
    }

    /// A column and the constant that it is compared with.
    fn beside(&mut self, operand: &Expr, constant: &Expr) -> Option<(String, String)> {
        let Expr::Const(constant) = constant else { return None };
        let (operand, kind) = self.value(operand)?;
        // A narrow integer meets a wide constant with no cast.
        let kind = if kind.is_integer() { &Type::Int8 } else { kind };
        let text = constant.borrow().into_text(kind, Zone::UTC)?;
        Some((operand, format!("{}::{}", quote_text(&text), kind.name()?)))
    }

    fn value<'e>(&mut self, expr: &'e Expr) -> Option<(String, &'e Type)> {
        match expr {
            Expr::Column { side, name, kind, .. } if [self.side, Side::Latest].contains(side) => {
                kind.name()?;
                let column =
                    self.all.iter().find(|column| column.name == *name && column.kind == *kind)?;
                self.read.extend((!self.read.contains(column)).then(|| column.clone()));
                Some((format!("r.{}", double_quoted(name)), kind))
            }
            Expr::Cast(inner, to)
                if inner.kind.is_integer() && matches!(to, Type::Numeric | Type::Float8)
                    || (&inner.kind, to) == (&Type::Float4, &Type::Float8) =>
            {
                Some((format!("{}::{}", self.value(&inner.expr)?.0, to.name()?), to))
            }
            _ => None,
        }
    }
}

fn operator(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        Comparison::Less => "<",
        Comparison::AtMost => "<=",
        Comparison::Greater => ">",
        Comparison::AtLeast => ">=",
    }
}
