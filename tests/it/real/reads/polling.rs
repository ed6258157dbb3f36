//! Under default settings, a polled row is judged or else counted in an error.

use serde_json::json;

use super::World;
use crate::harness::{Database, eventually};

/// Each is polled by a rule of its name, for the rows that are marked.
const POLLED: [(&str, &str); 4] =
    [("by_id", "id"), ("by_time", "at"), ("by_day", "day"), ("t", "id")];

#[tokio::test]
async fn late_shared_far_and_missing_values_are_never_passed_over_in_silence() {
    let (world, far) = (World::new("").await, Database::new().await);
    far.execute(
        "CREATE TABLE t (id bigint UNIQUE, at timestamptz DEFAULT now(), marked bool DEFAULT true);
         CREATE VIEW by_id AS TABLE t; CREATE VIEW by_time AS TABLE t;
         CREATE VIEW by_day AS SELECT *, at::date AS day FROM t;
         INSERT INTO t SELECT -n, now() - interval '9 days' - n * interval '1 hour' FROM generate_series(1, 2500) n;
         INSERT INTO t VALUES (NULL, NULL)",
    )
    .await;
    let poll = serde_json::Map::from_iter(
        POLLED.map(|(name, column)| (name.into(), json!({"column": column}))),
    );
    let source = json!({"url": far.url, "read_only": true, "poll": poll});
    world.server.put("/v1/sources/far", source).await.expect(201);
    for (name, _) in POLLED {
        world.rule(name, &format!("ON INSERT ON far:{name} IF marked")).await;
    }
    let all_fire = async |ids: &[i64]| {
        world.sync().await;
        for (name, _) in POLLED {
            assert_eq!(
                (world.fired(name).await, world.errors(name).await),
                (ids.to_vec(), vec![]),
                "{name}"
            );
        }
    };

    far.execute("INSERT INTO t VALUES (999999999, now() + '50 years')").await;
    let slow = far.connect().await;
    slow.batch_execute("BEGIN; INSERT INTO t VALUES (1, now() - interval '5 days')").await.unwrap();
    all_fire(&[999_999_999]).await;
    // More than a page of rows with one time.
    far.execute("INSERT INTO t SELECT n, now(), n = 6000 FROM generate_series(2, 6000) n").await;
    all_fire(&[6000, 999_999_999]).await;
    slow.batch_execute("COMMIT; INSERT INTO t SELECT 6001, at FROM t WHERE id = 6000")
        .await
        .unwrap();
    let judged = [1, 6000, 6001, 999_999_999];
    all_fire(&judged).await;

    far.execute("INSERT INTO t VALUES (NULL, NULL), (NULL, 'infinity'), (-9999, '2001-01-01')")
        .await;
    for (name, column) in POLLED {
        let both = async || Some(world.errors(name).await).filter(|errors| errors.len() == 2);
        let mut errors = eventually("two errors", both).await;
        errors.sort();
        let rows =
            |count| format!("{count} new rows of far:public.{name} were not judged, as they");
        assert!(
            errors[0].starts_with(&format!("{} came with a {column} below", rows(1))),
            "{errors:?}"
        );
        assert!(
            errors[1].starts_with(&format!("{} have a NULL or infinite", rows(2))),
            "{errors:?}"
        );
        assert_eq!(world.fired(name).await, judged);
    }
    let check = "the rule \"t\": public.t is polled by id, which may be NULL, and such a row is not judged; \
        run: ALTER TABLE public.t ALTER id SET NOT NULL";
    assert_eq!(world.doctor("far", "polling").await, [check]);
}

#[tokio::test]
async fn a_value_that_is_used_again_is_a_new_row() {
    let world =
        World::new("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE VIEW v AS TABLE t").await;
    let poll = json!({"poll": {"t": {"column": "id"}, "v": {"column": "n"}}});
    world.server.put("/v1/sources/default", poll).await.expect(200);
    world.rule("t", "ON INSERT ON t").await;
    world.rule("v", "ON INSERT ON v").await;
    for sql in ["INSERT INTO t VALUES (1, 7)", "TRUNCATE t", "INSERT INTO t VALUES (1, 7)"] {
        world.write(sql).await;
    }
    assert_eq!((world.fired("t").await, world.fired("v").await), (vec![1, 1], vec![1, 1]));
    world.write("UPDATE t SET id = 2; INSERT INTO t VALUES (3, 7)").await;
    assert!(world.errors("v").await[0].starts_with("1 rows of public.v were taken for updates"));
}
