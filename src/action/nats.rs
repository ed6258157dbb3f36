//! Messages to a NATS JetStream stream, which drops repeats by the delivery's id.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::{Client, ConnectOptions, HeaderMap, jetstream};
use tokio::sync::OnceCell;
use url::Url;

use super::failure::{Cause, Failure, within};
use crate::definitions::action::nats::{Nats, parse_url, with_credentials};
use crate::period::Period;
use crate::setting::{Setting, text};
use crate::task::lock;

/// A connection that no action has used for this long is closed when another is used.
const IDLE: Duration = Duration::from_secs(10 * 60);

/// One connection for each server and identity.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<Login, Connection>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Login {
    url: Url,
    username: Option<String>,
    password: Option<String>,
    credentials: Option<String>,
}

struct Connection {
    client: Arc<OnceCell<Client>>,
    used: Instant,
}

impl Nats {
    /// Makes one attempt, which succeeds once the stream has stored the message.
    pub(super) async fn send(
        &self,
        clients: &Clients,
        (id, body): (&str, String),
        timeout: Period,
    ) -> Result<(), Failure> {
        let login = self.login()?;
        let publish = async {
            let mut stream =
                jetstream::new(clients.get(&login).await.map_err(Cause::Unreachable.because())?);
            // Ours is the limit that counts.
            stream.set_timeout(2 * timeout.duration());
            let mut headers = HeaderMap::new();
            headers.insert(NATS_MESSAGE_ID, id);
            let stored = async {
                stream.publish_with_headers(self.subject.clone(), headers, body.into()).await?.await
            };
            stored.await.map(drop).map_err(|error| {
                let of_stream = error.source().and_then(|it| it.downcast_ref::<jetstream::Error>());
                let is_too_large = error.kind() == PublishErrorKind::MaxPayloadExceeded
                    || of_stream.is_some_and(|it| {
                        it.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM
                    });
                let cause = if is_too_large { Cause::Final } else { Cause::Receiver };
                cause.because()(match error.kind() {
                    PublishErrorKind::StreamNotFound => {
                        format!("no JetStream stream takes the subject {}", self.subject)
                    }
                    _ => format!("the message was not stored: {error}"),
                })
            })
        };
        let stored = within(timeout, publish).await;
        // The client would go on reconnecting in silence. A new one says what is wrong.
        stored.inspect_err(|_| drop(lock(&clients.0).remove(&login)))?
    }

    fn login(&self) -> Result<Login, String> {
        let secret = |field, setting: &Option<Setting>| {
            setting.as_ref().map(|s| s.resolve(field, text)).transpose()
        };
        Ok(Login {
            url: self.url.resolve("url", parse_url)?,
            username: self.username.clone(),
            password: secret("password", &self.password)?,
            credentials: secret("credentials", &self.credentials)?,
        })
    }
}

impl Clients {
    async fn get(&self, login: &Login) -> Result<Client, String> {
        let client = {
            let (mut all, now) = (lock(&self.0), Instant::now());
            all.retain(|_, connection| now - connection.used < IDLE);
            let connection = all
                .entry(login.clone())
                .or_insert(Connection { client: Arc::default(), used: now });
            connection.used = now;
            connection.client.clone()
        };
        client.get_or_try_init(|| connect(login.clone())).await.cloned()
    }
}

async fn connect(login: Login) -> Result<Client, String> {
    let mut options = match (login.username, login.password) {
        (Some(username), Some(password)) => {
            ConnectOptions::with_user_and_password(username, password)
        }
        (None, Some(token)) => ConnectOptions::with_token(token),
        (_, None) => ConnectOptions::new(),
    };
    if let Some(credentials) = &login.credentials {
        options =
            with_credentials(options, credentials).map_err(|why| format!("credentials: {why}"))?;
    }
    let client = options.name("watchword").request_timeout(None).connect(login.url.as_str()).await;
    client.map_err(|error| format!("cannot connect to NATS: {error}"))
}
