//! The agent that runs actions.
//!
//! A kind of action has its settings in [`crate::definitions::action`], and a module beside
//! [`webhook`] that runs one attempt. Claims, leases, retries and history are the same for all.

mod agent;
mod args;
mod attempt;
mod connections;
mod email;
mod message;
mod nats;
mod query;
mod retention;
mod sql;
mod webhook;

use url::Url;

pub use agent::Agent;

use crate::definitions::action::Guard;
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
