//! Checks a rule's calls against the actions as they are stored.

use sqlx::PgConnection;
use watchword_engine::compile::Compiled;

use super::Error;
use crate::store::actions;

/// Call it once the rule's uses are recorded, which keeps the actions from being deleted.
pub async fn check(tx: &mut PgConnection, compiled: &mut Compiled) -> Result<(), Error> {
    for (name, _) in compiled.plan.actions() {
        if actions::get(&mut *tx, name).await?.is_none() {
            return Err(Error::Invalid(format!("the action {name:?} has just been deleted")));
        }
    }
    Ok(())
}
