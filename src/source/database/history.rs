//! Reads the rows that tables hold in the order of their times, all in one snapshot.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};
use watchword_engine::compile::ROW;
use watchword_engine::row::{Column, Table, Type};
use watchword_engine::sources::HOME;
use watchword_engine::{Time, rfc3339};

use super::compute::ZONE;
use super::{Database, Error, Reading, quote};

const SETTINGS: &str = "SET LOCAL statement_timeout = 0; SET LOCAL cursor_tuple_fraction = 1;
    SET LOCAL lock_timeout = 0; SET LOCAL synchronize_seqscans = off";

const LOOK_AROUND: Duration = Duration::from_millis(250);
const GAVE_WAY: &str = "it gave way to a statement that needed to lock a table; start it again";

/// Our own sessions are left out, as they give up on a lock and try again later.
const IS_IN_THE_WAY: &str = "SELECT EXISTS (
    SELECT FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
    WHERE NOT l.granted AND l.locktype = 'relation' AND $1 && pg_blocking_pids(l.pid)
        AND a.application_name IS DISTINCT FROM current_setting('application_name'))";

/// Which rows of a table to read.
pub struct Wanted<'a> {
    pub table: &'a Table,
    /// SQL for each time that a row has. Rows come in the order of their earliest.
    pub times: &'a [String],
    /// The time zone of that SQL.
    pub zone: &'a str,
    /// A row is read if its times reach into this period.
    pub from: Option<Time>,
    pub to: Option<Time>,
    /// Rows may be left out that have other values than these.
    pub only: &'a [(Column, String)],
}

/// Read-only transactions in one snapshot, with a cursor for each table.
pub struct History {
    /// Each with its backend. Cursors take turns, so that two tables are sorted at once.
    readings: Vec<(Reading, i32)>,
    source: Database,
}

impl Database {
    /// Begins a history of so many tables. Drop it to end it. Its cursors have no time limit, and
    /// other queries have `limit`.
    pub async fn history(&self, tables: usize, limit: Duration) -> Result<History, Error> {
        const SHARE: &str = "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_export_snapshot()";
        let (mut readings, mut snapshot) = (Vec::new(), None::<String>);
        // Two backtests that each waited for a second connection would wait for each other.
        let pool = &self.0.history;
        while readings.is_empty() || readings.len() < tables.min(2) && pool.has_room() {
            let reading = self.reading_at(pool, limit, snapshot.as_deref()).await?;
            reading.client().batch_execute(SETTINGS).await?;
            let row = reading.client().query_one(SHARE, &[]).await?;
            snapshot = row.get(1);
            readings.push((reading, row.get(0)));
        }
        Ok(History { readings, source: self.clone() })
    }

    /// Ends once a statement waits to lock a table that one of these backends reads.
    pub(super) async fn give_way(&self, backends: &[i32], why: &str) -> Error {
        loop {
            tokio::time::sleep(LOOK_AROUND).await;
            match self.query_one(IS_IN_THE_WAY, &[&backends]).await {
                Ok(row) if row.get(0) => return Error::Busy(why.into()),
                Ok(_) => {}
                Err(error) => return error,
            }
        }
    }

    pub(super) async fn interrupt(&self, backend: i32) -> Result<(), Error> {
        self.query("SELECT pg_cancel_backend($1)", &[&backend]).await.map(drop)
    }
}

impl History {
    pub(super) fn reading(&self) -> &Reading {
        &self.readings[0].0
    }

    /// Hands its connections back.
    pub(super) async fn end(self) -> Result<(), Error> {
        try_join_all(self.readings.into_iter().map(|(reading, _)| reading.end())).await.map(drop)
    }

    fn client(&self, cursor: usize) -> &Client {
        self.readings[cursor % self.readings.len()].0.client()
    }

    /// Opens the cursor with this number, and gives how many rows it has. It changes the time zone
    /// meanwhile, so nothing else may be asked until it returns.
    pub async fn open(&self, cursor: usize, wanted: &Wanted<'_>) -> Result<u64, Error> {
        let client = self.client(cursor);
        let set_zone = async |zone: &str| client.execute(ZONE, &[&zone]).await;
        set_zone(wanted.zone).await?;
        // As settings, since the checks of what a statement reads take no parameters.
        for (at, (_, value)) in wanted.only.iter().enumerate() {
            let set = "SELECT pg_catalog.set_config($1, $2, true)";
            client.execute(set, &[&wanted.setting(at), value]).await?;
        }
        let count = format!("SELECT pg_catalog.count(*) {}", wanted.rows());
        let reading = &self.readings[cursor % self.readings.len()].0;
        reading.columns(&count).await?;
        let counted = client.query_one(&count, &[]).await?;
        reading.check(&count, client.query_one(&count, &[])).await?;
        let count: i64 = counted.get(0);
        // Rows must be printed in UTC. So in another zone all their times are worked out first, by
        // a sort that no index can replace and one step into its result.
        let is_zoned = wanted.zone != "UTC" && !wanted.times.is_empty();
        let (scroll, select) = (if is_zoned { "" } else { "NO" }, wanted.select(is_zoned));
        let declare = format!("DECLARE c{cursor} {scroll} SCROLL CURSOR FOR {select}");
        client.execute(&declare, &[]).await?;
        if is_zoned {
            client.batch_execute(&format!("MOVE NEXT c{cursor}; MOVE PRIOR c{cursor}")).await?;
        }
        set_zone("UTC").await?;
        Ok(count.cast_unsigned())
    }

