//! What the shards of one agent know of each other, and what they hand each other when rules move.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use watchword_engine::Time;
use watchword_engine::detect::trace::Record;

use super::costs::Account;
use super::rule::Rule;
use crate::source::Position;
use crate::store::shards::{Class, Lease};
use crate::task::lock;

/// A parcel that nobody has taken by then is for a shard that has gone to another agent.
const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct Crew(Arc<Shared>);

#[derive(Default)]
struct Shared {
    has_company: AtomicBool,
    doors: Mutex<BTreeMap<i32, (Class, mpsc::Sender<Visit>)>>,
    parcels: Mutex<HashMap<i32, (Instant, Parcel)>>,
}

/// What is in memory of some rules that move. It only saves work: all that counts is stored.
pub(super) struct Parcel {
    pub ids: Vec<i64>,
    /// All of them as they were last committed, or else none.
    pub rules: BTreeMap<i64, Rule>,
    /// Those have taken up the revisions up to this one.
    pub last_revision: i64,
    pub accounts: Vec<(i64, Account)>,
    pub record: Record,
    pub resumed_at: Time,
}

/// A guest asks a host where it is, and reads nothing until it is told.
pub(super) type Visit = oneshot::Sender<Meeting>;

/// The host has committed a position that is not behind the guest's, and waits there for a moment.
pub(super) struct Meeting {
    pub at: Position,
    pub arrival: oneshot::Sender<Arrival>,
}

/// The guest has committed that position too.
pub(super) struct Arrival {
    /// With its count of changes.
    pub from: (Lease, Option<i64>),
    pub parcel: Parcel,
    /// Gives the parcel back if its rules have not moved. No answer leaves that open.
    pub answer: oneshot::Sender<Option<Parcel>>,
}

impl Crew {
    /// Whether there is more than one shard, under any agent.
    pub fn has_company(&self) -> bool {
        self.0.has_company.load(Relaxed)
    }

    pub fn count(&self, shards: usize) {
        self.0.has_company.store(shards > 1, Relaxed);
        lock(&self.0.parcels).retain(|_, (since, _)| since.elapsed() < KEPT_FOR);
        lock(&self.0.doors).retain(|_, (_, door)| !door.is_closed());
    }

    /// Makes a shard known, for as long as it keeps what this gives.
    pub fn enter(&self, shard: i32, class: Class) -> mpsc::Receiver<Visit> {
        let (door, visits) = mpsc::channel(1);
        lock(&self.0.doors).insert(shard, (class, door));
        visits
    }

    /// The shard where the rules of a class gather, if they do and there is one.
    pub fn host(&self, class: Class) -> Option<(i32, mpsc::Sender<Visit>)> {
        let doors = lock(&self.0.doors);
        let mut open = doors.iter().filter(|(_, (of, door))| *of == class && !door.is_closed());
        let gathers = matches!(class, Class::Quick | Class::Costly);
        open.next().filter(|_| gathers).map(|(shard, (_, door))| (*shard, door.clone()))
    }

    /// For a shard that is being made.
    pub fn leave(&self, shard: i32, parcel: Parcel) {
        self.0.has_company.store(true, Relaxed);
        lock(&self.0.parcels).insert(shard, (Instant::now(), parcel));
    }

    /// After a shard's first lease, its rules may have run elsewhere.
    pub fn collect(&self, lease: Lease) -> Option<Parcel> {
        let (_, parcel) = lock(&self.0.parcels).remove(&lease.id)?;
        (lease.epoch == 0).then_some(parcel)
    }
}
