//! Connection strings, tried with `psql` and with both drivers against real servers.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use sqlx::PgConnection;

use super::Address;
use super::dial::Driver;
use super::session::Session;
use crate::embedded::{Cluster, Options};

/// The first four follow PostgreSQL's manual. Without extensions, OpenSSL before 3.2 makes version 1.
const CERTIFICATES: &str = r#"
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    own() { openssl req -new -x509 $3 -days 9 -keyout $1.key -out $1.crt -subj /CN=$2; }
    signed() {
        printf "$4" > extensions
        openssl req -new $key -keyout $1.key -out $1.csr -subj /CN=$2
        openssl x509 -req -in $1.csr -days ${5:-9} -CA $3.crt -CAkey $3.key -CAcreateserial -out $1.crt ${4:+-extfile extensions}
        if [ $3 != root ]; then cat $3.crt >> $1.crt; fi
    }
    own root root -nodes
    own self localhost -nodes
    signed old localhost root
    signed link link root 'basicConstraints=critical,CA:true'
    signed chained localhost link
    signed good localhost root 'subjectAltName=IP:127.0.0.1,DNS:localhost'
    signed other localhost root 'subjectAltName=DNS:other.test'
    signed client by_certificate root
    signed forged localhost client
    signed expired localhost root '' -1
    signed revoked localhost root 'subjectAltName=DNS:localhost'
    own impostor root "$key"
    signed false localhost impostor
    printf '[ca]\ndefault_ca=it\n[it]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n' > ca.cnf
    touch index; echo 01 > number
    ca='openssl ca -config ca.cnf -cert root.crt -keyfile root.key'
    $ca -revoke revoked.crt; $ca -gencrl -crldays 9 -out root.crl
    printf '# mine\nelsewhere:*:*:*:no\nlocalhost:*:postgres:by_password:a\\:b\n' > passwords
    chmod 600 passwords; cp passwords shared; chmod 644 shared"#;

const ACCESS: &str = "local all all trust
    hostssl all only_tls all trust
    hostnossl all only_plain all trust
    host all by_password all scram-sha-256
    hostssl all by_certificate all cert
    host all postgres all trust";

const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const WHERE: &str =
    "SELECT concat_ws(' ', current_user, inet_server_port(), current_setting('work_mem'), version)
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

struct Server {
    cluster: Cluster,
    port: u16,
    data: PathBuf,
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

async fn ask<D: Driver>(text: &str, sql: &str) -> Result<String, String> {
    let address = Address::parse(text).map_err(|error| error.to_string())?;
    let mut connection = address.connect::<D>("").await.map_err(|failure| failure.reason())?;
    Ok(connection.text(sql).await.map_err(|failure| failure.reason())?.unwrap_or_default())
}

impl Server {
    async fn start(files: &Path) -> Server {
        let (port, settings) = (free_port(), vec![("fsync".into(), "off".into())]);
        let cluster =
            Cluster::start(&Options { port: Some(port), settings, ..Options::default() }).unwrap();
        let mut server = Server { cluster, port, data: PathBuf::new() };
        server.data = server.run("SHOW data_directory").await.into();
        let roles = ["only_tls", "only_plain", "by_password", "by_certificate"];
        server
            .run(&roles.map(|role| format!("CREATE ROLE {role} LOGIN PASSWORD 'a:b';")).concat())
            .await;
        server.write("pg_hba.conf", ACCESS.as_bytes());
        server.write("root.crt", &std::fs::read(files.join("root.crt")).unwrap());
        server.set("ssl_ca_file = 'root.crt'").await;
        server
    }

    async fn run(&self, sql: &str) -> String {
        ask::<Session>(&self.cluster.url(), sql).await.unwrap()
    }

    fn write(&self, name: &str, content: &[u8]) {
        let (path, owner) = (self.data.join(name), self.data.metadata().unwrap());
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    /// Returns once the server has read all its files again.
    async fn set(&self, setting: &str) {
        const LOADED: &str = "SELECT pg_conf_load_time()::text";
        let before = self.run(LOADED).await;
        self.run(&format!("ALTER SYSTEM SET {setting}")).await;
        self.run("SELECT pg_reload_conf()").await;
        while self.run(LOADED).await == before {}
    }

    async fn show(&self, files: &Path, certificate: &str) {
        for end in ["crt", "key"] {
            let content = std::fs::read(files.join(format!("{certificate}.{end}"))).unwrap();
            self.write(&format!("server.{end}"), &content);
        }
        self.set("ssl = on").await;
    }

    fn url(&self, files: &Path, parameters: &str) -> String {
        let parameters = parameters.replace("~", &files.to_string_lossy());
        format!("postgres://postgres@localhost:{}/postgres?{parameters}", self.port)
    }

    /// Where all three end up, if they connect.
    async fn agreed(&self, text: &str) -> Option<String> {
        let psql = self.run("SELECT setting || '/psql' FROM pg_config WHERE name = 'BINDIR'").await;
        let output = Command::new(psql).args(["-XAtw", "-c", WHERE, text]).output().unwrap();
        let theirs = output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned());
        for ours in [ask::<Session>(text, WHERE).await, ask::<PgConnection>(text, WHERE).await] {
            let why = String::from_utf8_lossy(&output.stderr);
            assert_eq!(ours.as_ref().ok(), theirs.as_ref(), "{text}\nours: {ours:?}\npsql: {why}");
        }
        theirs
    }

