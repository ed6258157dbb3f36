//! Listed columns, pinned to their place in the catalog so that they are found again after a rename.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use watchword_engine::qualified_name;
use watchword_engine::row::{Listed, Table, is_credential};
use watchword_engine::syntax::quote_name;

use super::{Database, Described, Error, TableName};

const TEXT_COLUMNS: &str = "SELECT n.nspname::text, c.relname::text, a.attname::text
    FROM unnest($1::text[], $2::text[]) wanted (schema_name, table_name)
    JOIN pg_namespace n ON n.nspname = wanted.schema_name::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.table_name::name
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    WHERE (SELECT typcategory FROM pg_type WHERE oid = a.atttypid) NOT IN ('B', 'D', 'E', 'N', 'T')";

const COLUMNS: &str = "SELECT a.attname::text
    FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE n.nspname = $1::text::name AND c.relname = $2::text::name AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum";

/// A column's exact name, unquoted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnName {
    pub schema: String,
    pub table: String,
    pub name: String,
}

/// What is to happen to a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum List {
    Exclude,
    Hide,
    Reveal,
    /// It was hidden for its name, and stays so under another.
    Guessed,
}

/// A column on a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pin {
    pub list: List,
    pub column: ColumnName,
    /// What it was called before. A column that takes such a name is on the list too.
    pub former: Vec<ColumnName>,
    /// `None` while it does not exist.
    pub place: Option<Place>,
}

/// Where a column stands in the catalog. After a restore only its name counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub relation: u32,
    pub stamp: String,
    pub number: i16,
}

struct Found {
    column: ColumnName,
    place: Place,
    /// The places, from 1, of the tables in whose family it is.
    tables: Vec<i64>,
}

impl ColumnName {
    /// In full, as SQL writes it.
    pub fn sql(&self) -> String {
        format!("{}.{}", qualified_name(&self.schema, &self.table), quote_name(&self.name))
    }

    pub fn is_of(&self, table: &Table) -> bool {
        self.schema == table.schema && self.table == table.name
    }
}

impl Pin {
    pub fn new(list: List, column: ColumnName) -> Pin {
        Pin { list, column, former: Vec::new(), place: None }
    }

    pub fn names(&self) -> impl Iterator<Item = &ColumnName> {
        [&self.column].into_iter().chain(&self.former)
    }

    /// Adds all its names to what a table knows of its source's lists.
    pub fn list_in(&self, listed: &mut Listed) {
        let names = match self.list {
            List::Exclude => &mut listed.excluded,
            List::Hide | List::Guessed => &mut listed.hidden,
            List::Reveal => &mut listed.revealed,
        };
        let own = self.names().map(|column| column.name.clone());
        names.extend(own.filter(|name| self.list != List::Guessed || !is_credential(name)));
        names.sort();
        names.dedup();
    }
}

impl Database {
    /// Gives the pins as their columns now stand, and tells each table which of its columns they list.
    pub async fn follow(&self, pins: &[Pin], tables: &mut [&mut Table]) -> Result<Vec<Pin>, Error> {
        let found = self.locate(pins, tables).await?;
        tables.iter_mut().for_each(|table| table.listed = Listed::default());
        let mut followed = Vec::new();
        for (pin, found) in pins.iter().zip(found) {
            let is_free = |name: &&ColumnName| found.iter().all(|other| other.column != **name);
            let mut former = Vec::from_iter(pin.names().filter(is_free).cloned());
            let mut all =
                Vec::from_iter(found.into_iter().map(|Found { column, place, tables }| {
                    let (former, place) = (std::mem::take(&mut former), Some(place));
                    (Pin { list: pin.list, column, former, place }, tables)
                }));
            if all.is_empty() && pin.list != List::Guessed {
                all.push((Pin { place: None, ..pin.clone() }, Vec::new()));
            }
            for (pin, related) in all {
                for (at, table) in (1..).zip(tables.iter_mut()) {
                    if related.contains(&at) || pin.names().any(|name| name.is_of(table)) {
                        pin.list_in(&mut table.listed);
                    } else if table.query.is_some() && pin.list != List::Reveal {
                        // A query's columns come from anywhere, so their names alone decide.
                        if pin.names().any(|name| table.column(&name.name).is_some()) {
                            Pin { list: List::Hide, ..pin.clone() }.list_in(&mut table.listed);
                        }
                    }
                }
                followed.push(pin);
            }
        }
        followed.sort();
        followed.dedup_by(|next, kept| {
            let is_same = (next.list, &next.column) == (kept.list, &kept.column);
            if is_same {
                let both = BTreeSet::from_iter(kept.former.drain(..).chain(next.former.drain(..)));
                kept.former.extend(both);
            }
            is_same
        });
        Ok(followed)
    }

