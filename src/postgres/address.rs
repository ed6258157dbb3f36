//! Where a database is and how to log in to it, as a connection string says.

use std::fmt::Display;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::unistd::{User, geteuid};
use tokio_util::sync::CancellationToken;

use super::Error;
use super::parameters::{Parameters, home_file, password_in, variable};
use super::tls::Tls;

/// How long one server gets to answer, unless the URL says.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Where builds of libpq look for a socket.
const SOCKET_DIRS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// A database, on one of a list of servers. It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Address {
    pub(super) hosts: Vec<Host>,
    pub(super) shuffles: bool,
    /// What a server must be. Each is looked for among all hosts, before the next is.
    pub(super) wanted: &'static [Wanted],
    pub(super) timeout: Duration,
    pub(super) tls: Tls,
    pub(super) user: String,
    password: Option<String>,
    password_file: Option<PathBuf>,
    pub(super) database: String,
    pub(super) application: String,
    /// Settings for the server, less those in `PGOPTIONS`.
    pub(super) options: Option<String>,
    /// Where bare names of tables are looked up, if not on the role's search path.
    pub schema: Option<String>,
    /// A query, and the answer that every new connection must get.
    pub(super) pinned: Arc<OnceLock<(&'static str, Option<String>)>>,
    /// Cancelled once one has got another. No connection is lent after that.
    pub replaced: CancellationToken,
}

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an IP address or a socket's directory.
    pub name: String,
    /// Saves looking the name up.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

/// A value of `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

/// For several hosts, when the URL does not say. Work that writes could not use a standby.
const PRIMARY_FIRST: &[Wanted] = &[Wanted::Primary, Wanted::Any];

impl Address {
    /// Reads no certificate and no password file. Each connection does, so they can be renewed.
    pub fn parse(text: &str) -> Result<Address, Error> {
        Parameters::read(text).and_then(|given| Address::of(&given)).map_err(Error::Refused)
    }

