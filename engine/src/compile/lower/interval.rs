//! Finds the steps of the events that intervals give rise to.

use super::network::is_same;
use crate::compile::Compiler;
use crate::compile::draft::{Inherited, IntervalDraft, RowOf, Tree};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{Form, Source, Steps};
use crate::syntax::ast::{OfIntervals, Operand};

impl<'a> Compiler<'a> {
    pub(super) fn interval_event(
        &mut self,
        event: &'a OfIntervals,
        span: Span,
        inherited: &Inherited<'a>,
    ) -> Fallible<Tree<'a>> {
        let operands = operands(event)?;
        let has_ended = matches!(event, OfIntervals::End(_) | OfIntervals::Related(_));
        let mut inherited = inherited.clone();
        inherited.vocabulary.is_for_one_event &= operands.len() == 1;
        let tracks = operands.iter().map(|operand| self.track(operand, has_ended, &inherited));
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
                let network =
                    super::network::of(pairs, &operands, &tracks, inherited.within, span)?;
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
        let operands = IntervalDraft { form, tracks, same, within: inherited.within };
        let keys = operands.inputs().iter().filter_map(|step| self.steps[step].per);
        (draft.per, draft.operands) = (keys.max_by_key(|key| key.len()), Some(operands));
        self.add(draft)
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
