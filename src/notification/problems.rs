//! Shows on each rule what is wrong with the capture of its tables.

use std::collections::BTreeMap;

use sqlx::PgPool;
use watchword_engine::sources::HOME;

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
    let source = |why: &str| Some(why.strip_prefix(IN_SOURCE)?.split_once(':')?.0.to_owned());
    let others = known.extract_if(.., |_, why| source(why).as_deref().unwrap_or(HOME) != name);
    others.for_each(|(rule, _)| drop(problems.remove(&rule)));
    for rule in known.keys().chain(problems.keys()) {
        let problem = problems.get(rule).map(String::as_str);
        if known.get(rule).map(String::as_str) != problem {
            progress::set_capture_problem(pool, *rule, problem).await?;
        }
    }
    Ok(())
}
