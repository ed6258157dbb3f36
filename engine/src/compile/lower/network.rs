//! Checks the relations of `INTERVALS`, and works out how its queues are pruned.

use crate::compile::draft::TrackDraft;
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::Network;
use crate::relation::{Relations, is_consistent};
use crate::syntax::ast::Operand;
use crate::syntax::join;

/// A relation between two tracks, by their places.
type Stated = (usize, Relations, usize);

pub(super) fn of(
    pairs: &[(Operand, Relations, Operand)],
    operands: &[&Operand],
    tracks: &[TrackDraft<'_>],
    within: Option<i64>,
    span: Span,
) -> Fallible<Network> {
    let count = tracks.len();
    let place = |operand| operands.iter().position(|known| is_same(known, operand)).unwrap_or(0);
    let stated: Vec<Stated> = pairs.iter().map(|(a, set, b)| (place(a), *set, place(b))).collect();
    let written =
        |(a, set, b): Stated| format!("{} {set} {}", tracks[a].track.name, tracks[b].track.name);
    let wanted = square(&stated, count);
    if !is_consistent(wanted.clone()) {
        let culprits = contradiction(stated, count);
        let hint = match culprits[..] {
            [_] => {
                "to relate two intervals of one kind, name them: x AS first precedes x AS second"
            }
            _ => "change one of these relations, or allow more for it: a {precedes, meets} b",
        };
        let message =
            format!("no intervals can satisfy {}", join(culprits.into_iter().map(written), ", "));
        return Err(Fault::new("unsatisfiable", span, message).hint(hint));
    }
    let touches = |track: usize| tracks[track].track.may_touch();
    let mut all: Vec<(usize, usize)> = Vec::new();
    let free = (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b)));
    for (a, b) in stated.iter().map(|(a, _, b)| (*a, *b)).chain(free) {
        all.extend((a != b && !all.contains(&(a, b)) && !all.contains(&(b, a))).then_some((a, b)));
    }
    let concave =
        all.iter().copied().find(|(a, b)| !wanted[*a][*b].is_convex(touches(*a), touches(*b)));
    if let (Some((a, b)), None) = (concave, within) {
        let why =
            if wanted[a][b].is_convex(false, false) { " where intervals may touch" } else { "" };
        let message = format!(
            "{} is not convex{why}: two intervals that fail it may each still pair with a later \
             one, so neither could ever be dropped",
            written((a, wanted[a][b], b))
        );
        return Err(Fault::new("needs_within", span, message)
            .hint("add WITHIN 1 hour to bound the search, or write one rule for each relation"));
    }
    let dooming = wanted.iter().map(|row| (0..count).map(|b| row[b].dooming(touches(b))).collect());
    let may_overlap = within.is_some() && tracks.iter().any(|draft| draft.track.is_of_spans());
    let needs_search = concave.is_some() || may_overlap;
    Ok(Network { dooming: dooming.collect(), wanted, pairs: all, needs_search })
}

fn square(stated: &[Stated], count: usize) -> Vec<Vec<Relations>> {
    let free = |a, b| if a == b { Relations::EQUALS } else { Relations::ALL };
    let mut sets: Vec<Vec<_>> =
        (0..count).map(|a| (0..count).map(|b| free(a, b)).collect()).collect();
    for &(a, set, b) in stated {
        sets[a][b] = sets[a][b] & set;
        sets[b][a] = sets[a][b].inverse();
    }
    sets
}

/// Leaves out each relation that the contradiction does not need.
fn contradiction(mut stated: Vec<Stated>, count: usize) -> Vec<Stated> {
    for at in (0..stated.len()).rev() {
        let relation = stated.remove(at);
        if is_consistent(square(&stated, count)) {
            stated.insert(at, relation);
        }
    }
    stated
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
