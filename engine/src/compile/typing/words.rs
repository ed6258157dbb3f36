//! Compiles the tests whose meaning depends on the row: `UNUSUAL`, and a term `FOR ITS` group.

use std::sync::Arc;

use super::coerce::Operand;
use super::describe;
use crate::change::Op;
use crate::compile::draft::RowOf;
use crate::compile::scope::Scope;
use crate::compile::zone::Stake;
use crate::compile::{Compiler, Grouped, Need, Relaxed};
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{
    Comparison, Expr as Plan, GroupTest, Note, NoteKind, Ranges, Said, Source, StepId, Typed,
    Window, Words,
};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, GroupTerm, Test, Unusual};
use crate::value::Value;
use crate::value::key::Key;
use crate::zone::Zone;

/// Whether only the engine can evaluate this test.
pub(super) fn is_in_words(test: &Test) -> bool {
    matches!(test, Test::Unusual(_) | Test::InGroup(_))
}

impl Compiler<'_> {
    /// `expr` is a test that [is in words](is_in_words).
    pub(super) fn in_words(&mut self, expr: &Expr, scope: Scope) -> Fallible<Plan> {
        let ExprKind::Test { subject, negated, test } = &expr.kind else {
            return Err(crate::compile::follow_on());
        };
        let step = self.reads(expr, scope)?.steps.only().ok_or_else(|| {
            Fault::new(
                "several_events",
                expr.span,
                format!("{expr} has to be about exactly one step"),
            )
            .hint("name that step's columns in it, and no other's")
        })?;
        let value = self.operand(subject, scope)?.settle();
        if !value.kind.is_number() {
            let message =
                format!("{subject} is {}, and this needs a number", describe(&value.kind));
            let hint = match value.kind {
                Type::Interval => format!("write extract(epoch FROM {subject}) for its seconds"),
                Type::Date | Type::Timestamp | Type::Timestamptz => {
                    format!(
                        "to judge how often rows come, write count(*) OVER 15 minutes in place of {subject}"
                    )
                }
                _ => format!("if it holds one, write ({subject})::numeric"),
            };
            return Err(Fault::new("type", subject.span, message).hint(hint));
        }
        let (tested, words) = match &**test {
            Test::InGroup(term) => self.in_group(expr, (value, term), step, scope)?,
            Test::Unusual(side) => self.unusual(subject, (value, *side), step)?,
            _ => return Err(crate::compile::follow_on()),
        };
        let (text, said) = (expr.to_string(), &mut self.steps[step].step.said);
        if said.iter().all(|known| known.text != text) {
            said.push(Said { text, subject: subject.to_string(), is_negated: *negated, words });
        }
        Ok(tested)
    }

    fn unusual(
        &mut self,
        subject: &Expr,
        (value, side): (Typed, Unusual),
        step: StepId,
    ) -> Fallible<(Plan, Words)> {
        let span = subject.span;
        if value.expr.has(&|part| matches!(part, Plan::Aggregate(..))) {
            let message = "UNUSUAL judges a value of each row, and not one of a whole match";
            return Err(Fault::new("bad_aggregate", span, message).hint(
                "give the aggregate a window, as in sum(amount) OVER 15 minutes IS UNUSUAL",
            ));
        }
        self.may_have_history(step, span, "UNUSUAL needs")?;
        if self.has_one_row_a_key(step) {
            let message =
                "the key is the table's primary key, so no key has a past to be judged by";
            return Err(Fault::new("needs_key", span, message).hint(
                "write PER with what the rows are measurements of, or PER () for one series",
            ));
        }
        self.zone_for(Some(Stake::Result));
        let expr = Operand::Typed(value).cast(&Type::Float8, self);
        let value =
            Typed { expr: expr.map_err(|_| crate::compile::follow_on())?, kind: Type::Float8 };
        let [min, max] = [("least", false), ("most", true)].map(|(end, is_upper)| {
            let how = NoteKind::Window(Window::Expected { input: value.clone(), is_upper });
            self.note(step, Note { id: format!("{end} usual {subject}"), kind: Type::Float8, how })
        });
        self.steps[step].step.needed_notes = self.steps[step].step.notes.len();
        let beyond = |comparison, index| {
            Plan::Compare(comparison, Box::new([value.expr.clone(), Plan::Note { step, index }]))
        };
        let (low, high) = (beyond(Comparison::Less, min), beyond(Comparison::Greater, max));
        let tested = match side {
            Unusual::Low => low,
            Unusual::High => high,
            Unusual::Either => Plan::Or(vec![low, high]),
        };
        Ok((tested, Words::Unusual { term: side.words(), value, note: min }))
    }

    /// The ends of what is usual that a condition compares with, each with its name.
    pub(crate) fn expectations_in(&self, condition: &Plan) -> Vec<(String, Typed)> {
        let mut found = Vec::new();
        for (step, draft) in self.steps.iter().enumerate() {
            for (index, Note { id, kind, how }) in draft.step.notes.iter().enumerate() {
                let is_it = |part: &Plan| matches!(part, Plan::Note { step: of, index: at } if (*of, *at) == (step, index));
                if matches!(how, NoteKind::Window(Window::Expected { .. })) && condition.has(&is_it)
                {
                    found.push((
                        id.clone(),
                        Typed { expr: Plan::Note { step, index }, kind: kind.clone() },
                    ));
                }
            }
        }
        found
    }

    fn has_one_row_a_key(&self, step: StepId) -> bool {
        let draft = &self.steps[step];
        let (RowOf::Table { table, .. }, Source::Rows { ops, .. }) =
            (draft.row, &draft.step.source)
        else {
            return false;
        };
        let is_key = |name: &String| {
            let is_it =
                |part: &Typed| matches!(&part.expr, Plan::Column { name: own, .. } if own == name);
            draft.step.key.iter().any(|(_, part)| is_it(part))
        };
        *ops == [Op::Insert]
            && !table.primary_key.is_empty()
            && table.primary_key.iter().all(is_key)
    }

    fn in_group(
        &mut self,
        expr: &Expr,
        (value, term): (Typed, &GroupTerm),
        step: StepId,
        scope: Scope,
    ) -> Fallible<(Plan, Words)> {
        let key = term.per.iter().map(|part| Ok(self.operand(part, scope)?.settle()));
        let key = key.collect::<Fallible<Vec<_>>>()?;
        let text = expr.to_string();
        let known = self.steps[step].step.said.iter().find(|said| said.text == text);
        let ranges = match (known.map(|said| &said.words), &self.catalog.groups) {
            (Some(Words::InGroup(known)), _) => known.ranges.clone(),
            (_, None) => None,
            (_, Some(all)) => {
                let (name, version) = (term.tah.clone(), term.version);
                let Some(found) = all.get(&(name.clone(), version)) else {
                    return Err(self.need(Need::Groups { name, version }));
                };
                let ranges =
                    found.as_ref().map_err(String::clone).and_then(|it| ranges(it, term, &key));
                Some(Arc::new(ranges.map_err(|why| {
                    Fault::new("no_tah", expr.span, format!("the TAH {name} does not fit: {why}"))
                        .hint("each of its groups needs the term; if the rule says IN TAH … VERSION, leave that out")
                })?))
            }
        };
        let is_negated = matches!(expr.kind, ExprKind::Test { negated: true, .. });
        let share = ranges
            .as_ref()
            .and_then(|it| it.share)
            .map(|it| if is_negated { 1.0 - it } else { it });
        let relaxed = Relaxed {
            term: term.term.clone(),
            tah: term.tah.clone(),
            tah_version: term.version,
            is_concept: false,
            exact: text,
            share: share.map(Relaxed::rounded),
            step: Some(step),
        };
        if !self.terms.contains(&relaxed) {
            self.warn_if_empty(&relaxed, expr.span);
            if ranges.as_ref().is_some_and(|it| it.own.is_empty()) {
                let message =
                    "no group has enough rows for a cut of its own, so all have that of all rows";
                let hint = format!(
                    "name what many rows share, or regenerate the TAH {} once it has more",
                    term.tah
                );
                self.warnings.push(Fault::new("no_groups", expr.span, message).hint(hint));
            }
            self.terms.push(relaxed);
        }
        let test = GroupTest { value, key, ranges };
        Ok((Plan::InGroup(Box::new(test.clone())), Words::InGroup(test)))
    }
}

