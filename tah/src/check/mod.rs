//! The rules that every tree keeps, whatever its nodes are.

mod categories;
mod clusters;
mod ranges;

use std::collections::HashSet;

use crate::{Error, Node, Result, Shape, node::fold};

/// A level is two levels of JSON, and parsers commonly stop at 128.
const MAX_DEPTH: usize = 40;

const ROOT: &str = "the root";

/// Checks the tree and fits it together. Gives its shape, and warnings about what was fitted.
pub(crate) fn tree(root: &mut Node) -> Result<(Shape, Vec<String>)> {
    let shape = shape(root);
    node(root, ROOT, 0, shape, &mut HashSet::new())?;
    axes(root, shape)?;
    let mut warnings = Vec::new();
    match shape {
        Shape::Ranges | Shape::Boxes => ranges::fit(root, &mut warnings)?,
        Shape::Categories => categories::fit(root, &mut warnings)?,
        Shape::Clusters | Shape::Places => clusters::check(root)?,
    }
    if root.children.is_empty() && root.term.is_none() && root.places.is_empty() {
        return refuse(ROOT, "it has no children and no term; give it `children` with terms");
    }
    Ok((shape, warnings))
}

fn refuse<T>(node: &str, problem: impl Into<String>) -> Result<T> {
    Err(Error::Tree { node: node.into(), problem: problem.into() })
}

fn shape(root: &Node) -> Shape {
    if root.sphere || !root.places.is_empty() {
        Shape::Places
    } else if root.walk().any(|node| node.centre.is_some()) {
        Shape::Clusters
    } else if root.walk().any(|node| node.column.is_some()) {
        Shape::Boxes
    } else if root.walk().any(|node| node.categories().next().is_some()) {
        Shape::Categories
    } else {
        Shape::Ranges
    }
}

fn node(
    this: &mut Node,
    label: &str,
    depth: usize,
    shape: Shape,
    terms: &mut HashSet<String>,
) -> Result<()> {
    if depth > MAX_DEPTH {
        return refuse(label, format!("it is over {MAX_DEPTH} levels deep; flatten the tree"));
    }
    if let Some(term) = &this.term {
        if term.trim().is_empty() || term.contains(char::is_control) {
            let problem = "its term is blank or holds a control character; use words, or null";
            return refuse(&format!("{term:?}"), problem);
        }
        if !terms.insert(fold(term)) {
            let problem = "duplicate term: terms must be unique, whatever their case; rename one";
            return refuse(label, problem);
        }
    }
    this.values.take_if(|values| values.is_empty());
    if let Some(field) = stray_field(this, depth == 0, shape) {
        return refuse(
            label,
            format!("`{field}` has no meaning here in a tree of {shape}; remove it"),
        );
    }
    for (i, child) in this.children.iter_mut().enumerate() {
        node(child, &child.label(label, i), depth + 1, shape, terms)?;
    }
    Ok(())
}

fn stray_field(node: &Node, is_root: bool, shape: Shape) -> Option<&'static str> {
    let boxed = shape == Shape::Boxes && !is_root;
    let ranged = shape == Shape::Ranges || boxed;
    let clustered = matches!(shape, Shape::Clusters | Shape::Places);
    let fields = [
        ("min", node.min.is_some(), ranged),
        ("max", node.max.is_some(), ranged),
        ("values", node.values.is_some(), shape == Shape::Categories),
        ("column", node.column.is_some(), boxed),
        ("centre", node.centre.is_some(), clustered),
        ("radius", node.radius.is_some(), clustered),
        ("rest", node.rest, clustered && !is_root),
        ("observed", node.observed.is_some(), is_root && shape == Shape::Ranges),
        ("axes", !node.axes.is_empty(), is_root && (clustered || shape == Shape::Boxes)),
        ("sphere", node.sphere, is_root),
        ("places", !node.places.is_empty(), is_root),
        ("basis", node.basis.is_some(), is_root),
        ("method", node.method.is_some(), is_root),
    ];
    fields.into_iter().find(|(_, given, allowed)| *given && !allowed).map(|(name, ..)| name)
}

fn axes(root: &Node, shape: Shape) -> Result<()> {
    if root.axes.is_empty() && matches!(shape, Shape::Boxes | Shape::Clusters) {
        return refuse(
            ROOT,
            "a tree over several columns needs `axes`, each {\"column\", \"min\", \"max\"}; \
             for latitude and longitude, set `sphere` to true",
        );
    }
    let mut seen = HashSet::new();
    for axis in &root.axes {
        let problem = if !seen.insert(&axis.column) {
            "is listed twice; list each column once"
        } else if !axis.min.is_like(&axis.max) || axis.min > axis.max || !axis.span().is_finite() {
            "needs a min and a max of one kind, in order and at most 1e308 apart"
        } else if !(axis.weight > 0.0 && axis.weight.is_finite()) {
            "needs a weight above 0"
        } else {
            continue;
        };
        return refuse(ROOT, format!("the axis \"{}\" {problem}", axis.column));
    }
    Ok(())
}
