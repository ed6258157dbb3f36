//! Reads a connection string in either of libpq's forms, and fills it in as libpq does: from a
//! service's entry, the `PG` variables and the password file. An error never holds a password.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

const FORM: &str = "the database URL must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
    with special characters percent-encoded, or like host=HOST dbname=DATABASE";
const SECRETS: [&str; 3] = ["password", "sslpassword", "sslkey"];

/// Each parameter that we act on, with its variable.
const KNOWN: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", ""),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("schema", ""),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// What libpq, Prisma, Rails and others put in a URL that says nothing of where we connect, or how
/// safely. Any other name is refused, as it may be a misspelt `sslmode`.
const IGNORED: &str = "client_encoding fallback_application_name gssdelegation gsslib keepalives \
    keepalives_count keepalives_idle keepalives_interval krbsrvname max_protocol_version \
    sslcompression sslpassword tcp_user_timeout \
    connection_limit max_connection_lifetime max_idle_connection_lifetime pgbouncer pool_timeout \
    socket_timeout statement_cache_size statement-cache-capacity \
    advisory_locks checkout_timeout encoding idle_timeout min_messages pool prepared_statements \
    reaping_frequency reconnect statement_limit timeout charset conn_max_age pool_size serverVersion supa";

/// A connection's parameters by libpq's names. None is empty.
pub(super) struct Parameters(BTreeMap<String, String>);

/// A parameter as it is written.
struct Given {
    name: String,
    value: String,
    /// Where the value stands in the text.
    place: Range<usize>,
}

impl Parameters {
    pub fn read(text: &str) -> Result<Parameters, String> {
        let mut all = BTreeMap::new();
        for Given { name, value, .. } in split(text).ok_or(FORM)? {
            let (name, value) = match (name.as_str(), value.as_str()) {
                ("ssl", "true") | ("requiressl", "1") => ("sslmode".into(), "require".into()),
                ("sslaccept", "strict") => ("sslmode".into(), "verify-full".into()),
                ("requiressl", "0") | ("sslaccept", "accept_invalid_certs") => continue,
                _ if IGNORED.split(' ').any(|ignored| ignored == name) => continue,
                _ if KNOWN.iter().any(|(known, _)| *known == name) => (name, value),
                // It may be the rest of a password that was not quoted.
                _ if !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') => {
                    return Err(format!("{FORM}, and hold only parameters that libpq knows"));
                }
                _ => {
                    return Err(format!(
                        "the database URL has the unknown parameter {name}; correct or remove it"
                    ));
                }
            };
            all.insert(name, value);
        }
        if let Some(name) = all.get("service").cloned().or_else(|| variable("PGSERVICE")) {
            for (name, value) in service(&name)? {
                all.entry(name).or_insert(value);
            }
        }
        for (name, value) in KNOWN.iter().filter_map(|(name, from)| Some((name, variable(from)?))) {
            all.entry((*name).into()).or_insert(value);
        }
        all.retain(|_, value| !value.is_empty());
        Ok(Parameters(all))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// A parameter that must be one of `choices`, if it is given.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(given) = self.get(name) else { return Ok(None) };
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given));
        found.map(|(_, choice)| Some(*choice)).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", ");
            format!("the database URL has a bad parameter: {name} must be one of {words}")
        })
    }
}

/// Whether the text is meant as a database's address, be it a good one or not.
pub fn names_a_database(text: &str) -> bool {
    let name = text.split_once('=').map(|(name, _)| name.trim());
    after_scheme(text).is_some() || KNOWN.iter().any(|(known, _)| Some(*known) == name)
}

/// The text with `mask` for each secret, if it can be read.
pub fn masked(text: &str, mask: &str) -> Option<String> {
    let mut masked = text.to_owned();
    for secret in split(text)?.iter().rev().filter(|it| SECRETS.contains(&it.name.as_str())) {
        masked.replace_range(secret.place.clone(), mask);
    }
    Some(masked)
}

fn after_scheme(text: &str) -> Option<&str> {
    text.trim_start()
        .strip_prefix("postgres://")
        .or(text.trim_start().strip_prefix("postgresql://"))
}

fn split(text: &str) -> Option<Vec<Given>> {
    match after_scheme(text) {
        Some(rest) => split_url(text, rest.trim_end()),
        None => split_words(text).filter(|all| !all.is_empty()),
    }
}

