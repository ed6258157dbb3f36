//! Where a rule's events come from, and starting to capture them at every source or at none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use sqlx::PgConnection;
use tokio::time::timeout;
use ulid::Ulid;
use watchword_engine::compile::{self, Part, Relaxed, Sends};
use watchword_engine::sources::{self, HOME};

use super::{Edit, Error, Registry, capture};
use crate::source::site::{Ask, Install};
use crate::source::{Link, PATIENCE, Sources, within};
use crate::store::merges::{self, Feed, Position};
use crate::store::rules::{self, Definition, Known, StoredRule, Watched};
use crate::store::{self, shards};

/// Covers a busy table at the source, and at a site also its own sources.
pub(super) const INSTALLING: Duration = Duration::from_secs(20);

/// How a shard gets a rule's events.
pub(super) enum Reading {
    /// From the home log alone.
    Home,
    /// From the feeds that the rule's shard has.
    Kept,
    /// From these, in a new shard.
    New(Vec<(Feed, Position)>),
}

/// One revision of a rule, as far as its parts depend on it.
pub(super) struct Wording<'a> {
    pub exact: &'a str,
    pub known: &'a Known,
}

/// What `site` is to run while these revisions are in force or to come.
pub(super) fn part_for(revisions: &[Wording<'_>], site: &str, most: Sends) -> Result<Part, Error> {
    let unsplit = |_| Error::Broken(format!("the rule cannot be split for the site {site}"));
    let part = |own: &Wording<'_>| compile::part(own.exact, &own.known.catalog(), site, most);
    let mut parts = revisions.iter().map(part).collect::<Result<Vec<_>, _>>().map_err(unsplit)?;
    parts.dedup();
    match parts.pop() {
        Some(last) if last.sends > Sends::Rows || parts.is_empty() => Ok(last),
        // Each must get its rows until the shard has passed it.
        _ => {
            let plan = |own: &Wording<'_>| compile::compile(own.exact, &own.known.catalog());
            let compiled =
                revisions.iter().map(plan).collect::<Result<Vec<_>, _>>().map_err(unsplit)?;
            Ok(compile::unfiltered(&Vec::from_iter(compiled.iter().map(|own| &*own.plan)), site))
        }
    }
}

/// Gives the part's life.
pub(super) async fn install(
    sources: &Sources,
    id: &str,
    Part { site, sends, text }: Part,
    terms: &[Relaxed],
) -> Result<String, Error> {
    let terms = if sends == Sends::Firings { terms.to_vec() } else { Vec::new() };
    let (ask, open) =
        (Ask::Install(Install { part: id.into(), sends, text, terms }), sources.get(&site).await?);
    Ok(within(&site, INSTALLING, open.site()?.ask(&ask)).await?)
}

/// What each site runs for a rule.
pub fn split(StoredRule { definition, feeds, .. }: &StoredRule) -> Vec<Part> {
    let own = [Wording { exact: &definition.exact, known: &definition.known }];
    let parts = feeds.iter().filter_map(|feed| match feed {
        Feed::Site { source, sends } => part_for(&own, source, *sends).ok(),
        _ => None,
    });
    parts.collect()
}

impl Registry {
    /// Removes what an edit that failed has installed for these. The agent would in a few seconds.
    pub(super) fn take_back<'w>(
        &self,
        watches: impl Iterator<Item = &'w Watched>,
    ) -> impl Future<Output = ()> + Send {
        let names: BTreeSet<_> =
            watches.map(|own| sources::first(&own.source).0.to_owned()).collect();
        async move {
            // With one source, nothing of the edit is left.
            let all = names.iter().filter(|_| names.len() > 1);
            join_all(all.map(|name| timeout(PATIENCE, self.tend_source(name)))).await;
        }
    }
}

impl Edit {
    /// Puts triggers on the tables of databases, one source after another.
    pub(super) async fn watch(&mut self, watches: Vec<&Watched>) -> Result<(), Error> {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for watched in watches.into_iter().filter(|watched| !watched.is_polled) {
            by_source
                .entry(sources::first(&watched.source).0)
                .or_default()
                .push(capture::watch(watched));
        }
        for (name, watches) in by_source {
            if let Link::Database(source, _) = self.registry.sources.get(name).await?.link {
                within(name, self.patience + INSTALLING, source.watch(&watches, self.patience))
                    .await?;
                capture::report_gaps(&self.registry.pool, name, &source).await?;
            }
        }
        Ok(())
    }