fn ranges(
    Grouped { all, groups }: &Grouped,
    term: &GroupTerm,
    key: &[Typed],
) -> Result<Ranges, String> {
    let (word, qualifier, level) = (&term.term, term.qualifier.into(), term.level as usize);
    let others = all.range_of(word, qualifier, level).map_err(|why| why.to_string())?.to_floats();
    let relaxed = groups.relax(word, qualifier, level).map_err(|why| why.to_string())?;
    let own = relaxed.ranges.iter().map(|(text, range)| {
        let parts = serde_json::from_str::<Vec<Option<String>>>(text).ok();
        let mut found = Key::default();
        for (text, Typed { kind, .. }) in parts.filter(|it| it.len() == key.len())?.iter().zip(key)
        {
            found.push(
                &text
                    .as_deref()
                    .map_or(Some(Value::Null), |it| Value::parse(kind, it, Zone::UTC))?,
                kind,
            );
        }
        Some((found, *range))
    });
    let own =
        own.collect::<Option<_>>().ok_or("its groups have keys of other types; regenerate it")?;
    // The rows of the groups with no tree are taken to be like all rows.
    let counted = all.basis().and_then(|basis| basis.sampled_from).or(all.root().rows);
    let share = counted.zip(all.share(word, qualifier, level)).map(|(counted, of_others)| {
        let (within, in_groups) = relaxed.rows;
        let rest = counted.saturating_sub(in_groups) as f64;
        (within as f64 + rest * of_others) / (in_groups as f64 + rest)
    });
    Ok(Ranges::new(own, others, share))
}