    /// For each pin, the columns that stand in its place or have one of its names, in that order.
    async fn locate(&self, pins: &[Pin], tables: &[&mut Table]) -> Result<Vec<Vec<Found>>, Error> {
        let mut found = Vec::from_iter(pins.iter().map(|_| Vec::<Found>::new()));
        if pins.is_empty() {
            return Ok(found);
        }
        let sought = pins.iter().enumerate().flat_map(|(at, pin)| {
            pin.names()
                .map(move |name| (at, name, pin.place.as_ref().filter(|_| *name == pin.column)))
        });
        let sought = Vec::from_iter(sought);
        let (names, places) = (sought.iter().map(|it| it.1), sought.iter().map(|it| it.2));
        let rows = self
            .query(
                include_str!("sql/locate.sql"),
                &[
                    &Vec::from_iter(names.clone().map(|name| &name.schema)),
                    &Vec::from_iter(names.clone().map(|name| &name.table)),
                    &Vec::from_iter(names.map(|name| &name.name)),
                    &Vec::from_iter(places.clone().map(|it| it.map(|place| place.relation))),
                    &Vec::from_iter(places.clone().map(|it| it.map(|place| &place.stamp))),
                    &Vec::from_iter(places.map(|it| it.map(|place| place.number))),
                    &Vec::from_iter(tables.iter().map(|table| &table.schema)),
                    &Vec::from_iter(tables.iter().map(|table| &table.name)),
                ],
            )
            .await?;
        for row in rows {
            let column = ColumnName { schema: row.get(1), table: row.get(2), name: row.get(3) };
            let place = Place { relation: row.get(4), stamp: row.get(5), number: row.get(6) };
            let of_pin = &mut found[sought[row.get::<_, i64>(0) as usize - 1].0];
            if of_pin.iter().all(|other| other.column != column) {
                of_pin.push(Found { column, place, tables: row.get(7) });
            }
        }
        Ok(found)
    }

    /// The columns of these tables that are hidden for their names.
    pub async fn guess(&self, tables: &BTreeSet<TableName>) -> Result<Vec<Pin>, Error> {
        let (schemas, names) = TableName::unzip(tables);
        let rows = self.query(TEXT_COLUMNS, &[&schemas, &names]).await?;
        let columns = rows.iter().filter(|row| is_credential(row.get(2)));
        let columns = columns.map(|row| ColumnName {
            schema: row.get(0),
            table: row.get(1),
            name: row.get(2),
        });
        Ok(columns.map(|column| Pin::new(List::Guessed, column)).collect())
    }

    /// Looks up a column written as in SQL, `table.column` or `schema.table.column`. One that is on
    /// the list in `known` need not exist any more, and may go by a former name.
    pub async fn pin(&self, list: List, text: &str, known: &[Pin]) -> Result<Pin, Error> {
        let verb = match list {
            List::Exclude => "leave out",
            List::Reveal => "reveal",
            List::Hide | List::Guessed => "hide",
        };
        let refused = |why: String| Error::Refused(format!("cannot {verb} {text:?}: {why}"));
        let known = |schema: &str, table: &str, name: &str| {
            let column =
                ColumnName { schema: schema.into(), table: table.into(), name: name.into() };
            let mut pins = known.iter().filter(|pin| pin.list == list);
            pins.find(|pin| pin.names().any(|other| *other == column)).cloned().ok_or(column)
        };
        let parts: Vec<String> = match self.query_one("SELECT parse_ident($1)", &[&text]).await {
            Ok(row) => row.get(0),
            Err(Error::Statement { .. }) => Vec::new(),
            Err(other) => return Err(other),
        };
        let (schema, table, name) = match &parts[..] {
            [table, name] => (None, table, name),
            [schema, table, name] => (Some(schema.as_str()), table, name),
            _ => {
                return Err(refused("write table.column or schema.table.column, as in SQL".into()));
            }
        };
        let schema = match self.describe(&[(schema, table)]).await?.pop() {
            Some(Described::Table(table)) => table.schema,
            Some(Described::Pollable(table, _)) if list != List::Exclude => table.schema,
            Some(
                Described::Pollable(_, why)
                | Described::System(_, why)
                | Described::Unwatchable(why),
            ) => {
                return Err(refused(why));
            }
            _ => {
                let gone = known(schema.unwrap_or("public"), table, name);
                return gone.map_err(|_| refused(format!("no table is called {table}")));
            }
        };
        let column = match known(&schema, table, name) {
            Ok(pin) => return Ok(pin),
            Err(column) => column,
        };
        let rows = self.query(COLUMNS, &[&schema, table]).await?;
        let columns: Vec<&str> = rows.iter().map(|row| row.get(0)).collect();
        if !columns.contains(&name.as_str()) {
            let other = columns.iter().find(|column| column.eq_ignore_ascii_case(name));
            let hint = other.map_or(String::new(), |it| format!("; write {it} in double quotes"));
            return Err(refused(format!("{table} has no column {name}{hint}")));
        }
        Ok(Pin::new(list, column))
    }
}
