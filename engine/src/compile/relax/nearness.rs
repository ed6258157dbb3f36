//! `APPROXIMATELY` and `SIMILAR-TO`.

use bigdecimal::{BigDecimal, Signed, ToPrimitive};
use watchword_tah::{Bound, BoundKind, Region, Shape};

use super::choose::{self, Per, Subject};
use super::region::{self, amount, divisor, less, operand};
use super::{Meaning, Site};
use crate::compile::draft::Vocabulary;
use crate::compile::{Compiler, NamedTah, follow_on};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{join, parse_expr};

/// The threshold of `SIMILAR-TO`: a tenth of each column's range.
const THRESHOLD: f64 = 0.1;
/// What a query multiplies a tolerance by, step after step, where no tree gives the next.
pub(super) const FACTORS: [u32; 6] = [2, 4, 8, 16, 32, 64];

/// The text of a literal.
pub(super) fn constant(expr: &Expr) -> Option<String> {
    match &expr.kind {
        ExprKind::Number(text) | ExprKind::Text(text) => Some(text.clone()),
        ExprKind::Bool(value) => Some(value.to_string()),
        ExprKind::Cast(inner, _) => constant(inner),
        ExprKind::Prefix(sign, inner) if matches!(inner.kind, ExprKind::Number(_)) => {
            matches!(sign.as_str(), "-" | "+").then(|| format!("{sign}{inner}"))
        }
        _ => None,
    }
}

/// A literal number or time.
pub(super) fn bound(expr: &Expr) -> Option<Bound> {
    constant(expr)?.parse().ok()
}

pub(super) fn number(expr: &Expr) -> Option<f64> {
    let number = bound(expr).filter(|bound| bound.kind() == BoundKind::Number)?.to_f64();
    number.is_finite().then_some(number)
}

/// A weight, a threshold or a distance.
pub(super) fn size(expr: &Expr, what: &str) -> Fallible<f64> {
    number(expr).filter(|number| *number >= 0.0).ok_or_else(|| {
        Fault::new("type", expr.span, format!("{what} is a number, 0 or more, and not {expr}"))
    })
}

pub(super) fn bad_value(named: &NamedTah, span: Span) -> impl Fn(watchword_tah::Error) -> Fault {
    move |error| match error {
        watchword_tah::Error::UnknownValue { value, known } => {
            let message = format!("'{value}' is not in the TAH {}", named.name);
            Fault::new("unknown_value", span, message).suggest(&value, "values", known)
        }
        other => Fault::new("type", span, format!("{}: {other}", named.name)),
    }
}

/// The target as an operand. A string gets the type of the time that it is compared with.
fn typed(target: &Expr, subject: &Subject<'_>) -> String {
    match (&target.kind, subject.column(), bound(target)) {
        (ExprKind::Text(_), Some(column), _) if subject.is_time() => {
            format!("{target}::{}", column.kind.name().unwrap_or("time"))
        }
        (ExprKind::Text(_) | ExprKind::Prefix(..), _, Some(bound)) => {
            region::literal(&bound, None, target.span).to_string()
        }
        _ => operand(target),
    }
}

/// The subject less the target, in seconds for times.
pub(super) fn difference(subject: &Subject<'_>, target: &Expr, is_time: bool) -> String {
    less(&amount(operand(&subject.expr), is_time), &amount(typed(target, subject), is_time))
}

fn is_time(bound: Option<&Bound>) -> bool {
    bound.is_some_and(|bound| bound.kind() != BoundKind::Number)
}

/// Half the width of the class of a value that is known only when the rule runs.
fn half_widths(named: &NamedTah, target: &Expr) -> Fallible<String> {
    let tree = &named.tree;
    let mut arms = String::new();
    for class in tree.classes() {
        let below = |max: &Bound| Bound::at(max.kind(), max.value() - BigDecimal::new(1.into(), 6));
        let inside = class.min.clone().or(class.max.as_ref().and_then(below));
        let inside = inside.or(tree.any_bound().cloned()).unwrap_or(0.into());
        let half = tree.half_width(&inside).map_err(bad_value(named, target.span))?;
        let half = match inside.kind() {
            BoundKind::Number => half.to_plain_string(),
            _ => format!("interval '{} seconds'", half.to_plain_string()),
        };
        arms += &match &class.max {
            Some(max) => {
                let max = region::literal(max, None, target.span);
                format!(" WHEN {} < {max} THEN {half}", operand(target))
            }
            None if arms.is_empty() => return Ok(half),
            None => format!(" ELSE {half}"),
        };
    }
    Ok(format!("CASE{arms} END"))
}

