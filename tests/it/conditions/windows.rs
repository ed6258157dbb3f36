//! `OVER` against PostgreSQL's aggregates of the same rows, in windows of each size that is kept differently.

use std::ops::Range;
use std::sync::Arc;

use watchword_engine::detect::NoDatabase;
use watchword_engine::{Change, Detector, compile};

use super::{ROWS, Sample, json};

/// Each is a function, its argument and a filter. The filters keep NaN out of some windows, and overflows out of all.
const AGGREGATES: &[[&str; 3]] = &[
    ["sum", "i4_a", "true"],
    ["sum", "i8_a", "true"],
    ["avg", "i2_a", "true"],
    ["avg", "i8_a", "true"],
    ["sum", "num_a", "true"],
    ["avg", "num_b", "true"],
    ["sum", "num_b", "abs(num_b) < 1e400"],
    ["avg", "num_a", "abs(num_a) < 1e9"],
    ["sum", "span_a", "true"],
    ["avg", "span_b", "true"],
    ["min", "num_a", "true"],
    ["max", "round(num_a, 1) * i2_a % 2", "abs(num_a) < 1e9"],
    ["max", "f8_a", "true"],
    ["min", "tz_a", "tz_a > '2000-01-01 00:00Z'"],
    ["max", "span_a", "span_a <= interval '1 day'"],
    ["count", "word_a", "true"],
    ["count", "DISTINCT i2_a", "true"],
    ["count", "DISTINCT num_a", "true"],
    ["count", "DISTINCT f4_a", "true"],
    ["count", "DISTINCT word_a", "true"],
    ["count", "DISTINCT span_a", "true"],
    ["sum", "DISTINCT i2_a", "true"],
    ["avg", "DISTINCT round(num_a, 1)", "abs(num_a) < 1e9"],
];
const OF_FLOATS: &[[&str; 3]] = &[
    ["sum", "f8_a", "abs(f8_a) < 1e100 OR abs(f8_a) >= 'Infinity'"],
    ["sum", "f8_b", "abs(f8_b) < 1e100"],
    ["avg", "f8_a", "abs(f8_a) < 1e100"],
    ["sum", "f4_a", "abs(f4_a) < 1e30"],
    ["avg", "f4_b", "abs(f4_b) < 1e30"],
];

#[tokio::test]
async fn windows_give_postgresqls_aggregates_wherever_they_are_restored() {
    let sample = Sample::new().await;
    let both = |[function, input, filter]: &[&str; 3]| {
        let order = if input.starts_with("DISTINCT") { "" } else { " ORDER BY n" };
        ["", order].map(|order| format!("{function}({input}{order}) FILTER (WHERE {filter})"))
    };
    let all = Vec::from_iter(AGGREGATES.iter().chain(OF_FLOATS).map(both));
    for (length, every) in [(5, 20), (14, 5), (150, 20)] {
        check(&sample, &all, (length, every), 0..ROWS).await;
    }
    // So many floats are added exactly. These are whole, so `numeric` has their exact sum.
    let exact = |kind| {
        let input = format!("(i8_a / 2)::{kind}");
        [format!("sum({input})"), format!("sum({input}::bigint)::{kind}")]
    };
    check(&sample, &["real", "float8"].map(exact), (1200, 50), 2 * ROWS..4 * ROWS).await;
}

/// The rows come a second apart, round and round, and each aggregate is written for us and for
/// PostgreSQL. Among those of `range`, one in `every` is compared.
async fn check(
    sample: &Sample,
    aggregates: &[[String; 2]],
    (length, every): (i32, i32),
    range: Range<i32>,
) {
    let ours =
        Vec::from_iter(aggregates.iter().map(|[it, _]| format!("{it} OVER {length} seconds")));
    let rule = format!("ON INSERT ON t PER () IF id % {every} = 0 DO f[{}]", ours.join(", "));
    let plan = compile(&rule, &sample.catalog).unwrap().plan;
    let theirs = Vec::from_iter(aggregates.iter().map(|[_, it]| it.as_str())).join(", ");
    let sql = format!(
        "SELECT jsonb_build_array({theirs})::text FROM generate_series(greatest($1::int - {length} + 1, 0), $1) n
         JOIN t ON id = n % {ROWS}"
    );
    let statement = sample.client.prepare(&sql).await.unwrap();
    let (mut detector, mut stored, mut compared) = (Detector::new(plan.clone(), 0), Vec::new(), 0);
    for n in 0..range.end {
        let (row, time) = (sample.rows[(n % ROWS) as usize].clone(), i64::from(n) * 1_000_000);
        let insert = Arc::new(Change::of_row("public.t".into(), time, None, Some(row)));
        detector.push(&[insert], &mut NoDatabase).unwrap();
        if let Some(firing) = detector.take_output().firings.pop().filter(|_| range.contains(&n)) {
            let expected = json(sample.client.query_one(&statement, &[&n]).await.unwrap().get(0));
            for (at, found) in firing.report(&plan).calls[0].args.iter().enumerate() {
                assert_eq!(*found, expected[at], "{} at row {n}", ours[at]);
            }
            compared += 1;
        }
        if n % 251 == 250 {
            stored.extend(detector.take_changes());
            detector = Detector::restore(plan.clone(), &stored).unwrap().unwrap();
        }
    }
    assert!(compared > 20);
}
