//! A rule whose query gets no answer goes back to its last commit and asks again. Meanwhile it says why.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::{Error, Shard};
use crate::postgres;
use crate::source::{Patience, SILENCE};
use crate::store::shards::{self, Advance, Class};
use crate::store::{progress, within};
use crate::trigger::commit::Commit;

const PAUSE: Duration = Duration::from_secs(1);
/// One deadlock or cancelled query is not worth a word, unless another came within this time.
const RECENT: Duration = Duration::from_secs(60);

/// What a shard remembers of its waits when it is loaded again.
#[derive(Default)]
pub(super) struct Waiting {
    pub patience: Patience,
    last: Option<Instant>,
}

impl Waiting {
    /// Returns when it is time to ask again.
    pub async fn wait(&mut self, mut shard: Shard, error: Error) -> Result<(), Error> {
        self.patience = shard.work.evaluator.patience.take().unwrap_or_default();
        let is_again = self.last.replace(Instant::now()).is_some_and(|at| at.elapsed() < RECENT);
        let (is_broken, why) = (self.patience.is_refused, error.to_string());
        if is_again || is_broken || self.patience.has_been_slow() {
            shard.report_wait(&why, is_broken).await?;
            shard.pulse.set(Err((why, false)));
            drop(shard);
            sleep(PAUSE).await;
        }
        self.patience.is_refused = false;
        Ok(())
    }
}

impl Shard {
    /// Whether an error says nothing of Watchword or of the rows. Only a rule that is alone waits.
    pub(super) fn waits_after(&self, error: &Error) -> bool {
        match error {
            _ if self.costs.class != Class::Alone => false,
            Error::Source(error) => matches!(error, postgres::Error::Busy(_)) || error.is_timeout(),
            other => matches!(other, Error::Interrupted(_)),
        }
    }

    /// Shows the wait on the rule, and answers those who would wait with it.
    async fn report_wait(&mut self, why: &str, is_broken: bool) -> Result<(), Error> {
        let pool = &self.context.pool;
        let mut advance = Advance {
            moved: Vec::new(),
            run: None,
            judged_until: 0,
            barrier: self.barriers.answer(Some(Instant::now())).1.unwrap_or(0),
            unreachable: Default::default(),
        };
        for (id, rule) in &self.rules {
            let Some(name) = rule.versions().next().map(|it| &it.revision.name) else { continue };
            let message = format!("the rule {name:?} keeps its rows and waits: {why}");
            advance.unreachable.insert(format!("{}{name}", shards::WAITING), message);
            if is_broken {
                within(SILENCE, progress::set_problem(pool, *id, why)).await?;
            }
        }
        Commit::default()
            .write(&self.context, (self.lease, &self.pulse), self.changes, advance)
            .await
    }
}
