//! The one loop that takes changes from sources to a commit: read, judge, commit, acknowledge.
//!
//! It runs a shard's rules and a backtest alike. Each is a [`Job`].

mod lane;
mod merge;
mod writer;

use std::time::{Duration, Instant};

use tokio::task::JoinError;

pub use merge::{Merge, Progress, Turn};

use self::writer::Writer;
use crate::postgres::Error;
use crate::source::{Demand, Position};

/// A turn of so many is likely to be followed by more.
const MANY_ITEMS: usize = 64;

/// What is done with the changes.
pub trait Job {
    type Error: From<Error> + From<JoinError> + Send + 'static;

    fn demand(&self) -> Demand;

    /// How long one source that is silent may hold up the others.
    fn max_wait(&self) -> Duration {
        Duration::MAX
    }

    /// About how many items the next turn should have at most.
    fn most_items(&self) -> usize {
        usize::MAX
    }

    /// About how long a commit takes, however little has been judged.
    fn commit_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Nothing is read before this.
    fn rests_until(&self) -> Option<Instant> {
        None
    }

    /// Returns when the demand has changed by itself. It must be safe to cancel.
    async fn demand_changed(&mut self) {
        std::future::pending().await
    }

    /// Takes up what has been changed from outside. If there was any, what has been read since the
    /// last turn is read again. The snapshot may have told the count of such `changes`.
    async fn refresh(&mut self, _changes: Option<i64>) -> Result<bool, Self::Error> {
        Ok(false)
    }

    /// Gives whether a commit is to follow, which `pace` decides.
    async fn judge(&mut self, turn: Turn, pace: Pace) -> Result<bool, Self::Error>;

    /// The writing of all that has been judged, unless that can wait.
    fn commit(
        &mut self,
        progress: Progress,
    ) -> Result<Option<impl Future<Output = Result<(), Self::Error>> + Send + use<Self>>, Self::Error>;

    fn wants_to_regroup(&self) -> bool {
        false
    }

    /// Hands work to other jobs or takes some on, once all that it has judged is committed.
    async fn regroup(&mut self) -> Result<Reread, Self::Error> {
        Ok(Reread::Nothing)
    }

    fn is_done(&self) -> bool {
        false
    }
}

/// What has to be read anew.
pub enum Reread {
    Nothing,
    /// All that has not been judged.
    Rest,
    /// The same, by way of a position in the job's only source.
    From(Box<Position>),
}

/// Whether a turn ends in a commit.
pub struct Pace {
    can_commit: bool,
    is_due: bool,
    /// Whether a commit would start at once, as the last has been written.
    pub is_idle: bool,
}

impl Pace {
    /// A job that `is_full` does not wait for its time, as it would hold too much memory.
    pub fn commits(&self, is_full: bool) -> bool {
        self.can_commit && (self.is_due || is_full)
    }
}

/// Runs until the job is done, or has changed where its sources cannot go back to. After that or an
/// error, what is in memory is of no more use.
pub async fn run<J: Job + 'static>(mut merge: Merge, job: &mut J) -> Result<(), J::Error> {
    let mut writer = Writer::default();
    let ran = turns(&mut merge, job, &mut writer).await;
    // Also after a failure, so that what is loaded next is not overtaken.
    writer.finish().await.and(ran)
}

async fn turns<J: Job + 'static>(
    merge: &mut Merge,
    job: &mut J,
    writer: &mut Writer<J::Error>,
) -> Result<(), J::Error> {
    while !job.is_done() {
        let (demand, rests_until) = (job.demand(), job.rests_until());
        let read = async {
            if let Some(until) = rests_until {
                tokio::time::sleep_until(until.into()).await;
            }
            merge.read(&demand).await
        };
        let is_new_snapshot = tokio::select! {
            biased;
            read = read => read?,
            () = job.demand_changed() => continue,
        };
        // After the snapshot: a rule is committed before the statements that it must see start, so
        // a batch that holds one of those is never used without the rule.
        if is_new_snapshot && job.refresh(merge.changes()).await? {
            if merge.rewind() {
                continue;
            }
            return Ok(());
        }
        let turn = merge.take(job.max_wait(), job.most_items());
        // Within a backlog three things go on at once: the next read, this turn, the last commit.
        let is_backlog = turn.flooded.is_empty() && merge.read_ahead(&demand);
        // A backlog of few items has large ones, whose memory is better given back at once.
        if turn.items.len() >= MANY_ITEMS {
            crate::memory::note_load();
        }
        let (progress, is_due) =
            (merge.progress(), writer.is_due(is_backlog, job.commit_time()).await?);
        let pace = Pace { can_commit: progress.is_some(), is_due, is_idle: writer.is_idle() };
        let commits = job.judge(turn, pace).await?;
        if !is_backlog {
            writer.end_backlog().await?;
        }
        if commits
            && let Some(progress) = progress
            && let Some(write) = job.commit(progress)?
        {
            writer.finish().await?;
            merge.ack();
            merge.committing();
            if is_backlog {
                writer.start(write);
            } else {
                write.await?;
                merge.ack();
            }
        }
        if commits && job.wants_to_regroup() {
            writer.finish().await?;
            let can_go_on = match job.regroup().await? {
                Reread::Nothing => true,
                Reread::Rest => merge.rewind(),
                Reread::From(position) => merge.rewind_to(*position),
            };
            if !can_go_on {
                return Ok(());
            }
        }
    }
    Ok(())
}
