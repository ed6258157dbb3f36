//! The actions of an edit: checking a rule's calls against them, and storing them.

use sqlx::PgConnection;
use watchword_engine::compile::Compiled;

use super::{Error, warning};
use crate::definitions::action::{Action, Staged, cycle};
use crate::source::capture;
use crate::store::{actions, uses};

/// Refuses a wrong number of arguments, and warns of a cycle. Call it once the rule's uses are
/// recorded, which keeps the actions as they are.
pub async fn check(
    tx: &mut PgConnection,
    staged: &Staged,
    compiled: &mut Compiled,
) -> Result<(), Error> {
    for (name, given) in compiled.plan.actions() {
        let Some(action) = Action::find(tx, staged, name).await? else {
            return Err(Error::Invalid(format!("the action {name:?} has just been deleted")));
        };
        if let Some(wanted) = action.arguments().filter(|wanted| *wanted != given) {
            let message = format!(
                "the number of arguments for the action {name} must be {wanted}, not {given}"
            );
            let hint = "give one for each of its parameters $1, $2 and so on";
            return Err(Error::Refused(vec![warning("argument_count", message, hint)]));
        }
    }
    let starts = Vec::from_iter(compiled.plan.actions().map(|(name, _)| name));
    let cycle = cycle::find(tx, staged, &starts, &capture::needs(&compiled.plan)).await?;
    compiled.warnings.extend(cycle);
    Ok(())
}

/// The last step of a transaction. It holds up every firing, and a shard that waits to store one
/// holds the row that an edit of its rules locks.
pub async fn store(tx: &mut PgConnection, staged: &Staged, deleted: &[String]) -> sqlx::Result<()> {
    for (name, action) in staged {
        actions::put(
            tx,
            name,
            &crate::catalog::hierarchy::encode(action)?,
            action.handling.limits(),
        )
        .await?;
    }
    for name in deleted {
        uses::replace(tx, actions::KIND, name, &[]).await?;
        actions::delete(tx, name).await?;
    }
    Ok(())
}
