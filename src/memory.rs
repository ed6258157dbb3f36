//! The allocator, and when it gives back memory that is no longer used.

use std::cell::Cell;
use std::ffi::c_long;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use mimalloc::{MiMalloc, collect, option_set, sys};

use crate::task::lock;

/// It keeps blocks of one size together, so a million small ones that stay do not pin the rows between them.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// The milliseconds that a free page is kept for. One that is used again stays resident as a whole,
/// but under load a new one would cost too much.
const KEPT: c_long = 0;
const KEPT_UNDER_LOAD: c_long = 1000;
/// A load is over after this long.
const CALM: Duration = Duration::from_secs(2);
/// No thread tidies up more often.
const PERIOD: Duration = Duration::from_millis(500);

static LAST_LOAD: Mutex<Option<Instant>> = Mutex::new(None);

/// Call it before any other thread has started.
pub fn keep_small() {
    option_set(sys::mi_option_purge_delay, KEPT);
    option_set(sys::mi_option_page_commit_on_demand, 1);
}

/// Says that what is freed in the next moment will be needed again.
pub fn note_load() {
    let mut load = lock(&LAST_LOAD);
    if load.replace(Instant::now()).is_none() {
        option_set(sys::mi_option_purge_delay, KEPT_UNDER_LOAD);
    }
}

/// For a thread that is about to sleep. By itself the allocator tidies up only while it is in use.
pub fn give_back() {
    thread_local!(static GIVEN_AT: Cell<Option<Instant>> = const { Cell::new(None) });
    if GIVEN_AT.get().is_some_and(|at| at.elapsed() < PERIOD) {
        return;
    }
    let mut load = lock(&LAST_LOAD);
    let has_ended = load.take_if(|at| at.elapsed() > CALM).is_some();
    if has_ended {
        option_set(sys::mi_option_purge_delay, KEPT);
    }
    drop(load);
    collect(has_ended);
    GIVEN_AT.set(Some(Instant::now()));
}
