//! On random rules and streams, the trace's account of each event is the reference matcher's.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use watchword_engine::Plan;
use watchword_engine::detect::trace::{Item, Outcome, Record};
use watchword_engine::detect::{NoDatabase, Sieve};

use crate::agreement::{REPORTS, assert_none, horizon, plan_if_allowed};
use crate::drive::{self, SECOND};
use crate::generate::{self, Case};
use crate::rule::{Detected, Source};
use crate::seeds;
use crate::stream::{self, Fired, Row};

/// The items, oldest first, of rows that come in random batches and commits.
fn traced(plan: &Arc<Plan>, rows: &[Row], end: i64, rng: &mut StdRng) -> Vec<Item> {
    let changes = Vec::from_iter(rows.iter().map(|row| drive::insert(row, row.time)));
    let (mut detector, mut record, mut noted) =
        (drive::start(plan), Record::default(), Record::default());
    detector.keep_trace();
    noted.judge_from(0, (0, 0), Some(plan.clone()));
    for (number, batch) in (0..).zip(changes.chunks(rng.gen_range(1..6))) {
        noted.add_rows(number, batch, &vec![1; batch.len()]);
        detector.push_sifted(&mut Sieve::new(batch), &mut NoDatabase).unwrap();
        noted.add_facts(0, plan, detector.take_output().facts);
        if rng.gen_bool(0.5) {
            record.append(std::mem::take(&mut noted));
        }
    }
    detector.advance(end * SECOND, &mut NoDatabase).unwrap();
    noted.add_facts(0, plan, detector.take_output().facts);
    record.append(noted);
    record.of_rule(0, 0, |_, _| true).items(|_| true).into_iter().rev().collect()
}

fn id_of(item: &Item) -> Option<i64> {
    item.event.as_ref()?["new"]["id"].as_i64()
}

/// Each step on the row's table is said to be met or failed as it is, with the value that failed.
fn check_verdicts(rule: &Detected, row: &Row, items: &[Item]) -> Result<(), String> {
    let own = || items.iter().filter(|item| id_of(item) == Some(row.id));
    for step in rule.all_steps() {
        let Source::Rows { table, kinds: (low, high), per, .. } = step.source else { continue };
        if table != row.table {
            continue;
        }
        let (name, passes) = (format!("s{}", step.id), (low..=high).contains(&row.kind));
        let meets = stream::meets(step, *row);
        let key = json!(Vec::from_iter(per.map(|by| if by == 'k' { row.k } else { row.j })));
        let of_key = || own().filter(|item| item.concerns(key.as_array().map(Vec::as_slice)));
        let failed = Vec::from_iter(of_key().flat_map(|item| &item.failed).filter(|failure| {
            failure.step.as_ref() == Some(&name) && failure.part.text.contains("kind")
        }));
        let saw_kind = failed.iter().all(|it| it.part.values.values().any(|it| *it == row.kind));
        let has_met = of_key().any(|item| item.met.contains(&name));
        let has_reason =
            of_key().flat_map(|it| &it.failed).any(|it| it.step.as_ref() == Some(&name));
        if has_met != meets || failed.is_empty() != passes || !saw_kind || !meets && !has_reason {
            return Err(format!("the verdict of {name} on {row:?}"));
        }
    }
    Ok(())
}

fn check(
    case: &Case,
    (report, text): (&str, &str),
    fired: &[Fired],
    items: &[Item],
) -> Result<(), String> {
    let Case { rule, rows, .. } = case;
    rows.iter().try_for_each(|row| check_verdicts(rule, row, items))?;

    let when =
        |item: &Item| (item.at / SECOND, item.key.as_ref().unwrap().first().map(|it| it.as_i64()));
    let mut said = Vec::from_iter(items.iter().flat_map(|it| vec![when(it); it.fired]));
    let mut expected = Vec::from_iter(fired.iter().map(|firing| (firing.span.1, firing.key)));
    said.sort();
    expected.sort();
    if said != expected {
        return Err(format!("it fired at {said:?}, and not at {expected:?}"));
    }

    let with = |test: &dyn Fn(Outcome) -> bool| {
        let items = items.iter().filter(|item| item.outcomes.iter().any(|it| test(*it)));
        BTreeSet::from_iter(items.filter_map(id_of))
    };
    use Outcome::{Advanced, Began, Completed, Failed, Fired, Unmatched};
    let taken = with(&|it| matches!(it, Began | Advanced | Completed | Fired));
    let mut used = fired.iter().flat_map(|firing| &firing.events).filter(|(_, id)| *id > 0);
    if let Some((_, id)) = used.find(|(_, id)| !taken.contains(id)) {
        return Err(format!("the row {id} is in a firing, and is not said to be taken"));
    }

    // A window that is said to have run out began with a row, exactly so long before.
    for item in items.iter().filter(|item| item.outcomes.contains(&Outcome::Expired)) {
        let length =
            item.sentence.split("its window of ").nth(1).and_then(|it| it.split(' ').next());
        let start = item.at / SECOND - length.unwrap().parse::<i64>().unwrap();
        let is_plain =
            !text.contains("EVERY") && !text.contains(" AFTER ") && !text.contains(" FOR ");
        if is_plain && rows.iter().all(|row| row.time != start || !taken.contains(&row.id)) {
            return Err(format!("nothing began at {start}: {}", item.sentence));
        }
    }

    // Without the rows that are said to have done nothing, the reference fires the same. Where rows
    // are counted or must be adjacent, any row counts.
    let of_account = with(&|it| !matches!(it, Failed | Unmatched));
    let rest = Vec::from_iter(rows.iter().filter(|row| of_account.contains(&row.id)).copied());
    let counts_all = ["{", "IMMEDIATE", "*)", "+)"].iter().any(|form| text.contains(form));
    match stream::firings(rule, &rest, horizon(rows), &[report]) {
        Some(again) if !counts_all && again[0] != fired => {
            Err(format!("only {of_account:?} are said to matter, but alone they fire {again:?}"))
        }
        _ => Ok(()),
    }
}

