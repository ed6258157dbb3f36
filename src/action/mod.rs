//! Actions, and the agent that runs them.
//!
//! A kind of action is a module beside [`webhook`], with its settings and a way to run one
//! attempt, and a variant of [`Kind`]. Claims, leases, retries and history are the same for all.

mod agent;
mod args;
mod attempt;
mod connections;
pub mod cycle;
mod definition;
mod email;
mod guard;
mod handling;
mod nats;
mod query;
mod retention;
mod sql;
mod template;
mod webhook;

use url::Url;

pub use agent::Agent;
pub use definition::{Action, Kind, Staged};
pub use guard::Guard;

use crate::period::Period;

/// What the operator of a process decides about its actions.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Actions")]
pub struct Options {
    #[command(flatten)]
    pub guard: Guard,

    /// Send webhooks through this HTTP proxy, which then resolves and judges their host names
    #[arg(long, env = "WATCHWORD_WEBHOOK_PROXY", hide_env_values = true, value_name = "URL")]
    webhook_proxy: Option<Url>,

    /// How long firings and finished deliveries are kept [default: 30 days]
    #[arg(long, env = "WATCHWORD_RETENTION", value_name = "DURATION", value_parser = retention::parse)]
    retention: Option<Period>,
}
