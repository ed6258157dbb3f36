//! What `doctor` says of the rules and actions on one source.

use std::collections::BTreeMap;

use watchword_engine::compile::{SourceFacts, SourceQuestion};
use watchword_engine::row::Table;
use watchword_engine::sources::{HOME, of_query};
use watchword_engine::{Diagnostic, compile};

use crate::catalog::{Review, table_reads};
use crate::definitions::action::{Action, Kind};
use crate::definitions::keys;
use crate::postgres::{Error, PgPool, Purpose};
use crate::source::database::{Check, Level, TableName};
use crate::source::{Sources, of_store};
use crate::store::rules::{StoredRule, Watched};
use crate::store::{self, actions, rules, shards};
use crate::task::boxed;

/// Names the rules in the source's own `checks`, and adds what is wrong with them.
#[boxed]
pub async fn examine(
    pool: &PgPool,
    sources: &Sources,
    source: &str,
    checks: &mut Vec<Check>,
) -> Result<(), Error> {
    let rules = rules::list(pool, None, i64::MAX).await.map_err(of_store)?;
    checks.iter_mut().for_each(|check| name_rules(check, &rules, source));
    checks.extend(zone(sources, source).await);
    if source == HOME {
        // Tables of an earlier release have yet to record any needs.
        checks.extend(keys::examine(pool).await.unwrap_or_default());
    }
    let mut review = Review::new(sources);
    // Many rules may ask the same, so each question has the names of its rules.
    let (mut queries, mut polled) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    let mut callers = BTreeMap::<_, Vec<_>>::new();
    for rule in rules {
        let tables = Vec::from_iter(rule.definition.watches.iter().map(Watched::full_name));
        let on =
            if tables.is_empty() { String::new() } else { format!(" on {}", tables.join(", ")) };
        if rule.definition.is_on(source) {
            for Diagnostic { message, hint, .. } in review.warnings(&rule.definition).await {
                let message = format!("the rule {:?}{on}: {message}", rule.name);
                checks.push(Check::new(
                    Level::Warning,
                    "rules",
                    &message,
                    &hint.unwrap_or_default(),
                ));
            }
        }
        let (name, catalog) = (format!("{:?}", rule.name), rule.definition.known.catalog());
        let Ok(compiled) = compile(&rule.definition.exact, &catalog) else { continue };
        let mut asked =
            Vec::from_iter(catalog.types.into_keys().chain(table_reads(&compiled.plan)));
        asked.retain(|sql| of_query(sql).0.unwrap_or(HOME) == source);
        asked.sort();
        asked.dedup();
        let waits = rule.unreachable.iter().filter(|(key, _)| key.starts_with(shards::WAITING));
        for (_, why) in waits.filter(|_| !asked.is_empty()) {
            let hint = "it fires late once its query is answered; end what holds the lock, or mend \
                or index the query";
            let message = format!("on {}, {why}", tables.join(", "));
            checks.push(Check::new(Level::Warning, "waiting", &message, hint));
        }
        asked.into_iter().for_each(|sql| queries.entry(sql).or_default().push(name.clone()));
        for watched in compiled.plan.tables() {
            let Table { source: of, schema, name: table, polled: how, .. } = &watched.table;
            if how.is_some() && of.as_deref().unwrap_or(HOME) == source {
                polled.entry((schema.clone(), table.clone())).or_default().push(name.clone());
            }
        }
        for (action, _) in compiled.plan.actions() {
            callers.entry(action.to_owned()).or_default().push(name.clone());
        }
    }
    for (sql, names) in queries {
        // With no events it reads no row, but needs every right.
        let ask = async {
            sources.describe_type(&sql).await?;
            sources.compute(&sql, "[]", "UTC").await
        };
        match ask.await {
            Err(Error::Busy(_)) | Ok(_) => {}
            Err(error @ Error::Connection(_)) => return Err(error),
            Err(error) => checks.push(fault(&of_rules(&names), &error.to_string())),
        }
    }
    for ((schema, table), names) in polled {
        let Ok(polling) = sources.polling(source, &schema, &table).await else { continue };
        for (what, hint) in sources.get(source).await?.database()?.polling_flaws(&polling).await? {
            let message = format!("{}: {what}", of_rules(&names));
            checks.push(Check::new(Level::Warning, "polling", &message, &hint));
        }
    }
    for stored in actions::list(pool, None, i64::MAX).await.map_err(of_store)? {
        let Ok(Action { kind: Kind::Sql(mut sql), .. }) = Action::of(&stored) else { continue };
        if sql.elsewhere().unwrap_or(HOME) == source {
            let pool = sources.writable(source).await?.0.for_purpose(Purpose::Store);
            let mut conn = pool.acquire().await.map_err(of_store)?;
            let checked = sql.check(&mut conn).await;
            let Some(error) = checked.err().filter(|it| !store::is_transient(it)) else { continue };
            let of = callers.get(&stored.name).map(|names| format!(" of {}", of_rules(names)));
            let subject = format!("the action {:?}{}", stored.name, of.unwrap_or_default());
            checks.push(fault(&subject, &store::reason(&error)));
        }
    }
    Ok(())
}

fn name_rules(check: &mut Check, rules: &[StoredRule], source: &str) {
    let Some(TableName { schema, name }) = &check.table else { return };
    let is_it = |it: &Watched| (&*it.source, &it.schema, &it.table) == (source, schema, name);
    let watching = rules.iter().filter(|rule| rule.definition.watches.iter().any(is_it));
    let names = Vec::from_iter(watching.map(|rule| format!("{:?}", rule.name)));
    if !names.is_empty() {
        check.message += &format!(" (watched by {})", of_rules(&names));
    }
}

async fn zone(sources: &Sources, source: &str) -> Option<Check> {
    let path = (source != HOME).then(|| source.to_owned());
    let facts = sources.facts(&SourceQuestion { source: path, words: Vec::new() }).await;
    let Ok(SourceFacts { given: None, database: Some(zone), .. }) = facts else { return None };
    let message = format!(
        "the database is in {zone} and the source gives no zone, so SQL actions run in UTC, \
         and each rule that depends on a zone has to give one"
    );
    let hint = format!(r#"set "zone" to "{zone}" or "UTC" at /v1/sources/{source}"#);
    Some(Check::new(Level::Warning, "zone", &message, &hint))
}

fn of_rules(names: &[String]) -> String {
    match names.split_at_checked(10) {
        Some((first, rest @ [_, ..])) => {
            format!("the rules {} and {} more", first.join(", "), rest.len())
        }
        _ => format!("the rule{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", ")),
    }
}

fn fault(subject: &str, why: &str) -> Check {
    let mut check = Check::refusal("reads", &format!("{subject}: {why}"));
    check.hint.get_or_insert_with(|| {
        "grant or restore what it names, or put it again without that".into()
    });
    check
}
