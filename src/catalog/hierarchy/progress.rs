//! What this process is generating now, for whoever waits for it.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::task::lock;

static RUNNING: Mutex<Vec<Weak<Progress>>> = Mutex::new(Vec::new());

/// Progress on one TAH. It is listed until this is dropped.
pub(super) struct Progress {
    tah: String,
    started: Instant,
    stage: Mutex<&'static str>,
}

/// The stage of the work on a TAH, and how long it has taken so far.
pub fn of(tah: &str) -> Option<(&'static str, Duration)> {
    let work = lock(&RUNNING).iter().filter_map(Weak::upgrade).find(|work| work.tah == tah)?;
    Some((*lock(&work.stage), work.started.elapsed()))
}

impl Progress {
    pub fn begin(tah: &str) -> Arc<Progress> {
        let stage = Mutex::new("looking up the columns");
        let work = Arc::new(Progress { tah: tah.into(), started: Instant::now(), stage });
        let mut running = lock(&RUNNING);
        running.retain(|other| other.strong_count() > 0);
        running.push(Arc::downgrade(&work));
        work
    }

    pub fn stage(&self, stage: &'static str) {
        *lock(&self.stage) = stage;
    }
}
