//! Compiles the events that intervals give rise to.

use super::Compiler;
use super::draft::{Branch, RowOf, Tree};
use super::lower::Inherited;
use super::track::TrackDraft;
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{Form, IntervalEvent, Source, StepId, Steps};
use crate::syntax::ast::{Name, OfIntervals, Operand};

pub(super) struct IntervalDraft<'a> {
    form: Form,
    tracks: Vec<TrackDraft<'a>>,
    same: Option<&'a Name>,
    within: Option<i64>,
}

impl IntervalDraft<'_> {
    pub fn inputs(&self) -> Steps {
        self.tracks.iter().map(|draft| draft.track.inputs()).collect()
    }

    pub fn into_event(self, step: StepId) -> IntervalEvent {
        let tracks = self.tracks.into_iter().map(|draft| draft.track).collect();
        IntervalEvent { step, form: self.form, tracks, within: self.within }
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn interval_event(
        &mut self,
        event: &'a OfIntervals,
        span: Span,
        around: &Inherited<'a>,
    ) -> Fallible<Tree<'a>> {
        let operands = operands(event)?;
        let has_ended = matches!(event, OfIntervals::End(_) | OfIntervals::Related(_));
        let mut around = around.clone();
        around.vocabulary.is_for_one_event &= operands.len() == 1;
        let tracks = operands.iter().map(|operand| self.track(operand, has_ended, &around));
        let tracks = tracks.collect::<Fallible<Vec<_>>>()?;
        let (name, form) = match event {
            OfIntervals::Start(only) => (format!("START OF {only}"), Form::Start),
            OfIntervals::End(only) => (format!("END OF {only}"), Form::End),
            OfIntervals::Lasts(_, length) if length.0 == 0 => {
                return Err(Fault::new("bad_time", span, "LASTS takes more than 0 seconds")
                    .hint("for the moment that an interval opens, write START OF"));
            }
            OfIntervals::Lasts(only, length) => (format!("{only} LASTS"), Form::Lasts(length.0)),
            OfIntervals::Simultaneous(..) => ("SIMULTANEOUS".into(), Form::Simultaneous),
            OfIntervals::Related(pairs) => {
                let network = super::network::of(pairs, &operands, &tracks, around.within, span)?;
                ("INTERVALS".into(), Form::Related(network))
            }
        };
        let mut draft = self.draft(Source::Intervals, RowOf::Nothing, span);
        draft.step.name = name;
        draft.covers |= tracks.iter().map(|track| track.readable).collect::<Steps>();
        if let [only] = &tracks[..] {
            draft.subject = only.subject;
        }
        let same =
            if let OfIntervals::Simultaneous(_, same) = event { same.as_ref() } else { None };
        let operands = IntervalDraft { form, tracks, same, within: around.within };
        let keys = operands.inputs().iter().filter_map(|step| self.steps[step].per);
        (draft.per, draft.operands) = (keys.max_by_key(|key| key.len()), Some(operands));
        self.add(draft)
    }

    pub(super) fn bind_operands(&mut self, step: StepId, operands: &mut IntervalDraft<'a>) {
        for draft in &mut operands.tracks {
            let bound = self.bind_track(draft, operands.same);
            self.record(bound);
        }
        let span = self.steps[step].span;
        let parts = operands.inputs().iter().map(|step| Tree::new(Branch::Step(step), span));
        let paired = self.pair_keys(&Tree::new(Branch::And(parts.collect()), span));
        self.record(paired);
        let keys = operands.inputs().iter().map(|input| &self.steps[input].step.key);
        self.steps[step].step.key = keys.max_by_key(|key| key.len()).cloned().unwrap_or_default();
    }
}

/// The different operands, in the order of the text.
fn operands(event: &OfIntervals) -> Fallible<Vec<&Operand>> {
    let written: Vec<_> = match event {
        OfIntervals::Start(only) | OfIntervals::End(only) | OfIntervals::Lasts(only, _) => {
            vec![only]
        }
        OfIntervals::Simultaneous(operands, _) => operands.iter().collect(),
        OfIntervals::Related(pairs) => pairs.iter().flat_map(|(a, _, b)| [a, b]).collect(),
    };
    let mut found: Vec<&Operand> = Vec::new();
    for operand in written {
        if found.iter().any(|known| is_same(known, operand)) {
            continue;
        }
        if let Some(alias) = &operand.alias
            && found.iter().flat_map(|known| &known.alias).any(|known| known.text == alias.text)
        {
            return Err(Fault::new(
                "duplicate",
                alias.span,
                format!("{alias} names two intervals"),
            )
            .hint("give one of them another name"));
        }
        found.push(operand);
    }
    Ok(found)
}

pub(super) fn is_same(a: &Operand, b: &Operand) -> bool {
    let identity = |operand: &Operand| {
        (
            operand.is_negated,
            operand.call.name.text.clone(),
            operand.alias.clone().map(|alias| alias.text),
        )
    };
    identity(a) == identity(b)
}
