//! The condition of a cooperative query, as parts that can each be widened step by step.

use serde_json::{Map, Value};
use watchword_tah::{Bound, BoundKind, Range, Region, Shape};

use super::choose::Subject;
use super::nearness::{bound, constant, difference};
use super::{Meaning, Site, count_terms, region};
use crate::compile::draft::{Vocabulary, WrittenCondition};
use crate::compile::expand::{self, Bindings, order_arguments, parameters};
use crate::compile::{Catalog, Compiler, NamedTah, NotCompiled, Relaxed, follow_on, refused};
use crate::diagnostic::{Diagnostic, Fallible, Span};
use crate::syntax::ast::{Clause, Name, Rule, Setting};
use crate::syntax::expr::{Expr, ExprKind, Operator, Test};
use crate::syntax::{join, parse_expr, parse_rule};

/// What a cooperative query asks of one table.
pub struct Question<'a> {
    /// The table, as [`qualified_name`](crate::qualified_name) writes it.
    pub table: &'a str,
    /// A condition of the rule language.
    pub condition: &'a str,
    /// The values of its `$parameters$`.
    pub values: &'a Map<String, Value>,
    /// TAHs as `USE-TAH` would name them.
    pub tahs: &'a [String],
    /// The profile and the context.
    pub audience: (&'a Option<String>, &'a Option<String>),
    /// Whether a part that reads these columns is to be widened.
    pub widens: &'a (dyn Fn(&[String]) -> bool + Sync),
}

/// A condition whose parts are joined by `AND`.
pub struct Ladder {
    /// Each part, in the order written.
    pub parts: Vec<Rungs>,
    /// What each term was relaxed to.
    pub terms: Vec<Relaxed>,
}

/// One part of a condition, in SQL over the table's columns.
pub struct Rungs {
    /// The columns that it reads, and the subjects of the concepts that it comes from.
    pub columns: Vec<String>,
    /// The exact condition.
    pub exact: String,
    /// Ever wider ones.
    pub wider: Vec<String>,
    /// How far a row is from what was asked for.
    pub distance: Option<String>,
}

/// The `$parameters$` of a condition in order of first use, or why it cannot be read.
pub fn condition_parameters(condition: &str) -> Result<Vec<String>, Diagnostic> {
    let parsed = parse_expr(condition, None).map_err(|fault| fault.locate(condition))?;
    Ok(parameters(&parsed))
}

/// Relaxes a query's condition, and finds the ways in which it can be widened.
pub fn ladder(question: &Question<'_>, catalog: &Catalog) -> Result<Ladder, NotCompiled> {
    let Question { table, condition: text, values, tahs, audience, widens } = *question;
    let rule = parse_expr(text, None).and_then(|condition| {
        refuse_words_of_rules(&condition)?;
        let bindings =
            values.iter().map(|(name, value)| (name.to_ascii_lowercase(), literal(value)));
        let bindings: Bindings = bindings.collect();
        let mut rule = rule_around(table, condition, tahs, audience)?;
        order_arguments(&mut rule.event, catalog);
        rule.event.visit(&mut |part| match part {
            crate::syntax::ast::Part::Expr(expr) => expand::fill(expr, &bindings),
            _ => Ok(()),
        })?;
        Ok(rule)
    });
    let rule = rule.map_err(|fault| refused(vec![fault], text))?;
    let mut compiler = Compiler::new(catalog, &rule);
    compiler.read_options();
    let parts = compiler.lower().and_then(|_| {
        let WrittenCondition { expr, mut vocabulary } =
            compiler.steps[0].conditions.pop().ok_or_else(follow_on)?;
        vocabulary.is_alone = count_terms(expr) == 1;
        let scope = compiler.scope_of(0, Default::default());
        let site = Site { vocabulary: &vocabulary, scope, span: expr.span, widen: false };
        Ok(compiler.ladder_parts(expr, &[], widens, site))
    });
    let parts = compiler.record(parts).unwrap_or_default();
    match compiler {
        Compiler { faults, .. } if !faults.is_empty() => Err(refused(faults, text)),
        Compiler { needs, .. } if !needs.is_empty() => Err(NotCompiled::Needs(needs)),
        Compiler { terms, .. } => Ok(Ladder { parts, terms }),
    }
}

/// The source evaluates a query, and has neither a key's past nor the cuts of groups.
fn refuse_words_of_rules(expr: &Expr) -> Fallible<()> {
    let is_of_rules = match &expr.kind {
        ExprKind::Cooperative(words) => {
            matches!(&words.operator, Operator::Is { per, .. } if !per.is_empty())
        }
        ExprKind::Test { test, .. } => matches!(**test, Test::Unusual(_) | Test::InGroup(_)),
        _ => false,
    };
    if is_of_rules {
        let fault = crate::diagnostic::Fault::new(
            "type",
            expr.span,
            "FOR ITS and UNUSUAL stand only in rules",
        );
        return Err(fault.hint("to find such rows, backtest a rule with this condition"));
    }
    expr.children().into_iter().try_for_each(refuse_words_of_rules)
}

