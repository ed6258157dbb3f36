//! Reads a bounded number of a table's rows: the newest, and a few from all over the rest.

use std::time::Duration;

use serde::Deserialize;
use tokio_postgres::types::Json;
use watchword_engine::syntax::quote_text;

use super::{Database, Error, Reading, TableName, Texts, quote};

/// How many pages are looked at to find where the newest rows begin.
const PROBED_PAGES: f64 = 1000.0;

/// What the catalog says of a table.
pub struct Outline {
    pub name: TableName,
    /// By the statistics, which may be far off.
    pub rows: f64,
    pub columns: Vec<String>,
    pub references: Vec<Reference>,
}

/// A column that holds the `key` of a row in another table.
#[derive(Clone, Deserialize)]
pub struct Reference {
    pub column: String,
    pub schema: String,
    pub table: String,
    pub key: String,
}

/// What to read.
pub struct Sampling<'a> {
    pub table: &'a TableName,
    /// SQL for each field, of the type text.
    pub fields: &'a [String],
    /// The column that says which rows are the newest. Those that it dates ahead or not at all are left out.
    pub clock: Option<&'a str>,
    pub zone: &'a str,
    pub most_rows: usize,
    pub limit: Duration,
}

/// Which rows were read. The scattered ones come first, and then the newest in the order of their times.
#[derive(Clone, Copy, Default)]
pub struct Sampled {
    pub scattered: usize,
    /// How many of the table's rows each of those stands for. It is 0 if all rows were read.
    pub weight: f64,
}

/// Takes a row's fields.
type Take<'a> = &'a mut (dyn FnMut(&[Option<&str>]) + Send);

impl Database {
    pub async fn outlines(&self) -> Result<Vec<Outline>, Error> {
        let rows = self.query(include_str!("sql/outlines.sql"), &[]).await?;
        let outlines = rows.iter().map(|row| Outline {
            name: TableName { schema: row.get(0), name: row.get(1) },
            rows: row.get(2),
            columns: row.get(3),
            references: row.get::<_, Json<_>>(4).0,
        });
        Ok(outlines.collect())
    }

    /// It gives way to a statement that waits to lock the table.
    pub async fn sample(&self, wanted: &Sampling<'_>, take: Take<'_>) -> Result<Sampled, Error> {
        let history = self.history(1, wanted.limit).await?;
        let sampled = tokio::select! {
            sampled = wanted.read(history.reading(), take) => sampled,
            error = history.give_way() => Err(error),
        };
        match sampled {
            Ok(_) => history.end().await?,
            Err(_) => history.interrupt().await?,
        }
        sampled
    }
}

impl Sampling<'_> {
    async fn read(&self, reading: &Reading, take: Take<'_>) -> Result<Sampled, Error> {
        reading.client().batch_execute("SET LOCAL lock_timeout = '1s'").await?;
        reading.set_zone(self.zone).await?;
        let (table, most) = (self.table(), self.most_rows);
        let (fields, clock) = (self.fields.join(", "), self.clock.map(quote));
        let mut read = async |rest: String| {
            let mut count = 0;
            let each = |row: &[Option<&str>]| {
                take(row);
                count += 1;
                Ok::<_, Error>(())
            };
            reading.each_row(&format!("SELECT {fields} FROM {rest}"), each).await.map(|()| count)
        };
        let sizes = format!(
            "WITH RECURSIVE tree (oid) AS (SELECT {}::regclass::oid
                 UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
             SELECT (SELECT count(*) FROM (SELECT FROM {table} LIMIT {most} + 1) few)::text, count(*)::text,
                 (sum(pg_relation_size(oid)) / current_setting('block_size')::int)::text FROM tree",
            quote_text(&table)
        );
        let sizes = reading.rows(&sizes).await?.concat();
        let [few, relations, pages] = [0, 1, 2].map(|at| number(&sizes, at));
        if few <= most as f64 {
            let dated = |clock| format!("WHERE {clock} <= now() ORDER BY t.{clock}, ctid");
            read(format!("{table} t {}", clock.map(dated).unwrap_or_default())).await?;
            return Ok(Sampled::default());
        }

        let probed = (PROBED_PAGES / pages).min(1.0);
        let probe = reading.rows(&self.probe(probed)).await?.concat();
        let share = (most as f64 / 4.0 / (number(&probe, 0) / probed).max(few)).min(1.0);
        let scattered = format!("{table} t TABLESAMPLE SYSTEM ({}) REPEATABLE (0)", share * 100.0);
        let (Some(clock), Some(Some(since))) = (clock, probe.get(1)) else {
            let scattered = read(format!("{scattered} LIMIT {most}")).await?;
            return Ok(Sampled { scattered, weight: 1.0 / share });
        };
        // Without an index on the clock, this spares reading the pages that hold only older rows.
        let place = probe[2].as_deref().filter(|_| relations == 1.0).unwrap_or("(0,0)");
        let within = |since: &str| {
            let (since, place) = (quote_text(since), quote_text(place));
            format!("{table} t WHERE {clock} > {since} AND {clock} <= now() AND ctid >= {place}")
        };
        let cut = format!(
            "SELECT t.{clock}::text FROM {} ORDER BY t.{clock} DESC OFFSET {most} LIMIT 1",
            within(since)
        );
        let since = reading.rows(&cut).await?.concat().pop().flatten().unwrap_or(since.clone());
        let older = format!("{scattered} WHERE {clock} <= {} LIMIT {most}", quote_text(&since));
        let scattered = read(older).await?;
        read(format!("{} ORDER BY t.{clock}, ctid", within(&since))).await?;
        Ok(Sampled { scattered, weight: 1.0 / share })
    }

    fn table(&self) -> String {
        format!("{}.{}", quote(&self.table.schema), quote(&self.table.name))
    }

    /// Looks at this share of the pages. It gives their number of rows, a time after which the table has
    /// somewhat more rows than are wanted, and a place before which it saw none of those.
    fn probe(&self, share: f64) -> String {
        let (table, percent) = (self.table(), share * 100.0);
        let clock = self.clock.map_or("NULL::timestamptz".into(), quote);
        let newest = (1.5 * self.most_rows as f64 * share).ceil();
        format!(
            "WITH probe AS MATERIALIZED (
                 SELECT {clock} AS at, ctid AS place FROM {table} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)),
             cut AS (SELECT min(at) AS at, min(place) AS place
                 FROM (SELECT * FROM probe WHERE at <= now() ORDER BY at DESC LIMIT {newest}) newest)
             SELECT (SELECT count(*) FROM probe)::text, at::text,
                 (SELECT max(place) FROM probe WHERE place < cut.place)::text FROM cut"
        )
    }
}

fn number(row: &Texts, at: usize) -> f64 {
    row.get(at).and_then(|text| text.as_ref()?.parse().ok()).unwrap_or_default()
}
