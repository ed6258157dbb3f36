//! Spares the checks of many tables while the catalog says the same of them.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Error;
use crate::postgres::Lease;
use crate::task::lock;

/// For fewer tables, a stamp costs about as much as a check.
const FEWEST: usize = 8;
/// A stamp leaves out a few rights, such as those on sequences.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// It differs after any change to some tables' definitions.
#[derive(PartialEq)]
pub(super) struct Stamp(String);

impl Stamp {
    /// Of each `(schema, name)`, if that is worth it. Take it before the check that it is to stand for.
    pub async fn of(lease: &Lease, names: &[(Option<&str>, &str)]) -> Result<Option<Stamp>, Error> {
        if names.len() < FEWEST {
            return Ok(None);
        }
        let (schemas, tables): (Vec<_>, Vec<_>) = names.iter().copied().unzip();
        let row = lease.query_one(include_str!("sql/stamp.sql"), &[&schemas, &tables]).await?;
        Ok(Some(Stamp(row.get(0))))
    }
}

/// The answers of the latest checks, by what was asked.
pub(super) struct Checked<Question, Answer>(Mutex<Vec<(Question, Stamp, Instant, Answer)>>);

impl<Question, Answer> Default for Checked<Question, Answer> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Question: PartialEq, Answer: Clone> Checked<Question, Answer> {
    pub fn get(&self, question: &Question, stamp: Option<&Stamp>) -> Option<Answer> {
        let mut all = lock(&self.0);
        all.retain(|(_, _, at, _)| at.elapsed() < TRUSTED_FOR);
        let found = all.iter().find(|(asked, then, ..)| asked == question && Some(then) == stamp);
        found.map(|(.., answer)| answer.clone())
    }

    pub fn keep(&self, question: Question, stamp: Stamp, answer: Answer) {
        let mut all = lock(&self.0);
        all.retain(|(asked, ..)| *asked != question);
        all.push((question, stamp, Instant::now(), answer));
    }
}
