//! Rules whose guards turn rows away count them all the same, and are not stored for that.

use rand::prelude::*;
use serde_json::json;

use super::{PAIR, World};

fn guarded(key: usize) -> String {
    format!("ON INSERT ON a IF k = {key}")
}

#[tokio::test]
async fn a_commit_stores_few_of_the_rules_that_only_count_its_row() {
    let world = World::new(PAIR).await;
    for key in 0..20 {
        world.rule(&format!("r{key}"), &guarded(key)).await;
    }
    // Every few seconds all rules are run, so one row of several will do.
    let (last, mut least) = (
        "SELECT count(*) FROM watchword.rule_progress GROUP BY xmin::text ORDER BY max(tallied) DESC LIMIT 1",
        20,
    );
    for _ in 0..5 {
        world.write("INSERT INTO a VALUES (7, 0)").await;
        least = least.min(world.database.count(last).await);
    }
    assert_eq!(least, 2, "the rule that fired, and one that stores the tally");
    for key in 0..20 {
        let step = json!({"step": "a", "seen": 5, "passed": if key == 7 { 5 } else { 0 }});
        assert_eq!(world.get(&format!("r{key}")).await["stats"]["steps"], json!([step]), "r{key}");
    }
}

#[tokio::test]
async fn counts_stay_exact_as_rules_come_change_move_and_go() {
    let (mut world, mut random) = (World::new(PAIR).await, StdRng::seed_from_u64(1));
    let mut seen = [None::<u64>; 6];
    for turn in 0..90 {
        let key = random.gen_range(0..seen.len());
        let (name, path) = (format!("r{key}"), format!("/v1/rules/r{key}"));
        match (seen[key], random.gen_range(0..12)) {
            (None, _) => seen[key] = Some(world.rule(&name, &guarded(key)).await).map(|_| 0),
            (_, 0) => seen[key] = Some(world.server.delete(&path).await.expect(204)).and(None),
            (_, 1) => _ = world.rule(&name, &format!("ON INSERT ON a IF k > {key}")).await,
            (_, 2) => _ = world.rule(&name, &guarded(key)).await,
            (_, 3) => {
                let slow = format!("{} AND (SELECT true FROM pg_sleep(0.2))", guarded(key));
                world.rule(&name, &slow).await;
            }
            (_, 4) if turn % 3 == 0 => {
                world.server.kill();
                world.server.restart().await;
            }
            _ => {}
        }
        let (k, rows) = (random.gen_range(0..12), random.gen_range(1..3));
        world.write(&format!("INSERT INTO a SELECT {k}, generate_series(1, {rows})")).await;
        for (key, seen) in seen.iter_mut().enumerate() {
            let Some(seen) = seen else { continue };
            *seen += rows;
            let stats = &world.get(&format!("r{key}")).await["stats"];
            assert_eq!(stats["steps"][0]["seen"], *seen, "r{key} in turn {turn}");
        }
    }
}
