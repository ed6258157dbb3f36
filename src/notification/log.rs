//! Keeps a database's log small: its triggers leave out what no rule needs, and what all have read goes.

use std::collections::BTreeMap;

use sqlx::PgConnection;
use watchword_engine::compile;
use watchword_engine::sources::HOME;

use crate::failpoint::failpoint;
use crate::postgres::Error;
use crate::source::database::Database;
use crate::source::{Position, capture, of_store};
use crate::store::{feeds, rules};

/// The caller keeps edits that use the source waiting, so no new reader is missed.
pub(super) async fn keep_small(
    tx: &mut PgConnection,
    name: &str,
    database: &Database,
) -> Result<(), Error> {
    let edits = database.edits().await?;
    let (mut shards, mut readers, mut cursors) = (Vec::new(), Vec::new(), Vec::new());
    for (shard, _, position) in feeds::of_source(&mut *tx, name).await.map_err(of_store)? {
        if let Position::Log(log) = position {
            shards.push(shard);
            readers.push(log.reader);
            cursors.push(log.cursor);
        }
    }
    // At home, filters change in their rules' commit.
    if name != HOME {
        let mut needs = BTreeMap::new();
        for shard in shards {
            // What an earlier revision has yet to judge is in the log already.
            for revision in rules::revisions(&mut *tx, shard, 0).await.map_err(of_store)? {
                let compiled = compile(&revision.exact, &revision.known.catalog()).ok();
                let plan = compiled.as_ref().map(|compiled| &*compiled.plan);
                needs.insert(revision.rule, capture::filters(&revision.watches, plan, name));
            }
        }
        // After a failover, a stored cursor can be ahead of rows that its reader will go back for.
        for reader in &readers {
            cursors.extend(database.fallback(reader).await?);
        }
        failpoint!("upkeep.before_log");
        database.set_filters(&needs, edits).await?;
        database.keep_readers(&readers, edits).await?;
    }
    database.prune(&cursors, edits).await
}
