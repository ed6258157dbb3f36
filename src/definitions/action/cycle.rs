//! Finds the cycles of rules and SQL actions that can be seen before anything runs.

use std::collections::{HashSet, VecDeque};

use sqlx::PgConnection;
use watchword_engine::Diagnostic;

use super::sql::Write;
use super::{Action, Kind, Staged};
use crate::catalog::warning;
use crate::store::actions;
use crate::store::rules::Watched;

/// A warning, if running one of `starts` may lead to a write that is among `watches`. It names the
/// shortest way there.
pub async fn find(
    tx: &mut PgConnection,
    staged: &Staged,
    starts: &[&str],
    watches: &[Watched],
) -> sqlx::Result<Option<Diagnostic>> {
    let mut seen = HashSet::new();
    let mut queue =
        VecDeque::from_iter(starts.iter().map(|name| (name.to_string(), format!("action {name}"))));
    let mut followed = HashSet::new();
    while let Some((name, path)) = queue.pop_front() {
        if !seen.insert(name.clone()) {
            continue;
        }
        let action = Action::find(tx, staged, &name).await?;
        if let Some(then) = action.as_ref().and_then(Action::then) {
            queue.push_back((then.to_owned(), format!("{path}, action {then}")));
        }
        let Some(Action { kind: Kind::Sql(sql), .. }) = action else { continue };
        // Cycles are looked for among the home database's tables.
        for write in sql.writes.iter().filter(|_| sql.elsewhere().is_none()) {
            let path = format!("{path}, {} on {}.{}", write.op, write.schema, write.table);
            if watches.iter().any(|watched| sees(watched, write)) {
                let message = format!("this may set itself off, in a cycle through {path}");
                let hint = "make sure that a condition ends it; if none does, max_depth stops it";
                return Ok(Some(warning("cycle", message, hint)));
            }
            if followed.insert(write.clone()) {
                for (rule, action) in
                    actions::set_off_by(&mut *tx, &write.schema, &write.table, &write.op).await?
                {
                    let path = format!("{path}, rule {rule}, action {action}");
                    queue.push_back((action, path));
                }
            }
        }
    }
    Ok(None)
}

fn sees(watched: &Watched, write: &Write) -> bool {
    watched.source == watchword_engine::sources::HOME
        && (&watched.schema, &watched.table) == (&write.schema, &write.table)
        && watched.ops.iter().chain(&watched.statements).any(|op| op.name() == write.op)
}
