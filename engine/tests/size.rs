//! The memory that a partial match takes, counted as glibc's allocator hands it out.
#![cfg(test)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use watchword_engine::detect::NoDatabase;
use watchword_engine::row::Row;
use watchword_engine::scenario::Schema;
use watchword_engine::{Change, Detector};

#[global_allocator]
static HELD: Counting = Counting(AtomicUsize::new(0));

struct Counting(AtomicUsize);

fn chunk(layout: Layout) -> usize {
    (layout.size() + 8).next_multiple_of(16).max(32)
}

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(chunk(layout), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(chunk(layout), Relaxed);
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_partial_match_takes_under_400_bytes_beyond_its_row() {
    // Its tables are as full as those of a million.
    const KEYS: usize = 1_000_000 / 64;
    let mut schema = Schema::default();
    schema
        .declare("CREATE TABLE t (id bigint, key int, kind int, amount numeric, note text)")
        .unwrap();
    for then in ["(INSERT ON t IF kind = 1) WITHIN", "NOT (INSERT ON t IF kind = 1) FOR"] {
        let rule = format!("ON (INSERT ON t IF kind = 0) FOLLOWED-BY {then} 1 day PER id");
        let plan = schema.compile(&rule).unwrap().plan;
        let watched = &plan.tables()[0];
        let layout = Arc::new(watched.table.layout.clone());
        let (mut detector, mut text) = (Detector::new(plan.clone(), 0), 0);
        for id in 100_000..100_000 + KEYS {
            let literal = format!("({id},{},0,9.99,\"order {id}\")", id % 1000);
            text += literal.len();
            let row = Row::parse(layout.clone(), &literal).unwrap();
            let change = Change::of_row(watched.name.clone(), id as i64, None, Some(row));
            detector.push(&[Arc::new(change)], &mut NoDatabase).unwrap();
        }
        let restored = Detector::restore(plan.clone(), detector.checkpoint()).unwrap().unwrap();
        for detector in [detector, restored] {
            assert_eq!(detector.partial_matches(), KEYS);
            let before = HELD.0.load(Relaxed);
            drop(detector);
            let each = (before - HELD.0.load(Relaxed) - text) / KEYS;
            println!("{rule}: {each} bytes");
            assert!(each < 400, "{rule}: {each} bytes");
        }
    }
}
