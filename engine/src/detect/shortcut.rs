//! Short cuts past the evaluator for integer columns, which most keys and many conditions read.
//! Where one gives `None`, the evaluator decides.

use std::mem::discriminant;

use crate::change::Change;
use crate::plan::{Expr, StepId};
use crate::value::Value;

/// The value of `expr`, if it is an integer column of the row that is `id`'s event.
#[inline]
pub(super) fn integer(expr: &Expr, id: StepId, change: &Change) -> Option<i64> {
    let Expr::Column { step, side, name, index, kind } = expr else { return None };
    let row = side.of(change).filter(|_| *step == id && kind.is_integer())?;
    let column = row.layout().columns.get(*index)?;
    let is_same = discriminant(&column.kind) == discriminant(kind) && column.name == *name;
    row.field(*index).filter(|_| is_same)?.parse().ok()
}

/// The result of `expr`, if it compares such a column with a constant.
#[inline]
pub(super) fn compares(expr: &Expr, id: StepId, change: &Change) -> Option<bool> {
    let Expr::Compare(comparison, pair) = expr else { return None };
    let [column, Expr::Const(Value::Int(constant))] = &**pair else { return None };
    Some(comparison.holds(integer(column, id, change)?.cmp(constant)))
}
