//! Drasi on a filter over inserts: `drasi-driver PORT PASSWORD`.
//!
//! It prints `ready now`, and then the count of results so far whenever one is a row marked `last`.

use anyhow::{Context, Result};
use drasi_lib::channels::ResultDiff;
use drasi_lib::{DrasiLib, Query};
use drasi_reaction_application::ApplicationReaction;
use drasi_source_postgres::{PostgresReplicationSource, SslMode};

/// Ten times the larger of Drasi's default capacities, so that its queues hold a whole backlog.
const CAPACITY: usize = 100_000;

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let source = PostgresReplicationSource::builder("source")
        .with_host("127.0.0.1")
        .with_port(args.next().context("no port")?.parse()?)
        .with_database("postgres")
        .with_user("postgres")
        .with_password(args.next().context("no password")?)
        .with_ssl_mode(SslMode::Disable)
        .add_table("events")
        .with_publication_name("drasi")
        .with_dispatch_buffer_capacity(CAPACITY)
        .build()?;
    let query = Query::cypher("filter")
        .query("MATCH (e:events) WHERE e.kind = 1 RETURN e.id AS id, e.note AS note")
        .from_source("source")
        .enable_bootstrap(false)
        .with_priority_queue_capacity(CAPACITY)
        .build();
    let (reaction, handle) = ApplicationReaction::builder("count").with_query("filter").build();
    let mut results = handle.take_receiver().await.context("no receiver")?;
    let drasi = DrasiLib::builder().with_source(source).with_query(query).with_reaction(reaction);
    let drasi = drasi.build().await?;
    drasi.start().await?;
    println!("ready now");

    let mut count = 0;
    while let Some(result) = results.recv().await {
        for diff in result.results {
            if let ResultDiff::Add { data, .. } = diff {
                count += 1;
                if data["note"] == "last" {
                    println!("count {count}");
                }
            }
        }
    }
    Ok(())
}
