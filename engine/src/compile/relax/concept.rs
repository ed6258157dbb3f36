//! Concepts: terms over a whole row, each defined by a condition that may use other terms.

use super::Site;
use super::choose::{best, unknown_term};
use super::query::rule_around;
use crate::compile::draft::{RowOf, Vocabulary};
use crate::compile::{
    Catalog, Compiled, Compiler, Concept, NotCompiled, Relaxed, compile_rule, expand, follow_on,
    refused,
};
use crate::diagnostic::{Fallible, Fault};
use crate::limits;
use crate::plan::Side;
use crate::syntax::ast::Name;
use crate::syntax::expr::{Cooperative, Expr, ExprKind, Fragment, Operator, Qualifier};
use crate::syntax::parse_expr;

/// How deep concepts may use concepts, and how often one rule may use any.
const MOST_DEPTH: usize = 8;
const MOST_USES: usize = 500;

#[derive(Default)]
pub(in crate::compile) struct Expansion<'a> {
    /// The concepts being expanded, outermost first.
    open: Vec<&'a str>,
    uses: usize,
}

/// Compiles what a concept means as the condition of an insert, under its profile and context.
pub fn check_concept(concept: &Concept, catalog: &Catalog) -> Result<Compiled, NotCompiled> {
    let Concept { table, means, profile, context, .. } = concept;
    let rule = parse_expr(means, None).and_then(|mut condition| {
        qualify(&mut condition, &[])?;
        rule_around(table, condition, &[], (profile, context))
    });
    let rule = rule.map_err(|fault| refused(vec![fault], means))?;
    compile_rule(rule, means, catalog, |_| true)
}

/// Whether two terms are one. Case and spacing don't count.
pub fn same_term(a: &str, b: &str) -> bool {
    watchword_tah::fold(a) == watchword_tah::fold(b)
}

