//! Where a rule's events come from, and starting to capture them at every source or at none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sqlx::PgConnection;
use tokio::time::timeout;
use ulid::Ulid;
use watchword_engine::compile::Sends;
use watchword_engine::sources::{self, HOME};

use super::{Edit, Error, Registry};
use crate::postgres::Purpose;
use crate::source::database::Reader;
use crate::source::site::part_for;
use crate::source::{
    INSTALLING, Link, PATIENCE, PollPosition, Position, SitePosition, Sources, capture, within,
};
use crate::store::dispatches::Part;
use crate::store::feeds::{self, Feed};
use crate::store::rules::{self, Definition, StoredRule, Watched};
use crate::store::{self, locks};
use crate::task::boxed;

/// How a shard gets a rule's events.
pub(super) enum Reading {
    /// From the home log alone.
    Home,
    /// From the feeds that the rule's shard has.
    Kept,
    /// From these, in a new shard.
    New(Vec<(Feed, Position)>),
}

impl Reading {
    /// Whether the rule stays with its shard and its positions.
    pub fn keeps_place(&self, rule: &StoredRule) -> bool {
        matches!((self, rule.marks_by_time), (Reading::Home, false) | (Reading::Kept, _))
    }
}

impl Registry {
    /// Removes what an edit that failed has installed for these. The agent would in a few seconds.
    pub(super) async fn take_back(&self, watches: &[&Watched]) {
        let names =
            BTreeSet::from_iter(watches.iter().map(|watched| sources::first(&watched.source).0));
        // With one source, nothing of the edit is left.
        if names.len() > 1 {
            for name in names {
                let _ = timeout(PATIENCE, self.reconcile(name)).await;
            }
        }
    }

    /// Removes from a source what no stored rule needs.
    #[boxed]
    pub async fn reconcile(&self, name: &str) -> Result<(), Error> {
        let _turn = if name == HOME { Some(self.turn.lock().await) } else { None };
        let mut tx = self.pool.for_purpose(Purpose::Edits).begin().await?;
        match name {
            HOME => locks::definitions(&mut tx).await?,
            _ => locks::resource_briefly(&mut tx, store::sources::KIND, name).await?,
        }
        self.sources.reconcile(&mut tx, &self.sources.get(name).await?).await?;
        Ok(tx.commit().await?)
    }
}

impl Edit {
    /// Puts triggers on the tables of databases, one source after another, and has them keep all rows.
    /// Those that `edited` rules watch must have no rows left out that are yet to be committed.
    pub(super) async fn watch(
        &mut self,
        watches: Vec<&Watched>,
        edited: Vec<&Watched>,
    ) -> Result<(), Error> {
        let mut by_source = BTreeMap::<_, BTreeSet<_>>::new();
        for watched in watches.iter().filter(|watched| !watched.is_query) {
            by_source
                .entry(watched.source.as_str())
                .or_default()
                .insert(capture::watch(watched).table);
        }
        for (name, tables) in by_source {
            if let Some(source) = self.registry.sources.find(name).await? {
                within(name, INSTALLING, source.follow_columns(&mut self.tx, &tables)).await?;
            }
        }
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for watched in watches.into_iter().filter(|watched| !watched.is_polled) {
            by_source.entry(sources::first(&watched.source).0).or_default().push(watched.clone());
        }
        for (name, watched) in by_source {
            if let Link::Database(source, _) = self.registry.sources.get(name).await?.link {
                let watches = Vec::from_iter(watched.iter().map(capture::watch));
                // A busy table is waited for between tries, so that other edits can go ahead.
                within(name, INSTALLING, source.watch(&watches, Duration::ZERO)).await?;
                let needs = capture::filters(&watched, None, name);
                within(name, INSTALLING, source.keep_all_rows(&needs)).await?;
                let edited = edited.iter().filter(|watched| watched.source == name);
                let edited = Vec::from_iter(edited.map(|watched| capture::watch(watched).table));
                within(name, INSTALLING, source.check_unfiltered(&edited)).await?;
                capture::report_gaps(&self.registry.pool, name, &source).await?;
            }
        }
        Ok(())
    }