    fn of(given: &Parameters) -> Result<Address, String> {
        let text = |name| given.get(name).map(String::from);
        let unsupported = ["require_auth", "requirepeer", "sslcrldir"].map(|name| (name, None));
        let unsupported = unsupported.into_iter().chain([("gssencmode", Some("require"))]);
        for (name, value) in unsupported {
            if given.get(name).is_some_and(|given| value.is_none_or(|value| value == given)) {
                return Err(format!(
                    "the database URL asks for {name}, which Watchword cannot check; use \
                     sslmode=verify-full or channel_binding=require in its place"
                ));
            }
        }
        let hosts = hosts(given)?;
        let wanted: [(_, &[_]); 6] = [
            ("any", &[Wanted::Any]),
            ("read-write", &[Wanted::ReadWrite]),
            ("read-only", &[Wanted::ReadOnly]),
            ("primary", &[Wanted::Primary]),
            ("standby", &[Wanted::Standby]),
            ("prefer-standby", &[Wanted::Standby, Wanted::Any]),
        ];
        let usual = if hosts.len() > 1 { PRIMARY_FIRST } else { &[Wanted::Any] };
        let seconds = given.get("connect_timeout").map(str::parse::<i32>).transpose();
        let seconds = seconds.or(Err("connect_timeout must be a whole number of seconds"))?;
        let seconds = seconds.and_then(|seconds| u64::try_from(seconds).ok()).filter(|it| *it > 0);
        let user = text("user").or_else(|| Some(User::from_uid(geteuid()).ok()??.name));
        let user = user.ok_or("the database URL names no user; add one")?;
        let shuffles =
            given.choice("load_balance_hosts", &[("disable", false), ("random", true)])?;
        Ok(Address {
            hosts,
            shuffles: shuffles.unwrap_or_default(),
            wanted: given.choice("target_session_attrs", &wanted)?.unwrap_or(usual),
            timeout: seconds.map_or(CONNECT_TIMEOUT, Duration::from_secs),
            tls: Tls::of(given)?,
            database: text("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: text("password"),
            password_file: text("passfile").map(PathBuf::from),
            application: text("application_name").unwrap_or("watchword".into()),
            options: text("options"),
            schema: text("schema"),
            pinned: Arc::default(),
            replaced: CancellationToken::new(),
        })
    }

    /// For work that a standby can do, which takes the first server that answers.
    pub fn for_reading(mut self) -> Address {
        if self.wanted == PRIMARY_FIRST {
            self.wanted = &[Wanted::Any];
        }
        self
    }

    /// From now on, a database that gives `sql` another answer is not this one. That holds for
    /// clones too.
    pub fn pin(&self, sql: &'static str, answer: Option<String>) {
        self.pinned.get_or_init(|| (sql, answer));
    }

    pub(super) fn password(&self, host: &Host) -> Result<Option<String>, String> {
        let file = self.password_file.clone().or_else(|| home_file(".pgpass"));
        let Some(file) = file.filter(|_| self.password.is_none()) else {
            return Ok(self.password.clone());
        };
        let (text, port) =
            (std::fs::read_to_string(&file).unwrap_or_default(), host.port.to_string());
        let names = [Some(&*host.name), SOCKET_DIRS.contains(&&*host.name).then_some("localhost")];
        let find = |name| password_in(&text, [name, &port, &self.database, &self.user]);
        let found = names.into_iter().flatten().find_map(find);
        if found.is_some() && file.metadata().is_ok_and(|it| it.permissions().mode() & 0o077 != 0) {
            let file = file.display();
            return Err(format!(
                "others can read {file}, so it is not used; run: chmod 600 {file}"
            ));
        }
        Ok(found)
    }

    /// sqlx puts `PGOPTIONS` before the URL's by itself.
    pub(super) fn all_options(&self) -> String {
        Vec::from_iter(variable("PGOPTIONS").into_iter().chain(self.options.clone())).join(" ")
    }

    /// The hosts and their ports, with no secret in them.
    pub(super) fn place(&self) -> String {
        Vec::from_iter(self.hosts.iter().map(Host::to_string)).join(", ")
    }

    /// The database at each host, spelt alike for the usual ways to this machine.
    pub fn spellings(&self) -> Vec<String> {
        let spell = |host: &Host| {
            let name = host.ip.map_or(host.name.clone(), |ip| ip.to_string());
            let here = ["127.0.0.1", "::1", "/run/postgresql"].into_iter().chain(SOCKET_DIRS);
            let name = match name.trim_end_matches('/') {
                name if here.into_iter().any(|it| it == name) => "localhost".into(),
                name if name.starts_with('/') => name.into(),
                name => name.to_lowercase(),
            };
            format!("{name}:{}/{}", host.port, self.database)
        };
        self.hosts.iter().map(spell).collect()
    }

    /// The error for a connection that could not be made.
    pub(super) fn unreachable(&self, why: impl Display) -> Error {
        Error::Connection(format!("cannot connect to PostgreSQL at {}: {why}", self.place()))
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

fn hosts(given: &Parameters) -> Result<Vec<Host>, String> {
    let list = |name| Vec::from_iter(given.get(name).into_iter().flat_map(|all| all.split(',')));
    let (names, ips, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(ips.len()).max(1);
    let fits = |list: &[&str]| list.is_empty() || list.len() == count;
    if !(fits(&names) && fits(&ips) && (fits(&ports) || ports.len() == 1)) {
        return Err(
            "the database URL must give one port, or a port and a hostaddr for each host".into()
        );
    }
    let host = |index: usize| {
        let at = |list: &[&str]| {
            let item = list.get(index).or(list.first());
            item.map(|item| item.trim().to_owned()).filter(|item| !item.is_empty())
        };
        let port = at(&ports).map_or(Ok(5432), |port| port.parse());
        let port = port.or(Err("the database URL has a port that is not a number up to 65535"))?;
        let ip = at(&ips).map(|ip| ip.parse()).transpose();
        let ip = ip.or(Err("the database URL has a hostaddr that is not an IP address"))?;
        let name = at(&names).or(at(&ips)).unwrap_or_else(|| {
            let has_socket = |dir: &&str| Path::new(dir).join(format!(".s.PGSQL.{port}")).exists();
            SOCKET_DIRS.into_iter().find(has_socket).unwrap_or("localhost").into()
        });
        Ok(Host { name, ip, port })
    };
    (0..count).map(host).collect()
}
