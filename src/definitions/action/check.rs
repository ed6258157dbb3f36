//! What is asked of an action beyond its own text: of the guard, and of the database.

use serde_json::{Map, Value};

use super::webhook::parse_url;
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
        if let Some(url) = action.kind.http_url() {
            url.validate("url", |text| self.guard.check(&parse_url(text)?))
                .map_err(Error::Invalid)?;
        }
        if let Kind::Sql(sql) = &mut action.kind {
            self.check_statement(sql).await?;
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
