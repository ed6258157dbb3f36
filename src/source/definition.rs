//! A source as JSON. The password in its URL goes in and never comes out.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;
use watchword_engine::compile::{TableName, check_zone};
use watchword_engine::row::Table;
use watchword_engine::sources;

use crate::keyring::Secrets;
use crate::period::Period;
use crate::postgres::{self, Error};
use crate::setting::{MASK, Setting};
use crate::source::columns::Lists;
use crate::source::database::Polling;
use crate::store::sources::StoredSource;

/// Where a source is, and how it is watched.
// It may hold secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = SourceDefinition)]
pub struct Definition {
    /// `postgres://…` for a database, or `nats://…` or `tls://…` for the broker of a site. The home
    /// database has none. A password comes back as `********`, which keeps it when put. So do the path
    /// and the query, below the role `admin`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Setting>,
    /// Columns that never reach the log, each as `table.column` or `schema.table.column` in SQL.
    pub exclude_columns: Vec<String>,
    /// Columns whose values are shown as `[hidden]`, besides those that are called like credentials.
    pub hide_columns: Vec<String>,
    /// Columns that are shown whole, whatever they or the JSON keys in them are called.
    pub reveal_columns: Vec<String>,
    /// The IANA zone of its `timestamp` and `date` values, for rules that give none and for SQL actions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Install nothing in the database, as on a replica. Its tables can then only be polled.
    pub read_only: bool,
    /// Tables to poll for new rows in place of putting triggers on them.
    pub poll: BTreeMap<String, Poll>,
    /// The site's `--site`, if that is not this source's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// The text of a NATS `.creds` file. Left out, the stored one is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Setting>,
    /// Which site answered to that name. No other is spoken to until the source is put again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub installation: Option<String>,
}

/// How one table is polled.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"column": "id"}"#)]
pub struct Poll {
    /// A number or a time that rises with each new row.
    column: String,
    /// How far below the highest thousand rows a row may still appear: a number (default 1000), or for a
    /// time a duration (default `1 minute`).
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    overlap: Option<Overlap>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", untagged)]
enum Overlap {
    Values(u32),
    Time(Period),
}

impl TryFrom<serde_json::Value> for Overlap {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        match (value.as_u64().and_then(|count| count.try_into().ok()), value.as_str()) {
            (Some(count), _) => Ok(Self::Values(count)),
            (_, Some(text)) => Period::try_from(text.to_owned()).map(Self::Time),
            _ => Err(r#"must be a whole number, or a duration such as "1 minute""#.into()),
        }
    }
}

/// What a URL leads to.
#[derive(PartialEq)]
pub enum Address {
    Database(String),
    Site(Url),
}

fn parse_url(text: &str) -> Result<Address, String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "nats" | "tls") && url.has_host() => match url.path() {
            "" | "/" if url.query().is_none() && url.fragment().is_none() => Ok(Address::Site(url)),
            _ => Err("must look like nats://USER:PASSWORD@HOST:PORT".into()),
        },
        _ if postgres::names_a_database(text) => {
            postgres::Address::parse(text).map_err(|error| error.to_string())?;
            Ok(Address::Database(text.into()))
        }
        _ => {
            Err("must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, or nats://HOST:PORT \
            for a site, with special characters percent-encoded"
                .into())
        }
    }
}

impl Secrets for Definition {
    fn secrets(&mut self) -> Vec<&mut Setting> {
        self.url.iter_mut().chain(&mut self.credentials).collect()
    }
}

impl Definition {
    /// With its secrets sealed.
    pub fn of(stored: &StoredSource) -> Result<Definition, Error> {
        let unreadable =
            |_| Error::Refused(format!("cannot read the stored source {:?}", stored.name));
        serde_json::from_str(&stored.definition).map_err(unreadable)
    }

    /// Whether positions in one mean the same in the other, if both reach the same place.
    pub fn is_like(&self, other: &Definition) -> bool {
        let way = |it: &Definition| {
            let is_site = it.address().map(|address| matches!(address, Some(Address::Site(_))));
            (is_site.unwrap_or(it.installation.is_some()), it.read_only, it.site.clone())
        };
        way(self) == way(other)
    }

    pub fn lists(&self) -> Lists {
        let Definition { exclude_columns, hide_columns, reveal_columns, .. } = self.clone();
        Lists { exclude_columns, hide_columns, reveal_columns }
    }

    pub fn set_lists(&mut self, lists: Lists) {
        Lists {
            exclude_columns: self.exclude_columns,
            hide_columns: self.hide_columns,
            reveal_columns: self.reveal_columns,
        } = lists;
    }

    /// Takes the secrets that it leaves out or masks from `before`.
    pub fn keep_secrets(&mut self, before: &Definition) {
        if self.url.is_none() || [true, false].iter().any(|all| self.url == before.shown(*all).url)
        {
            self.url = before.url.clone();
        }
        self.installation = before.installation.clone();
        self.credentials = self.credentials.take().or_else(|| before.credentials.clone());
    }

