//! Follows a log for one plan and keeps no position, as a scenario does. All the plan's tables are
//! taken to be in that database, whatever their sources.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use watchword_engine::sources::HOME;
use watchword_engine::{Change, Plan, qualified_name};

use super::assemble::Assembler;
use crate::postgres::Error;
use crate::source::clock::Clock;
use crate::source::database::{Cursor, Database, TableName};
use crate::source::{Cause, Content, Demand, Interest, capture};

pub struct Tap {
    database: Database,
    cursor: Cursor,
    demand: Demand,
    /// In the order in which the rule names them.
    tables: Vec<TableName>,
    /// What the plan calls each.
    names: BTreeMap<Arc<str>, Arc<str>>,
}

impl Tap {
    /// Installs the plan's triggers, and starts from now.
    pub async fn open(database: &Database, plan: &Plan) -> Result<Tap, Error> {
        let (mut interest, mut names) = (Interest::default(), BTreeMap::new());
        for watched in plan.tables() {
            let name = Arc::<str>::from(qualified_name(&watched.table.schema, &watched.table.name));
            let statements = watched.statements.iter().map(|op| (name.clone(), *op));
            interest.statements.extend(statements.map(|it| (it, watched.statement_rows)));
            if let Some(other) = names.insert(name, watched.name.clone()) {
                return Err(Error::Refused(format!(
                    "one database stands for every source here, so it cannot tell {other} from {}",
                    watched.name
                )));
            }
        }
        let watches = Vec::from_iter(capture::needs(plan).iter().map(capture::watch));
        database.watch(&watches, Database::PATIENCE).await?;
        Ok(Tap {
            database: database.clone(),
            cursor: database.cursor_now().await?,
            demand: Demand { interest: interest.into(), ..Demand::default() },
            tables: watches.into_iter().map(|watch| watch.table).collect(),
            names,
        })
    }

    /// What has been committed since the last read.
    pub async fn read(&mut self) -> Result<Vec<Change>, Error> {
        let mut read = self.database.read(&self.cursor, &self.tables).await?;
        read.arrange(&[self.tables.clone()].into()).await?;
        let (mut assembler, mut items) = (Assembler::of(HOME), VecDeque::new());
        assembler.expect(read.orders());
        while let Some(page) = read.next_page(1).await? {
            assembler.add(page.entries, &Clock::of(HOME), &self.demand, &mut items);
            self.cursor = page.cursor;
        }
        let changes = items.into_iter().filter_map(|item| match item.content {
            Content::Change(change) | Content::Copy(change, _) => {
                let table = self.names.get(&change.table)?.clone();
                Some(Ok(Change { table, ..Arc::unwrap_or_clone(change) }))
            }
            Content::Omission(omission) => match omission.cause {
                Cause::Lost(why) => Some(Err(Error::Refused(why))),
                Cause::Filtered(_) => None,
            },
            _ => None,
        });
        changes.collect()
    }
}
