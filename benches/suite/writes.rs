//! What capture costs the application's writes.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio_postgres::Client;

use crate::figure::{Figure, Goal, RUNS, Series};
use crate::stage::{COLUMNS, Stage, rows};

const WRITERS: u64 = 16;
const COMMITS: u64 = 24_000;
const BULK: u64 = 1_000_000;

const NOTIFYING: &str = "
    CREATE TABLE changes (id bigserial PRIMARY KEY, new jsonb);
    CREATE FUNCTION log_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO changes (new) VALUES (to_jsonb(NEW));
        PERFORM pg_notify('changes', '');
        RETURN NULL;
    END $$;
    CREATE TRIGGER log_change AFTER INSERT ON notifying FOR EACH ROW EXECUTE FUNCTION log_change();
    LISTEN changes";

async fn create(stage: &Stage, tables: [&str; 3]) -> Result<()> {
    let create = |table| format!("CREATE TABLE {table} ({COLUMNS}, PRIMARY KEY (id));");
    stage.run(&tables.map(create).concat()).await
}

pub async fn writers() -> Result<Vec<Figure>> {
    let stage = Stage::new().await?;
    let (server, tables) = (stage.serve().await?, ["watched", "notifying", "plain"]);
    create(&stage, tables).await?;
    stage.run(NOTIFYING).await?;
    server.put_rule("rare", "ON INSERT ON watched IF kind = 0").await?;
    let clients = try_join_all((0..WRITERS).map(|_| stage.connect())).await?;
    let clients = Vec::from_iter(clients.into_iter().map(Arc::new));
    let mut series =
        ["16 writers of single rows", "a trigger that logs and notifies", "no trigger"]
            .map(|name| Series::new(name, "commits/s"));
    for run in 0..RUNS as u64 {
        for (table, series) in tables.into_iter().zip(&mut series) {
            let began = Instant::now();
            let writers = clients.iter().zip(run * COMMITS..).map(|(client, first)| {
                let ids = (first..(run + 1) * COMMITS).step_by(WRITERS as usize);
                tokio::spawn(write(client.clone(), table, ids))
            });
            try_join_all(writers).await?.into_iter().collect::<Result<()>>()?;
            // What is left to read counts too.
            server.sync().await?;
            series.add(COMMITS as f64 / began.elapsed().as_secs_f64());
        }
        stage.check("watchword.firings", (run + 1) * COMMITS / 100).await?;
        stage.check("changes", (run + 1) * COMMITS).await?;
    }
    let [ours, notifying, plain] = &series;
    Ok(vec![
        Figure::beside(ours, notifying, Goal::AtLeast(2.0)),
        Figure::beside(ours, plain, Goal::AtLeast(0.65)),
    ])
}

async fn write(client: Arc<Client>, table: &str, ids: impl Iterator<Item = u64>) -> Result<()> {
    let sql = format!("INSERT INTO {table} VALUES ($1::bigint, $1 % 1000, $1 % 100, 9.99, $2)");
    let insert = client.prepare(&sql).await?;
    for id in ids {
        client.execute(&insert, &[&id.cast_signed(), &format!("order {id}")]).await?;
    }
    Ok(())
}

pub async fn bulk() -> Result<Vec<Figure>> {
    let stage = Stage::new().await?;
    let (server, tables) = (stage.serve().await?, ["filtered", "kept", "plain"]);
    create(&stage, tables).await?;
    server.put_rule("filtered", "ON INSERT ON filtered IF kind = 0").await?;
    // Adjacency needs the rows that fail a condition too.
    let adjacent =
        "ON (INSERT ON kept IF kind = 0) IMMEDIATE-FOLLOWED-BY (INSERT ON kept IF kind = 1)";
    server.put_rule("kept", adjacent).await?;
    let mut series = ["Bulk insert, 1% pass the filter", "Bulk insert, all kept", "no trigger"]
        .map(|name| Series::new(name, "s"));
    for run in 1..=RUNS as u64 {
        for (table, series) in tables.into_iter().zip(&mut series) {
            let began = Instant::now();
            stage.run(&format!("INSERT INTO {table} {}", rows(0, BULK))).await?;
            series.add(began.elapsed().as_secs_f64());
            server.sync().await?;
            stage.run(&format!("TRUNCATE {table}")).await?;
        }
        for rule in ["filtered", "kept"] {
            stage
                .check(&format!("watchword.firings WHERE rule = '{rule}'"), run * BULK / 100)
                .await?;
        }
    }
    let [filtered, kept, plain] = &series;
    Ok(vec![
        Figure::beside(filtered, plain, Goal::AtMost(1.2)),
        Figure::beside(kept, plain, Goal::AtMost(2.0)),
    ])
}
