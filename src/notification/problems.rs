//! Shows on each rule what is wrong with the capture of its tables.

use std::collections::BTreeMap;

use watchword_engine::sources::HOME;

use crate::postgres::PgPool;
use crate::source::database::Finding;
use crate::store::{progress, rules};

const IN_SOURCE: &str = "in the source ";

/// It writes one rule at a time and outside any edit, as [`crate::source::capture::report_gaps`] does.
pub(super) async fn report(pool: &PgPool, name: &str, findings: &[Finding]) -> sqlx::Result<()> {
    let mut problems = BTreeMap::new();
    for finding in findings {
        let Finding::Problem(table, why) = finding else { continue };
        let watching = rules::watching(pool, name, Some((&table.schema, &table.name))).await?;
        let why = if name == HOME { why.clone() } else { format!("{IN_SOURCE}{name}: {why}") };
        problems.extend(watching.into_iter().map(|rule| (rule, why.clone())));
    }
    let mut known: BTreeMap<_, _> = progress::capture_problems(pool).await?.into_iter().collect();
    // A rule shows one problem, and only the source that has it takes it back.
    let others = known.extract_if(.., |_, why| source_of(why) != name);
    others.for_each(|(rule, _)| drop(problems.remove(&rule)));
    for rule in known.keys().chain(problems.keys()) {
        let problem = problems.get(rule).map(String::as_str);
        if known.get(rule).map(String::as_str) != problem {
            progress::set_capture_problem(pool, *rule, problem).await?;
        }
    }
    Ok(())
}

/// The source that a rule's capture problem is in.
pub fn source_of(problem: &str) -> &str {
    let named = problem.strip_prefix(IN_SOURCE).and_then(|rest| rest.split_once(':'));
    named.map_or(HOME, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_problem_belongs_to_the_source_that_it_names() {
        assert_eq!(super::source_of("in the source east: capture is switched off"), "east");
        assert_eq!(super::source_of("capture is switched off; run: SELECT 1"), "default");
    }
}
