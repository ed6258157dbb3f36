//! Relaxation: replaces each term and cooperative operator with the exact condition that it
//! stands for.

mod choose;
mod concept;
mod group;
mod nearness;
mod place;
mod query;
mod region;
mod template;

use watchword_tah as tah;

pub(super) use concept::Expansion;
pub use concept::{check_concept, same_term};
pub use query::{Ladder, Question, Rungs, condition_parameters, ladder};

use self::choose::{Per, Subject, unknown_term};
use super::draft::Vocabulary;
use super::scope::Scope;
use super::{Compiler, NamedTah, Relaxed, exact};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::expr::{Cooperative, Expr, ExprKind, Operator, Qualifier};

/// Where a condition in words stands.
#[derive(Clone, Copy)]
struct Site<'s, 'a> {
    pub vocabulary: &'s Vocabulary<'a>,
    pub scope: Scope,
    pub span: Span,
    /// Whether a cooperative query wants [`Meaning::wider`].
    pub widen: bool,
}

/// What a condition in words stands for.
struct Meaning<'a> {
    pub exact: Expr,
    /// The TAHs that say so.
    pub tahs: Vec<&'a NamedTah>,
    /// The part of the counted rows that it covers.
    pub share: Option<f64>,
    /// Ever wider conditions, in SQL.
    pub wider: Vec<String>,
    /// How far a row is from what was asked for, in SQL.
    pub distance: Option<String>,
}

impl<'a> Meaning<'a> {
    pub fn new(exact: Expr, tahs: impl IntoIterator<Item = &'a NamedTah>) -> Meaning<'a> {
        Meaning {
            exact,
            tahs: tahs.into_iter().collect(),
            share: None,
            wider: Vec::new(),
            distance: None,
        }
    }
}

impl<'a> Compiler<'a> {
    /// A copy of `expr` with exact conditions for its terms. The original remembers them too.
    pub(super) fn relaxed(
        &mut self,
        expr: &Expr,
        vocabulary: &Vocabulary<'a>,
        scope: Scope,
    ) -> Fallible<Expr> {
        let mut found = Vec::new();
        cooperatives(expr, &mut found);
        let mut complete = true;
        for (cooperative, span) in found {
            let result = self.relax(cooperative, Site { vocabulary, scope, span, widen: false });
            complete &= self.record(result).is_some();
        }
        let mut copy = expr.clone();
        exact::settle(&mut copy);
        if complete { Ok(copy) } else { Err(super::follow_on()) }
    }

    /// Any terms inside it have been relaxed already.
    fn relax(&mut self, original: &Cooperative, site: Site<'_, 'a>) -> Fallible<Meaning<'a>> {
        let unrelaxed = Cooperative { exact: Default::default(), ..original.clone() };
        let mut written = Expr::new(ExprKind::Cooperative(Box::new(unrelaxed)), site.span);
        exact::settle(&mut written);
        let ExprKind::Cooperative(settled) = &written.kind else { return Err(super::follow_on()) };
        let Cooperative { subject, operator, .. } = &**settled;
        let (term, meaning) = match operator {
            Operator::Is { negated, qualifier, term, per } => {
                let ExprKind::Term(word) = &term.kind else {
                    return Err(Fault::new("type", term.span, format!("{term} is no term"))
                        .hint("pass a term in double quotes, such as \"very high\""));
                };
                let mut meaning = match self.concept(settled, site)? {
                    Some(concept) => {
                        Meaning::new(self.concept_relaxed(concept, subject, site)?, [])
                    }
                    None if per.is_empty() => {
                        self.term(&written, subject, *qualifier, (word, term.span), site)?
                    }
                    None => self.term_for_its(
                        (subject, per),
                        (*negated, *qualifier),
                        (word, term.span),
                        site,
                    )?,
                };
                if *negated && per.is_empty() {
                    let exact = Expr::new(ExprKind::Not(Box::new(meaning.exact)), site.span);
                    let share = meaning.share.map(|share| 1.0 - share);
                    meaning = Meaning { share, ..Meaning::new(exact, meaning.tahs) };
                }
                (Some(word.clone()), meaning)
            }
            Operator::Approximately { target, tolerance } => {
                (None, self.approximately(subject, target, tolerance.as_ref(), site)?)
            }
            Operator::NearTo { target, within } => {
                (None, self.near_to(subject, target, within.as_ref(), site)?)
            }
            Operator::SimilarTo { weights, target, threshold } => {
                (None, self.similar_to(subject, weights, target, threshold.as_ref(), site)?)
            }
        };
        if *original.exact.get_or_init(|| meaning.exact.clone()) != meaning.exact {
            let words = term.map_or(written.to_string(), |word| format!("\"{word}\""));
            let message = format!("{words} has two meanings in this rule");
            return Err(Fault::new("ambiguous", site.span, message)
                .hint("put USE-TAH and RELAXATION-LEVEL in the event's own definition"));
        }
        let term = term.unwrap_or_else(|| written.to_string());
        self.note_terms(&term, &meaning, site);
        Ok(meaning)
    }

