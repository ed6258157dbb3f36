//! Capture against real PostgreSQL, a database for each test.

mod late;
mod reading;
mod safety;
mod sparing;
mod triggers;
mod writes;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio_postgres::{Client, NoTls};

use super::*;
use crate::embedded::{Cluster, Options};

impl Database {
    async fn connect(url: &str) -> Result<Database, Error> {
        let source = Database::open(&Address::parse(url)?, true);
        source.admit().await?;
        source.0.quick.get().await?;
        Ok(source)
    }
}

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| cluster(&[("max_connections", "300")]));

fn cluster(settings: &[(&str, &str)]) -> Cluster {
    let settings = settings.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
    Cluster::start(&Options { settings, ..Options::default() }).unwrap()
}

async fn client(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// A database owned by a role that is no superuser, which is also the source's role.
struct Db {
    url: String,
    admin: Client,
    app: Client,
    source: Database,
    cursor: Cursor,
    watches: Vec<Watch>,
}

fn table(name: &str) -> TableName {
    TableName { schema: "public".into(), name: name.into() }
}

fn all(name: &str) -> Watch {
    let ops = [Op::Insert, Op::Update, Op::Delete, Op::Truncate].into();
    Watch { table: table(name), ops, statement_ends: [].into(), details: Details::default() }
}

impl Db {
    async fn new(setup: &str, tables: &[&str]) -> Db {
        Db::on(&CLUSTER, setup, tables).await
    }

    async fn on(cluster: &Cluster, setup: &str, tables: &[&str]) -> Db {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("db{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let root = client(&cluster.url()).await;
        root.batch_execute(&format!("CREATE ROLE {name} LOGIN")).await.unwrap();
        root.batch_execute(&format!("CREATE DATABASE {name} OWNER {name}")).await.unwrap();
        let admin = format!("{}{name}", cluster.url().strip_suffix("postgres").unwrap());
        let url = admin.replace("postgres@", &format!("{name}@"));
        let app = client(&url).await;
        app.batch_execute(setup).await.unwrap();
        let (source, rival) = tokio::join!(Database::connect(&url), Database::connect(&url));
        let source = rival.and(source).unwrap();
        let watches: Vec<_> = tables.iter().map(|name| all(name)).collect();
        assert_eq!(source.watch(&watches, Database::PATIENCE).await.unwrap(), []);
        let cursor = source.cursor_now().await.unwrap();
        Db { admin: client(&admin).await, url, app, source, cursor, watches }
    }

    async fn run(&self, sql: &str) {
        self.app.batch_execute(sql).await.unwrap();
    }

    async fn number(&self, sql: &str) -> i64 {
        self.admin.query_one(sql, &[]).await.unwrap().get(0)
    }

    async fn edits(&self) -> Edits {
        self.source.edits().await.unwrap()
    }

    async fn reconcile(&self) -> Vec<Finding> {
        self.source.reconcile(&self.watches, self.edits().await).await.unwrap()
    }

    async fn entries(&mut self) -> Vec<Entry> {
        let tables: Vec<_> = self.watches.iter().map(|watch| watch.table.clone()).collect();
        let mut entries = Vec::new();
        loop {
            let mut batch = self.source.read(&self.cursor, &tables).await.unwrap();
            batch.arrange(&[].into()).await.unwrap();
            while let Some(page) = batch.next_page(1).await.unwrap() {
                entries.extend(page.entries);
                self.cursor = page.cursor;
            }
            if batch.is_caught_up() {
                return entries;
            }
        }
    }

    /// One line for each change, such as `t U a=1 > a=2`.
    async fn changes(&mut self) -> Vec<String> {
        let show = |row: &watchword_engine::row::Row| {
            let fields = row.layout().columns.iter().zip(row.fields());
            Vec::from_iter(fields.map(|(c, v)| format!("{}={}", c.name, v.unwrap_or("NULL"))))
                .join(" ")
        };
        let mut lines = Vec::new();
        for entry in self.entries().await {
            let texts = match &entry.change {
                Change::Rows { old, new } => (0..old.len().max(new.len()))
                    .map(|i| {
                        Vec::from_iter(old.get(i).into_iter().chain(new.get(i)).map(show))
                            .join(" > ")
                    })
                    .collect(),
                other => vec![format!("{other:?}")],
            };
            lines.extend(texts.iter().map(|t| {
                format!("{} {} {t}", entry.table.name, super::entry::op_letter(entry.op))
            }));
        }
        lines
    }
}
