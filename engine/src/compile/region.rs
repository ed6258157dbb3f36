//! Writes a TAH's region as a condition that a person can read.

use watchword_tah::{Bound, BoundKind, Range, Region};

use crate::diagnostic::{Fallible, Fault, Span};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, Test};

/// The condition that `subject`, of type `kind` if that is known, lies in the region.
pub(super) fn condition(
    region: &Region,
    subject: &Expr,
    kind: Option<&Type>,
    tah: &str,
) -> Fallible<Expr> {
    let span = subject.span;
    let test = |test, negated| {
        Expr::new(
            ExprKind::Test { subject: Box::new(subject.clone()), negated, test: Box::new(test) },
            span,
        )
    };
    Ok(match region {
        Region::Range(Range { min, max }) => {
            let ends = [(min, ">="), (max, "<")].into_iter().filter_map(|(bound, symbol)| {
                Some(Expr::binary(subject.clone(), symbol, literal(bound.as_ref()?, kind, span)))
            });
            let mut ends: Vec<_> = ends.collect();
            match ends.len() {
                // Every value belongs, and NULL still gives NULL.
                0 => Expr::new(
                    ExprKind::Or(vec![test(Test::Null, true), Expr::new(ExprKind::Null, span)]),
                    span,
                ),
                1 => ends.remove(0),
                _ => Expr::new(ExprKind::And(ends), span),
            }
        }
        Region::Between { min, max } => {
            let (low, high) = (literal(min, kind, span), literal(max, kind, span));
            test(Test::Between { symmetric: false, low, high }, false)
        }
        Region::Values(values) => {
            let values = values.iter().map(|value| Expr::new(ExprKind::Text(value.clone()), span));
            test(Test::In(values.collect()), false)
        }
        Region::Boxes(_) | Region::Cells { .. } => {
            return Err(Fault::new("type", span, format!("the TAH {tah} is over several columns"))
                .hint("use a TAH of this one column"));
        }
    })
}

fn literal(bound: &Bound, kind: Option<&Type>, span: Span) -> Expr {
    let cast = |inner, name: &str| Expr::new(ExprKind::Cast(Box::new(inner), name.into()), span);
    let text = Expr::new(ExprKind::Text(bound.as_str().into()), span);
    let number = |digits: &str| Expr::new(ExprKind::Number(digits.into()), span);
    match bound.kind() {
        BoundKind::Date => cast(text, "date"),
        BoundKind::Timestamp => cast(text, "timestamp"),
        BoundKind::Instant => cast(text, "timestamptz"),
        BoundKind::TimeOfDay => cast(text, "time"),
        BoundKind::Number => {
            let value = match bound.as_str().strip_prefix('-') {
                Some(digits) => {
                    Expr::new(ExprKind::Prefix("-".into(), Box::new(number(digits))), span)
                }
                None => number(bound.as_str()),
            };
            // A `real` is compared as a double, where the row at the cut could fall below it.
            if kind == Some(&Type::Float4) { cast(value, "real") } else { value }
        }
    }
}
