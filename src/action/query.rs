//! Query actions: a cooperative query whose rows go to another action.

use std::time::Instant;

use serde_json::Value;
use watchword_engine::row::parse_json;

use super::connections::{self, Connections};
use super::failure::{Failure, taken, unreadable, within};
use super::message::Message;
use crate::catalog;
use crate::catalog::hierarchy::query::{self, Query};
use crate::definitions::action::QueryAction;
use crate::failpoint::failpoint;
use crate::period::Period;
use crate::store::deliveries::{self, Call};
use crate::store::queue::{self, Claim, Outcome};
use crate::store::reason;

impl QueryAction {
    pub(super) async fn run(
        &self,
        connections: &Connections,
        claim: &Claim,
        message: &Message,
        limit: Period,
    ) -> Result<(), Failure> {
        let query = self.with_arguments(message.only_args()?)?;
        let _turn = connections.turn(&claim.lease.action).await;
        let started = Instant::now();
        let answer = query::run(&connections.pool, &connections.sources, &query);
        let answer = within(limit, answer).await?.map_err(|error| match error {
            catalog::Error::Source(error) => Failure::from(error),
            other => other.to_string().into(),
        })?;
        let rows = serde_json::to_value(answer.rows)
            .map_err(|error| format!("cannot pass the rows on: {error}"))?;
        let call = Call::new(self.then.clone(), vec![rows]);

        // One commit ends this delivery and makes the next, so the rows are handed on once.
        let hand_on = async {
            let mut tx = connections::begin(&connections.pool, limit, "").await?;
            deliveries::follow(&mut tx, &claim.id, call).await?;
            let outcome =
                Outcome::delivered(&claim.lease, started.elapsed(), message.lasting_args());
            if queue::record(&mut tx, &[outcome]).await? == 0 {
                return Ok(false);
            }
            failpoint!("query.before_commit");
            tx.commit().await?;
            failpoint!("query.after_commit");
            sqlx::Result::Ok(true)
        };
        match hand_on.await {
            Ok(true) => Ok(()),
            Ok(false) => Err(taken()),
            Err(error) => Err(format!("cannot pass the rows on: {}", reason(&error)).into()),
        }
    }

    fn with_arguments(&self, args: &str) -> Result<Query, String> {
        let args: Vec<Value> =
            parse_json(args).and_then(serde_json::from_value).map_err(unreadable)?;
        let names = self.open_parameters()?;
        let (wanted, given) = (names.len(), args.len());
        if wanted != given {
            return Err(format!("the query has {wanted} parameters, and the call gave {given}"));
        }
        let mut query = self.query.clone();
        query.args.extend(names.into_iter().zip(args));
        Ok(query)
    }
}
