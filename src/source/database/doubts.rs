//! The gaps of some tables up to this moment, also those that no check has found yet.

use chrono::{DateTime, Utc};

use super::gaps::{self, Gap};
use super::watch::take_surveys;
use super::{Database, Error, TableName, install};
use crate::postgres::Params;

pub struct Doubts {
    /// Capture was whole up to this time, but for the gaps.
    pub at: DateTime<Utc>,
    /// Changes whenever a gap is stored or ends.
    pub digest: String,
    /// All that are stored, unless the caller knew the digest and nothing else is amiss.
    pub stored: Option<Vec<Gap>>,
    /// Those that go on, and are not stored yet.
    pub unnoticed: Vec<Gap>,
}

impl Database {
    /// Whatever stops a trigger leaves a trace until its gap is stored. So asked after a snapshot,
    /// this gives every gap that the snapshot can suffer from.
    pub async fn doubts(&self, tables: &[TableName], known: Option<&str>) -> Result<Doubts, Error> {
        let (lease, (schemas, names)) = (self.0.quick.get().await?, TableName::unzip(tables));
        let params: Params = &[&schemas, &names, &install::LOCK_KEY];
        let row = lease.query_one(include_str!("sql/doubts.sql"), params).await?;
        let (at, was_off, digest): (_, bool, String) = (row.get(0), row.get(2), row.get(3));
        let (places, since, are_altered): (Vec<i64>, Vec<DateTime<Utc>>, Vec<bool>) =
            (row.get(4), row.get(5), row.get(6));
        let off = was_off.then(|| Gap::open(None, row.get(1), gaps::SWITCHED_OFF.into(), None));
        let mut unnoticed = Vec::from_iter(off);
        let suspects = Vec::from_iter(places.iter().map(|place| &tables[*place as usize - 1]));
        if !suspects.is_empty() {
            let surveys = take_surveys(&lease, &suspects).await?;
            for (at, (table, survey)) in suspects.iter().zip(surveys).enumerate() {
                let watch = survey.watch(table);
                let altered =
                    are_altered[at].then(|| "an open transaction alters its triggers".into());
                let why = altered.or_else(|| Some(survey.blind_spot(&watch)?.0));
                let found = why.map(|why| (why, None)).or_else(|| survey.gap(&watch));
                let table = Some((*table).clone());
                unnoticed.extend(found.map(|(why, op)| Gap::open(table, since[at], why, op)));
            }
        }
        // Last, as a suspect that the survey found whole may just have been repaired.
        let is_known = known == Some(&digest) && suspects.is_empty();
        let stored = if is_known { None } else { Some(gaps::all(&lease).await?) };
        Ok(Doubts { at, digest, stored, unnoticed })
    }
}
