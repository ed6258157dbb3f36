//! Saving, editing, going back, and drift.

use serde_json::json;

use super::{READINGS, assert_says, counts, cuts, levels, serve, with};

#[tokio::test]
async fn nothing_regenerates_by_itself_and_every_save_can_be_undone() {
    let (database, server) = serve(READINGS).await;
    let first = server.put("/v1/tahs/t", levels()).await.expect(201);
    assert_eq!(cuts(&first), "21 41 61 81");
    assert_says(
        &server.post("/v1/tahs/t/rollback", json!({})).await.expect(422)["detail"],
        "first",
    );

    database.execute("INSERT INTO readings (level) SELECT generate_series(101, 200)").await;
    for same in [levels(), first.clone()] {
        let again = server.put("/v1/tahs/t", same).await.expect(200);
        assert_eq!((&again["version"], &again["root"]), (&json!(1), &first["root"]));
    }
    let drift = server.get("/v1/tahs/t/drift").await.expect(200);
    let top = &drift["classes"][4];
    assert_eq!((&top["share_then"], &top["share_now"]), (&json!(0.2), &json!(0.6)));

    // A new name or a new audience moves no row, so the drift stays.
    let distance = async || {
        let drift = server.get("/v1/tahs/u/drift").await.expect(200);
        format!("{:.3}", drift["distance"].as_f64().unwrap())
    };
    server.put("/v1/tahs/u", with(levels(), json!({"profile": "p"}))).await.expect(201);
    database
        .execute("INSERT INTO readings (level, note) SELECT 1, 'x' FROM generate_series(1, 200)")
        .await;
    let rename = json!({"edits": [{"rename": {"node": "medium", "to": "usual"}}]});
    let mut renamed = server.post("/v1/tahs/u/edit", rename).await.expect(200);
    assert_eq!(distance().await, "0.400");
    (renamed["profile"], renamed["root"]["term"]) = (json!("q"), json!("any"));
    server.put("/v1/tahs/u", renamed.clone()).await.expect(200);
    assert_eq!(distance().await, "0.400");
    renamed["generate"]["where"] = json!("level > 0");
    assert_eq!(counts(&server.put("/v1/tahs/u", renamed).await.expect(200))[0], 240);
    database.execute("DELETE FROM readings WHERE note = 'x'").await;

    let fresh = server.post("/v1/tahs/t/regenerate", json!({})).await.expect(200);
    assert_eq!((cuts(&fresh).as_str(), &fresh["version"]), ("41 81 121 161", &json!(2)));
    let edits = json!({"edits": [{"move_cut": {"node": "very high", "to": 191}}]});
    let edited = server.post("/v1/tahs/t/edit", edits).await.expect(200);
    assert_eq!((counts(&edited), &edited["generated"]), (vec![40, 40, 40, 70, 10], &json!(false)));

    let back = server.post("/v1/tahs/t/rollback", json!({})).await.expect(200);
    assert_eq!((&back["version"], &back["root"]), (&json!(4), &fresh["root"]));
    let back = server.post("/v1/tahs/t/rollback", json!({"version": 1})).await.expect(200);
    assert_eq!(back["root"], first["root"]);
    server.post("/v1/tahs/t/rollback", json!({"version": 9})).await.expect(422);
    let versions = server.list("/v1/tahs/t/versions").await;
    assert_eq!((versions.len(), &versions[2]["root"]), (5, &edited["root"]));

    server.delete("/v1/tahs/t").await.expect(204);
    server.get("/v1/tahs/t/versions").await.expect(404);
    server.post("/v1/tahs/t/regenerate", json!({})).await.expect(404);
}

#[tokio::test]
async fn a_tree_is_written_by_hand_or_edited_and_put_back() {
    let (_database, server) = serve(READINGS).await;
    let root = json!({"children": [{"term": "calm", "max": 90}, {"term": "wild", "min": 90}]});
    let body = json!({"table": "readings", "column": "level", "root": root});
    let mut tah = server.put("/v1/tahs/t", body.clone()).await.expect(201);
    assert_eq!(counts(&tah), [89, 11]);
    assert_eq!(server.put("/v1/tahs/t", body).await.expect(200)["version"], 1);
    server.post("/v1/tahs/t/regenerate", json!({})).await.expect(422);

    tah["root"]["children"][0]["max"] = json!(50);
    tah["root"]["children"][1]["min"] = json!(50);
    let tah = server.put("/v1/tahs/t", with(tah, json!({"generate": {}}))).await.expect(200);
    assert_eq!((counts(&tah), &tah["version"]), (vec![49, 51], &json!(2)));
    assert_eq!(cuts(&server.put("/v1/tahs/t", levels()).await.expect(200)), "21 41 61 81");
}
