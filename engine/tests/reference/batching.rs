//! What the reference matcher leaves out must not depend on batches, pauses or restores either.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::detect::Output;
use watchword_engine::{Change, Plan};

use crate::agreement::{assert_none, horizon, plan_if_allowed};
use crate::drive::{self, SECOND};
use crate::generate::{self, Case};
use crate::seeds;
use crate::stream::{Row, START};

const RULES: [&str; 13] = [
    "ON (UPDATE ON t IF PREV(v, 2) IS NULL){2-} PER id USING (max_partial = 3) DO f[PREV(kind)]",
    "ON INSERT OR UPDATE ON t IF v > PREV(v) PER k DO f[PREV(v), PREV(v, 3)]",
    "ON INSERT OR UPDATE ON t IF count(*) OVER 4 seconds >= 2 PER k DO f[sum(v) OVER 6 seconds]",
    "ON UPDATE ON t IF kind = 1 PER k DO f[avg(v) OVER 9 seconds, count(DISTINCT v) OVER 3 seconds]",
    "ON (UPDATE ON t IF v < max(v) OVER 5 seconds) AS a FOLLOWED-BY (UPDATE ON t) AS b PER k \
     DO f[a.v, b.v]",
    "ON UPDATE OF v ON t PER k USING (throttle = '4 seconds')",
    "ON UPDATE ON t FOLLOWED-BY NOT DELETE ON t FOR 2 seconds PER k USING (throttle = '3 seconds')",
    "ON t DUE at IF kind < 2 DO f[v]",
    "ON t DUE at + interval '2 seconds' PER k USING (throttle = '3 seconds')",
    "ON (t DUE at) AS a FOLLOWED-BY (UPDATE ON t) AS b WITHIN 5 seconds PER k",
    "ON (t DUE at) AS a AND (EVERY 4 seconds) WITHIN 3 seconds PER k USING (report = all)",
    "ON 3 TIMES (UPDATE ON t) PER k USING (report = each, max_partial = 3)",
    "ON (UPDATE ON t) AS a FOLLOWED-BY (UPDATE ON t) AS b FOLLOWED-BY (UPDATE ON t) AS c \
     WITHIN 9 seconds PER k USING (report = all, max_partial = 5)",
];

#[test]
fn history_throttle_due_and_the_cap_do_not_depend_on_batching() {
    for text in RULES {
        let plan = drive::plan(text);
        let (mut firings, mut throttled, mut dropped) = (0, 0, 0);
        for seed in seeds(12).take(2000) {
            let changes = edits(seed);
            let end = changes[changes.len() - 1].written / SECOND + 10;
            let plain = drive::plainly(&plan, &changes, end);
            let fitful = drive::fitfully(&plan, &changes, end, seed);
            assert_eq!(transcript(&plan, &plain), transcript(&plan, &fitful), "{seed}: {text}");
            firings += plain[0].firings.len();
            throttled += plain[0].firings.iter().filter(|firing| firing.throttled).count();
            dropped += plain[0].dropped;
        }
        assert!(firings > 20, "{text}");
        assert_eq!(throttled > 0, text.contains("throttle"), "{text}");
        assert_eq!(dropped > 0, text.contains("max_partial"), "{text}");
    }
}

#[test]
fn the_cap_drops_the_same_matches_of_any_pattern_however_it_is_batched() {
    let (mut dropped, mut failures) = (0, Vec::new());
    for seed in seeds(400) {
        let Case { rule, is_keyed, rows } = generate::case(seed + (2 << 32));
        let report = ["once", "each", "latest", "all"][seed as usize % 4];
        let options = format!("USING (report = {report}, max_partial = {})", 1 + seed % 7);
        let text = rule.text(is_keyed, &options);
        let Some(plan) = plan_if_allowed(&text) else { continue };
        let changes: Vec<_> = rows.iter().map(|row| drive::insert(row, row.time)).collect();
        let plain = drive::plainly(&plan, &changes, horizon(&rows));
        let fitful = drive::fitfully(&plan, &changes, horizon(&rows), seed);
        if transcript(&plan, &plain) != transcript(&plan, &fitful) {
            failures.push(format!("seed {seed}\n{text}"));
        }
        dropped += plain[0].dropped;
    }
    assert_none(failures);
    assert!(dropped > 100, "only {dropped} were dropped");
}

/// Inserts, updates and deletes of a few rows, whose `at` lies around the time of writing.
pub fn edits(seed: u64) -> Vec<Arc<Change>> {
    let mut rng = StdRng::seed_from_u64(seed);
    let (mut table, mut now) = (BTreeMap::<i64, Row>::new(), START);
    let edit = |_| {
        now += rng.gen_range(0..3);
        let id = rng.gen_range(0..5);
        let old = table.remove(&id);
        let kept = old.filter(|_| rng.gen_bool(0.4)).map(|old| old.time);
        let time = kept.unwrap_or_else(|| now + rng.gen_range(-2..7));
        let (kind, v) = (rng.gen_range(0..3), rng.gen_bool(0.9).then(|| rng.gen_range(0..5)));
        let new = Row { id, table: 't', time, k: Some(id % 2), j: None, kind, v };
        let new = Some(new).filter(|_| old.is_none() || rng.gen_bool(0.85));
        table.extend(new.map(|new| (id, new)));
        let [old, new] = [old, new].map(|row| row.as_ref().map(drive::fields));
        Arc::new(Change::of_row("public.t".into(), now * SECOND, old, new))
    };
    (0..40).map(edit).collect()
}

/// All that a user would see: each firing, and how many partial matches were dropped.
pub fn transcript(plan: &Plan, outputs: &[Output]) -> (Vec<String>, u64) {
    assert!(outputs.iter().all(|output| output.errors == 0));
    let firings = outputs.iter().flat_map(|output| &output.firings).map(|firing| {
        let report = firing.report(plan);
        let shown = (firing.at, firing.throttled, report.span, report.key, report.calls);
        format!("{shown:?} {}", serde_json::Value::from(report.events))
    });
    (firings.collect(), outputs.iter().map(|output| output.dropped).sum())
}