/// `ON INSERT ON table IF condition USE-TAH … USING (profile = …, context = …)`.
pub(super) fn rule_around(
    table: &str,
    condition: Expr,
    tahs: &[String],
    (profile, context): (&Option<String>, &Option<String>),
) -> Fallible<Rule> {
    let span = condition.span;
    let parse = |text: String| {
        parse_rule(&text)
            .map_err(|mut faults| crate::diagnostic::Fault { span, ..faults.remove(0) })
    };
    let mut rule = parse(format!("ON INSERT ON {table}"))?;
    for tah in tahs {
        let clauses = parse(format!("ON INSERT ON t USE-TAH {tah}"))?.event.clauses.into_iter();
        rule.event.clauses.extend(clauses.take(1).map(|(clause, _)| (clause, span)));
    }
    rule.event.clauses.push((Clause::If(condition), span));
    for (name, value) in [("profile", profile), ("context", context)] {
        let setting = |value| Setting { name: Name::new(name, span), value, quoted: true, span };
        rule.options.extend(value.clone().map(setting));
    }
    Ok(rule)
}

fn literal(value: &Value) -> Expr {
    let span = Span::default();
    let kind = match value {
        Value::Null => ExprKind::Null,
        Value::Bool(value) => ExprKind::Bool(*value),
        Value::String(text) => ExprKind::Text(text.clone()),
        Value::Number(number) if let Ok(number) = number.as_str().parse() => {
            region::literal(&number, None, span).kind
        }
        other => ExprKind::Text(other.to_string()),
    };
    Expr::new(kind, span)
}

type Widens<'w> = &'w (dyn Fn(&[String]) -> bool + Sync);

impl<'a> Compiler<'a> {
    /// The faults of parts are recorded. `around` holds the subjects of the enclosing concepts.
    fn ladder_parts(
        &mut self,
        expr: &Expr,
        around: &[String],
        widens: Widens,
        site: Site<'_, 'a>,
    ) -> Vec<Rungs> {
        let parts = expr.conjuncts().into_iter().filter_map(|part| {
            let found = self.rungs(part, around, widens, Site { span: part.span, ..site });
            self.record(found)
        });
        parts.flatten().collect()
    }

    fn rungs(
        &mut self,
        part: &Expr,
        around: &[String],
        widens: Widens,
        site: Site<'_, 'a>,
    ) -> Fallible<Vec<Rungs>> {
        let mut columns = Vec::new();
        columns_of(part, &mut columns);
        columns.extend(around.iter().cloned());
        let site = Site { widen: widens(&columns), ..site };
        let meaning = match &part.kind {
            ExprKind::Cooperative(words) => {
                if let Operator::Is { negated: false, .. } = words.operator
                    && let Some(concept) = self.concept(words, site)?
                {
                    let parts = self.within_concept(
                        concept,
                        &words.subject,
                        site,
                        |this, means, vocabulary| {
                            Ok(this.ladder_parts(
                                means,
                                &columns,
                                widens,
                                Site { vocabulary, ..site },
                            ))
                        },
                    )?;
                    self.note_concept(
                        concept,
                        join(parts.iter().map(|part| &part.exact), " AND "),
                        site,
                    );
                    return Ok(parts);
                }
                for inner in part.children() {
                    self.relaxed(inner, site.vocabulary, site.scope)?;
                }
                self.relax(words, site)?
            }
            _ => {
                let exact = self.relaxed(part, site.vocabulary, site.scope)?;
                self.comparison(exact, site)?
            }
        };
        self.reads(&meaning.exact, site.scope)?;
        let exact = match meaning.exact.kind {
            ExprKind::Or(_) => format!("({})", meaning.exact),
            _ => meaning.exact.to_string(),
        };
        let mut wider = if site.widen { meaning.wider } else { Vec::new() };
        wider.retain(|wider| *wider != meaning.exact.to_string());
        wider.dedup();
        // A query has no use for the difference between NULL and false.
        let wider =
            wider.iter().map(|wider| match wider.strip_suffix(" OR NULL").unwrap_or(wider) {
                either if either.contains(" OR ") => format!("({either})"),
                plain => plain.to_owned(),
            });
        Ok(vec![Rungs { columns, exact, wider: wider.collect(), distance: meaning.distance }])
    }

