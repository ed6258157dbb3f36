//! Boxes, clusters and places.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use watchword_tah::{
    Density, Options, Points,
    generate::{dbscan, disc, disc_boxes, kmeans},
};

use super::*;

fn points(rows: &[[f64; 2]]) -> Points {
    Points::from_text(&["a", "b"], rows.iter().map(|row| row.map(|x| Some(x.to_string())))).unwrap()
}

fn places(rows: &[[f64; 2]]) -> Points {
    Points::places(["lat", "lon"], rows.iter().map(|&at| (None, at))).unwrap()
}

/// So many rows around each centre.
fn blobs(centres: &[([f64; 2], usize)], spread: f64) -> Vec<[f64; 2]> {
    let mut random = StdRng::seed_from_u64(2);
    let all = centres.iter().flat_map(|&(centre, n)| vec![centre; n]);
    all.map(|c| c.map(|x| ((x + random.gen_range(-spread..spread)) * 1e3).round() / 1e3)).collect()
}

/// Names every node, and checks that its exact condition picks just the rows that it counted.
#[track_caller]
fn assert_conditions_match_counts(tah: &Tah, rows: &[[f64; 2]]) {
    fn name_all(node: &mut Node, term: String) {
        node.children.iter_mut().enumerate().for_each(|(i, n)| name_all(n, format!("{term}.{i}")));
        node.term = Some(term);
    }
    assert_round_trip(tah);
    let mut root = tah.root().clone();
    name_all(&mut root, "n".into());
    let tah = Tah::new(root).unwrap();
    let rows: Vec<_> = rows.iter().map(|row| row.map(|x| Bound::try_from(x).unwrap())).collect();
    let count = |term, reach| {
        let region = tah.relax(term, reach, 0).unwrap();
        rows.iter().filter(|row| region.contains(&row[..])).count() as u64
    };
    for node in tah.root().walk().take(25) {
        let (term, in_node) = (node.term.as_deref().unwrap(), node.rows.unwrap());
        assert_eq!(count(term, Qualifier::Exactly), in_node, "{term}");
        assert_eq!(
            count(term, Qualifier::AtLeast) + count(term, Qualifier::AtMost),
            rows.len() as u64 + in_node
        );
    }
    for row in rows.iter().step_by(17) {
        let chain = tah.widen(&[row[0].as_str(), row[1].as_str()]).unwrap();
        assert!(chain.len() > 1 && chain.iter().all(|region| region.contains(row)));
    }
}

#[test]
fn kmeans_finds_blobs_on_columns_of_any_scale() {
    let centres = [0, 1, 2, 3, 4].map(|i| ([f64::from(i) * 10.0; 2], 20 + 10 * i as usize));
    let mut data: Vec<_> = blobs(&centres, 1.0).iter().map(|&[a, b]| [a, b * 1e6]).collect();
    let tah = kmeans(&points(&data), &Options::default()).unwrap();
    assert_eq!(rows(&tah), [20, 30, 40, 50, 60]);
    assert_eq!(tah.node("high").unwrap().rows, Some(110));
    assert_conditions_match_counts(&tah, &data);
    data.reverse();
    assert_eq!(kmeans(&points(&data), &Options::default()).unwrap(), tah);
}

#[test]
fn weights_decide_which_column_matters() {
    let data =
        blobs(&[([0.0, 0.0], 10), ([0.0, 9.0], 20), ([9.0, 0.0], 30), ([9.0, 9.0], 40)], 0.5);
    for method in [kmeans, disc_boxes] {
        let split = |weights: [f64; 2]| {
            let data = points(&data).weighted(&weights).unwrap();
            rows(&method(&data, &Options::with_terms(["x", "y"])).unwrap())
        };
        assert_eq!(split([25.0, 1.0]), [30, 70]);
        assert_eq!(split([1.0, 25.0]), [40, 60]);
    }
}

#[test]
fn a_row_halfway_between_centres_belongs_to_one() {
    let tah = put(json!({
        "axes": [{"column": "a", "min": 0, "max": 4}, {"column": "b", "min": 0, "max": 4}],
        "children": [{"term": "x", "centre": [0, 0]}, {"term": "y", "centre": [4, 4]}],
    }));
    let data = [[2.0, 2.0], [1.0, 3.0], [4.0, 1.0]];
    let tah = tah.unwrap().recount(&points(&data)).unwrap();
    assert_eq!(rows(&tah), [2, 1]);
    assert_conditions_match_counts(&tah, &data);
}

#[test]
fn places_cluster_across_the_date_line() {
    let data = blobs(&[([-17.0, 179.8], 15), ([-17.0, -179.8], 15), ([-17.0, 160.0], 20)], 0.1);
    let tah = kmeans(&places(&data), &Options::with_terms(["x", "y"])).unwrap();
    let fiji = tah.locate(&["-17", "180"]).unwrap()[1];
    assert_eq!(fiji.rows, Some(30));
    assert!(fiji.radius.unwrap() < 40.0);
    assert_conditions_match_counts(&tah, &data);
}

