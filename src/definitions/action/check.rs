//! What is asked of an action beyond its own text: of the guard, and of the database.

use serde_json::{Map, Value};

use super::{Action, Kind, Sql};
use crate::definitions::{Error, Registry};
use crate::postgres::{self, Purpose};
use crate::store::{is_transient, reason};

impl Registry {
    /// Reads what was sent, and refuses an address or a statement that could never work. A query
    /// may use terms that come with it, so it is compiled with the rest of its change set.
    pub(in crate::definitions) async fn check_action(
        &self,
        members: Map<String, Value>,
        before: Option<&Action>,
    ) -> Result<Action, Error> {
        let mut action = Action::from_request(members, before).map_err(Error::Invalid)?;
        match &mut action.kind {
            Kind::Webhook(webhook) => webhook.check_address(&self.guard).map_err(Error::Invalid)?,
            Kind::Sql(sql) => self.check_statement(sql).await?,
            Kind::Query(_) | Kind::Email(_) | Kind::Nats(_) => {}
        }
        Ok(action)
    }

    async fn check_statement(&self, sql: &mut Sql) -> Result<(), Error> {
        let pool = match sql.elsewhere() {
            Some(source) => {
                self.sources.writable(source).await.map(|(pool, _)| pool).map_err(|error| {
                    match error {
                        postgres::Error::Refused(why) => Error::Invalid(format!("source: {why}")),
                        other => Error::Unavailable(format!("source: {other}")),
                    }
                })?
            }
            None => self.pool.clone(),
        };
        let checked = sql.check(&mut *pool.for_purpose(Purpose::Store).acquire().await?).await;
        checked.map_err(|error| match is_transient(&error) {
            true => error.into(),
            false => Error::Invalid(format!("sql: {}", reason(&error))),
        })
    }
}
