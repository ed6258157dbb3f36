//! Clusters and places. Nearest centres tile by themselves, so it is enough that they are sound.

use super::{ROOT, refuse};
use crate::{Node, Result, space::on_earth};

pub(super) fn check(root: &mut Node) -> Result<()> {
    root.sphere |= !root.places.is_empty();
    for place in &root.places {
        if place.name.contains('\0') {
            return refuse(ROOT, "the name of a place holds a NUL character; remove it");
        }
        if let Err(error) = on_earth(place.at) {
            return refuse(&format!("the place '{}'", place.name), error.to_string());
        }
    }
    node(root, ROOT, root)
}

fn node(this: &Node, label: &str, root: &Node) -> Result<()> {
    let is_root = std::ptr::eq(this, root);
    let width = if root.sphere { 2 } else { root.axes.len() };
    match this.centre.as_deref() {
        Some(_) if this.rest => return refuse(label, "a `rest` node has no `centre`; remove one"),
        Some(centre) if centre.len() != width || !centre.iter().all(|x| x.is_finite()) => {
            return refuse(
                label,
                format!("its `centre` needs {width} numbers, one for each column"),
            );
        }
        Some(&[lat, lon]) if root.sphere => {
            on_earth([lat, lon]).or_else(|error| refuse(label, error.to_string()))?;
        }
        None if !is_root && !this.rest && this.children.is_empty() => {
            return refuse(
                label,
                "it holds nothing; give it a `centre` or `children`, or delete it",
            );
        }
        _ => {}
    }
    if this.radius.is_some_and(|r| !(r >= 0.0 && r.is_finite()) || this.centre.is_none()) {
        return refuse(label, "a `radius` is 0 or more, and needs a `centre`");
    }
    for (i, child) in this.children.iter().enumerate() {
        node(child, &child.label(label, i), root)?;
    }
    if is_root || !this.is_group() { rivals(&this.rivals(), label) } else { Ok(()) }
}

fn rivals(all: &[&Node], label: &str) -> Result<()> {
    match all.iter().filter(|node| node.rest).count() {
        0 => {
            let mut centres: Vec<_> = all.iter().filter_map(|node| node.centre.as_ref()).collect();
            centres.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
            match centres.windows(2).find(|pair| pair[0] == pair[1]) {
                Some(pair) => refuse(
                    label,
                    format!("two children overlap: both have the centre {:?}; move one", pair[0]),
                ),
                None => Ok(()),
            }
        }
        1 if all.iter().all(|node| node.rest || node.radius.is_some()) => Ok(()),
        1 => refuse(label, "beside a `rest` node, each of its children needs a `radius`"),
        _ => refuse(label, "two children overlap: both are `rest`; keep one"),
    }
}
