//! Keeps glibc's allocator from holding on to memory that is no longer used.

use std::time::Duration;

use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, malloc_trim, mallopt};
use nix::time::{ClockId, clock_gettime};

const PERIOD: Duration = Duration::from_secs(3);
/// A period with less CPU time than this is idle.
const IDLE: Duration = Duration::from_millis(60);

/// Call it before any other thread has started.
pub fn keep_small() {
    // Left alone, glibc keeps freed blocks of up to 32 MB for each thread, so that reading large
    // rows takes several times the memory that it needs.
    // SAFETY: these only set two numbers in the allocator.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 8 << 20);
        mallopt(M_TRIM_THRESHOLD, 16 << 20);
    }
    // Without it we only use more memory.
    let _ = std::thread::Builder::new().name("memory".into()).spawn(trim_after_work);
}

/// Trimming stalls other threads' allocations, so it waits for the end of each busy spell.
fn trim_after_work() -> nix::Result<()> {
    let (mut used, mut has_worked) = (Duration::ZERO, true);
    loop {
        std::thread::sleep(PERIOD);
        let before =
            std::mem::replace(&mut used, clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID)?.into());
        let is_busy = used - before > IDLE;
        if std::mem::replace(&mut has_worked, is_busy) && !is_busy {
            // SAFETY: it takes the allocator's own locks.
            unsafe { malloc_trim(0) };
        }
    }
}
