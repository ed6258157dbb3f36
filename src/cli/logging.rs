//! The log on stderr.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::EnvFilter;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// One object a line
    Json,
}

/// Logs our own lines from `level` up, unless `WATCHWORD_LOG` or `RUST_LOG` has a filter.
pub fn start(level: Level, format: Format) {
    let filter = EnvFilter::try_from_env("WATCHWORD_LOG")
        .or_else(|_| EnvFilter::try_from_default_env())
        .unwrap_or_else(|_| EnvFilter::new(format!("error,watchword={level}")));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match format {
        Format::Text => log.with_ansi(has_colour).init(),
        Format::Json => {
            log.json().flatten_event(true).init();
            IS_JSON.store(true, Ordering::Relaxed);
            std::panic::set_hook(Box::new(|panic| always(Level::ERROR, &panic.to_string())));
        }
    }
}

/// Writes a line that no filter may hide.
pub fn always(level: Level, message: &str) {
    if IS_JSON.load(Ordering::Relaxed) {
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
        let line =
            serde_json::json!({"timestamp": now, "level": level.as_str(), "message": message});
        eprintln!("{line}");
    } else {
        eprintln!("{}{message}", if level == Level::ERROR { "error: " } else { "" });
    }
}
