//! Writes a TAH's region as a condition that a person can read.

use watchword_tah::{Bound, BoundKind, EARTH_RADIUS_KM, Range, Region, Space};

use super::choose::Subject;
use crate::diagnostic::{Fallible, Span};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, Level, Test};
use crate::syntax::{join, parse_expr};

/// The condition that the subjects, one for each of the TAH's columns, lie in the region.
pub(super) fn condition(region: &Region, subjects: &[Subject<'_>], span: Span) -> Fallible<Expr> {
    let first = &subjects[0];
    let all = |tests: Vec<Expr>| {
        let every_row = || joined(subjects.iter().map(any_value).collect(), ExprKind::And, span);
        if tests.is_empty() { every_row() } else { joined(tests, ExprKind::And, span) }
    };
    Ok(match region {
        Region::Range(range) => all(ends(range, first)),
        Region::Between { min, max } => {
            let (low, high) = (literal(min, first.kind(), span), literal(max, first.kind(), span));
            test(first, false, Test::Between { symmetric: false, low, high })
        }
        Region::Values(values) => one_of(first, values),
        Region::Boxes(boxes) => {
            let boxes = boxes.iter().map(|sides| {
                all(sides
                    .iter()
                    .flat_map(|side| ends(&side.range, &subjects[side.column]))
                    .collect())
            });
            joined(boxes.collect(), ExprKind::Or, span)
        }
        Region::Cells { space, cells } => {
            let cells = cells.iter().map(|tests| {
                let tests = tests.iter().map(|test| nearness(test, space, subjects));
                Ok(all(tests.map(|text| parse_expr(&text, Some(span))).collect::<Fallible<_>>()?))
            });
            joined(cells.collect::<Fallible<_>>()?, ExprKind::Or, span)
        }
    })
}

/// The same for each of some regions, in SQL.
pub(super) fn conditions(
    regions: &[Region],
    subjects: &[Subject<'_>],
    span: Span,
) -> Fallible<Vec<String>> {
    regions.iter().map(|region| Ok(condition(region, subjects, span)?.to_string())).collect()
}

/// `subject IN (…)`.
pub(super) fn one_of(subject: &Subject<'_>, values: &[impl AsRef<str>]) -> Expr {
    let text = |value: &str| Expr::new(ExprKind::Text(value.into()), subject.expr.span);
    match values {
        [] => Expr::new(ExprKind::Not(Box::new(any_value(subject))), subject.expr.span),
        _ => test(subject, false, Test::In(values.iter().map(|v| text(v.as_ref())).collect())),
    }
}

/// The great-circle distance in kilometres from a latitude and a longitude to a point.
pub(super) fn kilometres(subjects: &[Subject<'_>], point: &[f64]) -> String {
    let (lat, lon) = (operand(&subjects[0].expr), operand(&subjects[1].expr));
    let haversine = |of: &str, to: f64| format!("sind({} / 2.0) ^ 2", less(of, &to.to_string()));
    let across = format!("cosd({lat}) * cosd({}) * {}", point[0], haversine(&lon, point[1]));
    // The cast keeps 15 digits, so that rounding never takes the far side of the earth past 1.
    let share = format!("({} + {across})::numeric", haversine(&lat, point[0]));
    format!("2 * {EARTH_RADIUS_KM} * asin(sqrt({share}))")
}

/// An expression's text, fit to stand beside any operator.
pub(super) fn operand(expr: &Expr) -> String {
    if expr.level() >= Level::Cast { expr.to_string() } else { format!("({expr})") }
}

/// `(a - b)`, where `b` is an operand or a negative number.
pub(super) fn less(a: &str, b: &str) -> String {
    b.strip_prefix('-').map_or_else(|| format!("({a} - {b})"), |b| format!("({a} + {b})"))
}

/// A divisor that makes no division a whole one.
pub(super) fn divisor(number: impl ToString) -> String {
    let text = number.to_string();
    if text.contains(['.', 'e', 'E']) { text } else { text + ".0" }
}

/// A time as seconds, and a number as it is.
pub(super) fn amount(text: String, is_time: bool) -> String {
    if is_time { format!("extract(epoch FROM {text})") } else { text }
}

fn nearness(test: &watchword_tah::Test, space: &Space, subjects: &[Subject<'_>]) -> String {
    let distance = |centre: &[f64]| match space {
        Space::Sphere => kilometres(subjects, centre),
        Space::Scaled(units) => {
            let squares = subjects.iter().zip(centre).zip(units).map(|((subject, at), unit)| {
                let value = amount(operand(&subject.expr), subject.is_time());
                format!("({} / {}) ^ 2", less(&value, &at.to_string()), divisor(unit))
            });
            format!("sqrt({})", join(squares, " + "))
        }
    };
    match test {
        watchword_tah::Test::Nearer { to, than, or_equal } => {
            format!("{} {} {}", distance(to), if *or_equal { "<=" } else { "<" }, distance(than))
        }
        // PostgreSQL rounds differently, and the row that gave a circle its radius must stay in it.
        watchword_tah::Test::Within { centre, radius } => {
            format!("{} <= {}", distance(centre), outwards(*radius))
        }
        watchword_tah::Test::Beyond { centre, radius } => {
            format!("{} > {}", distance(centre), outwards(*radius))
        }
    }
}

/// A radius rounded up in its ninth decimal place.
pub(super) fn outwards(radius: f64) -> f64 {
    (radius * 1e9 + 0.5).ceil() / 1e9
}

fn joined(mut parts: Vec<Expr>, kind: fn(Vec<Expr>) -> ExprKind, span: Span) -> Expr {
    if parts.len() == 1 { parts.remove(0) } else { Expr::new(kind(parts), span) }
}

fn test(subject: &Subject<'_>, negated: bool, test: Test) -> Expr {
    let (span, subject) = (subject.expr.span, Box::new(subject.expr.clone()));
    Expr::new(ExprKind::Test { subject, negated, test: Box::new(test) }, span)
}

/// Every value belongs, and NULL still gives NULL.
fn any_value(subject: &Subject<'_>) -> Expr {
    let span = subject.expr.span;
    let parts = vec![test(subject, true, Test::Null), Expr::new(ExprKind::Null, span)];
    Expr::new(ExprKind::Or(parts), span)
}

fn ends(Range { min, max }: &Range, subject: &Subject<'_>) -> Vec<Expr> {
    let ends = [(min, ">="), (max, "<")].into_iter().filter_map(|(bound, symbol)| {
        let bound = literal(bound.as_ref()?, subject.kind(), subject.expr.span);
        Some(Expr::binary(subject.expr.clone(), symbol, bound))
    });
    ends.collect()
}

pub(super) fn literal(bound: &Bound, kind: Option<&Type>, span: Span) -> Expr {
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
