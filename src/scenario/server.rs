//! The private PostgreSQL of scenarios, with its roles and databases.
//!
//! A schema is somebody else's text. So all that a file says runs as a role that is no superuser, on
//! a connection that was never one's, and the superuser enters a database only while it is empty.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use watchword_engine::syntax::quote_name;

use crate::embedded::{Cluster, Options};
use crate::postgres::{Address, Error, Lease};
use crate::task::lock;

/// Owns all that a schema makes. It has the name that a scenario's first writer has.
pub const OWNER: &str = "postgres";
pub const SUPERUSER: &str = "watchword_superuser";

/// Nothing here outlives the run.
const SETTINGS: [(&str, &str); 7] = [
    ("autovacuum", "off"),
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("max_locks_per_transaction", "512"),
    ("max_wal_senders", "0"),
    ("timezone", "UTC"),
    ("wal_level", "minimal"),
];

pub struct Server {
    admin: Lease,
    /// Its major version.
    pub version: u32,
    /// The roles that we have made, and so the only ones that a scenario may name.
    roles: Mutex<BTreeSet<String>>,
    databases: AtomicU32,
    cluster: Cluster,
}

impl Server {
    pub async fn start() -> anyhow::Result<Server> {
        let settings = SETTINGS.map(|(name, value)| (name.into(), value.into())).into();
        let cluster = Cluster::start(&Options { settings, ..Options::default() })?;
        let first = Address::parse(&cluster.url())?.open_without_settings().await?;
        first.client().batch_execute(&format!("CREATE ROLE {SUPERUSER} LOGIN SUPERUSER")).await?;
        let admin = Address::parse(&cluster.url_of(SUPERUSER, "postgres"))?;
        let admin = admin.open_without_settings().await?;
        let rename = format!("ALTER ROLE {OWNER} RENAME TO watchword_founder");
        admin.client().batch_execute(&rename).await?;
        let version = "SELECT current_setting('server_version_num')::integer / 10000";
        let version = admin.query_one(version, &[]).await?.get::<_, i32>(0).cast_unsigned();
        let (roles, databases) = Default::default();
        let server = Server { admin, version, roles, databases, cluster };
        server.provide_role(OWNER).await?;
        Ok(server)
    }

    async fn run(&self, sql: &str) -> Result<(), Error> {
        Ok(self.admin.client().batch_execute(sql).await?)
    }

    pub fn address(&self, role: &str, database: &str) -> Result<Address, Error> {
        let role = utf8_percent_encode(role, NON_ALPHANUMERIC).to_string();
        Address::parse(&self.cluster.url_of(&role, database))
    }

    pub async fn connect(&self, role: &str, database: &str) -> Result<Lease, Error> {
        self.address(role, database)?.open_without_settings().await
    }

    /// A connection on which `session_user` and `current_user` are these.
    pub async fn connect_as(&self, roles: &[String; 2], database: &str) -> Result<Lease, Error> {
        for role in roles {
            self.provide_role(role).await?;
        }
        let lease = self.connect(&roles[0], database).await?;
        if roles[0] != roles[1] {
            // Left in place, memberships could come to form a circle.
            let [session, current] = roles.each_ref().map(|role| quote_name(role));
            self.run(&format!("GRANT {current} TO {session}")).await?;
            lease.client().batch_execute(&format!("SET ROLE {current}")).await?;
            self.run(&format!("REVOKE {current} FROM {session}")).await?;
        }
        Ok(lease)
    }

    /// No policy applies to it, as none may to a Watchword that is set up well.
    pub async fn provide_role(&self, name: &str) -> Result<(), Error> {
        if !lock(&self.roles).contains(name) {
            self.run(&format!("CREATE ROLE {} LOGIN BYPASSRLS", quote_name(name))).await?;
            lock(&self.roles).insert(name.into());
        }
        Ok(())
    }

    /// Makes a copy of a database, or else an empty one, and gives its name.
    pub async fn create_database(
        &self,
        original: Option<&str>,
        path: &str,
    ) -> Result<String, Error> {
        let name = format!("scenario_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let create = format!(
            "CREATE DATABASE {name} OWNER {OWNER} TEMPLATE {}",
            original.unwrap_or("template0")
        );
        // Where the system has it, `lower` and its like then know more letters than ASCII has.
        if original.is_some() || self.run(&format!("{create} LC_CTYPE 'C.UTF-8'")).await.is_err() {
            self.run(&create).await?;
        }
        let set = "SELECT set_config('search_path', $1, true)";
        let keep = format!("ALTER DATABASE {name} SET search_path FROM CURRENT; COMMIT");
        self.run("BEGIN").await?;
        let is_set = self.admin.client().execute(set, &[&path]).await;
        self.run(if is_set.is_ok() { &keep } else { "ROLLBACK" }).await?;
        is_set?;
        Ok(name)
    }

    pub async fn drop_database(&self, name: &str) -> Result<(), Error> {
        self.run(&format!("DROP DATABASE {name} (FORCE)")).await
    }
}
