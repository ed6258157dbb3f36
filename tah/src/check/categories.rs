//! Categories: each is in one leaf, and a node holds just those of its children.

use std::collections::{HashMap, HashSet};

use super::{ROOT, refuse};
use crate::{Category, Node, Result};

pub(super) fn fit(root: &mut Node, warnings: &mut Vec<String>) -> Result<()> {
    follow_classes(root);
    let mut homes = HashMap::new();
    find_homes(root, ROOT, &mut homes)?;
    gather(root, ROOT, &homes, warnings)
}

/// Where a term lists its values, the unnamed nodes below it are made to agree.
fn follow_classes(node: &mut Node) {
    let is_class = node.term.is_some() && !node.children.iter().any(Node::has_terms);
    let Some(values) = node.values.clone().filter(|_| is_class && !node.children.is_empty()) else {
        node.children.iter_mut().for_each(follow_classes);
        return;
    };
    let (wanted, mut kept) = (values.iter().map(Category::as_str).collect(), HashSet::new());
    node.children.retain_mut(|child| prune(child, &wanted, &mut kept));
    if !node.children.is_empty() {
        let added = values.iter().filter(|value| kept.insert(value.as_str().into()));
        let leaf = |value: &Category| Node { values: Some(vec![value.clone()]), ..Node::default() };
        node.children.extend(added.map(leaf));
    }
}

/// Takes unwanted values out, and says whether any is left.
fn prune(node: &mut Node, wanted: &HashSet<&str>, kept: &mut HashSet<String>) -> bool {
    if node.categories().any(|value| !wanted.contains(value)) {
        node.forget_counts();
    }
    if let Some(values) = &mut node.values {
        values.retain(|value| wanted.contains(value.as_str()));
    }
    if node.children.is_empty() {
        kept.extend(node.categories().map(String::from));
        return node.categories().next().is_some();
    }
    node.values = None;
    node.children.retain_mut(|child| prune(child, wanted, kept));
    !node.children.is_empty()
}

fn find_homes(node: &Node, label: &str, homes: &mut HashMap<String, String>) -> Result<()> {
    for (i, child) in node.children.iter().enumerate() {
        find_homes(child, &child.label(label, i), homes)?;
    }
    if !node.children.is_empty() {
        return Ok(());
    }
    if node.values.is_none() {
        return refuse(label, "it holds nothing; give it `values` or `children`, or delete it");
    }
    for value in node.categories() {
        if value.contains('\0') {
            return refuse(label, "one of its values holds a NUL character; remove it");
        }
        match homes.insert(value.into(), label.into()) {
            None => {}
            Some(other) if other == label => {
                return refuse(label, format!("it lists '{value}' twice; keep one"));
            }
            Some(other) => {
                let problem = format!("they overlap: both hold '{value}'; keep it in one of them");
                return refuse(&format!("{other} and {label}"), problem);
            }
        }
    }
    Ok(())
}

fn gather(
    node: &mut Node,
    label: &str,
    homes: &HashMap<String, String>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    if node.children.is_empty() {
        return Ok(());
    }
    for (i, child) in node.children.iter_mut().enumerate() {
        gather(child, &child.label(label, i), homes, warnings)?;
    }
    let below: HashSet<&str> = node.children.iter().flat_map(Node::categories).collect();
    let listed: HashSet<&str> = node.categories().collect();
    for value in node.categories().filter(|value| !below.contains(value)) {
        let Some(home) = homes.get(value) else {
            let problem = format!(
                "its children leave a gap: none holds '{value}'; add it to one, or remove it here too"
            );
            return refuse(label, problem);
        };
        if node.term.is_some() {
            warnings.push(format!("{label} no longer holds '{value}', which is in {home}"));
        }
    }
    if !listed.is_empty() && listed != below {
        node.forget_counts();
    }
    let values = node.children.iter().flat_map(|child| child.values.iter().flatten());
    node.values = Some(values.cloned().collect());
    Ok(())
}