/// `rest` is the part of `text` after the scheme.
fn split_url(text: &str, rest: &str) -> Option<Vec<Given>> {
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    // An `@` after the host is the end of a password that was cut at a `/` or `?`. Going on would
    // show its pieces as a port or a database name.
    if database.contains('@') {
        return None;
    }
    let decode = |part: &str| Some(percent_decode_str(part).decode_utf8().ok()?.into_owned());
    let given = |name: &str, part: &str| {
        let start = (part.as_ptr() as usize).saturating_sub(text.as_ptr() as usize);
        Some(Given { name: name.into(), value: decode(part)?, place: start..start + part.len() })
    };
    let (mut names, mut ports) = (Vec::new(), Vec::new());
    for host in hosts.split(',') {
        let (name, port) = match host.strip_prefix('[') {
            Some(host) => host.split_once("]:").or(host.strip_suffix(']').zip(Some("")))?,
            None => host.split_once(':').unwrap_or((host, "")),
        };
        names.push(name);
        ports.push(Some(port).filter(|port| port.bytes().all(|byte| byte.is_ascii_digit()))?);
    }
    let (names, ports) = (names.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &names),
        ("port", &ports),
        ("dbname", database),
    ];
    let parts = parts.into_iter().filter(|(_, part)| !part.is_empty());
    let mut all = parts.map(|(name, part)| given(name, part)).collect::<Option<Vec<_>>>()?;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').filter(|(name, _)| !name.contains('@'))?;
        let name = decode(name)?;
        // sqlx's spellings.
        let name = match name.as_str() {
            "ssl-ca" | "ssl-root-cert" => "sslrootcert".into(),
            "ssl-mode" | "ssl-cert" | "ssl-key" => name.replace('-', ""),
            _ => name,
        };
        let mut pair = given(&name, value)?;
        // libpq leaves a plus as it is, but in these two it can only be a form's way to write a space.
        if name == "options" || value.starts_with("-----BEGIN+") {
            pair.value = decode(&value.replace('+', " "))?;
        }
        all.push(pair);
    }
    Some(all)
}

/// `name = value` pairs. A value may be in single quotes, and a backslash escapes what follows.
fn split_words(text: &str) -> Option<Vec<Given>> {
    let (mut all, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let (is_quoted, mut value) = (after.starts_with('\''), String::new());
        let mut chars = after[usize::from(is_quoted)..].chars();
        rest = loop {
            let before = chars.as_str();
            match chars.next() {
                Some('\\') => value.extend(chars.next()),
                Some('\'') if is_quoted => break chars.as_str(),
                Some(c) if is_quoted || !c.is_whitespace() => value.push(c),
                None if is_quoted => return None,
                _ => break before,
            }
        };
        let place = text.len() - after.len()..text.len() - rest.len();
        all.push(Given { name: name.trim_end().into(), value, place });
        rest = rest.trim_start();
    }
    Some(all)
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A file in the user's home directory, if it is there.
pub(super) fn home_file(name: &str) -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(name)).filter(|file| file.exists())
}

/// A section of the user's service file, or else of the system's.
fn service(name: &str) -> Result<Vec<(String, String)>, String> {
    let own = variable("PGSERVICEFILE").map(PathBuf::from).or(home_file(".pg_service.conf"));
    let shared = variable("PGSYSCONFDIR").map(|dir| PathBuf::from(dir).join("pg_service.conf"));
    for text in own.iter().chain(&shared).filter_map(|file| std::fs::read_to_string(file).ok()) {
        let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        if lines.any(|line| line == format!("[{name}]")) {
            let pairs =
                lines.take_while(|line| !line.starts_with('[')).filter_map(|it| it.split_once('='));
            return Ok(pairs
                .map(|(name, value)| (name.trim().into(), value.trim().into()))
                .collect());
        }
    }
    Err(format!("the service {name} is not defined; add it to ~/.pg_service.conf"))
}

/// The first password in a password file for a host, a port, a database and a user.
pub(super) fn password_in(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut chars) = (vec![String::new()], line.chars());
        while let Some(c) = chars.next() {
            match c {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(chars.next()),
                c => fields.last_mut()?.push(c),
            }
        }
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| fits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_and_their_secrets_masked() {
        for (text, read, shown) in [
            (
                "postgres://u:p%40@[::1]:1,b/d?password=a+b&options=-c+x",
                "user=u password=p@ host=::1,b port=1, dbname=d password=a+b options=-c x",
                "postgres://u:*@[::1]:1,b/d?password=*&options=-c+x",
            ),
            (
                r"host = é password='a \' b' dbname=c\ d sslkey=k",
                "host=é password=a ' b dbname=c d sslkey=k",
                r"host = é password=* dbname=c\ d sslkey=*",
            ),
            ("postgresql://", "", "postgresql://"),
        ] {
            let pairs =
                split(text).unwrap().into_iter().map(|it| format!("{}={}", it.name, it.value));
            assert_eq!(Vec::from_iter(pairs).join(" "), read);
            assert_eq!(masked(text, "*").unwrap(), shown);
        }
        for bad in
            ["x", "password='a", "postgres://u:a?b@h/d", "postgres://u:1/b@h", "postgres://[a"]
        {
            assert_eq!(masked(bad, "*"), None, "{bad}");
        }
    }
}