impl<'a> Compiler<'a> {
    /// The concept that `subject IS "term"` means, if it means one.
    pub(super) fn concept(
        &self,
        cooperative: &Cooperative,
        site: Site<'_, 'a>,
    ) -> Fallible<Option<&'a Concept>> {
        let (ExprKind::Column(names), Operator::Is { qualifier, term, per, .. }) =
            (&cooperative.subject.kind, &cooperative.operator)
        else {
            return Ok(None);
        };
        let row = self.steps[self.owner(names, site.scope)?.0].row;
        let (RowOf::Table { table, .. }, Some(subject), ExprKind::Term(word)) =
            (row, names.last(), &term.kind)
        else {
            return Ok(None);
        };
        let of_table = table.full_name();
        let all = self.catalog.concepts.iter();
        let all =
            all.filter(|concept| concept.table == of_table && concept.subject == subject.text);
        let mut for_term = all.clone().filter(|concept| same_term(&concept.term, word));
        let found = best(for_term.clone(), |concept| self.fit(&concept.profile, &concept.context));
        let found = found.map_err(|[a, b]| {
            let message = format!("the concepts {} and {} both fit \"{word}\"", a.name, b.name);
            Fault::new("ambiguous", site.span, message).hint("give them different profiles")
        })?;
        let mut known: Vec<_> = all.map(|concept| concept.term.clone()).collect();
        known.sort();
        known.dedup();
        match (found, for_term.next()) {
            (Some(_), _) if *qualifier != Qualifier::Exactly => Err(Fault::new(
                "type",
                site.span,
                format!("\"{word}\" is a concept, and has no order"),
            )
            .hint("leave out AT LEAST and AT MOST, or put them in what the concept means")),
            (Some(_), _) if !per.is_empty() => {
                let message = format!("\"{word}\" is a concept, and has no cut for each group");
                Err(Fault::new("type", site.span, message)
                    .hint("put FOR ITS in what the concept means"))
            }
            (Some(concept), _) => Ok(Some(concept)),
            _ if known.is_empty() || table.layout.position(&subject.text).is_some() => Ok(None),
            (None, Some(other)) => {
                let message =
                    format!("{subject} IS \"{word}\" has no meaning for this profile and context");
                let settings = [("profile", &other.profile), ("context", &other.context)];
                let settings = settings.iter().filter_map(|(name, value)| {
                    Some(format!("{name} = {}", crate::syntax::quote_text(value.as_ref()?)))
                });
                let example = crate::syntax::join(settings, ", ");
                Err(Fault::new("no_concept", term.span, message)
                    .hint(format!("say whom it is for, as in USING ({example})")))
            }
            (None, None) => Err(unknown_term(word, &subject.text, &known, term.span)),
        }
    }

    /// The exact condition of a concept.
    pub(super) fn concept_relaxed(
        &mut self,
        concept: &'a Concept,
        subject: &Expr,
        site: Site<'_, 'a>,
    ) -> Fallible<Expr> {
        let exact =
            self.within_concept(concept, subject, site, |compiler, means, vocabulary| {
                compiler.relaxed(means, vocabulary, site.scope)
            })?;
        if exact.height() > limits::NESTING || exact.size() > limits::EXPANSION {
            return Err(too_large(site));
        }
        self.note_concept(concept, exact.to_string(), site);
        Ok(exact)
    }

    pub(super) fn note_concept(&mut self, concept: &Concept, exact: String, site: Site<'_, 'a>) {
        self.terms.push(Relaxed {
            term: concept.term.clone(),
            tah: concept.name.clone(),
            tah_version: concept.version,
            is_concept: true,
            exact,
            share: None,
            step: site.scope.step,
        });
    }

    /// Hands `work` what the concept means, said of the same row as `subject`.
    pub(super) fn within_concept<T>(
        &mut self,
        concept: &'a Concept,
        subject: &Expr,
        site: Site<'_, 'a>,
        work: impl FnOnce(&mut Self, &Expr, &Vocabulary<'a>) -> Fallible<T>,
    ) -> Fallible<T> {
        let Expansion { open, uses } = &mut self.concepts;
        if let Some(start) = open.iter().position(|name| *name == concept.name) {
            let message =
                format!("the concept {} uses {}", open[start..].join(" uses "), concept.name);
            return Err(
                Fault::new("cycle", site.span, message).hint("a concept cannot be part of itself")
            );
        }
        *uses += 1;
        if open.len() >= MOST_DEPTH || *uses > MOST_USES {
            return Err(too_large(site));
        }
        let ExprKind::Column(names) = &subject.kind else {
            return Err(follow_on());
        };
        let mut means = parse_expr(&concept.means, Some(site.span))?;
        expand::fill(&mut means, &Default::default())?;
        let (step, side) = self.owner(names, site.scope)?;
        if has_subquery(&means) && (site.scope.subject != Some(step) || side == Side::Old) {
            let message = format!(
                "the concept {} has a subquery, which reads a step's own row",
                concept.name
            );
            return Err(Fault::new("unreadable_step", site.span, message)
                .hint("move the condition to that step, and leave out DELETED"));
        }
        qualify(&mut means, &names[..names.len() - 1])?;
        self.concepts.open.push(&concept.name);
        let done = work(self, &means, &Vocabulary { is_alone: false, ..site.vocabulary.clone() });
        self.concepts.open.pop();
        done
    }
}

fn too_large(site: Site<'_, '_>) -> Fault {
    Fault::new("limit", site.span, "this grows too large when its concepts are filled in")
        .hint(format!("let concepts use concepts at most {MOST_DEPTH} deep, and keep them short"))
}

/// Puts a step's name, or a side, before each column.
fn qualify(expr: &mut Expr, path: &[Name]) -> Fallible<()> {
    if let ExprKind::Column(names) = &mut expr.kind {
        if let [_, .., column] = names.as_slice() {
            let message = "a concept is about one row, so its columns have no prefix";
            return Err(Fault::new("syntax", expr.span, message).hint(format!("write {column}")));
        }
        names.splice(..0, path.iter().cloned());
    }
    expr.children_mut().into_iter().try_for_each(|child| qualify(child, path))
}

fn has_subquery(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Sql(_, fragments) if fragments.iter().any(|p| matches!(p, Fragment::Words(..))))
        || expr.children().into_iter().any(has_subquery)
}
