//! What a rule's words stood for in one firing.

use watchword_engine::compile::Relaxed;
use watchword_engine::detect::{Applied, Detail};

use crate::store::firings::{Expected, Term};

/// The terms of the steps that took part, each once. One `FOR ITS` group has the bounds that applied.
pub(super) fn of(terms: &[Relaxed], steps: &[usize], applied: Vec<Applied>) -> Vec<Term> {
    let mut all = Vec::new();
    for relaxed in terms.iter().filter(|term| term.step.is_none_or(|step| steps.contains(&step))) {
        let Relaxed { term, tah, tah_version, exact, share, .. } = relaxed.clone();
        let (tah, tah_version) = (Some(tah), Some(tah_version));
        let term = Term { term, tah, tah_version, exact, share, ..Term::default() };
        let of_groups = applied.iter().filter_map(|it| match &it.detail {
            Detail::Group(group) if it.text == term.exact => {
                Some(Term { exact: it.exact.clone(), group: group.clone(), ..term.clone() })
            }
            _ => None,
        });
        let of_groups = Vec::from_iter(of_groups);
        for term in if of_groups.is_empty() { vec![term] } else { of_groups } {
            all.extend(Some(term).filter(|term| !all.contains(term)));
        }
    }
    for Applied { exact, detail, .. } in applied {
        if let Detail::Unusual { term, expected: [min, max], reason } = detail {
            let (expected, reason) = (Some(Expected { min, max }), Some(reason));
            all.push(Term { term, exact, expected, reason, ..Term::default() });
        }
    }
    all
}