#[test]
fn the_trace_says_of_each_event_what_the_reference_does() {
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for seed in seeds(600) {
        let (case, mut rng) = (generate::case(seed + (7 << 32)), StdRng::seed_from_u64(seed));
        let (report, end) = (REPORTS[rng.gen_range(0..4)], horizon(&case.rows));
        let text = case.rule.text(case.is_keyed, &format!("USING (report = {report})"));
        let expected = stream::firings(&case.rule, &case.rows, end, &[report]);
        let (Some(plan), Some(expected)) = (plan_if_allowed(&text), expected) else { continue };
        let items = traced(&plan, &case.rows, end, &mut rng);
        if let Err(why) = check(&case, (report, &text), &expected[0], &items) {
            let told =
                items.iter().map(|it| format!("{} {:?} {}\n", it.at / SECOND, it.key, it.sentence));
            failures.push(format!("seed {seed}: {why}\n{text}\n{}", String::from_iter(told)));
        }
        assert!(items.iter().all(|item| item.sentence.ends_with('.')), "seed {seed}");
        outcomes.extend(items.iter().map(Item::outcome));
    }
    assert_none(failures);
    use Outcome::*;
    for outcome in [Fired, Completed, Advanced, Began, Ended, Expired, Opened, Unmatched, Failed] {
        assert!(outcomes.iter().filter(|it| **it == outcome).count() >= 5, "few {outcome:?}");
    }
}

#[test]
fn a_record_keeps_the_latest_events_and_shares_out_its_memory() {
    let plan = drive::plan("ON INSERT ON t IF kind = 0 PER k");
    let row =
        |id| Row { id, table: 't', time: 2000 + id, k: Some(1), j: None, kind: id % 2, v: None };
    let changes = Vec::from_iter((1..=3000).map(|id| drive::insert(&row(id), 2000 + id)));
    let mut record = Record::default();
    record.add_rows(0, &changes, &[1; 3000]);
    for (rule, count) in [(0, 3000), (1, 3000), (2, 20)] {
        let mut detector = drive::start(&plan);
        detector.keep_trace();
        record.judge_from(rule, (0, 0), Some(plan.clone()));
        for batch in changes[..count].chunks(700) {
            detector.push(batch, &mut NoDatabase).unwrap();
            record.add_facts(rule, &plan, detector.take_output().facts);
        }
    }
    let trace = |record: &Record, rule| record.of_rule(rule, 0, |_, _| true);
    let ids = Vec::from_iter(trace(&record, 0).items(|_| true).iter().filter_map(id_of));
    assert_eq!(ids[..1000], Vec::from_iter((2001..=3000).rev()));
    assert_eq!((ids.len(), trace(&record, 0).lost_until()), (1500, Some(4000 * SECOND)));

    record.fit(100_000);
    assert!(record.bytes() <= 100_000);
    let fired =
        |rule| trace(&record, rule).items(|_| true).iter().map(|it| it.fired).sum::<usize>();
    assert!(fired(0) == fired(1) && (11..100).contains(&fired(0)), "{}", fired(0));
    assert_eq!(fired(2), 10, "a quiet rule loses nothing to the busy ones");
}

#[test]
fn a_plan_may_not_show_its_events_once_more_is_hidden() {
    let plan = drive::plan("ON INSERT ON t");
    let mut now = plan.tables()[0].table.clone();
    assert!(plan.hides_as_much_as([&now]));
    now.listed.hidden.push("v".into());
    assert!(!plan.hides_as_much_as([&now]));
}
