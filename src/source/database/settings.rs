//! The columns that are left out. They are kept in the source, as they must hold while Watchword is stopped.

use std::collections::BTreeMap;

use super::pins::{ColumnName, List, Pin, Place};
use super::watch::take_surveys;
use super::{Database, Edits, Error, health, install};

const READ: &str = "SELECT schema_name, table_name, column_name, relation, stamp, number, is_former
    FROM watchword.capture_excluded";

const STORE: &str = "INSERT INTO watchword.capture_excluded
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::oid[], $5::text[], $6::int2[], $7::bool[])";

const CLEAR: &str = "DELETE FROM watchword.capture_excluded";

/// For each name, where its column stands and whether it is a former name.
type Excluded = BTreeMap<ColumnName, (Option<Place>, bool)>;

impl Database {
    /// The columns that are left out.
    pub async fn excluded(&self) -> Result<Vec<Pin>, Error> {
        let current =
            self.read_excluded().await?.into_iter().filter(|(_, (_, is_former))| !is_former);
        Ok(current
            .map(|(name, (place, _))| Pin { place, ..Pin::new(List::Exclude, name) })
            .collect())
    }

    async fn read_excluded(&self) -> Result<Excluded, Error> {
        let rows = self.query(READ, &[]).await?;
        let excluded = rows.iter().map(|row| {
            let column = ColumnName { schema: row.get(0), table: row.get(1), name: row.get(2) };
            let place = |relation| Place { relation, stamp: row.get(4), number: row.get(5) };
            (column, (row.get::<_, Option<u32>>(3).map(place), row.get(6)))
        });
        Ok(excluded.collect())
    }

    /// Leaves out of capture exactly what these pins say to, in every transaction that begins later.
    /// Only functions are replaced, so no table is locked. It fails after more than these `edits`.
    pub async fn exclude(&self, pins: &[Pin], edits: Edits) -> Result<(), Error> {
        let pins = pins.iter().filter(|pin| pin.list == List::Exclude);
        let former = pins.clone().flat_map(|pin| &pin.former);
        let mut wanted = Excluded::from_iter(former.map(|name| (name.clone(), (None, true))));
        wanted.extend(pins.map(|pin| (pin.column.clone(), (pin.place.clone(), false))));
        if self.read_excluded().await? == wanted {
            return Ok(());
        }
        let places = || wanted.values().map(|(place, _)| place.as_ref());
        let mut lease = self.0.quick.get().await?;
        lease.begin(&format!("BEGIN; {}; {CLEAR}", install::LOCK)).await?;
        edits.hold(&lease).await?;
        lease
            .query(
                STORE,
                &[
                    &Vec::from_iter(wanted.keys().map(|column| &column.schema)),
                    &Vec::from_iter(wanted.keys().map(|column| &column.table)),
                    &Vec::from_iter(wanted.keys().map(|column| &column.name)),
                    &Vec::from_iter(places().map(|it| it.map(|place| place.relation))),
                    &Vec::from_iter(places().map(|it| it.map(|place| &place.stamp))),
                    &Vec::from_iter(places().map(|it| it.map(|place| place.number))),
                    &Vec::from_iter(wanted.values().map(|(_, is_former)| is_former)),
                ],
            )
            .await?;
        let watched = health::watched(&lease).await?;
        for survey in take_surveys(&lease, &Vec::from_iter(&watched)).await? {
            if let Some(ddl) = survey.redefinition() {
                lease.client().batch_execute(&ddl).await?;
            }
        }
        lease.end("COMMIT").await
    }
}