    /// Gives sites their parts, and finds where each new feed starts. `part` is set at a site.
    pub(super) async fn reading(
        &mut self,
        before: Option<&StoredRule>,
        definition: &Definition,
        part: Option<&Part>,
    ) -> Result<Reading, Error> {
        let sources = self.registry.sources.clone();
        let is_same = before.filter(|rule| !self.resets(rule, definition));
        // Partial matches stay where they are, so an edit that keeps them moves no more to a site.
        let most = |site: &str| {
            let mut feeds = is_same.into_iter().flat_map(|rule| rule.feeds.iter());
            let had = feeds.find_map(|feed| match feed {
                Feed::Site { source, sends } if source == site => Some(*sends),
                _ => None,
            });
            had.unwrap_or(part.map_or(Sends::Firings, |part| part.sends))
        };
        let feeds = feeds_of(&sources, definition, most).await?;
        if part.is_none() && feeds.iter().all(|feed| *feed == Feed::home_log()) {
            return Ok(Reading::Home);
        }
        if let Some(rule) = before.filter(|rule| rule.marks_by_time) {
            let kept = feeds::of_shard(&mut *self.tx, rule.shard).await?;
            let sends_matches =
                |feed: &Feed| matches!(feed, Feed::Site { sends: Sends::Matches, .. });
            let has_matches = kept.iter().any(|(feed, _)| sends_matches(feed));
            let stays = kept.iter().map(|(feed, _)| feed).eq(&feeds);
            if has_matches && !stays && is_same.is_some() && !self.reset {
                self.refuse_discarding(&rule.name).await?;
            }
            // A reset must reach a site's partial matches, and the matches on their way.
            if stays && (is_same.is_some() || !has_matches) {
                let revisions = rules::revisions(&mut *self.tx, rule.shard, 0).await?;
                let earlier = revisions.iter().map(|earlier| (&*earlier.exact, &*earlier.known));
                let all: Vec<_> =
                    earlier.chain([(&*definition.exact, &*definition.known)]).collect();
                for (feed, position) in kept {
                    if let (Feed::Site { source, sends }, Position::Site(at)) = (feed, position) {
                        let site = sources.get(&source).await?;
                        let text = part_for(&all, &source, sends)?;
                        site.site()?
                            .install(&mut self.tx, &at.part, text, &definition.terms)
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
    for watched @ Watched { source, schema, table, is_polled, .. } in watches.iter() {
        let source = sources::first(source).0.to_owned();
        let is_site = source != HOME && matches!(sources.get(&source).await?.link, Link::Site(_));
        feeds.insert(match (is_site, is_polled) {
            _ if watched.is_query => Feed::Query { source, name: watched.full_name() },
            (true, _) => {
                let sends = part_for(&[(exact, known)], &source, most(&source))?.sends;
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
    let target = sources.get(name).await?;
    Ok(match feed {
        Feed::Log { .. } if name == HOME => {
            Position::in_home_log(sources.home().cursor_now().await?)
        }
        Feed::Log { .. } => {
            let source = target.database()?;
            let cursor = within(name, INSTALLING, source.cursor_now()).await?;
            let mut reader = Reader::new(id);
            within(name, INSTALLING, source.secure(&mut reader, &cursor)).await?;
            Position::in_log(reader, cursor)
        }
        Feed::Poll { schema, table, .. } => {
            let (polling, at) =
                (sources.polling(name, schema, table).await?, sources.home().clock().await?);
            let seen = within(name, INSTALLING, target.database()?.poll_start(&polling)).await?;
            Position::Poll(PollPosition { seen, at })
        }
        Feed::Query { .. } => Position::Query,
        Feed::Site { sends, .. } => {
            let id = format!("{}-{id}", store::sources::installation(&mut *tx).await?);
            let part = part_for(&[(&definition.exact, &definition.known)], name, *sends)?;
            let life = target.site()?.install(tx, &id, part, &definition.terms).await?;
            Position::Site(SitePosition { part: id, life, n: 0, skip: 0 })
        }
    })
}
