//! What rules need installed at their sources, and making a source have just that.

use sqlx::PgConnection;
use watchword_engine::sources::HOME;
use watchword_engine::{Op, Plan};

use super::database::{Claimant, Database, Details, Finding, TableName, Watch, op_letter};
use super::{INSTALLING, Link, Registered, Sources, of_store, within};
use crate::failpoint::failpoint;
use crate::postgres::{Error, PgPool};
use crate::store::filters::Need;
use crate::store::progress::{self, NewNotice};
use crate::store::rules::{self, Watched};
use crate::store::sources;

/// What a plan needs captured.
pub fn needs(plan: &Plan) -> Vec<Watched> {
    let logged = |source| {
        let tables = plan.tables().iter().map(|watched| &watched.table);
        tables.filter(|table| table.source == source && table.is_logged()).count()
    };
    let tables = plan.tables().iter().enumerate().map(|(place, watched)| Watched {
        source: watched.table.source.clone().unwrap_or(HOME.into()),
        is_polled: !watched.table.is_logged(),
        is_query: watched.table.query.is_some(),
        schema: watched.table.schema.clone(),
        table: watched.table.name.clone(),
        ops: watched.ops.clone(),
        statements: watched.statements.clone(),
        is_one_of_several: logged(watched.table.source.clone()) > 1,
        writer: watched.writer.clone(),
        updated: plan.updated_columns(place).filter(|_| watched.table.is_logged()),
    });
    tables.collect()
}

/// Which rows of big statements a rule needs from one database. With no plan, it needs them all.
pub fn filters(watches: &[Watched], plan: Option<&Plan>, source: &str) -> Vec<Need> {
    let mut needs = Vec::new();
    for (place, watched) in watches.iter().enumerate() {
        let is_logged = |op: &Op| watched.ops.contains(op) || watched.statements.contains(op);
        let ops = [Op::Insert, Op::Delete].into_iter().filter(is_logged);
        for op in ops.filter(|_| watched.source == source && !watched.is_polled) {
            let filter = plan.and_then(|plan| plan.filter(place, op));
            let (test, columns) = filter.map(|filter| (filter.test, filter.columns)).unzip();
            needs.push(Need {
                schema_name: watched.schema.clone(),
                table_name: watched.table.clone(),
                op: op_letter(op),
                test,
                columns: columns.unwrap_or_default(),
            });
        }
    }
    needs
}

pub fn watch(watched: &Watched) -> Watch {
    let is_logged = |op: &&Op| watched.ops.contains(op) || watched.statements.contains(op);
    let kinds = [Op::Insert, Op::Update, Op::Delete].iter().filter(is_logged).count();
    Watch {
        details: Details {
            is_ordered: watched.is_one_of_several || kinds > 1,
            writer: watched.writer.clone(),
            updated: watched.updated.clone(),
        },
        table: TableName { schema: watched.schema.clone(), name: watched.table.clone() },
        ops: watched.ops.iter().copied().collect(),
        statement_ends: watched.statements.iter().copied().collect(),
    }
}

impl Sources {
    /// Makes the triggers or the parts at a source those that the stored rules need, and gives what
    /// is wrong with its tables. The caller keeps edits that use the source waiting.
    pub async fn reconcile(
        &self,
        tx: &mut PgConnection,
        registered: &Registered,
    ) -> Result<Vec<Finding>, Error> {
        let name = &registered.name;
        let work = async {
            match &registered.link {
                Link::Database(..) if registered.definition.read_only => Ok(Vec::new()),
                Link::Database(database, ..) => {
                    if name != HOME {
                        self.claim(name, database).await?;
                    }
                    let edits = database.edits().await?;
                    let watched = rules::watches(tx, name).await.map_err(of_store)?;
                    let watches = Vec::from_iter(watched.iter().map(|one| watch(one)));
                    failpoint!("upkeep.before_triggers" if name != HOME);
                    database.reconcile(&watches, edits).await
                }
                Link::Site(site) => site.reconcile(tx, name).await.map(|()| Vec::new()),
            }
        };
        within(name, 2 * INSTALLING, work).await
    }

    /// Refuses a database that another Watchword, or another source of ours, looks after.
    pub async fn claim(&self, name: &str, database: &Database) -> Result<(), Error> {
        let claim = self.claim_of(name).await?;
        // One that was deleted while it was down has kept our claim.
        if let Claimant::Other(owner) = database.claimant().await?
            && let Some((_, old)) = owner.split_once('/').filter(|(id, _)| claim.starts_with(id))
            && sources::get(&self.pool, old).await.map_err(of_store)?.is_none()
        {
            database.release(&owner).await?;
        }
        let why = match database.claim(&claim).await? {
            Claimant::Other(owner) if owner == claim => return Ok(()),
            Claimant::Other(owner) => match (owner.split_once('/'), claim.split_once('/')) {
                (Some((theirs, name)), Some((ours, _))) if theirs == ours => format!("is the source {name} already"),
                _ => "is a source of another Watchword; delete it there, or run `watchword uninstall` on it".into(),
            },
            _ => "is the home of a Watchword; join that one as a site, or watch it with read_only".into(),
        };
        Err(Error::Refused(format!("this database {why}")))
    }
}

/// Lists each gap that has ended on the rules of its table. It writes one rule at a time and outside
/// any edit, so that it holds no lock that a shard's commit waits for while it waits for one of its.
pub async fn report_gaps(pool: &PgPool, name: &str, database: &Database) -> Result<(), Error> {
    for gap in database.unreported_gaps().await? {
        tracing::warn!("{gap}");
        let table = gap.table.as_ref().map(|table| (table.schema.as_str(), table.name.as_str()));
        let list = async {
            for rule in rules::watching(pool, name, table).await? {
                let notice = NewNotice::error(rule, gap.to_string());
                progress::add_notices(&mut *pool.acquire().await?, &[notice]).await?;
                progress::count_error(pool, rule).await?;
            }
            Ok(())
        };
        list.await.map_err(of_store)?;
        database.mark_reported(&gap).await?;
    }
    Ok(())
}
