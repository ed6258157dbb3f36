//! What one build stores, later builds open whole and earlier ones leave alone.

use serde_json::json;

use super::{PAIR, SEQUENCE, World};
use crate::harness::Launch;

#[tokio::test]
async fn newer_detector_state_is_refused_and_nothing_is_lost() {
    let mut world = World::new(PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    world.server.stop().await;
    let shift = |by: i32| {
        format!(
            "UPDATE watchword.rule_state SET blob = set_byte(blob, 0, get_byte(blob, 0) + {by})"
        )
    };
    world.database.execute(&format!("{}; INSERT INTO b VALUES (1, 2)", shift(1))).await;
    let older = Launch::on(&world.database.url).spawn();
    older.logs("and this version of Watchword reads only").await;
    drop(older);
    world.database.execute(&shift(-1)).await;
    world.server.restart().await;
    world.sync().await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 2]]));
}
