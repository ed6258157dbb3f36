//! Known results on real data, from the folder that `WATCHWORD_TEST_DATA` names.

use std::collections::HashMap;

use watchword_tah::{
    Options, Points, Tally,
    generate::{kmeans, optimal, pattern},
};

use super::*;

/// The named columns of each row, or `None` when there is no data folder.
fn read(file: &str, columns: &[&str]) -> Option<Vec<Vec<Option<String>>>> {
    let Some(folder) = std::env::var_os("WATCHWORD_TEST_DATA") else {
        // Written to the stream itself, which the test runner does not capture.
        let note = format!("skipped: {file} needs WATCHWORD_TEST_DATA\n");
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
        return None;
    };
    let text = std::fs::read_to_string(std::path::Path::new(&folder).join(file)).unwrap();
    let mut lines = text.lines().map(|line| {
        let mut quoted = false;
        let ends_field = |c| {
            quoted ^= c == '"';
            c == ',' && !quoted
        };
        line.split(ends_field).collect::<Vec<_>>()
    });
    let header = lines.next().unwrap();
    let at: Vec<_> = columns.iter().map(|c| header.iter().position(|h| h == c).unwrap()).collect();
    let field = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Some(lines.map(|line| at.iter().map(|&i| field(line[i])).collect()).collect())
}

#[track_caller]
fn check(file: &str, column: &str, expected_cuts: [&str; 4], expected_rows: [u64; 5]) {
    let Some(table) = read(file, &[column]) else { return };
    let mut counts = HashMap::new();
    for row in &table {
        *counts.entry(row[0].as_deref()).or_default() += 1;
    }
    let tah = optimal(&Histogram::from_text(counts).unwrap(), &Options::default()).unwrap();
    assert_eq!(cuts(&tah), expected_cuts);
    assert_eq!(rows(&tah), expected_rows);
    assert_eq!(tah.root().rows.unwrap() + tah.basis().unwrap().left_out, table.len() as u64);
    assert_round_trip(&tah);
}

#[test]
fn wind_speed() {
    let cuts = ["5.7539", "10.35702", "14.96014", "20.71404"];
    check("weather_nyc_2013.csv", "wind_speed", cuts, [4098, 8901, 7295, 4351, 1466]);
}

#[test]
fn visibility() {
    check("weather_nyc_2013.csv", "visib", ["2", "5", "8", "10"], [647, 861, 1371, 1389, 21847]);
}

#[test]
fn departure_delay() {
    let rows = [17309, 3470, 1670, 826, 415];
    check("flights_nyc_2013_02.csv", "dep_delay", ["8", "35", "76", "139"], rows);
}

#[test]
fn wave_height() {
    let rows = [9093, 9866, 6932, 3788, 1203];
    check("buoys_2012.csv", "wave_height", ["0.85", "1.41", "2.1", "3.08"], rows);
}

#[test]
fn seven_day_sums_of_departures() {
    let Some(table) = read("departures_daily_nyc_2013.csv", &["day", "departed"]) else { return };
    let mut days = std::collections::BTreeMap::<&str, i64>::new();
    for row in &table {
        let departed: i64 = row[1].as_ref().unwrap().parse().unwrap();
        *days.entry(row[0].as_deref().unwrap()).or_default() += departed;
    }
    let days: Vec<_> = days.into_iter().collect();
    let sums: Vec<(&str, i64)> =
        days.windows(7).map(|week| (week[6].0, week.iter().map(|day| day.1).sum())).collect();
    let tah = optimal(&histogram(sums.iter().map(|sum| sum.1)), &Options::default()).unwrap();
    assert_eq!(cuts(&tah), ["5642", "6108", "6332", "6488"]);
    let very_low = tah.relax("very low", Qualifier::Exactly, 0).unwrap();
    let held = sums.iter().filter(|sum| very_low.contains(&[sum.1.into()])).map(|sum| sum.0);
    assert!(held.eq((8..=14).map(|day| format!("2013-02-{day:02}"))));
}

#[test]
fn airports_near_jfk() {
    let Some(table) = read("airports_us.csv", &["iata", "latitude", "longitude"]) else { return };
    let at = |row: &[Option<String>]| [1, 2].map(|i| row[i].as_ref().unwrap().parse().unwrap());
    let rows = table.iter().map(|row| (row[0].clone(), at(row)));
    let data = Points::places(["latitude", "longitude"], rows).unwrap();
    let tah = kmeans(&data, &Options::default()).unwrap();
    let jfk = tah.place("JFK").unwrap();
    let near = tah.places_within(jfk, 50.0);
    assert_eq!(near.len(), 12);
    let (_, km) = near.iter().find(|(name, _)| *name == "LGA").unwrap();
    assert_eq!(format!("{km:.3}"), "17.207");
    let radii = tah.radii(jfk).unwrap();
    assert!((20.0..300.0).contains(&radii[0]) && radii.is_sorted(), "{radii:?}");
    assert_round_trip(&tah);
}

#[test]
fn carriers_group_by_where_they_fly_from() {
    let Some(table) = read("flights_nyc_2013_02.csv", &["carrier", "origin"]) else { return };
    let pairs = || table.iter().map(|row| [0, 1].map(|i| row[i].as_deref().unwrap()));
    let data = Tally::new(pairs().map(|[carrier, _]| (Some(carrier), 1)))
        .described_by(pairs().map(|[carrier, origin]| (carrier, origin, 1)));
    let tah = pattern(&data, &Options::with_terms(["a", "b", "c"])).unwrap();
    let class = |carrier| &tah.locate(&[carrier]).unwrap()[1].term;
    assert_eq!((class("UA"), class("B6")), (class("EV"), class("9E")));
    assert_ne!(class("UA"), class("B6"));
}
