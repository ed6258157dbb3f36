//! Sites: a Watchword beside its own data runs parts of its parent's rules, and they meet in NATS.
//!
//! | Subject, after `watchword.SITE.` | From | Carries |
//! |---|---|---|
//! | `ask` | parent | the question which installation has this name |
//! | `ask.INSTALLATION` | parent | any other request, such as to describe tables or to install a part |
//! | `sent.PART` | site | numbered dispatches of results, which JetStream stores |
//! | `beat.PART` | site | how far the part has got, in dispatches and in time |
//! | `hurry.PART` | parent | the wish for a beat |

mod ask;
pub mod dispatch;
mod mailbox;
mod parts;
mod results;
mod translate;

use std::time::Duration;

use async_nats::jetstream::stream::{Config, Stream};
use async_nats::{Client, ConnectOptions, jetstream};
use url::Url;

pub use ask::{Ask, Install};
pub use parts::{part_for, split};
pub(super) use results::Results;

use crate::postgres::Error;
use crate::task::boxed;

/// How the name of a rule that is a part starts.
pub const PART: &str = "parent:";
/// Below the megabyte that NATS takes by default.
pub const FRAGMENT: usize = 512 << 10;
const RECONNECT_AFTER: Duration = Duration::from_millis(250);

/// Either end of the link between a site and its parent.
#[derive(Clone)]
pub struct Site {
    pub client: Client,
    name: String,
    /// Two databases may be given one name by mistake, and must not take turns at answering.
    installation: Option<String>,
}

impl Site {
    pub async fn connect(url: &Url, credentials: Option<&str>, name: &str) -> Result<Site, Error> {
        Site::with(options(url, credentials)?, url, name).await
    }

    #[boxed]
    pub async fn with(options: ConnectOptions, url: &Url, name: &str) -> Result<Site, Error> {
        let host = url.host_str().unwrap_or_default();
        let server = format!("{}://{host}:{}", url.scheme(), url.port().unwrap_or(4222));
        let client = options.connect(&server).await.map_err(|error| {
            let why = format!("cannot connect to NATS at {server}: {error}");
            match error.kind() {
                async_nats::ConnectErrorKind::AuthorizationViolation => Error::Refused(why),
                _ => Error::Connection(why),
            }
        })?;
        Ok(Site { client, name: name.into(), installation: None })
    }

    pub fn of(self, installation: Option<String>) -> Site {
        Site { installation, ..self }
    }

    pub fn subject(&self, rest: &str) -> String {
        format!("watchword.{}.{rest}", self.name)
    }

    /// Fails at once where a request would wait for the broker to come back.
    pub fn check(&self) -> Result<(), Error> {
        match self.client.connection_state() {
            async_nats::connection::State::Connected => Ok(()),
            _ => Err(Error::Connection("the connection to NATS is lost".into())),
        }
    }

    /// The stream of the site's dispatches. Either end makes it, unless an operator has.
    #[boxed]
    pub async fn stream(&self) -> Result<Stream, Error> {
        self.check()?;
        let (name, subjects) = (format!("watchword_{}", self.name), vec![self.subject("sent.*")]);
        let jetstream = jetstream::new(self.client.clone());
        let stream = jetstream.get_or_create_stream(Config { name, subjects, ..Config::default() });
        stream.await.map_err(|error| broken("JetStream, which `nats-server -js` turns on", error))
    }
}

/// Something in NATS that failed.
pub fn broken(what: &str, error: impl std::fmt::Display) -> Error {
    Error::Connection(format!("{what}: {error}"))
}

pub fn options(url: &Url, credentials: Option<&str>) -> Result<ConnectOptions, Error> {
    let decoded =
        |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut options = match (url.username(), url.password()) {
        ("", None) => ConnectOptions::new(),
        (token, None) => ConnectOptions::with_token(decoded(token)),
        (user, Some(password)) => {
            ConnectOptions::with_user_and_password(decoded(user), decoded(password))
        }
    };
    if let Some(text) = credentials {
        let invalid =
            |_| Error::Refused("the credentials are not the text of a .creds file".into());
        options = options.credentials(text).map_err(invalid)?;
    }
    Ok(options.name("watchword").ping_interval(Duration::from_secs(5)).reconnect_delay_callback(
        |attempts| RECONNECT_AFTER * attempts.saturating_sub(1).min(4) as u32,
    ))
}