#[test]
fn dbscan_finds_towns_and_empty_land() {
    let mut data = blobs(&[([37.27, 9.87], 40), ([36.8, 10.18], 70)], 0.03);
    data.extend([[35.0, 9.0], [34.0, 10.0], [36.0, 8.5]]);
    let options = Options::with_terms(["Tunis", "Bizerte"]);
    for radius in [None, Some(3.0)] {
        let tah = dbscan(&places(&data), Density { radius, min_rows: 5 }, &options).unwrap();
        let count = |term| tah.node(term).unwrap().rows.unwrap();
        assert_eq!((count("tunis"), count("bizerte"), rows(&tah)[2]), (70, 40, 3));
        assert!((2.0..6.0).contains(&tah.near_radius(tah.place("Bizerte").unwrap()).unwrap()));
        assert!(tah.near_radius([35.0, 9.0]).unwrap() < 6.0);
        assert_conditions_match_counts(&tah, &data);
    }
    let sparse = Density { radius: Some(0.001), min_rows: 5 };
    assert_refused(dbscan(&places(&data), sparse, &options), "found 0 clusters");
}

#[test]
fn a_town_inside_a_ring_keeps_its_rows() {
    let ring =
        (0..120).map(|i| (f64::from(i) * 3.0).to_radians()).map(|a| [a.sin() * 9.0, a.cos() * 9.0]);
    let data: Vec<_> = ring.chain(blobs(&[([0.0, 0.0], 30)], 0.5)).collect();
    let density = Density { radius: Some(0.06), min_rows: 3 };
    let tah = dbscan(&points(&data), density, &Options::default()).unwrap();
    assert_eq!(rows(&tah), [30, 120, 0]);
    assert_conditions_match_counts(&tah, &data);
}

#[test]
fn boxes_can_be_read_and_their_cuts_moved() {
    let data = [[1.0, 1.0], [2.0, 1.0], [1.0, 9.0], [2.0, 8.0], [9.0, 1.0], [8.0, 1.0], [9.0, 2.0]];
    let tah = disc_boxes(&points(&data), &Options::with_terms(["x", "y", "z"])).unwrap();
    assert_conditions_match_counts(&tah, &data);
    let covers = |tah: &Tah| -> Vec<String> {
        tah.drift(&points(&data)).unwrap().classes.into_iter().map(|class| class.covers).collect()
    };
    assert_eq!(covers(&tah), ["a < 8, b < 8", "a < 8, b >= 8", "a >= 8"]);
    let tah = edits::apply(&tah, json!({"move_cut": {"node": "z", "to": 5}})).unwrap();
    let split = json!({"split": {"node": "z", "column": "b", "at": 2, "into": ["z1", "z2"]}});
    let tah = edits::apply(&tah, split).unwrap();
    assert_eq!(covers(&tah), ["a < 5, b < 8", "a < 5, b >= 8", "a >= 5, b < 2", "a >= 5, b >= 2"]);
}

#[test]
fn boxes_over_one_varying_column_are_its_disc_cuts() {
    let values = [1, 2, 2, 3, 7, 8, 8, 9, 15, 16, 30, 31, 60];
    let boxes = disc_boxes(&points(&values.map(|x| [5.0, f64::from(x)])), &Options::default());
    assert_eq!(
        cuts(&boxes.unwrap()),
        cuts(&disc(&histogram(values), &Options::default()).unwrap())
    );
}

#[test]
fn every_method_tiles_small_awkward_inputs() {
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..25 {
        let mut cell = || [0; 2].map(|_| f64::from(random.gen_range(-2..3) * 45));
        let data: Vec<_> = (0..24).map(|_| cell()).collect();
        let dense = Density { radius: None, min_rows: 2 };
        for set in [points(&data), places(&data)] {
            let options = Options::default();
            for made in
                [kmeans(&set, &options), disc_boxes(&set, &options), dbscan(&set, dense, &options)]
            {
                assert_conditions_match_counts(&made.unwrap(), &data);
            }
        }
    }
}

#[test]
fn unfit_points_are_refused_with_their_cause() {
    assert_refused(Points::places(["lat", "lon"], [(None, [91.0, 0.0])]), "latitude 91");
    assert_refused(
        put(json!({"sphere": true, "children": [{"term": "x", "centre": [91, 0]}]})),
        "\"x\": latitude 91",
    );
    assert_refused(put(json!({"children": [{"centre": [1, 0]}]})), "needs `axes`");
    let twins = json!({"sphere": true, "children": [{"centre": [1, 0]}, {"centre": [1, 0]}]});
    assert_refused(put(twins), "overlap");
    assert_refused(points(&[[1.0, 2.0]]).weighted(&[1.0, 0.0]), "above 0");
    let nulls =
        Points::from_text(&["a", "b"], [[Some("1"), None], [Some("NaN"), Some("2")]]).unwrap();
    let towns = |data: &Points, options: &Options| dbscan(data, Density::default(), options);
    for method in [kmeans, disc_boxes, towns] {
        assert_refused(method(&points(&[]), &Options::default()), "empty");
        assert_refused(method(&nulls, &Options::default()), "all 2 are NULL");
        assert_refused(method(&places(&[[1.0, 2.0]; 9]), &Options::default()), "constant");
    }
}
