//! Hides values in what was stored before they were hidden: by an earlier release, or under other
//! lists of columns. It goes a few firings at a time, and any process can take it further.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlx::PgConnection;
use watchword_engine::qualified_name;
use watchword_engine::row::{Hider, Table, parse_json};
use watchword_engine::sources::HOME;

use crate::postgres::{Error, PgPool};
use crate::source::columns::stored_pins;
use crate::source::of_store;
use crate::store::sweep::{self, Notice};
use crate::store::{backtests, rules, sources};

/// Returns once nothing that is stored shows a hidden value.
pub async fn sweep(pool: &PgPool) -> Result<(), Error> {
    let (mut tables, mut known_at) = (Tables::default(), None);
    loop {
        let mut tx = pool.begin().await.map_err(of_store)?;
        let Some(sweep) = sweep::take(&mut tx).await.map_err(of_store)? else { return Ok(()) };
        if known_at.replace(sweep.asked_at) != Some(sweep.asked_at) {
            tables = Tables::load(&mut tx).await?;
        }
        let step = async {
            let next = sweep::next_firings(&mut tx, &sweep).await?;
            if next.is_empty() {
                tables.hide_in_notices(&mut tx).await?;
                tables.hide_in_alerts(&mut *pool.acquire().await?).await?;
                tables.hide_in_backtests(&mut tx).await?;
                sweep::end(&mut tx).await?;
            } else {
                tables.hide_in_firings(&mut tx, next).await?;
            }
            tx.commit().await
        };
        step.await.map_err(of_store)?;
    }
}

/// By source and name, as events give them.
#[derive(Default)]
struct Tables {
    known: BTreeMap<(String, String), Table>,
    /// Of any other, the names of its columns are all that is known.
    unknown: Table,
}

impl Tables {
    async fn load(tx: &mut PgConnection) -> Result<Tables, Error> {
        let mut known = BTreeMap::<_, Table>::new();
        for source in sources::list(&mut *tx, None, i64::MAX).await.map_err(of_store)? {
            for pin in stored_pins(&mut *tx, &source.name).await? {
                for column in pin.names() {
                    let name = (source.name.clone(), qualified_name(&column.schema, &column.table));
                    pin.list_in(&mut known.entry(name).or_default().listed);
                }
            }
        }
        for rule in rules::list(tx, None, i64::MAX).await.map_err(of_store)? {
            known.extend(rule.definition.known.tables().map(|table| {
                let source = table.source.clone().unwrap_or(HOME.into());
                ((source, qualified_name(&table.schema, &table.name)), table.clone())
            }));
        }
        Ok(Tables { known, unknown: Table::default() })
    }

    fn of(&self, event: &Value) -> &Table {
        let [source, table] = ["source", "table"].map(|it| event[it].as_str().unwrap_or_default());
        self.known.get(&(source.into(), table.into())).unwrap_or(&self.unknown)
    }

    /// A firing with its values hidden, if it had any to hide.
    fn hidden(&self, body: &str) -> Option<(Value, Hider)> {
        let (mut firing, mut hider) = (parse_json(body).ok()?, Hider::default());
        hider.firing(&mut firing, |event| self.of(event));
        hider.has_hidden().then_some((firing, hider))
    }

    async fn hide_in_firings(
        &self,
        tx: &mut PgConnection,
        firings: Vec<(i64, String)>,
    ) -> sqlx::Result<()> {
        let (mut changed, mut hiders) = (Vec::new(), BTreeMap::new());
        for (seq, body) in firings {
            let Some((firing, hider)) = self.hidden(&body) else { continue };
            changed.push((seq, firing.to_string(), firing["key"].to_string()));
            hiders.insert(seq, hider);
        }
        sweep::set_firings(tx, &changed).await?;
        sweep::forget_exchanges(tx, &Vec::from_iter(hiders.keys().copied())).await?;
        for (firing, error) in sweep::errors(tx, &Vec::from_iter(hiders.keys().copied())).await? {
            let shown = hiders[&firing].message(&error);
            if shown != error {
                sweep::replace_error(tx, firing, (&error, &shown)).await?;
            }
        }
        Ok(())
    }

    async fn hide_in_notices(&self, tx: &mut PgConnection) -> sqlx::Result<()> {
        let mut last = Notice::default();
        loop {
            let mut notices = sweep::notices(tx, &last).await?;
            for notice in &mut notices {
                let (Ok(mut event), mut hider) = (parse_json(&notice.event), Hider::default())
                else {
                    continue;
                };
                hider.event(self.of(&event), &mut event);
                if hider.has_hidden() {
                    (notice.message, notice.event) =
                        (hider.message(&notice.message), event.to_string());
                    sweep::set_notice(tx, notice).await?;
                }
            }
            let Some(next) = notices.pop() else { return Ok(()) };
            last = next;
        }
    }

    /// Outside the sweep's transaction, which must hold no lock that a shard's commit waits for.
    async fn hide_in_alerts(&self, db: &mut PgConnection) -> sqlx::Result<()> {
        let mut after = String::new();
        while let page @ [.., (last, _)] = &sweep::alerts(db, &after).await?[..] {
            for (id, body) in page {
                let Some((new, _)) = self.hidden(body) else { continue };
                sweep::set_alert(db, id, (body, &new.to_string()), &new["key"].to_string()).await?;
            }
            after.clone_from(last);
        }
        Ok(())
    }

    async fn hide_in_backtests(&self, tx: &mut PgConnection) -> sqlx::Result<()> {
        for id in sweep::backtests(tx).await? {
            let (mut after, mut has_hidden) = (0, false);
            while let page @ [.., (last, _)] =
                &backtests::firings(&mut *tx, &id, after, 500).await?[..]
            {
                let hidden =
                    |(n, body): &(i64, String)| Some((*n, self.hidden(body)?.0.to_string()));
                let changed = Vec::from_iter(page.iter().filter_map(hidden));
                sweep::set_backtest_firings(tx, &id, &changed).await?;
                (after, has_hidden) = (*last, has_hidden || !changed.is_empty());
            }
            if has_hidden {
                sweep::forget_summary(tx, &id).await?;
            }
        }
        Ok(())
    }
}
