//! The commands for daily work: a noun, and a verb unless it is `list`.

pub mod actions;
pub mod alerts;
pub mod deliveries;
pub mod firings;
pub mod replay;
pub mod rules;
mod session;
pub mod silences;
pub mod tokens;
mod view;

use anyhow::Result;
use clap::error::ErrorKind::ArgumentConflict;

use super::client;
use session::Session;

#[derive(clap::Args)]
pub struct Noun<Verb: clap::Subcommand, List: clap::Args> {
    #[command(subcommand)]
    verb: Option<Verb>,

    #[command(flatten)]
    list: List,

    #[command(flatten)]
    client: client::Args,
}

impl<Verb: clap::Subcommand, List: clap::Args + Default + PartialEq> Noun<Verb, List> {
    fn open(self, list: fn(List) -> Verb) -> Result<(Session, Verb)> {
        // Were it passed over, the verb would apply to more than was meant.
        if self.verb.is_some() && self.list != List::default() {
            clap::Error::raw(ArgumentConflict, "write the filters after the verb\n").exit();
        }
        Ok((Session::new(&self.client)?, self.verb.unwrap_or_else(|| list(self.list))))
    }
}

/// A request's parameters. Those without a value are left out.
type Query = Vec<(&'static str, Option<String>)>;

#[derive(clap::Args, Default, PartialEq)]
struct Scope {
    /// Only this rule's
    #[arg(long)]
    rule: Option<String>,

    /// Only this key's: its parts with commas between them, or a JSON array
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,

    /// Only those from this time on: how long ago, such as 2h, or an RFC 3339 time
    #[arg(long, value_name = "TIME")]
    since: Option<String>,

    /// Only those from before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl Scope {
    fn and(self, mut others: Query) -> Query {
        let Scope { rule, key, since, until } = self;
        others.extend([("rule", rule), ("key", key), ("since", since), ("until", until)]);
        others
    }
}

#[derive(clap::Args, Default, PartialEq)]
struct FiringFilter {
    #[command(flatten)]
    scope: Scope,

    /// Only those that were withheld for this reason
    #[arg(long, visible_alias = "state", value_name = "REASON",
        value_parser = ["paused", "throttled", "silenced", "acknowledged", "gap", "loop"])]
    withheld: Option<String>,
}

impl FiringFilter {
    fn and(self, mut others: Query) -> Query {
        others.push(("withheld", self.withheld));
        self.scope.and(others)
    }
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Limit {
    /// Stop after this many [default: 100 in a table, and all in JSON]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
}
