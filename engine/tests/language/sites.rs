//! A rule fires the same whether it detects a derived event itself or is sent its matches.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::compile::{Sends, part};
use watchword_engine::detect::NoDatabase;
use watchword_engine::row::Row;
use watchword_engine::scenario::Schema;
use watchword_engine::{Change, Detector, Plan, Rows, Stamp};

const SECOND: i64 = 1_000_000;
const INNER: [&str; 6] = [
    "a FOLLOWED-BY (b IF n > a.n) WITHIN 9 seconds",
    "a AND b WITHIN 6 seconds",
    "3 TIMES a WITHIN 20 seconds",
    "a FOLLOWED-BY NOT b FOLLOWED-BY (INSERT ON east:a IF n > 4) AS again WITHIN 15 seconds",
    "a IMMEDIATE-FOLLOWED-BY b WITHIN 9 seconds",
    "a FOLLOWED-BY b WITHIN 9 seconds PER k % 1",
];
const OUTER: [&str; 8] = [
    "c FOLLOWED-BY d{1-} WITHIN 30 seconds PER k",
    "d{2, 4-} FOLLOWED-BY c WITHIN 12 seconds PER k USING (report = each)",
    "c AND d{1-} WITHIN 10 seconds PER k USING (report = all)",
    "c FOLLOWED-BY d{1-} WITHIN 30 seconds PER k USING (report = latest, maybe = skip)",
    "c FOLLOWED-BY NOT d FOR 10500 milliseconds PER k",
    "c FOLLOWED-BY NOT d FOLLOWED-BY (INSERT ON c) AS again WITHIN 30 seconds PER k",
    "c FOLLOWED-BY d WITHIN 30 seconds PER k USING (derived_time = last)",
    "c PER k VALID FROM d TO (INSERT ON c IF n = 0)",
];

fn schema(tables: &[&str]) -> Schema {
    let mut schema = Schema::default();
    let create = tables.iter().map(|name| format!("CREATE TABLE {name} (k int, n int);"));
    schema.declare(&create.collect::<String>()).unwrap();
    schema
}

fn firings(plan: &Arc<Plan>, changes: &[Arc<Change>]) -> Vec<String> {
    let mut detector = Detector::new(plan.clone(), 0);
    for change in changes {
        detector.push(std::slice::from_ref(change), &mut NoDatabase).unwrap();
    }
    detector.advance(1000 * SECOND, &mut NoDatabase).unwrap();
    let output = detector.take_output();
    assert_eq!(output.errors, 0);
    let shown = output.firings.iter().map(|firing| {
        let report = firing.report(plan);
        format!("{:?}", (firing.at, firing.is_maybe, report.key, report.span, report.events))
    });
    shown.collect()
}

fn rename(change: &Change, name: &impl Fn(&str) -> String) -> Arc<Change> {
    let mut change = Change { table: name(&change.table).into(), ..change.clone() };
    if let Rows::Match(rows) = &mut change.rows {
        rows.iter_mut().for_each(|(_, row)| *row = rename(row, name));
    }
    Arc::new(change)
}

#[test]
fn a_derived_event_that_runs_at_a_site_changes_no_firing() {
    let mut rng = StdRng::seed_from_u64(1);
    for (inner, outer) in INNER.iter().flat_map(|inner| OUTER.map(|outer| (inner, outer))) {
        let rule = format!(
            "DEFINE EVENT a AS INSERT ON east:a; DEFINE EVENT b AS INSERT ON east:b; DEFINE EVENT c AS INSERT ON c;
             DEFINE EVENT d AS {inner}; ON {outer}"
        );
        let mut parent = schema(&["east:a", "east:b", "c"]);
        let whole = parent.compile(&rule).unwrap_or_else(|why| panic!("{rule}\n{why:?}"));
        let split = part(&whole.exact, &parent.catalog, "east", Sends::Firings).unwrap();
        assert_eq!(split.sends, Sends::Matches, "{rule}");
        let at_site = schema(&["a", "b"]).compile(&split.text).unwrap().plan;

        let layout = Arc::new(whole.plan.tables()[0].table.layout.clone());
        let change = |at: i64| {
            let table = ["east:public.a", "east:public.b", "public.c"][rng.gen_range(0..3)];
            let fields = [rng.gen_range(0..2), rng.gen_range(0..9)].map(|n| Some(n.to_string()));
            let row = Row::from_fields(layout.clone(), fields).unwrap();
            let stamp = Stamp { clock: table.starts_with("east").into(), ..Stamp::default() };
            // Off the whole second, so that no window ends on a row.
            let written = at * (SECOND + 1001);
            Arc::new(Change {
                provenance: stamp.into(),
                ..Change::of_row(table.into(), written, None, Some(row))
            })
        };
        let changes = Vec::from_iter((1..300).map(change));

        let (mut site, mut sent) = (Detector::new(at_site, 0), Vec::new());
        for change in &changes {
            if !change.table.starts_with("east:") {
                sent.push(change.clone());
                continue;
            }
            site.push(&[rename(change, &|name| name.replace("east:", ""))], &mut NoDatabase)
                .unwrap();
            let matches =
                site.take_output().firings.into_iter().map(|firing| firing.as_match().unwrap());
            sent.extend(matches.map(|change| rename(&change, &|name| format!("east:{name}"))));
        }
        let expected = firings(&whole.plan, &changes);
        assert!(!expected.is_empty(), "{rule}");
        let found = firings(&whole.plan, &sent);
        assert_eq!(found.len(), expected.len(), "{rule}");
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_eq!(found, expected, "{rule}"));
    }
}
