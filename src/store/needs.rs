//! The keys and variables that actions and sources need, and the processes that lack them.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::{AssertSqlSafe, PgConnection, PgExecutor};

use super::agents::Agent;
use super::{actions, sources};
use crate::keyring;

/// How many users a sentence names.
const NAMED: usize = 5;

/// A key's id or a variable's name, with the action or source that needs it.
#[derive(sqlx::FromRow)]
pub struct Need {
    pub need: String,
    pub kind: String,
    pub name: String,
}

/// A need that some running process does not meet.
#[derive(Default)]
pub struct Unmet {
    pub need: String,
    /// Each as its kind and name.
    pub users: Vec<(String, String)>,
    hosts: BTreeSet<String>,
    /// Whether an action agent has it all the same, and so takes the deliveries.
    pub is_met_elsewhere: bool,
}

pub async fn all(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Need>> {
    let sql = "SELECT unnest(needs) AS need, $1::text AS kind, name FROM watchword.actions
               UNION ALL SELECT unnest(needs), $2, name FROM watchword.sources ORDER BY 2, 3";
    query_as!(sql, actions::KIND, sources::KIND).fetch_all(db).await
}

/// Every process reads sources, and only action agents run actions.
pub fn unmet(needs: Vec<Need>, agents: &[Agent]) -> Vec<Unmet> {
    let acts = |agent: &Agent| agent.identity.kinds.iter().any(|kind| kind == "action");
    let mut all = BTreeMap::<_, Unmet>::new();
    for Need { need, kind, name } in needs {
        let concerned = agents.iter().filter(|agent| kind == sources::KIND || acts(agent));
        let (having, lacking): (Vec<_>, Vec<_>) =
            concerned.partition(|agent| agent.identity.holdings.contains(&need));
        if !lacking.is_empty() {
            let unmet = all.entry(need.clone()).or_insert(Unmet { need, ..Unmet::default() });
            unmet.users.push((kind, name));
            unmet.hosts.extend(lacking.iter().map(|agent| agent.identity.host.clone()));
            unmet.is_met_elsewhere |= having.into_iter().any(acts);
        }
    }
    all.into_values().collect()
}

impl Unmet {
    pub fn is_key(&self) -> bool {
        keyring::is_key(&self.need)
    }

    /// Its kind in the status, and its code as a warning.
    pub fn code(&self) -> &'static str {
        if self.is_key() { "wrong_key" } else { "unset_variable" }
    }

    /// What is lacking and where, for a sentence about one of its users.
    pub fn cause(&self) -> String {
        let hosts = Vec::from_iter(self.hosts.iter().map(String::as_str)).join(", ");
        match self.is_key() {
            true => format!("Watchword on {hosts} has another key than the one for the secrets"),
            false => format!("{} is not set for Watchword on {hosts}", self.need),
        }
    }

    /// The same, with who waits for it.
    pub fn message(&self) -> String {
        let named = self.users.iter().take(NAMED).map(|(kind, name)| format!("{kind} {name:?}"));
        let mut users = Vec::from_iter(named).join(", the ");
        if self.users.len() > NAMED {
            users += &format!(" and {} more", self.users.len() - NAMED);
        }
        format!("{}, so it cannot use the {users}; nothing is lost meanwhile", self.cause())
    }

    pub fn hint(&self) -> String {
        match self.is_key() {
            true => keyring::REMEDY.into(),
            false => format!("set {} there, and restart that process", self.need),
        }
    }
}

/// What makes this database's keys differ from those of another with the same text.
pub async fn salt(db: impl PgExecutor<'_>) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT salt FROM watchword.installation").fetch_one(db).await
}

/// Stores the same definition under another key, unless it has changed from `before` meanwhile.
pub async fn reseal(
    tx: &mut PgConnection,
    table: &'static str,
    name: &str,
    (before, after): (&str, &str),
    needs: &[String],
) -> sqlx::Result<()> {
    let sql = format!(
        "UPDATE watchword.{table} SET definition = $3, needs = $4 WHERE name = $1 AND definition = $2"
    );
    query!(AssertSqlSafe(sql), name, before, after, needs).execute(tx).await.map(drop)
}

/// The planner's statistics quote definitions, and whoever may read a table may read those.
pub async fn forget_samples(tx: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::query("ANALYZE watchword.actions, watchword.sources").execute(tx).await.map(drop)
}
