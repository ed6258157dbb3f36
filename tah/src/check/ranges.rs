//! Ranges and boxes: siblings must meet exactly, and are then fitted to their parent.

use std::collections::BTreeMap;

use super::{ROOT, refuse};
use crate::{Bound, Node, Range, Result};

/// The range that each column is narrowed to. A tree of ranges has the one column `None`.
type Limits = BTreeMap<Option<String>, Range>;

pub(super) fn fit(root: &mut Node, warnings: &mut Vec<String>) -> Result<()> {
    let mut samples: BTreeMap<_, _> =
        root.axes.iter().map(|axis| (Some(axis.column.clone()), axis.min.clone())).collect();
    if let Some([least, greatest]) = &root.observed {
        if !least.is_like(greatest) || least > greatest {
            return refuse(ROOT, "`observed` must be the least value and then the greatest");
        }
        samples.insert(None, least.clone());
    }
    kinds(root, ROOT, &mut samples)?;
    gather(root, ROOT)?;
    impose(root, ROOT, Limits::new(), warnings)
}

/// Every column is known, and its bounds can be compared with one another.
fn kinds(node: &Node, label: &str, samples: &mut BTreeMap<Option<String>, Bound>) -> Result<()> {
    let boxes = samples.keys().any(Option::is_some);
    if boxes && label != ROOT && !samples.contains_key(&node.column) {
        let known: Vec<&str> = samples.keys().flatten().map(String::as_str).collect();
        return refuse(label, format!("its `column` must be one of {}", known.join(", ")));
    }
    for bound in node.min.iter().chain(&node.max) {
        let sample = samples.entry(node.column.clone()).or_insert_with(|| bound.clone());
        if !bound.is_like(sample) {
            let (this, that) = (bound.family(), sample.family());
            return refuse(
                label,
                format!("{bound} is {this}, but {sample} is {that}; use one kind"),
            );
        }
    }
    for (i, child) in node.children.iter().enumerate() {
        if child.column != node.children[0].column {
            return refuse(label, "its children cut different columns; give them one `column`");
        }
        kinds(child, &child.label(label, i), samples)?;
    }
    Ok(())
}

/// From the leaves up: orders siblings, checks that they meet, and fills in missing bounds.
fn gather(node: &mut Node, label: &str) -> Result<()> {
    if node.term.is_some() {
        not_empty(node, label)?;
    }
    for (i, child) in node.children.iter_mut().enumerate() {
        gather(child, &child.label(label, i))?;
    }
    let meet = |a: &Node, b: &Node| a.max.is_some() && a.max == b.min;
    if !node.children.windows(2).all(|pair| meet(&pair[0], &pair[1])) {
        let mut order: Vec<_> = node.children.iter().enumerate().collect();
        for (i, child) in &order {
            not_empty(child, &child.label(label, *i))?;
        }
        order.sort_by(|a, b| a.1.min.cmp(&b.1.min));
        if let Some(&[(i, a), (j, b)]) = order.windows(2).find(|pair| !meet(pair[0].1, pair[1].1)) {
            return seam(a, &a.label(label, i), b, &b.label(label, j));
        }
        node.children.sort_by(|a, b| a.min.cmp(&b.min));
    }
    // Finer nodes follow their class, so they lend a bound only to a parent that was left blank.
    let blank = node.min.is_none() && node.max.is_none() && node.rows.is_none();
    let lends = |child: &&Node| child.column == node.column && (blank || child.has_terms());
    if node.min.is_none() {
        node.min = node.children.first().filter(lends).and_then(|child| child.min.clone());
    }
    if node.max.is_none() {
        node.max = node.children.last().filter(lends).and_then(|child| child.max.clone());
    }
    Ok(())
}

fn seam(low: &Node, low_label: &str, high: &Node, high_label: &str) -> Result<()> {
    let fault = match (&low.max, &high.min) {
        (Some(max), Some(min)) if max < min => format!("leave a gap from {max} to {min}"),
        _ => format!("overlap ({} and {})", low.range(), high.range()),
    };
    refuse(
        &format!("{low_label} and {high_label}"),
        format!("they {fault}; make the max of the first equal to the min of the second"),
    )
}

fn not_empty(node: &Node, label: &str) -> Result<()> {
    match (&node.min, &node.max) {
        (Some(min), Some(max)) if min >= max => {
            refuse(label, format!("its range is empty; its min {min} must be below its max {max}"))
        }
        _ => Ok(()),
    }
}

/// From the root down: makes the outer children end where their parent does.
fn impose(
    node: &mut Node,
    label: &str,
    mut limits: Limits,
    warnings: &mut Vec<String>,
) -> Result<()> {
    not_empty(node, label)?;
    limits.insert(node.column.clone(), node.range());
    while let Some(first) = node.children.first() {
        let limit = limits.get(&first.column).cloned().unwrap_or_default();
        let before = node.children.len();
        drop_outside(node, label, &limit)?;
        match &mut node.children[..] {
            // What is left of a clipped split says no more than its parent does.
            [only] if before > 1 && only.term.is_none() => {
                node.children = std::mem::take(&mut only.children);
            }
            _ => {
                stretch(node, label, &limit, warnings);
                break;
            }
        }
    }
    for (i, child) in node.children.iter_mut().enumerate() {
        impose(child, &child.label(label, i), limits.clone(), warnings)?;
    }
    Ok(())
}

fn drop_outside(node: &mut Node, label: &str, limit: &Range) -> Result<()> {
    let ends_by = |max: &Option<Bound>, min: &Option<Bound>| max.is_some() && max <= min;
    let outside = |child: &Node| ends_by(&child.max, &limit.min) || ends_by(&limit.max, &child.min);
    let lost = node.children.iter().filter(|child| outside(child)).flat_map(Node::walk);
    if let Some(term) = lost.filter_map(|node| node.term.as_ref()).next() {
        return refuse(
            &format!("\"{term}\""),
            format!(
                "nothing of it lies within {label}, which is {limit}; move its cuts too, or delete it"
            ),
        );
    }
    node.children.retain(|child| !outside(child));
    Ok(())
}

fn stretch(node: &mut Node, label: &str, limit: &Range, warnings: &mut Vec<String>) {
    let count = node.children.len();
    for (i, child) in node.children.iter_mut().enumerate() {
        let was = child.range();
        if i == 0 {
            child.min.clone_from(&limit.min);
        }
        if i + 1 == count {
            child.max.clone_from(&limit.max);
        }
        if child.range() != was {
            child.forget_counts();
            if let Some(term) = &child.term {
                let now = child.range();
                warnings.push(format!("\"{term}\" was {was} and is now {now}, to fit {label}"));
            }
        }
    }
}