    /// The rule as it was, unless it leaves its shard and its positions behind.
    pub(super) async fn keeps_place<'r>(
        &mut self,
        before: Option<&'r StoredRule>,
        reading: &Reading,
    ) -> Result<Option<&'r StoredRule>, Error> {
        let Some(rule) = before else { return Ok(None) };
        let stays = match reading {
            Reading::Home => rule.feeds.is_empty(),
            Reading::Kept => true,
            Reading::New(_) => false,
        };
        if !stays {
            shards::revoke(&mut self.tx, rule.shard).await?;
        }
        Ok(before.filter(|_| stays))
    }

    /// Gives sites their parts, and finds where each new feed starts. `part` is set at a site.
    pub(super) async fn reading(
        &mut self,
        before: Option<&StoredRule>,
        definition: &Definition,
        part: Option<&merges::Part>,
    ) -> Result<Reading, Error> {
        let sources = self.registry.sources.clone();
        let is_same = before.filter(|rule| !self.resets(rule, definition));
        // Partial matches stay where they are, so an edit that keeps them moves no more to a site.
        let most = |site: &str| {
            let had =
                is_same.into_iter().flat_map(|rule| rule.feeds.iter()).find_map(
                    |feed| match feed {
                        Feed::Site { source, sends } if source == site => Some(*sends),
                        _ => None,
                    },
                );
            had.unwrap_or(part.map_or(Sends::Firings, |own| own.sends))
        };
        let feeds = feeds_of(&sources, definition, most).await?;
        if part.is_none() && feeds.iter().all(|feed| *feed == Feed::Log { source: HOME.into() }) {
            return Ok(Reading::Home);
        }
        let own = Wording { exact: &definition.exact, known: &definition.known };
        if let Some(rule) = before {
            let kept = merges::feeds(&mut *self.tx, rule.shard).await?;
            let is_apart = |feed: &Feed| matches!(feed, Feed::Site { sends: Sends::Matches, .. });
            let has_apart = kept.iter().any(|(feed, _)| is_apart(feed));
            let stays = kept.iter().map(|(feed, _)| feed).eq(&feeds);
            if has_apart && !stays && is_same.is_some() && !self.reset {
                self.refuse_discarding(&rule.name).await?;
            }
            // A reset must reach a site's partial matches, and the matches on their way.
            if stays && (is_same.is_some() || !has_apart) {
                let revisions = rules::revisions(&mut *self.tx, rule.shard, 0).await?;
                let earlier =
                    revisions.iter().map(|own| Wording { exact: &own.exact, known: &own.known });
                let all: Vec<_> = earlier.chain([own]).collect();
                for (feed, position) in kept {
                    if let (Feed::Site { source, sends }, Position::Site { part, .. }) =
                        (feed, position)
                    {
                        install(
                            &sources,
                            &part,
                            part_for(&all, &source, sends)?,
                            &definition.terms,
                        )
                        .await?;
                    }
                }
                return Ok(Reading::Kept);
            }
        }
        let mut started = Vec::new();
        for feed in feeds {
            let position = start(&sources, &mut self.tx, &feed, definition).await?;
            started.push((feed, position));
        }
        Ok(Reading::New(started))
    }
}

async fn feeds_of(
    sources: &Sources,
    Definition { watches, exact, known, .. }: &Definition,
    most: impl Fn(&str) -> Sends,
) -> Result<BTreeSet<Feed>, Error> {
    let mut feeds = BTreeSet::new();
    for Watched { source, schema, table, is_polled, .. } in watches.iter() {
        let source = sources::first(source).0.to_owned();
        let is_site = source != HOME && matches!(sources.get(&source).await?.link, Link::Site(_));
        feeds.insert(match (is_site, is_polled) {
            (true, _) => {
                let sends = part_for(&[Wording { exact, known }], &source, most(&source))?.sends;
                Feed::Site { source, sends }
            }
            (_, true) => Feed::Poll { source, schema: schema.clone(), table: table.clone() },
            _ => Feed::Log { source },
        });
    }
    Ok(feeds)
}

async fn start(
    sources: &Sources,
    tx: &mut PgConnection,
    feed: &Feed,
    definition: &Definition,
) -> Result<Position, Error> {
    let (name, id) = (feed.source(), Ulid::generate().to_string());
    let open = sources.get(name).await?;
    Ok(match feed {
        Feed::Log { .. } => {
            let source = open.database()?;
            let cursor = within(name, INSTALLING, source.cursor_now()).await?;
            within(name, INSTALLING, source.secure(&id, 1, &cursor)).await?;
            Position::Log { reader: id, reads: 1, cursor }
        }
        Feed::Poll { schema, table, .. } => {
            let (polling, at) =
                (sources.polling(name, schema, table).await?, sources.home().clock().await?);
            Position::Poll {
                seen: within(name, INSTALLING, open.database()?.poll_start(&polling)).await?,
                at,
            }
        }
        Feed::Site { sends, .. } => {
            let id = format!("{}-{id}", store::sources::installation(tx).await?);
            let own = [Wording { exact: &definition.exact, known: &definition.known }];
            let life =
                install(sources, &id, part_for(&own, name, *sends)?, &definition.terms).await?;
            Position::Site { part: id, life, n: 0, skip: 0 }
        }
    })
}
