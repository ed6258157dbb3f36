//! Compiles one use of a `DEFINE INTERVAL`.

use std::sync::LazyLock;

use super::coerce::Operand as Value;
use super::draft::{Branch, Role, RowOf, Tree, WrittenCondition};
use super::lower::Inherited;
use super::{Compiler, follow_on};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{self, Edge, Order, Origin, Side, Source, StepId, Steps, Track, Typed};
use crate::row::{Column, Layout, Table, Type};
use crate::syntax::ast::{self, Clause, Interval, Name, Operand};
use crate::syntax::expr::{Expr, ExprKind};

/// What an interval has beside its rows, in the order of [`EDGES`].
pub(super) static OF_INTERVAL: LazyLock<Table> = LazyLock::new(|| {
    let all =
        [("start", Type::Timestamptz), ("end", Type::Timestamptz), ("duration", Type::Interval)];
    let columns = all.map(|(name, kind)| {
        let sql_type = kind.name().unwrap_or_default().into();
        Column { name: name.into(), kind, sql_type, collation: None }
    });
    let layout = Layout { columns: columns.into() };
    Table { schema: String::new(), name: "interval".into(), layout, ..Table::default() }
});
pub(super) const EDGES: [Edge; 3] = [Edge::Start, Edge::End, Edge::Duration];

pub(super) struct TrackDraft<'a> {
    /// Its conditions and times are placeholders until it is bound.
    pub track: Track,
    /// The step whose row is the interval's.
    pub subject: StepId,
    pub readable: Steps,
    interval: &'a Interval,
    around: Inherited<'a>,
}

