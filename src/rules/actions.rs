//! Checks a rule's calls against the actions as they are stored.

use sqlx::PgConnection;
use watchword_engine::compile::Compiled;

use super::{Error, capture, warning};
use crate::action::{Action, cycle};
use crate::store::actions;

/// Refuses a wrong number of arguments, and warns of a cycle. Call it once the rule's uses are
/// recorded, which keeps the actions as they are.
pub async fn check(tx: &mut PgConnection, compiled: &mut Compiled) -> Result<(), Error> {
    for (name, given) in compiled.plan.actions() {
        let Some(stored) = actions::get(&mut *tx, name).await? else {
            return Err(Error::Invalid(format!("the action {name:?} has just been deleted")));
        };
        let wanted = Action::from_stored(&stored.definition).and_then(|action| action.arguments());
        if let Some(wanted) = wanted.filter(|wanted| *wanted != given) {
            let message = format!(
                "the number of arguments for the action {name} must be {wanted}, not {given}"
            );
            let hint = "give one for each of its parameters $1, $2 and so on";
            return Err(Error::Refused(vec![warning("argument_count", message, hint)]));
        }
    }
    let starts = Vec::from_iter(compiled.plan.actions().map(|(name, _)| name));
    let cycle = cycle::find(tx, &starts, &capture::needs(&compiled.plan)).await?;
    compiled.warnings.extend(cycle);
    Ok(())
}
