//! A new PostgreSQL for each row, which outlives the Watchword processes that use it.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Map, json};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::common::Server;
use crate::embedded::{Cluster, Options};

pub const PATIENCE: Duration = Duration::from_secs(300);
/// The columns of most tables, about 40 bytes a row as text.
pub const COLUMNS: &str = "id bigint, key int, kind int, amount numeric, note text";

/// Triggers apply no filters at this level, so that every row is logged, read and judged.
pub const UNFILTERED: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";

/// Rows of [`COLUMNS`] with these ids. Each hundred shares a key, and has one row of each kind.
pub fn rows(first: u64, count: u64) -> String {
    format!(
        "SELECT n, n / 100 % 1000, n % 100, n % 10000 * 0.01, 'order ' || n
         FROM generate_series({first}, {}) n",
        first + count - 1
    )
}

pub struct Stage {
    pub database: Client,
    pub port: u16,
    pub password: String,
    cluster: Cluster,
    data: TempDir,
}

impl Stage {
    pub async fn new() -> Result<Stage> {
        Stage::with(&[]).await
    }

    /// `max_wal_size` keeps checkpoints from falling into some runs and not others.
    pub async fn with(settings: &[(&str, &str)]) -> Result<Stage> {
        let data = tempfile::tempdir()?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let settings = settings.iter().chain(&[("max_wal_size", "8GB")]);
        let cluster = Cluster::start(&Options {
            data_dir: Some(data.path().into()),
            port: Some(port),
            settings: settings.map(|&(name, value)| (name.into(), value.into())).collect(),
            ..Options::default()
        })?;
        let password = fs::read_to_string(data.path().join("password"))?.trim().into();
        let database = connect(&cluster.url()).await?;
        Ok(Stage { database, port, password, cluster, data })
    }

    pub fn url(&self) -> String {
        self.cluster.url()
    }

    /// The size of the server's log.
    pub fn log_bytes(&self) -> Result<u64> {
        Ok(fs::metadata(self.data.path().join("postgres.log"))?.len())
    }

    pub async fn connect(&self) -> Result<Client> {
        connect(&self.url()).await
    }

    pub async fn serve(&self) -> Result<Server> {
        Server::start_with(&[("DATABASE_URL", &self.url())]).await
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.database.batch_execute(sql).await?)
    }

    /// Fails unless `SELECT count(*) FROM` this gives `expected`.
    pub async fn check(&self, from: &str, expected: u64) -> Result<()> {
        let row = self.database.query_one(&format!("SELECT count(*) FROM {from}"), &[]).await?;
        let found = row.get::<_, i64>(0).cast_unsigned();
        ensure!(found == expected, "{from} has {found} rows, not {expected}");
        Ok(())
    }
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

impl Server {
    pub async fn put_rule(&self, name: &str, source: &str) -> Result<()> {
        self.call(Method::PUT, &format!("rules/{name}"), json!({"source": source})).await.map(drop)
    }

    /// Many rules in one edit, by name and text.
    pub async fn put_rules(&self, rules: impl Iterator<Item = (String, String)>) -> Result<()> {
        let rules: Map<_, _> = rules.map(|(name, text)| (name, json!({"source": text}))).collect();
        self.call(Method::POST, "apply", json!({"rules": rules})).await.map(drop)
    }

    pub async fn sync(&self) -> Result<()> {
        self.call(Method::POST, "sync", json!({})).await.map(drop)
    }

    fn proc(&self, file: &str) -> Result<String> {
        let pid = self.child.id().context("it has ended")?;
        Ok(fs::read_to_string(format!("/proc/{pid}/{file}"))?)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        self.bytes("VmRSS:")
    }

    /// The same without the program's own file, of which the kernel maps megabytes more or less as it sees fit.
    pub fn data_bytes(&self) -> Result<f64> {
        self.bytes("RssAnon:")
    }

    /// The most that has been resident.
    pub fn peak_bytes(&self) -> Result<f64> {
        self.bytes("VmHWM:")
    }

    fn bytes(&self, label: &'static str) -> Result<f64> {
        let status = self.proc("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(label));
        Ok(line.context(label)?.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }

    /// User and system time, which Linux gives in hundredths.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.proc("stat")?;
        let fields = stat.rsplit(')').next().context("no stat")?.split_whitespace();
        Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    }
}