    fn note_terms(&mut self, term: &str, meaning: &Meaning<'a>, site: Site<'_, 'a>) {
        for named in &meaning.tahs {
            let relaxed = Relaxed {
                term: term.into(),
                tah: named.name.clone(),
                tah_version: named.version,
                is_concept: false,
                exact: meaning.exact.to_string(),
                share: meaning.share.map(Relaxed::rounded),
                step: site.scope.step,
            };
            self.warn_if_empty(&relaxed, site.span);
            self.terms.push(relaxed);
        }
    }

    pub(super) fn warn_if_empty(
        &mut self,
        Relaxed { term, tah, exact, share, .. }: &Relaxed,
        span: Span,
    ) {
        if *share == Some(0.0)
            && self.warnings.iter().all(|it| (it.code, it.span) != ("empty_term", span))
        {
            let message = format!("no row has ever been \"{term}\", which is {exact}");
            let hint = format!("if that is not what you mean, move its cut in /v1/tahs/{tah}");
            self.warnings.push(Fault::new("empty_term", span, message).hint(hint));
        }
    }

    fn term(
        &mut self,
        written: &Expr,
        subject: &Expr,
        qualifier: Qualifier,
        (word, word_span): (&str, Span),
        site: Site<'_, 'a>,
    ) -> Fallible<Meaning<'a>> {
        let mut subjects = self.subjects(subject, site.scope)?;
        let Some(named) = self.tah_of(&subjects, &Per::default(), site.vocabulary, site.span)?
        else {
            return Err(self.default_tah(&subjects, &Per::default(), word, word_span));
        };
        arrange(&mut subjects, named, subject.span)?;
        let (found, share) = self.region(named, qualifier, (word, word_span), site)?;
        let exact = region::condition(&found, &subjects, site.span)?;
        if let [only] = &subjects[..] {
            self.note_spread(only, written, &exact, site);
        }
        let mut meaning = Meaning { share, ..Meaning::new(exact, [named]) };
        if site.widen {
            let wider = named.tree.widen_term(word, qualifier.into()).unwrap_or_default();
            meaning.wider = region::conditions(&wider, &subjects, site.span)?;
        }
        Ok(meaning)
    }

    /// What a term covers, and what part of the counted rows that is.
    fn region(
        &self,
        named: &NamedTah,
        qualifier: Qualifier,
        (word, word_span): (&str, Span),
        site: Site<'_, 'a>,
    ) -> Fallible<(tah::Region, Option<f64>)> {
        let (level, level_span) = site.vocabulary.level.unwrap_or((0, site.span));
        let (qualifier, level) = (qualifier.into(), level as usize);
        let found = named.tree.relax(word, qualifier, level).map_err(|error| match error {
            tah::Error::UnknownTerm { known, .. } => {
                unknown_term(word, &named.name, &known, word_span)
            }
            other => Fault::new("relaxation_level", level_span, other.to_string())
                .hint("lower RELAXATION-LEVEL"),
        })?;
        Ok((found, named.tree.share(word, qualifier, level)))
    }
}

/// Puts the subjects in the order of the TAH's columns. With other names, they go by position.
fn arrange(subjects: &mut [Subject<'_>], named: &NamedTah, span: Span) -> Fallible<()> {
    let root = named.tree.root();
    let width = if named.tree.shape() == tah::Shape::Places { 2 } else { root.axes.len().max(1) };
    if subjects.len() != width {
        let over = if width == 1 { "one column".into() } else { format!("{width} columns") };
        let message = format!("the TAH {} is over {over}", named.name);
        return Err(Fault::new("type", span, message).hint(format!(
            "use a TAH of {}, or write ({}) here",
            choose::names(subjects),
            named.columns.join(", ")
        )));
    }
    if choose::is_over(named, subjects) {
        subjects.sort_by_key(|one| named.columns.iter().position(|column| *column == one.name));
    }
    Ok(())
}

pub(super) fn count_terms(expr: &Expr) -> usize {
    let mut found = Vec::new();
    cooperatives(expr, &mut found);
    found.len()
}

/// Inner ones first, so that a subject is exact before it is used.
fn cooperatives<'e>(expr: &'e Expr, found: &mut Vec<(&'e Cooperative, Span)>) {
    expr.children().into_iter().for_each(|child| cooperatives(child, found));
    if let ExprKind::Cooperative(cooperative) = &expr.kind {
        found.push((cooperative, expr.span));
    }
}