impl<'a> Compiler<'a> {
    pub(super) fn approximately(
        &mut self,
        subject: &Expr,
        target: &Expr,
        tolerance: Option<&Expr>,
        site: Site<'_, 'a>,
    ) -> Fallible<Meaning<'a>> {
        let subjects = [self.subject(subject, site.scope)?];
        let ([subject], span) = (&subjects, site.span);
        let (value, centre) = (operand(&subject.expr), typed(target, subject));
        let around = |by: &str| format!("{value} BETWEEN {centre} - {by} AND {centre} + {by}");
        let mut is_time = subject.is_time() || is_time(bound(target).as_ref());
        let (meaning, by) = match tolerance {
            Some(tolerance) if subject.is_categorical() => {
                let message =
                    format!("{} holds no numbers or times, so it takes no +-", subject.name);
                return Err(Fault::new("type", tolerance.span, message)
                    .hint("leave it out to mean the category and its siblings"));
            }
            Some(tolerance) => {
                if constant(tolerance).is_some_and(|text| text.trim_start().starts_with('-')) {
                    return Err(Fault::new(
                        "type",
                        tolerance.span,
                        "a tolerance cannot be negative",
                    ));
                }
                let plain = |expr: &Expr| number(expr).and(bound(expr));
                let ends = plain(target).zip(plain(tolerance)).and_then(|(at, by)| {
                    let end = |value| Bound::at(BoundKind::Number, value);
                    let (min, max) = (end(at.value() - by.value())?, end(at.value() + by.value())?);
                    Some(Region::Between { min, max })
                });
                let by = match &tolerance.kind {
                    ExprKind::Text(_) if is_time => format!("interval {tolerance}"),
                    _ => operand(tolerance),
                };
                let exact = match ends {
                    Some(ends) => region::condition(&ends, &subjects, span)?,
                    None => parse_expr(&around(&by), Some(span))?,
                };
                (Meaning::new(exact, []), by)
            }
            None => {
                let named = self.measure_of(subject, site.vocabulary, span)?.map_err(|why| {
                    let message =
                        format!("APPROXIMATELY has no meaning for {}: {why}", subject.name);
                    Fault::new("no_tah", span, message).hint(match subject.is_categorical() {
                        true => "write a TAH that says which values are alike",
                        false => "give a tolerance with +-, or write a TAH",
                    })
                })?;
                let (tree, bad) = (&named.tree, bad_value(named, target.span));
                is_time |= self::is_time(tree.any_bound());
                let Some(text) = constant(target) else {
                    if tree.shape() != Shape::Ranges {
                        let message =
                            format!("{target} is no constant, so its siblings are unknown");
                        return Err(Fault::new("type", target.span, message)
                            .hint("write a category in quotes"));
                    }
                    let by = half_widths(named, target)?;
                    let exact = Meaning::new(parse_expr(&around(&by), Some(span))?, [named]);
                    return Ok(widened(exact, &by, around, difference(subject, target, is_time)));
                };
                let found = tree.approximately(&text).map_err(&bad)?;
                let mut meaning =
                    Meaning::new(region::condition(&found, &subjects, span)?, [named]);
                let Region::Between { min, max } = found else {
                    let wider = tree.widen(&[&text]).map_err(&bad)?;
                    meaning.wider = region::conditions(&wider, &subjects, span)?;
                    meaning.distance = Some(tree_distance(named, subject, &text, target.span)?);
                    return Ok(meaning);
                };
                let half = (max.value() - min.value()).half().normalized().to_plain_string();
                (meaning, if is_time { format!("interval '{half} seconds'") } else { half })
            }
        };
        Ok(widened(meaning, &by, around, difference(subject, target, is_time)))
    }

    pub(super) fn similar_to(
        &mut self,
        subject: &Expr,
        weights: &[Option<Expr>],
        target: &Expr,
        threshold: Option<&Expr>,
        site: Site<'_, 'a>,
    ) -> Fallible<Meaning<'a>> {
        let (subjects, targets) = (self.subjects(subject, site.scope)?, target.parts());
        if subjects.len() != targets.len() {
            let message = format!(
                "{} needs as many values, and {target} has {}",
                choose::names(&subjects),
                targets.len()
            );
            return Err(Fault::new("arguments", target.span, message)
                .hint("write (a, b) SIMILAR-TO (1, 2)"));
        }
        let weight = |index: usize| {
            weights.get(index).and_then(Option::as_ref).map_or(Ok(1.0), |w| size(w, "a weight"))
        };
        let weights = (0..subjects.len()).map(weight).collect::<Fallible<Vec<_>>>()?;
        let total: f64 = weights.iter().sum();
        if total == 0.0 || !total.is_finite() {
            return Err(Fault::new("type", subject.span, "the weights must add up to more than 0"));
        }
        let threshold = threshold.map_or(Ok(THRESHOLD), |t| size(t, "a threshold"))?;
        let together = match subjects.len() {
            1 => None,
            _ => self.tah_of(&subjects, &Per::default(), site.vocabulary, site.span)?,
        };
        let is_for_one_event = site.vocabulary.is_for_one_event && subjects.len() == 1;
        let site = Site {
            vocabulary: &Vocabulary { is_for_one_event, ..site.vocabulary.clone() },
            ..site
        };
        let scaled = subjects.iter().zip(targets).map(|(subject, target)| {
            let scaled = self.scaled(subject, target, together, site);
            self.record(scaled)
        });
        let scaled: Option<Vec<_>> = scaled.collect::<Vec<_>>().into_iter().collect();
        let (scaled, tahs): (Vec<_>, Vec<_>) = scaled.ok_or_else(follow_on)?.into_iter().unzip();
        let sum = |square: fn(&String) -> String| {
            let weighted = scaled.iter().zip(&weights).map(|(difference, weight)| match weight {
                1.0 => square(difference),
                _ => format!("{weight} * {}", square(difference)),
            });
            format!("({}) / {}", join(weighted, " + "), divisor(total))
        };
        let distance = format!("sqrt({})", sum(|difference| format!("{difference} ^ 2")));
        // Roots and powers go to the source, which reads one event only.
        let exact = match targets.iter().all(|target| constant(target).is_some()) {
            true => format!("{distance} <= {threshold}"),
            false => format!("{} <= {threshold} * {threshold}", sum(|d| format!("{d} * {d}"))),
        };
        let mut tahs: Vec<_> = tahs.into_iter().flatten().collect();
        tahs.dedup_by_key(|named| &named.name);
        let mut meaning = Meaning::new(parse_expr(&exact, Some(site.span))?, tahs);
        let wider = FACTORS.map(|factor| threshold * f64::from(factor)).into_iter();
        meaning.wider =
            wider.take_while(|t| *t < 2.0).map(|t| format!("{distance} <= {t}")).collect();
        meaning.distance = Some(distance);
        Ok(meaning)
    }

    /// One difference of `SIMILAR-TO` as an operand, where 1 is the whole range.
    fn scaled(
        &mut self,
        subject: &Subject<'a>,
        target: &Expr,
        together: Option<&'a NamedTah>,
        site: Site<'_, 'a>,
    ) -> Fallible<(String, Option<&'a NamedTah>)> {
        let axis = |named: &'a NamedTah| {
            named.tree.root().axes.iter().find(|axis| axis.column == subject.name)
        };
        let named = match together.filter(|named| axis(named).is_some()) {
            Some(named) => Ok(named),
            None => self.measure_of(subject, site.vocabulary, site.span)?,
        };
        let no_scale = |why: &str| {
            let message = format!("SIMILAR-TO has no scale for {}: {why}", subject.name);
            Fault::new("no_tah", subject.expr.span, message)
                .hint("write a TAH of it whose root has a min and a max")
        };
        let (value, other) = (operand(&subject.expr), operand(target));
        let alike =
            format!("CASE WHEN {value} = {other} THEN 0 WHEN {value} <> {other} THEN 1 END");
        let named = match named {
            Ok(named) => named,
            Err(_) if subject.is_categorical() => return Ok((alike, None)),
            Err(why) => return Err(no_scale(why)),
        };
        if named.tree.shape() == Shape::Categories {
            return Ok(match constant(target) {
                Some(text) => (tree_distance(named, subject, &text, target.span)?, Some(named)),
                None => (alike, None),
            });
        }
        let span = named.tree.span(&subject.name).filter(|span| span.is_positive());
        let span = span.filter(|span| span.to_f64().is_some_and(f64::is_finite));
        let span = span.ok_or_else(|| no_scale(&format!("the TAH {} has no range", named.name)))?;
        let is_time = is_time(axis(named).map(|axis| &axis.min).or(named.tree.any_bound()));
        let difference = difference(subject, target, is_time);
        Ok((format!("({difference} / {})", divisor(span.to_plain_string())), Some(named)))
    }
}

fn widened<'a>(
    meaning: Meaning<'a>,
    by: &str,
    around: impl Fn(&str) -> String,
    difference: String,
) -> Meaning<'a> {
    let wider = FACTORS.map(|factor| around(&format!("{factor} * {by}"))).into();
    Meaning { wider, distance: Some(format!("abs{difference}")), ..meaning }
}

/// How far up the tree the subject meets a category: 0 for itself, and at most 1.
fn tree_distance(
    named: &NamedTah,
    subject: &Subject<'_>,
    category: &str,
    span: Span,
) -> Fallible<String> {
    let rings = named.tree.distances(category).map_err(bad_value(named, span))?;
    let arms = rings.iter().filter(|(distance, _)| *distance < 1.0).map(|(distance, values)| {
        format!("WHEN {} THEN {distance}", region::one_of(subject, values))
    });
    Ok(format!("CASE {} WHEN {} IS NOT NULL THEN 1 END", join(arms, " "), operand(&subject.expr)))
}
