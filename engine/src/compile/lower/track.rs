//! Finds the steps of one use of a `DEFINE INTERVAL`.

use crate::compile::Compiler;
use crate::compile::draft::{Branch, Inherited, Role, RowOf, TrackDraft, Tree, WrittenCondition};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{self, Holds, Origin, Source, StepId, Steps, Track};
use crate::syntax::ast::{self, Clause, Interval, Operand};

impl<'a> Compiler<'a> {
    /// `has_ended` says whether the event that uses it can read what closed it.
    pub(super) fn track(
        &mut self,
        operand: &'a Operand,
        has_ended: bool,
        outer: &Inherited<'a>,
    ) -> Fallible<TrackDraft<'a>> {
        let Operand { is_negated, call: ast::Call { name, .. }, alias } = operand;
        self.track_of(self.defined(name)?, (name, alias.as_ref()), (*is_negated, has_ended), outer)
    }

    pub(in crate::compile) fn track_of(
        &mut self,
        event: &'a ast::Event,
        (name, alias): (&'a ast::Name, Option<&'a ast::Name>),
        (is_negated, has_ended): (bool, bool),
        outer: &Inherited<'a>,
    ) -> Fallible<TrackDraft<'a>> {
        let (Some(interval), Some(body)) = (event.interval(), event.step()) else {
            let message = format!("{name} is an event, and an interval is needed here");
            return Err(Fault::new("not_an_interval", name.span, message).hint(
                "define one: DEFINE INTERVAL x AS table WHILE condition PER key, or AS FROM a TO b",
            ));
        };
        event.clauses.iter().try_for_each(|(clause, span)| {
            check_clause(interval, clause, *span, self.rule.alert.is_some())
        })?;
        let mut inherited = self.inherit(event, outer)?;
        (inherited.statement, inherited.within) = (false, None);
        let first = self.steps.len();
        let (origin, mut opening, mut closing) = self.origin(interval, body, &inherited)?;
        if let (true, Origin::Between { .. }) = (is_negated, &origin) {
            (opening, closing) = (closing, opening);
        }
        for (clause, _) in &event.clauses {
            if let Clause::If(expr) = clause {
                self.steps[opening]
                    .conditions
                    .push(WrittenCondition { expr, vocabulary: inherited.vocabulary.clone() });
            }
        }
        let step = self.part_of_interval("interval", RowOf::Nothing, body.span)?;
        let opener =
            Some(self.steps[opening].subject).filter(|step| !self.steps[*step].is_composite());
        let (subject, last) = (opener.unwrap_or(step), self.steps[closing].subject);
        let last = Some(last).filter(|last| !self.steps[*last].is_composite());
        last.into_iter().for_each(|last| self.steps[last].role = Role::Closes);
        self.steps[subject].role =
            Role::Opens { interval: step, closing: last.filter(|_| has_ended) };
        let shown = match alias {
            Some(alias) => alias.text.clone(),
            None => format!("{}{}", if is_negated { "NOT " } else { "" }, name.text),
        };
        for text in [name].into_iter().chain(alias).map(|name| name.text.as_str()) {
            self.steps[first..].iter_mut().for_each(|draft| draft.parents.push(text));
            self.steps[subject].names.insert(0, text);
        }
        // Rows keep the name of the step that they were written for.
        if let (Origin::Between { .. }, true) = (&origin, subject != step) {
            let draft = &mut self.steps[subject];
            draft.step.name = draft.names[1 + alias.iter().len()].into();
        }
        self.steps[step].step.name = format!("{shown}.interval");
        if let Origin::While { closing, .. } = origin {
            self.steps[closing].step.name = format!("{shown}.closing");
        }
        let ends = if has_ended { self.steps[closing].covers } else { Steps::NONE };
        let readable = self.steps[opening].covers | Steps::of(step) | ends;
        let definition = name.text.clone();
        let track = Track {
            name: shown,
            definition,
            is_negated,
            is_keyed: false,
            step,
            origin,
            same: None,
        };
        Ok(TrackDraft { track, subject, readable, interval, inherited })
    }

    /// Also gives the steps that open and close its intervals.
    fn origin(
        &mut self,
        interval: &'a Interval,
        body: &'a ast::Step,
        inherited: &Inherited<'a>,
    ) -> Fallible<(Origin, StepId, StepId)> {
        if let Interval::Between(from, to) = interval {
            let (opens, closes) = (self.edge(from, inherited)?, self.edge(to, inherited)?);
            return Ok((Origin::Between { opens, closes }, opens, closes));
        }
        let (mut draft, rows) =
            (self.simple(&body.primary, body.span, inherited), self.steps.len());
        if let Interval::Spans(_, start, end) = interval {
            (draft.occurs_at, draft.is_range) =
                (Some(end.as_ref().unwrap_or(start)), end.is_none());
            draft.step.spread = 0;
            self.add(draft)?;
            return Ok((
                Origin::Spans { rows, start: plan::Expr::Now, end: plan::Expr::Now },
                rows,
                rows,
            ));
        }
        let is_unknown = matches!(draft.row, RowOf::Unknown) && self.rule.alert.is_some();
        if inherited.per.is_none() && !is_unknown {
            let hint = "add PER column for an interval of each value, or PER () for one of the whole table";
            self.faults.push(Fault::new("needs_key", body.span, "WHILE needs a key").hint(hint));
        }
        let row = draft.row;
        self.add(draft)?;
        self.readings |= Steps::of(rows);
        let closing = self.part_of_interval("closing", row, body.span)?;
        Ok((Origin::While { rows, closing, holds: Holds::default() }, rows, closing))
    }

    /// Only a matcher counts occurrences, so a step with `{…}` gets one.
    fn edge(&mut self, step: &'a ast::Step, inherited: &Inherited<'a>) -> Fallible<StepId> {
        let lone = self.lone(step, inherited)?;
        if !self.steps[lone].step.occurrences.is_empty() {
            return self
                .derive(Tree::new(Branch::Step(lone), step.span), None)
                .map(|_| self.steps.len() - 1);
        }
        Ok(lone)
    }

    fn part_of_interval(&mut self, name: &'a str, row: RowOf<'a>, span: Span) -> Fallible<StepId> {
        let mut draft = self.draft(Source::Intervals, row, span);
        draft.names.push(name);
        self.add(draft).map(|_| self.steps.len() - 1)
    }
}

fn check_clause(interval: &Interval, clause: &Clause, span: Span, is_alert: bool) -> Fallible<()> {
    let (keyword, hint) = match (clause, interval) {
        (Clause::Within(_), _) if is_alert => {
            ("WITHIN", "write FOR for how long it must hold, or OVER for a window")
        }
        (Clause::Valid { .. }, _) if is_alert => {
            ("VALID", "write DEFINE INTERVAL x AS t WHILE …; ON START OF x VALID …")
        }
        (Clause::Within(_), _) => ("WITHIN", "put it on the event that uses the interval"),
        (Clause::Valid { .. }, _) => ("VALID", "put it on the event that uses the interval"),
        (Clause::ForEach { statement: true }, _) => {
            ("FOR EACH STATEMENT", "an interval is made of rows")
        }
        (Clause::If(_), Interval::Between(..)) => {
            ("IF", "say which step it is for: FROM (a IF …) TO (b IF …)")
        }
        (Clause::OccursAt(..), Interval::Spans(..)) => {
            ("OCCURS AT", "leave it out: a span occurs at its end")
        }
        _ => return Ok(()),
    };
    let what = if is_alert { "an alert" } else { "this interval" };
    Err(Fault::new("bad_clause", span, format!("{what} cannot have {keyword}")).hint(hint))
}