    /// The next rows of a cursor: each one's earliest time, and then its columns.
    pub async fn fetch(&self, cursor: usize, count: usize) -> Result<Vec<SimpleQueryRow>, Error> {
        let messages =
            self.client(cursor).simple_query(&format!("FETCH {count} c{cursor}")).await?;
        let rows = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        Ok(rows.collect())
    }

    /// Keeps its transactions from being ended as idle.
    pub async fn keep_alive(&self) -> Result<(), Error> {
        let clients = self.readings.iter().map(|(reading, _)| reading.client());
        Ok(try_join_all(clients.map(|client| client.batch_execute("SELECT"))).await.map(drop)?)
    }

    /// Ends once a statement such as `ALTER TABLE` waits for it, and so holds up the table's writers.
    /// It does not keep the history open.
    pub fn give_way(&self) -> impl Future<Output = Error> + use<> {
        let backends = Vec::from_iter(self.readings.iter().map(|(_, backend)| *backend));
        let source = self.source.clone();
        async move { source.give_way(&backends, GAVE_WAY).await }
    }

    /// Stops what the server is doing, which closing the connection does not.
    pub async fn interrupt(&self) -> Result<(), Error> {
        let live = self.readings.iter().filter(|(reading, _)| !reading.client().is_closed());
        for (_, backend) in live {
            self.source.interrupt(*backend).await?;
        }
        Ok(())
    }
}

impl Wanted<'_> {
    pub fn source(&self) -> &str {
        self.table.source.as_deref().unwrap_or(HOME)
    }

    /// `extreme` is `least` or `greatest`. A lone time stands alone, so that an index on it serves.
    fn time(&self, extreme: &str) -> String {
        match self.times {
            [] => "NULL::pg_catalog.timestamptz".into(),
            [time] => time.clone(),
            times => format!("{extreme}({})", times.join(", ")),
        }
    }

    /// The name under which one of `only`'s values is set. Another table's may be read beside it.
    fn setting(&self, at: usize) -> String {
        let table = self.table.full_name();
        format!(
            "watchword.only_{at}_{}",
            String::from_iter(table.bytes().map(|it| format!("{it:02x}")))
        )
    }

    fn rows(&self) -> String {
        let only = self.only.iter().enumerate().filter_map(|(at, (column, _))| {
            let (left, right) = match column.kind {
                Type::Int2 | Type::Int4 | Type::Int8 => ("", "::pg_catalog.int8"),
                Type::Numeric => ("", "::pg_catalog.numeric"),
                Type::Uuid => ("", "::pg_catalog.uuid"),
                Type::Text | Type::Enum(_) => ("::pg_catalog.text", ""),
                _ => return None,
            };
            let (name, setting) = (quote(&column.name), self.setting(at));
            Some(format!(
                " AND {ROW}.{name}{left} = pg_catalog.current_setting('{setting}'){right}"
            ))
        });
        let bound = |time: Option<Time>, extreme: &str, test: &str| {
            let test = |time| format!("{} {test} '{}'", self.time(extreme), rfc3339(time));
            time.map_or("true".into(), test)
        };
        format!(
            "FROM {}.{} AS {ROW} WHERE {} AND {}{}",
            quote(&self.table.schema),
            quote(&self.table.name),
            bound(self.from, "greatest", ">="),
            bound(self.to, "least", "<"),
            String::from_iter(only),
        )
    }

    /// Rows of one time come by primary key, or else as they lie in the table.
    fn select(&self, is_fenced: bool) -> String {
        let layout = &self.table.layout;
        // A table that is polled may be a view.
        let place = if self.table.polled.is_some() { "0".into() } else { format!("{ROW}.ctid") };
        let columns = layout.columns.iter().enumerate();
        let columns: String =
            columns.map(|(at, c)| format!(", {ROW}.{} AS c{at}", quote(&c.name))).collect();
        let shown: String = (0..layout.columns.len()).map(|at| format!(", c{at}")).collect();
        let key = self.table.primary_key.iter().filter_map(|name| layout.position(name));
        let key: String = key.map(|at| format!(", c{at}")).collect();
        let order = match (self.times, key.as_str()) {
            ([], _) => String::new(),
            (_, "") => "ORDER BY at, place".into(),
            (_, key) => format!("ORDER BY at{key}"),
        };
        format!(
            "SELECT at{shown} FROM (SELECT {} AS at, {place} AS place{columns} {} {}) AS rows {order}",
            self.time("least"),
            self.rows(),
            if is_fenced { "OFFSET 0" } else { "" },
        )
    }
}