    /// For each, `-` if it is refused, `p` if it is plain and `e` if it is encrypted.
    async fn outcomes(&self, files: &Path, all: &[impl AsRef<str>]) -> String {
        let mut outcomes = String::new();
        for parameters in all {
            let found = self.agreed(&self.url(files, parameters.as_ref())).await;
            outcomes.push(found.map_or('-', |found| if found.contains("TLS") { 'e' } else { 'p' }));
        }
        outcomes
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn both_drivers_do_what_psql_does() {
    let folder = tempfile::tempdir().unwrap();
    let files = folder.path();
    let made = Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(files).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let (plain, tls) = (Server::start(files).await, Server::start(files).await);

    // What connects to a server with a false certificate has not verified it.
    let modes = |more: &str| MODES.map(|mode| format!("sslmode={mode}{more}"));
    let (bare, rooted) = (modes(""), modes("&sslrootcert=~/root.crt"));
    assert_eq!(plain.outcomes(files, &bare).await, "ppp---");
    assert_eq!(plain.outcomes(files, &rooted).await, "ppp---");
    tls.show(files, "false").await;
    assert_eq!(tls.outcomes(files, &bare).await, "ppee--");
    assert_eq!(tls.outcomes(files, &rooted).await, "ppp---");
    // Only psql 16 and later knows this.
    for server in [&plain, &tls] {
        for parameters in ["sslrootcert=system", "sslrootcert=system&sslmode=require"] {
            let url = server.url(files, parameters);
            assert!(
                ask::<Session>(&url, WHERE).await.is_err()
                    && ask::<PgConnection>(&url, WHERE).await.is_err()
            );
        }
    }

    let mut checks = vec![
        "sslmode=require",
        "sslmode=require&ssl_max_protocol_version=TLSv1.2",
        "sslmode=verify-ca&sslrootcert=~/root.crt",
        "sslmode=verify-full&sslrootcert=~/root.crt",
        "sslmode=verify-full&sslrootcert=~/root.crt&host=127.0.0.1",
        "sslmode=verify-full&sslrootcert=~/self.crt",
    ];
    // Before version 15, psql finds no IP address in a certificate.
    let is_old = tls.run("SHOW server_version").await.starts_with("14");
    checks.retain(|check| !(is_old && check.ends_with("127.0.0.1")));
    for (certificate, expected) in [
        ("self", "ee---e"),
        ("old", "eeee--"),
        ("chained", "eeee--"),
        ("other", "eee---"),
        ("forged", "ee----"),
        ("expired", "ee----"),
        ("good", "eeeee-"),
    ] {
        tls.show(files, certificate).await;
        let expected =
            if is_old { [&expected[..4], &expected[5..]].concat() } else { expected.into() };
        assert_eq!(tls.outcomes(files, &checks).await, expected, "{certificate}");
    }
    assert_eq!(tls.outcomes(files, &rooted).await, "ppeeee");
    assert_eq!(tls.outcomes(files, &modes("&user=only_tls")[..4]).await, "-eee");
    assert_eq!(tls.outcomes(files, &modes("&user=only_plain")[..4]).await, "ppp-");

    let revocable = "sslmode=verify-ca&sslrootcert=~/root.crt&sslcrl=~/root.crl";
    for (parameters, expected) in [
        ("channel_binding=require&user=by_password&password=a:b", "-e"),
        ("channel_binding=require&user=by_password&password=a:b&sslmode=disable", "--"),
        ("channel_binding=require", "--"),
        ("user=by_password&password=wrong", "--"),
        ("user=by_password&passfile=~/passwords", "pe"),
        ("user=by_password&passfile=~/shared", "--"),
        ("user=by_certificate&sslcert=~/client.crt&sslkey=~/client.key", "-e"),
        ("user=by_certificate", "--"),
        ("host=elsewhere.test&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=~/root.crt", "--"),
        ("hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=~/root.crt", "-e"),
        ("options=-c%20work_mem%3D7MB", "pe"),
        ("ssl=true", "-e"),
        ("sslmod=require", "--"),
        ("gssencmode=require", "--"),
        (revocable, "-e"),
    ] {
        let found =
            plain.outcomes(files, &[parameters]).await + &tls.outcomes(files, &[parameters]).await;
        assert_eq!(found, expected, "{parameters}");
    }
    tls.show(files, "revoked").await;
    assert_eq!(tls.outcomes(files, &[revocable]).await, "-");

    // The first port is bound and takes no calls, and the second server only reads.
    plain.set("default_transaction_read_only = on").await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (a, b, c) = (closed.local_addr().unwrap().port(), plain.port, tls.port);
    let list = format!("postgres://postgres@127.0.0.1:{a},localhost:{b},localhost:{c}/postgres");
    let words = format!("host=localhost,localhost port = '{b},{c}' user=postgres dbname=postgres");
    for (text, port) in [
        (list.clone(), Some(b)),
        (format!("{list}?target_session_attrs=read-write"), Some(c)),
        (format!("{list}?target_session_attrs=read-only"), Some(b)),
        (format!("{list}?target_session_attrs=standby"), None),
        (format!("{list}?target_session_attrs=prefer-standby"), Some(b)),
        (format!("{words} target_session_attrs=read-write"), Some(c)),
        (format!("{words} sslmode=require"), None),
    ] {
        let found = tls.agreed(&text).await;
        assert_eq!(
            found.map(|found| found.split(' ').nth(1).unwrap().parse().unwrap()),
            port,
            "{text}"
        );
    }
    let socket = tls.agreed(&format!("{}?sslmode=verify-full", tls.cluster.url())).await;
    assert!(!socket.unwrap().contains("TLS"));
}
