//! How the connections that a process may have to one database are shared among kinds of work.
//!
//! Each group of purposes has some places kept for it, so that no group can starve another. The
//! rest go to whoever asks first. `docs/operations.md` gives users the same table.

use std::sync::atomic::{AtomicU16, Ordering};

const USUAL: u16 = 20;
/// One place for each group that has some kept, a second for [`Group::Own`], and one to spare.
const LEAST: u16 = 8;

static MOST: AtomicU16 = AtomicU16::new(USUAL);

#[derive(clap::Args)]
#[group(id = "connections")]
pub struct Options {
    /// The most connections that this process opens to one database, 8 at least
    #[arg(long, env = "WATCHWORD_MAX_CONNECTIONS", value_name = "COUNT", default_value_t = USUAL, value_parser = clap::value_parser!(u16).range(i64::from(LEAST)..))]
    max_connections: u16,
}

impl Options {
    /// For the whole process, before it connects.
    pub fn apply(&self) {
        MOST.store(self.max_connections, Ordering::Relaxed);
    }
}

pub fn max_connections() -> usize {
    MOST.load(Ordering::Relaxed).into()
}

/// What a connection is borrowed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// One that is not given back: for the heartbeat and the leases, the doorbell, or a start.
    Own,
    /// The action agent's claims, which must not wait until its leases run out.
    Claims,
    /// At home: short statements on our tables.
    Store,
    /// Statements that end in milliseconds. Nothing slow may hold one of these.
    Quick,
    /// At home: the trigger agent's commits.
    Shards,
    /// The SQL in rules' conditions.
    Computing,
    /// At home: a change to definitions, under its lock.
    Edits,
    /// At home: the lock of another source that is being maintained.
    Upkeep,
    /// Batches of the log that are too big for one page.
    Streaming,
    /// The rows that a table holds when a rule starts.
    Scanning,
    /// Polls, cooperative queries and the generation of TAHs.
    Reading,
    /// The SQL of actions.
    Actions,
    /// Backtests.
    History,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Group {
    Own,
    Brief,
    Commits,
    Conditions,
    /// Work that may take a while, but comes to an end by itself.
    Passing,
    Actions,
    Backtests,
}

impl Purpose {
    /// The most connections.
    pub fn limit(self) -> usize {
        self.limit_of(max_connections())
    }

    fn limit_of(self, most: usize) -> usize {
        let limit = match self {
            Self::Own | Self::Claims | Self::Edits => most,
            Self::Actions => most.saturating_sub(5) * 2 / 3,
            Self::Store | Self::Shards | Self::Computing | Self::Streaming | Self::Reading => {
                most * 2 / 5
            }
            Self::Quick => most * 3 / 10,
            Self::Scanning | Self::History => most / 5,
            Self::Upkeep => most / 6,
        };
        limit.max(1)
    }

    pub(super) fn group(self) -> Group {
        match self {
            Self::Own => Group::Own,
            Self::Claims | Self::Store | Self::Quick => Group::Brief,
            Self::Shards => Group::Commits,
            Self::Computing => Group::Conditions,
            Self::Edits | Self::Upkeep | Self::Streaming | Self::Scanning | Self::Reading => {
                Group::Passing
            }
            Self::Actions => Group::Actions,
            Self::History => Group::Backtests,
        }
    }

    /// Whether it goes first, and may take a place that is kept for others. A task that holds a
    /// connection may hold a lock that all the others wait for, so it must be able to finish.
    pub(super) fn is_urgent(self, holds_another: bool) -> bool {
        match self {
            Self::Own | Self::Claims => true,
            Self::Store | Self::Quick | Self::Reading => holds_another,
            _ => false,
        }
    }

    /// Whether it may have one more of `most` connections, given what is `lent` for what.
    pub(super) fn has_room(self, lent: impl Iterator<Item = Purpose> + Clone, most: usize) -> bool {
        use Group::*;
        let used = |group| lent.clone().filter(|it| it.group() == group).count();
        let unused = |group: Group| group.kept(most).saturating_sub(used(group));
        let (group, free) = (self.group(), most.saturating_sub(lent.clone().count()));
        if free == 0 || lent.clone().filter(|it| *it == self).count() >= self.limit_of(most) {
            return false;
        }
        // The server allows too few to keep one for each group. So each gets one, and those who hold
        // theirs for long leave some.
        if most < LEAST.into() && used(group) == 0 {
            let long = [Passing, Actions, Backtests];
            let held: usize = long.into_iter().map(used).sum();
            return !long.contains(&group) || held < (most.saturating_sub(used(Own)) / 2).max(1);
        }
        let kept = [Own, Brief, Commits, Conditions, Passing, Actions].into_iter().map(unused);
        unused(group) > 0 || free > kept.sum()
    }
}

impl Group {
    fn kept(self, most: usize) -> usize {
        match self {
            Self::Own => 2,
            Self::Actions => 1,
            Self::Backtests => 0,
            _ => (most / 10).max(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};

    use super::Purpose::*;

    #[test]
    fn whatever_the_others_hold_a_group_that_has_nothing_gets_a_connection() {
        let kept =
            [Store, Quick, Shards, Computing, Edits, Upkeep, Streaming, Scanning, Reading, Actions];
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        for most in [8, 9, 15, 20, 50] {
            let mut lent = vec![Own, Own];
            for _ in 0..2000 {
                let purpose = *[&kept[..], &[History; 3]].concat().choose(&mut random).unwrap();
                if purpose.has_room(lent.iter().copied(), most) {
                    lent.push(purpose);
                } else if lent.len() > 2 && random.gen_bool(0.3) {
                    lent.remove(random.gen_range(2..lent.len()));
                }
                assert!(lent.len() <= most);
                for purpose in kept {
                    let has_one = lent.iter().any(|it| it.group() == purpose.group());
                    assert!(
                        has_one || purpose.has_room(lent.iter().copied(), most),
                        "{purpose:?} {lent:?}"
                    );
                }
            }
        }
    }
}
