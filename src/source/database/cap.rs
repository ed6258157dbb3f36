//! The size at which triggers stop logging by themselves, once nobody has read the log for an hour.

use indicatif::DecimalBytes;

use super::{Database, Error};

pub const MAX_LOG: i64 = 10_000_000_000;
/// Three empty partitions take some of it.
const LEAST: i64 = 1_000_000;

pub(super) const CAPPED: &str =
    "capture has stopped, as the log passed --max-log while no trigger agent ran";
pub(super) const RESUME: &str = "start `watchword serve`, which turns it on again";
pub const NEARS_CAP: &str = "start a trigger agent, or find the shard that is behind; past --max-log, capture stops once none has run for an hour";

/// Reads a size such as `10GB` or `512 MiB`, in bytes.
pub fn parse_max_log(text: &str) -> Result<i64, String> {
    let size =
        text.parse::<bytesize::ByteSize>().map(|size| i64::try_from(size.0).unwrap_or(i64::MAX));
    match size.map_err(|_| "write a size such as 10GB or 500MB")? {
        ..LEAST => Err(format!("it must be at least {}", DecimalBytes(LEAST.unsigned_abs()))),
        bytes => Ok(bytes),
    }
}

/// Says so if a log has come to half of its cap.
pub fn nears_cap(log_bytes: i64, max_log: i64) -> Option<String> {
    let [size, cap] = [log_bytes, max_log].map(|bytes| DecimalBytes(bytes.unsigned_abs()));
    (log_bytes >= max_log / 2).then(|| format!("holds {size}, and --max-log is {cap}"))
}

impl Database {
    pub async fn set_max_log(&self, bytes: i64) -> Result<(), Error> {
        let sql = "UPDATE watchword.capture_cap SET bytes = $1 WHERE bytes <> $1";
        self.query(sql, &[&bytes]).await.map(drop)
    }

    /// For a reader: turns capture on if the cap has stopped it, which stores the gap.
    pub async fn resume_capture(&self) -> Result<(), Error> {
        let sql = "SELECT watchword.switch_on() WHERE watchword.capture_capped_at() IS NOT NULL";
        self.query(sql, &[]).await.map(drop)
    }
}