    /// A column that is compared with constants widens along its TAH. Nothing else does.
    fn comparison(&mut self, exact: Expr, site: Site<'_, 'a>) -> Fallible<Meaning<'a>> {
        let mut meaning = Meaning::new(exact.clone(), []);
        let Some((column, spans)) = compared(&exact).filter(|_| site.widen) else {
            return Ok(meaning);
        };
        let subjects = [self.subject(column, site.scope)?];
        // A lone USE-TAH is meant for a term, and not for every column beside it.
        let vocabulary = Vocabulary { is_for_one_event: false, ..site.vocabulary.clone() };
        let Ok(named) = self.measure_of(&subjects[0], &vocabulary, site.span)? else {
            return Ok(meaning);
        };
        let chains = spans.iter().map(|ends| chain(named, *ends, &subjects, site.span));
        let chains = chains.collect::<Fallible<Vec<_>>>()?;
        for level in 0..chains.iter().map(Vec::len).max().unwrap_or(0) {
            let unwidened = exact.to_string();
            let mut all: Vec<_> =
                chains.iter().map(|c| c.get(level).or(c.last()).unwrap_or(&unwidened)).collect();
            all.sort();
            all.dedup();
            meaning.wider.push(join(all, " OR "));
        }
        if let ([(Some(low), high)], Some(sample)) = (spans.as_slice(), named.tree.any_bound())
            && Some(*low) == *high
        {
            let is_time = sample.kind() != BoundKind::Number;
            meaning.distance = Some(format!("abs{}", difference(&subjects[0], low, is_time)));
        }
        meaning.tahs.push(named);
        self.note_terms(&exact.to_string(), &meaning, site);
        Ok(meaning)
    }
}

/// The least and the greatest value that are asked for; `None` for no bound.
type Ends<'e> = (Option<&'e Expr>, Option<&'e Expr>);

fn compared(expr: &Expr) -> Option<(&Expr, Vec<Ends<'_>>)> {
    let (column, spans): (&Expr, Vec<Ends>) = match &expr.kind {
        ExprKind::Binary(left, symbol, right) => {
            let is_turned = constant(left).is_some();
            let (column, value) = if is_turned { (right, &**left) } else { (left, &**right) };
            let ends = match (symbol.as_str(), is_turned) {
                ("=", _) => (Some(value), Some(value)),
                (">" | ">=", false) | ("<" | "<=", true) => (Some(value), None),
                ("<" | "<=", false) | (">" | ">=", true) => (None, Some(value)),
                _ => return None,
            };
            (column, vec![ends])
        }
        ExprKind::Test { subject, negated: false, test } => match &**test {
            Test::Between { symmetric: false, low, high } => {
                (subject, vec![(Some(low), Some(high))])
            }
            Test::In(list) => {
                (subject, list.iter().map(|value| (Some(value), Some(value))).collect())
            }
            _ => return None,
        },
        _ => return None,
    };
    let mut ends = spans.iter().flat_map(|(low, high)| low.iter().chain(high));
    (matches!(column.kind, ExprKind::Column(_)) && ends.all(|end| constant(end).is_some()))
        .then_some((column, spans))
}

/// The ever wider nodes around the ends. It is empty if the tree does not hold them.
fn chain(
    named: &NamedTah,
    (low, high): Ends<'_>,
    subjects: &[Subject<'_>],
    span: Span,
) -> Fallible<Vec<String>> {
    let around = |end: &Expr| named.tree.widen(&[&constant(end)?]).ok();
    if named.tree.shape() != Shape::Ranges {
        let regions = low.filter(|_| low == high).and_then(around).unwrap_or_default();
        return region::conditions(&regions, subjects, span);
    }
    // A value may lie past a bounded end of the tree, and no step may lose it.
    let cuts = |end: Option<&Expr>, cut: fn(Range, &Bound) -> Option<Bound>| match end {
        None => Some(vec![None]),
        Some(end) => {
            let (value, regions) = (bound(end)?, around(end)?);
            let cut =
                |region| if let Region::Range(range) = region { cut(range, &value) } else { None };
            Some(regions.into_iter().map(cut).collect::<Vec<_>>())
        }
    };
    let mins = cuts(low, |range, value| range.min.map(|min| min.min(value.clone())));
    let maxes = cuts(high, |range, value| range.max.filter(|max| max > value));
    let Some((mins, maxes)) = mins.zip(maxes) else { return Ok(Vec::new()) };
    let at =
        |cuts: &[Option<Bound>], level: usize| cuts.get(level).or(cuts.last()).cloned().flatten();
    let levels = 0..mins.len().max(maxes.len());
    let regions =
        levels.map(|level| Region::Range(Range { min: at(&mins, level), max: at(&maxes, level) }));
    region::conditions(&regions.collect::<Vec<_>>(), subjects, span)
}

fn columns_of(expr: &Expr, found: &mut Vec<String>) {
    if let ExprKind::Column(names) = &expr.kind
        && let Some(name) = names.last().filter(|name| !found.contains(&name.text))
    {
        found.push(name.text.clone());
    }
    expr.children().into_iter().for_each(|child| columns_of(child, found));
}
