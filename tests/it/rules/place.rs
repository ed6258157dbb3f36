//! Runs one text of a test twice: with its tables in the home database, and in another.

use serde_json::json;

use super::World;
use crate::harness::{Database, Launch, Receiver, Server};

/// Where the application's tables are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Home,
    Elsewhere,
}

/// Makes the tests `at_home::NAME` and `elsewhere::NAME` of each `async fn NAME(place: Place)`.
macro_rules! in_both_places {
    ($($(#[$attribute:meta])* $name:ident),* $(,)?) => {
        mod at_home {
            $(#[tokio::test] $(#[$attribute])* async fn $name() {
                super::$name(super::Place::Home).await
            })*
        }
        mod elsewhere {
            $(#[tokio::test] $(#[$attribute])* async fn $name() {
                super::$name(super::Place::Elsewhere).await
            })*
        }
    };
}
pub(super) use in_both_places;

/// The source's URL is in the environment, so that a server can be started on a copy of it.
const SOURCE_URL: &str = "WATCHWORD_SECRET_SOURCE";

impl Place {
    /// The name of the source that has the tables.
    pub fn source(self) -> &'static str {
        match self {
            Self::Home => "default",
            Self::Elsewhere => "east",
        }
    }

    /// A rule that was written for the home database, with its steps' tables in this place.
    pub fn rule(self, text: &str) -> String {
        if self == Self::Home {
            return text.into();
        }
        let words = Vec::from_iter(text.split(' '));
        let qualified = words.iter().enumerate().map(|(at, word)| {
            let is_table = match (&words[..at], &words[at + 1..]) {
                (_, ["DUE", ..]) => true,
                // The `ON` that begins a rule is followed by an event.
                ([.., before, "ON"], _) => !before.ends_with(';'),
                _ => false,
            };
            if is_table { format!("{}:{word}", self.source()) } else { word.to_string() }
        });
        Vec::from_iter(qualified).join(" ")
    }

    /// The reason that Watchword gives for not using a database.
    pub async fn refusal(self, url: &str) -> String {
        if self == Self::Home {
            let (code, log) = Launch::on(url).refused().await;
            assert_eq!(code, Some(1), "{log}");
            return log;
        }
        let server = Server::start(&Database::migrated().await).await;
        let problem = server.put("/v1/sources/east", json!({"url": url})).await.expect(422);
        problem["detail"].as_str().unwrap().into()
    }
}

fn launch(home: Option<&Database>, url: &str) -> Launch {
    home.map_or_else(|| Launch::on(url), |home| Launch::on(&home.url).env(SOURCE_URL, url))
}

impl World {
    pub(super) async fn placed(place: Place, schema: &str) -> Self {
        if place == Place::Home {
            return Self::new(schema).await;
        }
        let database = Database::new().await;
        database.execute(schema).await;
        Self::at(place, database.clone(), &database.url).await
    }

    /// The server uses `url`, which leads to `database`.
    pub(super) async fn at(place: Place, database: Database, url: &str) -> Self {
        Self::at_with(place, database, url, |launch| launch).await
    }

    pub(super) async fn at_with(
        place: Place,
        database: Database,
        url: &str,
        change: impl FnOnce(Launch) -> Launch,
    ) -> Self {
        let separate_home = match place {
            Place::Home => None,
            Place::Elsewhere => Some(Database::migrated().await),
        };
        let server = change(launch(separate_home.as_ref(), url)).start().await;
        let receiver = Receiver::start(&[]).await;
        server.put("/v1/actions/hook", receiver.action()).await.expect(201);
        if place == Place::Elsewhere {
            server.put("/v1/sources/east", json!({"url": {"env": SOURCE_URL}})).await.expect(201);
        }
        Self { database, separate_home, server, receiver }
    }

    pub(super) fn place(&self) -> Place {
        if self.separate_home.is_some() { Place::Elsewhere } else { Place::Home }
    }

    /// The database that holds Watchword's rules and state.
    pub(super) fn home(&self) -> &Database {
        self.separate_home.as_ref().unwrap_or(&self.database)
    }

    /// Another server like this world's.
    pub(super) fn launch(&self) -> Launch {
        launch(self.separate_home.as_ref(), &self.database.url)
    }
}
