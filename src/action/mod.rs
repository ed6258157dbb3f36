//! The agent that runs actions.
//!
//! A kind of action has its settings in [`crate::definitions::action`], and a module beside
//! [`webhook`] that runs one attempt. Claims, leases, retries and history are the same for all.

mod agent;
mod alertmanager;
mod args;
mod attempt;
mod connections;
mod email;
mod failure;
mod message;
mod nats;
mod pagerduty;
mod query;
mod retention;
mod slack;
mod sql;
mod summary;
mod upkeep;
mod webhook;

use url::Url;

pub use agent::Agent;
pub use message::shown;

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

    /// The address at which people reach the console, for links in Slack, PagerDuty and Alertmanager
    #[arg(long, env = "WATCHWORD_PUBLIC_URL", value_name = "URL", value_parser = summary::parse_console)]
    public_url: Option<summary::Console>,

    /// How long firings and finished deliveries are kept [default: 30 days]
    #[arg(long, env = "WATCHWORD_RETENTION", value_name = "DURATION", value_parser = retention::parse)]
    retention: Option<Period>,
}
