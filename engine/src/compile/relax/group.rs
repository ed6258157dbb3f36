//! A term `FOR ITS` group, and the terms of keyed steps that may want to be one.

use super::choose::{Per, Subject};
use super::{Meaning, Site};
use crate::compile::scope::drop_step_names;
use crate::compile::{Compiler, Spread};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::expr::{Expr, ExprKind, GroupTerm, Qualifier, Test};
use crate::syntax::{join, parse_expr};

impl<'a> Compiler<'a> {
    /// The cuts of all groups would not fit into a rule, so its exact form names their version.
    pub(super) fn term_for_its(
        &mut self,
        (subject, per): (&Expr, &[Expr]),
        (negated, qualifier): (bool, Qualifier),
        (word, word_span): (&str, Span),
        site: Site<'_, 'a>,
    ) -> Fallible<Meaning<'a>> {
        let subjects = self.subjects(subject, site.scope)?;
        if subjects.len() > 1 || subjects[0].kind().is_some_and(|kind| !kind.is_number()) {
            let message = format!("FOR ITS cuts one number for each group, and {subject} is none");
            return Err(Fault::new("type", subject.span, message).hint("leave FOR ITS out"));
        }
        let (zoned, mut names) = (self.zoned.len(), Vec::new());
        for part in per {
            let of_row = self.of_one_row(part, site.scope, "FOR ITS")?;
            self.operand(&of_row, site.scope)?;
            names.push(self.subject(part, site.scope)?);
        }
        let zone = Some(self.options.zone.name())
            .filter(|zone| *zone != "UTC" && self.zoned.len() > zoned);
        let groups = Per { names: names.into_iter().map(|part| part.name).collect(), zone };
        let Some(named) = self.tah_of(&subjects, &groups, site.vocabulary, site.span)? else {
            return Err(self.default_tah(&subjects, &groups, word, word_span));
        };
        if !groups.is_of(named) {
            let message = format!("the TAH {} has no tree for each {}", named.name, groups);
            return Err(Fault::new("no_tah", site.span, message)
                .hint("put it with that `per` and `zone`, or leave USE-TAH out"));
        }
        self.region(named, qualifier, (word, word_span), site)?;
        let term = GroupTerm {
            qualifier,
            term: word.into(),
            per: per.into(),
            tah: named.name.clone(),
            version: named.version,
            level: site.vocabulary.level.map_or(0, |(level, _)| level),
        };
        let (subject, test) = (Box::new(subject.clone()), Box::new(Test::InGroup(term)));
        Ok(Meaning::new(Expr::new(ExprKind::Test { subject, negated, test }, site.span), []))
    }

    /// Notes a term that is one cut for all of a step's keys, for whoever can see how it falls on them.
    pub(super) fn note_spread(
        &mut self,
        subject: &Subject<'a>,
        written: &Expr,
        exact: &Expr,
        site: Site<'_, 'a>,
    ) {
        let (Some(table), Some(step)) = (subject.table, site.scope.step) else { return };
        let is_column = matches!(subject.expr.kind, ExprKind::Column(_));
        let plain = |mut expr: Expr| {
            drop_step_names(&mut expr);
            expr.to_string()
        };
        let key =
            self.steps[step].step.key.iter().filter_map(|(text, _)| parse_expr(text, None).ok());
        let key = Vec::from_iter(key.map(plain));
        if key.is_empty()
            || !is_column
            || subject.is_categorical()
            || subject.is_time()
            || table.query.is_some()
        {
            return;
        }
        let its =
            if let [only] = &key[..] { only.clone() } else { format!("({})", join(&key, ", ")) };
        let message = format!(
            "this is one cut for all keys, and the keys' own cuts of {} would differ much",
            subject.name
        );
        let warning = Fault::new("uneven_keys", site.span, message)
            .hint(format!("to judge each key by its own rows, write {written} FOR ITS {its}"));
        let spread = Spread { table: table.clone(), key, condition: plain(exact.clone()) };
        if self.spreads.iter().all(|(known, _)| *known != spread) {
            self.spreads.push((spread, warning));
        }
    }
}
