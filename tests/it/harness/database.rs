//! A database per test, in one private PostgreSQL that goes away with the test run.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use futures_util::SinkExt;
use tokio::sync::OnceCell;
use tokio_postgres::{Client, NoTls};

use super::Launch;
use crate::embedded::{Cluster, Options};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    // It would visit every test's database, and only the long, ignored tests last until it matters.
    let has_long_tests = std::env::args().any(|arg| arg.ends_with("-ignored"));
    let settings = [
        ("autovacuum", if has_long_tests { "on" } else { "off" }),
        ("max_connections", "500"),
        ("max_prepared_transactions", "10"),
        // This cluster never has to recover, and has no standby.
        ("fsync", "off"),
        ("full_page_writes", "off"),
        ("max_wal_senders", "0"),
        ("wal_level", "minimal"),
    ];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
    Cluster::start(&Options { settings, ..Options::default() }).unwrap()
});

/// The databases of tests that have ended. Kept, they would fill gigabytes.
static UNUSED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The databases of one test, which has a thread of its own.
struct InUse(Vec<String>);

impl Drop for InUse {
    fn drop(&mut self) {
        UNUSED.lock().unwrap().append(&mut self.0);
    }
}

thread_local!(static IN_USE: RefCell<InUse> = const { RefCell::new(InUse(Vec::new())) });

#[derive(Clone)]
pub struct Database {
    pub url: String,
}

impl Database {
    /// An empty one.
    pub async fn new() -> Self {
        Self::copy_of("template1").await
    }

    /// One in which a server has already made its schema, which saves most of a start.
    pub async fn migrated() -> Self {
        static TEMPLATE: OnceCell<()> = OnceCell::const_new();
        let migrate = async || {
            // An earlier test may have failed at this.
            Self { url: CLUSTER.url() }.execute("DROP DATABASE IF EXISTS migrated (FORCE)").await;
            let template = Self::create("migrated", "template1").await;
            Launch::on(&template.url).agents("action").start().await.stop().await;
        };
        TEMPLATE.get_or_init(migrate).await;
        let database = Self::copy_of("migrated").await;
        database.execute("UPDATE watchword.installation SET id = DEFAULT").await;
        database
    }

    async fn copy_of(template: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        IN_USE.with_borrow_mut(|in_use| in_use.0.push(name.clone()));
        Self::create(&name, template).await
    }

    async fn create(name: &str, template: &str) -> Self {
        let main = Self { url: CLUSTER.url() };
        let client = main.connect().await;
        client.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE {template}")).await.unwrap();
        let unused = std::mem::take(&mut *UNUSED.lock().unwrap());
        tokio::spawn(async move {
            for name in unused {
                let _ = client.batch_execute(&format!("DROP DATABASE {name} (FORCE)")).await;
            }
        });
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

    /// Ends Watchword's sessions, as PostgreSQL would end those of a frozen process after a while.
    pub async fn end_sessions(&self) {
        let end = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE datname = current_database() AND application_name = 'watchword'";
        self.execute(end).await;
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
