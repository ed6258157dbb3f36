//! A tree for each group.

use watchword_tah::generate::{self, Grouper};
use watchword_tah::{DEFAULT_TERMS, Groups, Method, Options};

use super::*;

#[test]
fn each_group_gets_the_tree_that_its_rows_alone_would() {
    let columns = Vec::from_iter((0..100).map(centred::column));
    let mut grouper = Grouper::new(50);
    for (key, values) in columns.iter().enumerate() {
        values.iter().for_each(|value| grouper.add(&key.to_string(), Some(*value as f64)).unwrap());
    }
    grouper.add("0", None).unwrap();
    assert_eq!(grouper.histogram().unwrap().rows() as usize, columns.concat().len());
    let generated = grouper.finish(Method::Centred, &Options::default());
    assert_eq!(generated.len(), columns.iter().filter(|values| values.len() >= 50).count());

    let groups = Groups { generated, ..Groups::default() };
    let relaxed = DEFAULT_TERMS.map(|term| groups.relax(term, Qualifier::Exactly, 0).unwrap());
    for (at, group) in groups.generated.iter().enumerate() {
        let values = &columns[group.key.parse::<usize>().unwrap()];
        let alone = generate::centred(&histogram(values), &Options::default()).unwrap();
        let tree = group.tree(None).unwrap();
        for (term, relaxed) in DEFAULT_TERMS.iter().zip(&relaxed) {
            let [ours, theirs] = [&tree, &alone].map(|tree| tree.node(term).unwrap());
            assert_eq!((ours.range(), ours.rows), (theirs.range(), theirs.rows), "{}", group.key);
            assert_eq!(relaxed.ranges[at].1, theirs.range().to_floats());
        }
    }
}

#[test]
fn a_group_with_one_price_finds_it_medium() {
    let mut grouper = Grouper::new(2);
    (0..2).for_each(|_| grouper.add("fixed", Some(5000.0)).unwrap());
    let tree = grouper.finish(Method::Centred, &Options::default())[0].tree(None).unwrap();
    assert_eq!(exactly(&tree, "medium"), "[5000, 5500)");
}

#[test]
fn too_many_groups_are_refused_as_soon_as_they_are_seen() {
    let mut grouper = Grouper::new(1);
    (0..Groups::MOST).for_each(|key| grouper.add(&key.to_string(), Some(1.0)).unwrap());
    assert_refused(grouper.add("one more", Some(1.0)), "over 100000 groups");
}
