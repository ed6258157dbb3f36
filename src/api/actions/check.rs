//! What is asked of an action beyond its own text: of the database, and of those that call it.

use sqlx::PgConnection;

use super::definition;
use crate::api::AppState;
use crate::api::problem::Problem;
use crate::catalog::hierarchy::query;
use crate::definitions::action::{Action, Kind};
use crate::store::actions::{self, KIND};
use crate::store::rules::{self, StoredRule};
use crate::store::uses::{self, User};
use crate::store::{is_transient, reason, sources};

const FIT: &str = "must take one argument and be no query";

/// Refuses an address, a statement or a query that could never work.
pub async fn settings(
    state: &AppState,
    tx: &mut PgConnection,
    action: &mut Action,
) -> Result<(), Problem> {
    match &mut action.kind {
        Kind::Webhook(webhook) => webhook.check_address(&state.guard).map_err(Problem::invalid),
        Kind::Sql(sql) => {
            let checked = match sql.elsewhere() {
                Some(name) => {
                    let pool = state
                        .sources
                        .writable(name)
                        .await
                        .map_err(|error| Problem::from(error).about("source"))?;
                    let checked = sql.check(&mut *pool.acquire().await?).await;
                    // Cycles are looked for among the home database's tables.
                    sql.writes.clear();
                    checked
                }
                None => sql.check(tx).await,
            };
            checked.map_err(|error| match is_transient(&error) {
                true => Problem::from(error),
                false => Problem::invalid(format!("sql: {}", reason(&error))),
            })
        }
        Kind::Query(action) => Ok(query::check(&state.pool, &state.sources, &action.query).await?),
        Kind::Email(_) | Kind::Nats(_) => Ok(()),
    }
}

/// Keeps every query's `then` an action that exists and takes rows, from either end.
pub async fn hand_over(
    tx: &mut PgConnection,
    name: &str,
    action: &Action,
    users: &[User],
) -> Result<(), Problem> {
    if let Some(query) = users.iter().find(|user| user.kind == KIND && !action.takes_rows()) {
        return Err(Problem::conflict(format!(
            "the action {:?} hands it rows, so it {FIT}",
            query.name
        )));
    }
    let source = if let Kind::Sql(sql) = &action.kind { sql.elsewhere() } else { None };
    let used = action.then().map(|then| (KIND, then)).or(source.map(|own| (sources::KIND, own)));
    uses::replace(tx, KIND, name, used.as_slice()).await?;
    let Some(then) = action.then() else { return Ok(()) };
    let next = actions::get(tx, then).await?.as_ref().map(definition).transpose()?;
    takes_rows(then, if then == name { Some(action) } else { next.as_ref() })
}

/// Refuses what a query's `then` names, unless it can be handed rows.
pub fn takes_rows(then: &str, next: Option<&Action>) -> Result<(), Problem> {
    match next {
        Some(next) if next.takes_rows() => Ok(()),
        Some(_) => Err(Problem::invalid(format!("then: the action {then:?} {FIT}"))),
        None => Err(Problem::invalid(format!("then: there is no action {then:?}; put that first"))),
    }
}

/// The rules among an action's users, if its kind cares how it is called.
pub async fn callers(
    tx: &mut PgConnection,
    action: &Action,
    users: &[User],
) -> Result<Vec<StoredRule>, Problem> {
    let mut callers = Vec::new();
    for user in users.iter().filter(|user| user.kind == rules::KIND && action.arguments().is_some())
    {
        callers.extend(rules::get(&mut *tx, &user.name).await?);
    }
    Ok(callers)
}

/// Refuses a number of parameters that a rule's call does not fit.
pub async fn calls(
    state: &AppState,
    callers: &[StoredRule],
    name: &str,
    action: &Action,
) -> Result<(), Problem> {
    let Some(wanted) = action.arguments() else { return Ok(()) };
    for rule in callers {
        // A rule that is broken already does not stand in the way.
        let Ok((compiled, _)) = state.registry.check(&rule.definition.exact).await else {
            continue;
        };
        if let Some((_, given)) =
            compiled.plan.actions().find(|call| call.0 == name && call.1 != wanted)
        {
            return Err(Problem::conflict(format!(
                "the number of arguments would be {wanted}, and the rule {:?} gives {given}; \
                 repeat the request with ?force=true and then put the rule",
                rule.name
            )));
        }
    }
    Ok(())
}
