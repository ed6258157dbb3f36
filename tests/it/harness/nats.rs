//! `nats-server` with JetStream as a child process. Mark a test that uses it
//! `#[cfg_attr(not(nats_server), ignore = "needs nats-server")]`.

use std::process::Stdio;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Identity, eventually};

const LOGIN: [&str; 4] = ["--user", "ops", "--pass", "hunter2"];

/// It wants the user `ops` with the password `hunter2`, and is killed when dropped.
pub struct Nats {
    pub url: String,
    child: Child,
    dir: TempDir,
}

impl Nats {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (child, url) = spawn(&dir, "-1", &LOGIN).await;
        Self { url, child, dir }
    }

    /// One that wants TLS, and the user whose credentials file is given. It takes 50,000 bytes a message.
    pub async fn with_operator(identity: &Identity) -> (Self, String) {
        let [operator, system, account, user] =
            [KeyPair::new_operator, KeyPair::new_account, KeyPair::new_account, KeyPair::new_user]
                .map(|new| new());
        let unlimited = |names: &str| Value::from_iter(names.split(' ').map(|name| (name, -1)));
        let [of_system, of_account] = [
            (&system, "conn subs data payload"),
            (&account, "conn subs data payload mem_storage disk_storage streams consumer"),
        ]
        .map(|(key, limits)| jwt(&operator, key, "account", json!({"limits": unlimited(limits)})));
        let config = json!({
            "operator": jwt(&operator, &operator, "operator", json!({})),
            "system_account": system.public_key(),
            "resolver": "MEMORY",
            "resolver_preload": {system.public_key(): of_system, account.public_key(): of_account},
            "tls": {"cert_file": identity.certificate.path(), "key_file": identity.key.path()},
            "max_payload": 50_000,
        });
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("nats.conf");
        std::fs::write(&file, format!("{config:#}")).unwrap();
        let (child, url) = spawn(&dir, "-1", &["-c", file.to_str().unwrap()]).await;
        let credentials = format!(
            "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            jwt(&account, &user, "user", unlimited("subs data payload")),
            user.seed().unwrap()
        );
        (Self { url: url.replace("nats:", "tls:"), child, dir }, credentials)
    }

    pub fn login_url(&self) -> String {
        self.url.replace("://", "://ops:hunter2@")
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// On the same port, with the same streams.
    pub async fn restart(&mut self) {
        self.child = spawn(&self.dir, self.url.rsplit(':').next().unwrap(), &LOGIN).await.0;
    }

    pub async fn jetstream(&self) -> async_nats::jetstream::Context {
        let options =
            async_nats::ConnectOptions::with_user_and_password("ops".into(), "hunter2".into());
        async_nats::jetstream::new(options.connect(&self.url).await.unwrap())
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, kind: &str, mut claims: Value) -> String {
    (claims["type"], claims["version"]) = (json!(kind), json!(2));
    let body = json!({"jti": "1", "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), body];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

async fn spawn(dir: &TempDir, port: &str, options: &[&str]) -> (Child, String) {
    let log = dir.path().join("log");
    let child = Command::new(option_env!("NATS_SERVER").unwrap_or("nats-server"))
        .args(options)
        .args(["-a", "127.0.0.1", "-p", port, "-js", "-sd"])
        .arg(dir.path())
        .stdin(Stdio::null())
        .stderr(std::fs::File::create(&log).unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let address = eventually("nats-server to listen", async || {
        let log = std::fs::read_to_string(&log).unwrap();
        Some(log.split_once("client connections on ")?.1.split_once('\n')?.0.to_owned())
    });
    (child, format!("nats://{}", address.await))
}