    /// Without its secrets, and unless `with_path` without what follows the host in its URL.
    pub fn shown(&self, with_path: bool) -> Definition {
        let url = self.url.clone().map(|url| match url {
            Setting::Text(text) => {
                let shown =
                    masked(&text).and_then(|it| if with_path { Some(it) } else { host(&it) });
                Setting::Text(shown.unwrap_or_else(|| MASK.into()))
            }
            Setting::Sealed { .. } => Setting::Text(MASK.into()),
            env @ Setting::Env { .. } => env,
        });
        Definition { url, credentials: None, ..self.clone() }
    }

    /// `None` for the home database. An error names the field.
    pub fn address(&self) -> Result<Option<Address>, String> {
        self.url.as_ref().map(|url| url.resolve("url", parse_url)).transpose()
    }

    /// An error names the field.
    pub fn validate(&self, name: &str) -> Result<(), String> {
        const NAME: &str = "holds 1 to 40 letters, digits, _ and -";
        if let Some(zone) = &self.zone {
            check_zone(crate::zones::MACHINE, zone).map_err(|why| format!("zone: {why}"))?;
        }
        let address = self.address()?;
        let is_site = matches!(address, Some(Address::Site(_)));
        let is_masked = matches!(&self.url, Some(Setting::Text(url)) if url.contains(MASK));
        Err(match name == sources::HOME {
            _ if !sources::is_name(name) => format!("a source's name {NAME}"),
            true if address.is_some() || self.read_only => {
                "default is the home database, and takes no url or read_only".into()
            }
            false if address.is_none() => "url: must be given".into(),
            _ if is_masked => "url: a changed URL needs its password again".into(),
            _ if self.site.as_deref().is_some_and(|site| !sources::is_name(site)) => {
                format!("site: {NAME}")
            }
            _ if !is_site && (self.site.is_some() || self.credentials.is_some()) => {
                "site and credentials go with a nats:// URL".into()
            }
            _ if is_site && (self.read_only || !self.poll.is_empty() || self.lists() != Lists::default()) => {
                "read_only, poll and the lists of columns are set at the site, on its own source".into()
            }
            _ if self.read_only && !self.exclude_columns.is_empty() => {
                "exclude_columns: nothing is logged in a read_only source; poll a view that lacks them".into()
            }
            _ => return Ok(()),
        })
    }

    /// The schema and name of each table that is polled, with its column.
    pub fn polled_columns(&self) -> BTreeSet<(String, String, &str)> {
        let tables =
            self.poll.iter().filter_map(|(name, poll)| Some((TableName::parse(name)?, poll)));
        tables
            .map(|(it, poll)| (it.schema.unwrap_or("public".into()), it.name, &*poll.column))
            .collect()
    }

    /// How a table is polled, if it is, with what that can miss.
    pub fn polling(&self, table: &Table) -> Option<Result<(Polling, String), String>> {
        let names = |name: TableName| {
            name.name == table.name && name.schema.as_deref().unwrap_or("public") == table.schema
        };
        let (_, poll) =
            self.poll.iter().find(|(name, _)| TableName::parse(name).is_some_and(names))?;
        Some(poll.of(table))
    }
}

impl Poll {
    fn of(&self, table: &Table) -> Result<(Polling, String), String> {
        let Poll { column, overlap } = self;
        let missing = || watchword_engine::compile::no_such_column(table, column);
        let kind = &table.layout.columns[table.layout.position(column).ok_or_else(missing)?].kind;
        let is_time = Polling::is_time(kind)
            .ok_or_else(|| format!("{column} is neither an integer, a numeric nor a time"))?;
        let default =
            if is_time { Overlap::Time(Period::seconds(60)) } else { Overlap::Values(1000) };
        let (overlap, said) = match overlap.unwrap_or(default) {
            Overlap::Values(count) if !is_time => (count.into(), count.to_string()),
            Overlap::Time(time) if is_time => {
                (time.duration().as_secs_f64().ceil() as i64, time.to_string())
            }
            _ if is_time => return Err(format!("{column} is a time, so overlap is a duration")),
            _ => return Err(format!("{column} is a number, and so is overlap")),
        };
        let misses = format!(
            "a row is not seen if it is deleted before the next poll, or takes the place of one just like it. \
             One whose {column} is NULL, or more than {said} below the highest thousand, is listed as an error"
        );
        Ok((Polling { table: table.clone(), column: column.clone(), overlap }, misses))
    }
}

fn masked(text: &str) -> Option<String> {
    if postgres::names_a_database(text) {
        return postgres::masked(text, MASK);
    }
    let mut url = Url::parse(text).ok()?;
    if url.password().is_some() {
        url.set_password(Some(MASK)).ok()?;
    } else if !url.username().is_empty() {
        // A NATS token.
        url.set_username(MASK).ok()?;
    }
    Some(url.into())
}

/// A URL with its path and query masked. libpq's other form has no such parts to tell apart.
fn host(text: &str) -> Option<String> {
    let (scheme, rest) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('='))?;
    Some(match rest.split_once(['/', '?']) {
        Some((host, more)) if !more.is_empty() => format!("{scheme}://{host}/{MASK}"),
        _ => text.into(),
    })
}
