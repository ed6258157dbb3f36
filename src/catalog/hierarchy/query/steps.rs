//! The order in which a query's parts are widened.

use watchword_engine::compile::{Ladder, Rungs};
use watchword_engine::syntax::quote_name;
use watchword_tah::Category;

use super::Controls;

/// Ranking tests a row against every step, so their number is bounded.
const MOST_STEPS: usize = 100;

/// The whole condition after some steps.
pub(super) struct Stage {
    pub condition: String,
    /// The columns of the part that the last step widened, with that part before and after.
    pub change: Option<(Vec<String>, String, String)>,
}

/// The exact condition, and then the one after each step that the controls allow.
pub(super) fn stages(ladder: &Ladder, controls: &Controls) -> Vec<Stage> {
    let mut steps = Vec::new();
    for (index, part) in ladder.parts.iter().enumerate() {
        let listed = controls.relaxation_order.iter().position(|name| part.columns.contains(name));
        let (preferred, wider) = rungs(part, controls);
        let preferred = preferred.into_iter().enumerate().map(|(turn, to)| ((false, turn), to));
        let wider = wider.into_iter().enumerate().map(|(turn, to)| ((true, turn), to));
        let place = listed.unwrap_or(usize::MAX);
        steps.extend(preferred.chain(wider).map(|(turn, to)| ((place, turn), index, to)));
    }
    steps.sort_by_key(|(order, ..)| *order);
    steps.truncate(controls.relaxation_level.unwrap_or(MOST_STEPS).min(MOST_STEPS));

    let mut parts: Vec<_> = ladder.parts.iter().map(|part| part.exact.clone()).collect();
    let unacceptable = controls.unacceptable_list.iter().filter(|(_, values)| !values.is_empty());
    parts.extend(
        unacceptable.map(|(column, values)| format!("({}) IS NOT TRUE", one_of(column, values))),
    );
    let mut stages = vec![Stage { condition: parts.join(" AND "), change: None }];
    for (_, index, to) in steps {
        let from = std::mem::replace(&mut parts[index], to.clone());
        let change = Some((ladder.parts[index].columns.clone(), from, to));
        stages.push(Stage { condition: parts.join(" AND "), change });
    }
    stages
}

/// A part's steps through its preferred values, and then those through its TAH, which keep them.
fn rungs(part: &Rungs, controls: &Controls) -> (Vec<String>, Vec<String>) {
    let lists =
        part.columns.iter().filter_map(|column| controls.preference_list.get_key_value(column));
    let mut lists = lists.filter(|(_, values)| !values.is_empty() && controls.allow(&part.columns));
    let Some((column, values)) = lists.next() else { return (Vec::new(), part.wider.clone()) };
    let either =
        |condition: &String, values| format!("({condition} OR {})", one_of(column, values));
    let counts = 1..=values.len().min(MOST_STEPS);
    let preferred = counts.map(|count| either(&part.exact, &values[..count]));
    (preferred.collect(), part.wider.iter().map(|wider| either(wider, values)).collect())
}

fn one_of(column: &str, values: &[Category]) -> String {
    let texts = values.iter().map(|value| format!("'{}'", value.as_str().replace('\'', "''")));
    format!("{} IN ({})", quote_name(column), texts.collect::<Vec<_>>().join(", "))
}
