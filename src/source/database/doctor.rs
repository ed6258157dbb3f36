//! What is wrong with a source's set-up, and how to mend it. Looking changes nothing.

use chrono::{SecondsFormat, TimeDelta};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::install::{self, State};
use super::{Database, Error, SourceHealth, TableName, cap, copy, health};
use crate::postgres::{Address, Security, max_connections};

/// A trigger agent checks the triggers every few seconds.
const UNCHECKED_AFTER: TimeDelta = TimeDelta::seconds(30);

const SERVER: &str = "SELECT format('PostgreSQL %s, database %I, role %I',
        split_part(current_setting('server_version'), ' ', 1), current_database(), current_user),
    now(), EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = $1
            AND objsubid = 1 AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";

/// One finding of `watchword doctor`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = DoctorCheck)]
pub struct Check {
    /// How bad it is.
    pub level: Level,
    /// What was checked, such as `triggers`.
    pub subject: String,
    /// What was found.
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// The watched table that it is about.
    #[serde(skip)]
    pub table: Option<TableName>,
}

/// `error`: changes are missed, or Watchword cannot start. `warning`: it works, but may surprise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = DoctorLevel)]
pub enum Level {
    Ok,
    Warning,
    Error,
}

impl Check {
    /// An empty `hint` is none.
    pub fn new(level: Level, subject: &str, message: &str, hint: &str) -> Check {
        let hint = (!hint.is_empty()).then(|| hint.into());
        Check { level, subject: subject.into(), message: message.into(), hint, table: None }
    }

    /// A refusal's text gives the cause, a semicolon, and the remedy.
    pub fn refusal(subject: &str, text: &str) -> Check {
        let (message, hint) = text.split_once("; ").unwrap_or((text, ""));
        Check::new(Level::Error, subject, message, hint)
    }
}

/// Examines a database whether or not Watchword is installed or running there.
pub async fn examine(address: &Address) -> Vec<Check> {
    let examine = async {
        let database = Database::open(address, false);
        database.admit().await?;
        database.examine().await
    };
    examine.await.unwrap_or_else(|error| vec![Check::refusal("database", &error.to_string())])
}

impl Database {
    /// Every check, with those that passed.
    pub async fn examine(&self) -> Result<Vec<Check>, Error> {
        let lease = self.0.quick.get().await?;
        let server = lease.query_one(SERVER, &[&install::RUNNING]).await?;
        let mut checks = vec![Check::new(Level::Ok, "database", server.get(0), "")];
        checks.push(encryption(lease.security));
        let (most, schema) = (max_connections() as i32, self.0.address.schema.as_deref());
        for row in lease.query(include_str!("sql/reach.sql"), &[&most, &schema]).await? {
            let level = if row.get(0) { Level::Ok } else { Level::Warning };
            checks.push(Check::new(level, row.get(1), row.get(2), row.get(3)));
        }
        if copy::is_copy(lease.client()).await? {
            let message = "the database was copied without its data, and capture is off";
            checks.push(Check::new(
                Level::Warning,
                "capture",
                message,
                "`watchword serve` sets it up afresh",
            ));
            return Ok(checks);
        }
        match install::inspect(lease.client()).await? {
            State::Absent { .. } => {
                let (message, hint) = ("not installed yet", "`watchword serve` installs it");
                checks.push(Check::new(Level::Ok, "capture", message, hint));
                return Ok(checks);
            }
            State::Restored => {
                let message = "the database was restored from a dump";
                let hint = "`watchword serve` goes on from the moment of the dump";
                checks.push(Check::new(Level::Warning, "database", message, hint));
            }
            State::Outdated { format, .. } => {
                let message = format!("the log has the earlier format {format}");
                checks.push(Check::new(
                    Level::Ok,
                    "capture",
                    &message,
                    "`watchword serve` upgrades it",
                ));
                return Ok(checks);
            }
            State::Ready | State::Recovered | State::Rewritten => {}
        }
        let warnings = lease.query(include_str!("sql/doctor.sql"), &[]).await?;
        drop(lease);
        let health = self.health().await?;
        let now: chrono::DateTime<chrono::Utc> = server.get(1);
        checks.push(log(&health, server.get(2) && now - health.checked_at < UNCHECKED_AFTER));
        checks.extend(capture(&health));
        for row in warnings {
            checks.push(Check::new(Level::Warning, row.get(0), row.get(1), row.get(2)));
        }
        Ok(checks)
    }
}

fn encryption(security: Security) -> Check {
    let (level, message) = match security {
        Security::Local => {
            (Level::Ok, "the connection is not encrypted, and stays on this machine")
        }
        Security::Plain => (Level::Warning, "the connection is not encrypted"),
        Security::Encrypted => (
            Level::Warning,
            "the connection is encrypted, but the server's certificate is not verified",
        ),
        Security::Authority => (
            Level::Ok,
            "the connection is encrypted, and the server's certificate is verified, but not its name",
        ),
        Security::Full => (
            Level::Ok,
            "the connection is encrypted, and the server's certificate and name are verified",
        ),
    };
    let hint = "add sslmode=verify-full to the URL, with sslrootcert if the authority is your own";
    Check::new(level, "tls", message, if level == Level::Ok { "" } else { hint })
}

fn log(health: &SourceHealth, is_maintained: bool) -> Check {
    if let Some(size) = cap::nears_cap(health.log_bytes, health.max_log) {
        return Check::new(Level::Warning, "log", &format!("the log {size}"), cap::NEARS_CAP);
    }
    let size = format!("the log holds {:.1} MB", health.log_bytes as f64 / 1e6);
    if is_maintained || health.tables == 0 || !health.capturing {
        return Check::new(Level::Ok, "log", &size, "");
    }
    let since = health.checked_at.to_rfc3339_opts(SecondsFormat::Secs, true);
    let message =
        format!("no trigger agent has run since {since}; {size}, and grows with each write");
    let hint = format!("start `watchword serve`, or stop capture with: {}", health::SWITCH_OFF);
    Check::new(Level::Warning, "log", &message, &hint)
}

fn capture(health: &SourceHealth) -> Vec<Check> {
    let mut checks = Vec::new();
    if health.capturing && health.problems.iter().all(|problem| problem.table.is_none()) {
        let message = match health.tables {
            0 => "on, and no table is watched".into(),
            1 => "on, and the triggers of 1 table are in place".into(),
            count => format!("on, and the triggers of {count} tables are in place"),
        };
        let hint = format!("to stop it at once, run: {}", health::SWITCH_OFF);
        checks.push(Check::new(Level::Ok, "capture", &message, &hint));
    }
    for problem in &health.problems {
        let check = Check::new(Level::Error, "capture", &problem.message, &problem.hint);
        checks.push(Check { table: problem.table.clone(), ..check });
    }
    for gap in health.gaps.iter().filter(|gap| gap.to.is_some()).take(10) {
        let check = Check::new(Level::Warning, "gap", &gap.to_string(), "");
        checks.push(Check { table: gap.table.clone(), ..check });
    }
    checks
}
