//! What earlier releases stored opens whole. A released fixture is never written again.

use std::sync::Arc;

use serde_json::Value;
use watchword_engine::detect::{KeyRange, NoDatabase, Saved};
use watchword_engine::{Change, Detector};

use crate::drive::{self, SECOND};
use crate::stream::{Row, START};

/// Rules for each kind of record, with what 0.1.0 stored for them: a checkpoint after 20 of
/// [`rows`], and the changes after 30 and 40.
const STORED_BY_0_1_0: &str = include_str!("fixtures/0.1.0.json");

fn rows() -> Vec<Arc<Change>> {
    let row = |id: i64| {
        let (k, v) = (Some(id % 7), Some(id * id % 11));
        let row = Row { id, table: 't', time: START + id - id % 3, k, j: None, kind: id % 2, v };
        drive::insert(&row, START + id)
    };
    (1..=80).map(row).collect()
}

fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

/// What it holds now, and what it fires from here on.
fn future(mut detector: Detector) -> (Value, usize, Vec<String>) {
    let (held, waiting) = (detector.partials(0, 1000).unwrap(), detector.waiting_events());
    detector.take_output();
    detector.push(&rows()[40..], &mut NoDatabase).unwrap();
    detector.advance((START + 1000) * SECOND, &mut NoDatabase).unwrap();
    let firings = detector.take_output().firings.into_iter().map(|firing| {
        let report = firing.report(detector.plan());
        let shown = (firing.at, firing.throttled, firing.is_maybe, report.events, report.calls);
        format!("{shown:?}")
    });
    (serde_json::to_value(held).unwrap(), waiting, firings.collect())
}

#[test]
fn state_of_0_1_0_opens_whole_and_is_replaced_range_by_range() {
    let cases: Vec<(String, Vec<String>)> = serde_json::from_str(STORED_BY_0_1_0).unwrap();
    for (text, blobs) in cases {
        let plan = drive::plan(&text);
        let mut uninterrupted = drive::start(&plan);
        uninterrupted.push(&rows()[..40], &mut NoDatabase).unwrap();
        let expected = future(uninterrupted);
        assert!(!expected.2.is_empty(), "{text}");

        let mut stored: Saved = blobs.iter().map(|blob| from_hex(blob)).collect();
        let restore = |stored: &Saved| drive::restore(&plan, stored);
        assert!(stored.iter().all(|blob| blob[0] == 1));
        assert_eq!(future(restore(&stored).0), expected, "{text}");
        for range in [KeyRange::new(100, 255), KeyRange::new(0, 99)] {
            let (mut detector, mut ledger) = restore(&stored);
            ledger.checkpoint(&mut detector, range).apply_to(&mut stored);
            assert_eq!(future(restore(&stored).0), expected, "{text}");
        }
        assert!(stored.iter().all(|blob| blob[0] > 1), "{text}");
    }
}

#[test]
fn a_clock_that_ran_ahead_in_0_1_0_comes_back() {
    let plan =
        drive::plan("ON INSERT ON t FOLLOWED-BY NOT INSERT ON u FOR 1 minute PER k OCCURS AT at");
    let order = |id, time| {
        drive::insert(&Row { id, table: 't', time, k: Some(id), j: None, kind: 0, v: None }, time)
    };
    // Its header, after a row that was dated five hours ahead, and nothing else.
    let (written, ahead) = (START * SECOND, (START + 5 * 3600) * SECOND);
    let header = (plan.shape(), ahead - 5 * SECOND, 1_u64, Some((ahead, written, 1_u64)));
    let mut blob = postcard::to_extend(&(header, [0_u8; 6]), vec![1]).unwrap();
    blob.extend(crc32fast::hash(&blob).to_le_bytes());

    let (mut detector, _) = drive::restore(&plan, &vec![blob]);
    detector.push(&[order(1, START + 10)], &mut NoDatabase).unwrap();
    detector.advance((START + 100) * SECOND, &mut NoDatabase).unwrap();
    let output = detector.take_output();
    let fired = Vec::from_iter(output.firings.iter().map(|firing| firing.at / SECOND));
    assert_eq!((output.late, fired), (0, vec![START + 70]));
}