impl<'a> Compiler<'a> {
    /// `has_ended` says whether the event that uses it can read what closed it.
    pub(super) fn track(
        &mut self,
        operand: &'a Operand,
        has_ended: bool,
        outer: &Inherited<'a>,
    ) -> Fallible<TrackDraft<'a>> {
        let Operand { is_negated, call: ast::Call { name, .. }, alias } = operand;
        let event = self.defined(name)?;
        let (Some(interval), Some(body)) = (event.interval(), event.step()) else {
            let message = format!("{name} is an event, and an interval is needed here");
            return Err(Fault::new("not_an_interval", name.span, message).hint(
                "define one: DEFINE INTERVAL x AS table WHILE condition PER key, or AS FROM a TO b",
            ));
        };
        event
            .clauses
            .iter()
            .try_for_each(|(clause, span)| check_clause(interval, clause, *span))?;
        let mut around = self.around(event, outer)?;
        (around.statement, around.within) = (false, None);
        let first = self.steps.len();
        let (origin, mut opening, mut closing) = self.origin(interval, body, &around)?;
        if let (true, Origin::Between { .. }) = (*is_negated, &origin) {
            (opening, closing) = (closing, opening);
        }
        for (clause, _) in &event.clauses {
            if let Clause::If(expr) = clause {
                self.steps[opening]
                    .conditions
                    .push(WrittenCondition { expr, vocabulary: around.vocabulary.clone() });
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
            None => format!("{}{}", if *is_negated { "NOT " } else { "" }, name.text),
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
        let (definition, is_negated) = (name.text.clone(), *is_negated);
        let track = Track {
            name: shown,
            definition,
            is_negated,
            is_keyed: false,
            step,
            origin,
            same: None,
        };
        Ok(TrackDraft { track, subject, readable, interval, around })
    }

    /// Also gives the steps that open and close its intervals.
    fn origin(
        &mut self,
        interval: &'a Interval,
        body: &'a ast::Step,
        around: &Inherited<'a>,
    ) -> Fallible<(Origin, StepId, StepId)> {
        if let Interval::Between(from, to) = interval {
            let (opens, closes) = (self.edge(from, around)?, self.edge(to, around)?);
            return Ok((Origin::Between { opens, closes }, opens, closes));
        }
        let (mut draft, rows) = (self.simple(&body.primary, body.span, around), self.steps.len());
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
        if around.per.is_none() {
            let hint = "add PER column for an interval of each value, or PER () for one of the whole table";
            self.faults.push(Fault::new("needs_key", body.span, "WHILE needs a key").hint(hint));
        }
        let row = draft.row;
        self.add(draft)?;
        let closing = self.part_of_interval("closing", row, body.span)?;
        Ok((Origin::While { rows, closing, holds: Vec::new() }, rows, closing))
    }

    /// Only a matcher counts occurrences, so a step with `{…}` gets one.
    fn edge(&mut self, step: &'a ast::Step, around: &Inherited<'a>) -> Fallible<StepId> {
        let lone = self.lone(step, around)?;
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

    pub(super) fn bind_track(
        &mut self,
        draft: &mut TrackDraft<'a>,
        same: Option<&Name>,
    ) -> Fallible<()> {
        let TrackDraft { track, subject, interval, around, .. } = draft;
        // In its own clauses, `x.duration` is a column like any other.
        let role = std::mem::replace(&mut self.steps[*subject].role, Role::None);
        let bound = self.bind_origin(&mut track.origin, interval, around);
        self.steps[*subject].role = role;
        track.is_keyed = track.inputs().iter().any(|step| !self.steps[step].step.key.is_empty());
        if let Some(name) = same.filter(|_| !track.is_negated) {
            track.same = Some(self.column_of(*subject, Side::Latest, name, name.span)?.typed());
        }
        bound
    }

    fn bind_origin(
        &mut self,
        origin: &mut Origin,
        interval: &'a Interval,
        around: &Inherited<'a>,
    ) -> Fallible<()> {
        match (origin, interval) {
            (Origin::Between { opens, closes }, _) => {
                self.bind_step(*opens, Steps::NONE);
                self.bind_step(*closes, self.steps[*opens].covers);
                let [from, to] = [*opens, *closes].map(|step| &self.steps[step]);
                if from.step.key.is_empty() && !to.step.key.is_empty() {
                    let message = "this interval ends for one key, but what opens it has none";
                    return Err(Fault::new("key_mismatch", from.span, message)
                        .hint("give both steps a PER, or neither"));
                }
            }
            (Origin::While { rows, holds, .. }, Interval::While(_, expr)) => {
                self.bind_step(*rows, Steps::NONE);
                let written = WrittenCondition { expr, vocabulary: around.vocabulary.clone() };
                let parts = self.conditions(&written, self.scope_of(*rows, Steps::NONE));
                *holds = parts.into_iter().map(|(condition, ..)| condition).collect();
            }
            (Origin::Spans { rows, start, end }, Interval::Spans(_, first, last)) => {
                let ends = match last {
                    Some(last) => self
                        .moment(first, *rows, "SPANS")
                        .and_then(|start| Ok([start, self.moment(last, *rows, "SPANS")?])),
                    None => self.range(first, *rows),
                };
                let written = self.steps[*rows].occurs_at.take();
                self.bind_step(*rows, Steps::NONE);
                self.steps[*rows].occurs_at = written;
                [*start, *end] = ends?;
                self.steps[*rows].step.occurs_at =
                    (self.options.order == Order::Occurrence).then(|| end.clone());
            }
            _ => return Err(follow_on()),
        }
        Ok(())
    }

    fn range(&mut self, expr: &Expr, step: StepId) -> Fallible<[plan::Expr; 2]> {
        let fault = || {
            Fault::new("type", expr.span, format!("{expr} is no column of a range of times")).hint(
                "give a tstzrange, tsrange or daterange column, or write SPANS began TO ended",
            )
        };
        let ExprKind::Column(names) = &expr.kind else { return Err(fault()) };
        let column = self.resolve(names, self.scope_of(step, Steps::NONE))?;
        let kind = match column.column().sql_type.rsplit('.').next() {
            Some("tstzrange") => Type::Timestamptz,
            Some("tsrange") => Type::Timestamp,
            Some("daterange") => Type::Date,
            _ => return Err(fault()),
        };
        let bound = |is_upper| {
            let range = Box::new(column.typed().expr);
            let expr = plan::Expr::Bound { range, is_upper, kind: kind.clone() };
            let typed = Value::Typed(Typed { expr, kind: kind.clone() });
            typed.cast(&Type::Timestamptz, self.options.zone).map_err(|_| fault())
        };
        Ok([bound(false)?, bound(true)?])
    }
}

fn check_clause(interval: &Interval, clause: &Clause, span: Span) -> Fallible<()> {
    let (keyword, hint) = match (clause, interval) {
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
    Err(Fault::new("bad_clause", span, format!("this interval cannot have {keyword}")).hint(hint))
}
