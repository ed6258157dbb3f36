//! A large state is written a range at a time, and a small one as one blob a save.

use watchword_engine::Detector;
use watchword_engine::detect::{KeyRange, Ledger, NoDatabase, Obsolete, Saved, Sizes, StateError};

use crate::drive::{self, SECOND, plan};
use crate::state::{PAIR, after, row, size};
use crate::stream::START;

const SIZES: Sizes = Sizes { least_changes: 4 << 10, range: 32 << 10 };
/// A hash does not share keys out quite evenly.
const LARGEST: usize = SIZES.range * 5 / 4;

fn pair() -> String {
    format!("{PAIR} b WITHIN 1 hour PER k")
}

#[test]
fn a_small_state_is_one_blob_a_save() {
    let (mut detector, mut ledger) = (after(&pair(), &[]), Ledger::default());
    let mut checkpoints = 0;
    for n in 0..2000 {
        detector.push(&[row(n % 50, n / 50 % 2, 0, 1)], &mut NoDatabase).unwrap();
        let save = ledger.save(&mut detector);
        assert_eq!(save.changes.len() + save.checkpoint.len(), 1);
        assert_eq!(save.obsolete == Obsolete::None, save.checkpoint.is_empty());
        checkpoints += save.checkpoint.len();
    }
    assert!((1..10).contains(&checkpoints), "{checkpoints}");
    assert!(ledger.save(&mut detector).is_empty());
}

#[test]
fn a_large_state_is_never_written_at_once_and_stays_bounded() {
    const KEYS: i64 = 5000;
    let plan = plan(&pair());
    let (mut detector, mut ledger) = drive::restore(&plan, &Saved::new());
    let (mut stored, mut changed, mut rewritten, mut most) = (Saved::new(), 0, 0, 0);
    // It grows to `KEYS` partial matches, and then each new one ends an old one.
    for turn in 0..400 {
        let keys = turn * 50..(turn + 1) * 50;
        let rows = keys.flat_map(|key| [row(key, 0, 0, 1), row(key - KEYS, 1, 0, 1)]);
        detector.push(&Vec::from_iter(rows), &mut NoDatabase).unwrap();
        ledger.sizes = SIZES;
        let save = ledger.save(&mut detector);
        assert!(save.changes.len() <= 1 && size(&save.checkpoint) <= LARGEST, "turn {turn}");
        (changed, rewritten) = (changed + size(&save.changes), rewritten + size(&save.checkpoint));
        save.apply_to(&mut stored);
        most = most.max(size(&stored));
        if turn % 97 == 96 {
            (detector, ledger) = drive::restore(&plan, &stored);
        }
    }
    let (mut restored, _) = drive::restore(&plan, &stored);
    let whole = size(&restored.checkpoint());
    assert_eq!(restored.partial_matches(), KEYS as usize);
    assert!(whole > 10 * SIZES.range && most < 3 * whole, "{most} stored for {whole}");
    assert!(rewritten < 2 * changed, "{rewritten} rewritten for {changed}");

    detector.advance((START + 4000) * SECOND, &mut NoDatabase).unwrap();
    ledger.save(&mut detector).apply_to(&mut stored);
    assert!(size(&stored) < 500);
}

#[test]
fn a_state_that_has_shrunk_is_rewritten_by_ranges_and_then_left_alone() {
    let rows = Vec::from_iter((0..10_000).map(|key| row(key, 0, 0, 1 + key / 8000 * 1000)));
    let (mut detector, mut ledger) = (after(&pair(), &rows), Ledger::default());
    let mut stored = Saved::new();
    ledger.sizes = SIZES;
    ledger.checkpoint(&mut detector, KeyRange::ALL).apply_to(&mut stored);
    detector.advance((START + 4000) * SECOND, &mut NoDatabase).unwrap();
    for _ in 0..32 {
        let save = ledger.save(&mut detector);
        assert!(size(&save.checkpoint) <= LARGEST);
        save.apply_to(&mut stored);
    }
    assert!(ledger.save(&mut detector).is_empty());
    let (mut restored, _) = drive::restore(detector.plan(), &stored);
    assert_eq!(restored.partial_matches(), 2000);
    assert!(size(&stored) < 2 * size(&restored.checkpoint()));
}

#[test]
fn state_that_lacks_a_range_is_refused() {
    let rows = Vec::from_iter((0..100).map(|key| row(key, 0, 0, 1)));
    let (mut detector, mut ledger) = (after(&pair(), &rows), Ledger::default());
    let mut stored = Saved::new();
    for range in [KeyRange::ALL, KeyRange::new(0, 127), KeyRange::new(128, 255)] {
        ledger.checkpoint(&mut detector, range).apply_to(&mut stored);
    }
    assert_eq!(stored.len(), 2);
    for half in stored.chunks(1) {
        assert_eq!(Detector::restore(plan(&pair()), half).err(), Some(StateError::Damaged));
    }
}
