//! A database per test, in one private PostgreSQL that goes away with the test run.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::SinkExt;
use tokio_postgres::{Client, NoTls};

use crate::embedded::{Cluster, Options};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let settings =
        [("max_connections", "500"), ("fsync", "off"), ("max_prepared_transactions", "10")];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
    Cluster::start(&Options { settings, ..Options::default() }).unwrap()
});

pub struct Database {
    pub url: String,
}

impl Database {
    pub async fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let main = Self { url: CLUSTER.url() };
        main.execute(&format!("CREATE DATABASE {name}")).await;
        Self { url: format!("{}/{name}", main.url.rsplit_once('/').unwrap().0) }
    }

    /// A new connection, as the superuser.
    pub async fn connect(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Runs statements on a connection of their own.
    pub async fn execute(&self, sql: &str) {
        self.connect().await.batch_execute(sql).await.unwrap();
    }

    /// The one `bigint` that a query gives.
    pub async fn count(&self, sql: &str) -> i64 {
        self.connect().await.query_one(sql, &[]).await.unwrap().get(0)
    }

    /// Copies a CSV file of [`super::real_data`] into a table, and gives back the number of rows.
    pub async fn copy_real_data(&self, table: &str, file: &str) -> u64 {
        let csv = bytes::Bytes::from(std::fs::read(super::real_data(file)).unwrap());
        let client = self.connect().await;
        let sql = format!("COPY {table} FROM STDIN (FORMAT csv, HEADER)");
        let mut sink = std::pin::pin!(client.copy_in(&sql).await.unwrap());
        sink.send(csv).await.unwrap();
        sink.finish().await.unwrap()
    }
}
