//! A site's answers to its parent.

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::definitions::{self, Change, Kind, Options, Precondition, Registry};
use crate::postgres::{Error, PgPool};
use crate::source::site::{Ask, PART, Site};
use crate::source::{PATIENCE, of_store};
use crate::store::{self, dispatches, named};

const AT_ONCE: usize = 64;
/// The version of a part that the site lacks.
const NO_VERSION: &str = "none";

/// Answers for as long as it is polled. Of a site's processes, one gets each request.
pub async fn answer(site: Site, pool: PgPool, registry: Registry) {
    registry.sources().hold().lifted().await;
    let listen = async {
        let ours = format!("ask.{}", store::sources::installation(&pool).await?);
        let subscribe = |rest| site.client.queue_subscribe(site.subject(rest), "site".into());
        anyhow::Ok(futures_util::stream::select(subscribe(&ours).await?, subscribe("ask").await?))
    };
    let requests = match listen.await {
        Ok(requests) => requests,
        Err(error) => return tracing::error!(%error, "the site cannot listen to its parent"),
    };
    let (site, pool, registry) = (&site, &pool, &registry);
    let answers = requests.for_each_concurrent(AT_ONCE, |request| async move {
        let Some(to) = request.reply else { return };
        let answer = match serde_json::from_slice(&request.payload) {
            Ok(ask) => consider(ask, pool, registry).await,
            Err(_) => Err(Error::Refused("the site does not know this request; upgrade it".into())),
        };
        site.reply(to, json!(answer).to_string().into()).await;
    });
    answers.await;
}

async fn consider(ask: Ask, pool: &PgPool, registry: &Registry) -> Result<Value, Error> {
    let sources = registry.sources();
    Ok(match ask {
        Ask::Installation => json!(store::sources::installation(pool).await.map_err(of_store)?),
        Ask::Clock => json!(sources.home().clock().await?),
        Ask::Describe { names, only_rows } => json!(sources.describe(&names, only_rows).await?),
        Ask::Type { sql, limit } => {
            json!(sources.describe_type_now(&sql, limit.unwrap_or(PATIENCE)).await?)
        }
        Ask::Compute { sql, input, zone, limit } => {
            json!(sources.compute_now(&sql, &input, &zone, limit.unwrap_or(PATIENCE)).await?)
        }
        Ask::Facts(question) => json!(sources.facts(&question).await?),
        Ask::Scan { table, recent } => {
            let mut all = Vec::new();
            let scan = sources.scan(&table, recent, |rows| {
                all.extend(rows.iter().map(|row| Value::from_iter(row.fields())));
                Ok::<_, Error>(())
            });
            scan.await?;
            all.into()
        }
        Ask::Columns { source, sql } => {
            let reading = sources.reading(source.as_deref(), PATIENCE).await?;
            let columns = reading.columns(&sql).await?;
            reading.end().await.map(|()| json!(columns))?
        }
        Ask::Rows { source, sql, limit, zone } => {
            let mut reading = sources.reading(source.as_deref(), limit).await?;
            if let Some(zone) = zone {
                reading.set_zone(&zone).await?;
            }
            let rows = reading.rows(&sql).await?;
            reading.end().await.map(|()| json!(rows))?
        }
        Ask::Install(install) => {
            let (part, replaces) = (install.part.clone(), install.replaces.clone());
            change(registry, &part, Change::Part(install), replaces).await?;
            json!(sent(pool, &part).await?.map(|(life, _)| life))
        }
        Ask::Remove { part, replaces } => {
            json!(change(registry, &part, Change::Delete(Kind::Rule), replaces).await?)
        }
        Ask::Version { part } => {
            let found = named::versions(pool, "rules", Some(&[&format!("{PART}{part}")])).await;
            json!(found.map_err(of_store)?.pop().map_or(NO_VERSION.into(), |(_, it)| it.tag()))
        }
        Ask::Parts { parent } => json!(dispatches::parts(pool, &parent).await.map_err(of_store)?),
        Ask::Sent { part } => json!(sent(pool, &part).await?),
    })
}

async fn sent(pool: &PgPool, part: &str) -> Result<Option<(String, i64)>, Error> {
    let found = dispatches::sent(pool, part).await.map_err(of_store)?;
    Ok(found.map(|(part, sent)| (part.0.life, sent)))
}

async fn change(
    registry: &Registry,
    part: &str,
    change: Change,
    replaces: Option<String>,
) -> Result<(), Error> {
    let mut precondition = Precondition::default();
    match replaces.as_deref() {
        Some(NO_VERSION) => precondition.none_of.push("*".into()),
        _ => precondition.one_of.extend(replaces),
    }
    match registry.change(&format!("{PART}{part}"), change, Options::default(), precondition).await
    {
        Ok(_) | Err(definitions::Error::Missing(_)) => Ok(()),
        Err(definitions::Error::OtherVersion(_)) => {
            Err(Error::Busy("the site was given another version of its part meanwhile".into()))
        }
        Err(definitions::Error::Source(error)) => Err(error),
        Err(definitions::Error::Store(error)) => Err(of_store(error)),
        Err(other) => Err(Error::Refused(format!("the site refuses its part: {other}"))),
    }
}
