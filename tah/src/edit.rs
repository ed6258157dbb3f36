//! Changing a tree. Each edit gives a new, checked tree and leaves the old one as it was.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{Bound, Category, Error, Node, Range, Region, Result, Shape, Tah, tree::Path};

/// One change. A node is given by its term, or by its position: `/` is the root, and `/3/1` the
/// first child of the root's third. In JSON, `{"rename": {"node": "high", "to": "strong"}}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Edit {
    /// Gives a node a term, or takes its term away.
    Rename {
        /// The node.
        node: String,
        /// Its new term.
        to: Option<String>,
    },
    /// Gives a node two children. It keeps its own term and region.
    Split {
        /// A node with no terms below it.
        node: String,
        /// The terms of the two parts.
        into: [String; 2],
        /// For a range or box, the least value of the second part.
        at: Option<Bound>,
        /// For a box, the column to cut.
        column: Option<String>,
        /// For categories, those of the second part.
        values: Option<Vec<Category>>,
    },
    /// Puts one node in the place of two siblings, whose terms go. Ranges must be neighbours.
    Merge {
        /// The two siblings.
        nodes: [String; 2],
        /// The term of the two together.
        into: String,
    },
    /// Adds a child, which takes its range or its categories from the nodes that held them.
    Add {
        /// The parent.
        under: String,
        /// The new child.
        node: Box<Node>,
    },
    /// Deletes a node and all below it. A range goes to the sibling below, or else the one above;
    /// a cluster's rows go to its rivals; categories leave the tree.
    Delete {
        /// The node.
        node: String,
    },
    /// Moves the cut at which a range or box starts, for the nodes on both sides of it.
    MoveCut {
        /// The node above the cut.
        node: String,
        /// Its new `min`.
        to: Bound,
    },
}

impl Tah {
    /// The tree after one edit.
    pub fn edit(&self, edit: &Edit) -> Result<Tah> {
        let mut root = self.root().clone();
        if self.shape() == Shape::Categories {
            keep_values_in_leaves(&mut root);
        }
        let mut editor = Editor { old: self, root };
        match edit.clone() {
            Edit::Rename { node, to } => editor.root.at_mut(&self.address(&node)?).term = to,
            Edit::Split { node, into, at, column, values } => {
                editor.split(&node, into, at, column, values)?
            }
            Edit::Merge { nodes, into } => editor.merge(&nodes, into)?,
            Edit::Add { under, node } => editor.add(&under, *node)?,
            Edit::Delete { node } => editor.delete(&node)?,
            Edit::MoveCut { node, to } => editor.move_cut(&node, to)?,
        }
        let mut tah = self.revise(editor.root)?;
        // Fitting the nodes below is what was asked for.
        tah.warnings.clear();
        Ok(tah)
    }

    /// Like [`Tah::new`], for a tree that replaces this one. A node keeps the counts that this tree
    /// has for the same region; any other has none until [`Tah::recount`].
    pub fn revise(&self, root: Node) -> Result<Tah> {
        let key = |tah: &Tah, path: &Path| {
            let mut region = tah.region(path);
            if let Region::Values(values) = &mut region {
                values.sort();
            }
            format!("{region:?}")
        };
        let mut known = HashMap::new();
        for path in self.paths() {
            known.entry(key(self, &path)).or_insert(self.at(&path));
        }
        let mut tah = Tah::new(root)?;
        for path in tah.paths() {
            let old = known.get(&key(&tah, &path));
            let node = tah.root.at_mut(&path);
            (node.rows, node.re) = old.map_or((None, None), |old| (old.rows, old.re));
        }
        Ok(tah)
    }

    /// Whether the two have the same nodes with the same counts, whatever those are called.
    pub fn is_renaming_of(&self, other: &Tah) -> bool {
        fn unnamed(mut node: Node) -> Node {
            let children = std::mem::take(&mut node.children).into_iter().map(unnamed).collect();
            Node { term: None, children, ..node }
        }
        unnamed(self.root().clone()) == unnamed(other.root().clone())
    }

    fn address(&self, node: &str) -> Result<Path> {
        self.path(node).or_else(|unknown| match node.starts_with('/') {
            true => (self.paths().into_iter().find(|path| position(path) == node))
                .ok_or_else(|| Error::Invalid(format!("there is no node at {node}"))),
            false => Err(unknown),
        })
    }
}

/// How an [`Edit`] names the node at a path.
pub(crate) fn position(path: &[usize]) -> String {
    format!("/{}", path.iter().map(|i| (i + 1).to_string()).collect::<Vec<_>>().join("/"))
}

struct Editor<'a> {
    old: &'a Tah,
    root: Node,
}

fn refuse<T>(node: &str, problem: impl Into<String>) -> Result<T> {
    Err(Error::Tree { node: format!("\"{node}\""), problem: problem.into() })
}

impl Editor<'_> {
    fn split(
        &mut self,
        name: &str,
        terms: [String; 2],
        at: Option<Bound>,
        column: Option<String>,
        values: Option<Vec<Category>>,
    ) -> Result<()> {
        let path = self.old.address(name)?;
        let old = self.old.at(&path);
        if old.is_divided() {
            return refuse(name, "it is split already; split one of the terms below it");
        }
        let part =
            |term| Node { term: Some(term), children: old.children.clone(), ..Node::default() };
        let [mut first, mut second] = terms.map(part);
        match (self.old.shape(), at, column, values) {
            (Shape::Ranges, Some(at), None, None) => {
                if !old.range().contains(&at) || old.min.as_ref() == Some(&at) {
                    return refuse(
                        name,
                        format!("it is {}; cut it inside that, not at {at}", old.range()),
                    );
                }
                (first.min, first.max) = (old.min.clone(), Some(at.clone()));
                (second.min, second.max) = (Some(at), old.max.clone());
                // An "extremely" term stays with the outer part.
                let inner = if old.min.is_none() { &mut second } else { &mut first };
                inner.children.iter_mut().for_each(|child| child.term = None);
            }
            (Shape::Boxes, Some(at), column @ Some(_), None) => {
                (first.column, first.max) = (column.clone(), Some(at.clone()));
                (second.column, second.min) = (column, Some(at));
            }
            (Shape::Categories, None, None, Some(values)) => {
                let kept: Vec<_> =
                    old.values.iter().flatten().filter(|v| !values.contains(v)).cloned().collect();
                let moved = old.categories().count() - kept.len();
                if kept.is_empty() || moved == 0 || moved != values.len() {
                    return refuse(
                        name,
                        "give some of its own values, once each, and not all of them",
                    );
                }
                (first.values, second.values) = (Some(kept), Some(values));
            }
            (Shape::Ranges, ..) => return refuse(name, "a range is split with `at` alone"),
            (Shape::Boxes, ..) => return refuse(name, "a box is split with `column` and `at`"),
            (Shape::Categories, ..) => {
                return refuse(name, "categories are split with `values` alone");
            }
            _ => return refuse(name, "a cluster has no cut; add nodes with a `centre` under it"),
        }
        let node = self.root.at_mut(&path);
        (node.values, node.children) = (None, vec![first, second]);
        Ok(())
    }

    fn merge(&mut self, names: &[String; 2], term: String) -> Result<()> {
        let ((up, a), (other_up, b)) = (self.child(&names[0])?, self.child(&names[1])?);
        let (i, j) = (a.min(b), a.max(b));
        let ordered = matches!(self.old.shape(), Shape::Ranges | Shape::Boxes);
        if up != other_up || i == j || (ordered && j != i + 1) {
            let needed =
                if ordered { "neighbours under one parent" } else { "two children of one parent" };
            return refuse(&names[0], format!("it and \"{}\" must be {needed} to merge", names[1]));
        }
        let siblings = &mut self.root.at_mut(&up).children;
        let second = Node { term: None, ..siblings.remove(j) };
        let first = Node { term: None, ..siblings.remove(i) };
        let (column, min, max) = (first.column.clone(), first.min.clone(), second.max.clone());
        let children = vec![first, second];
        siblings
            .insert(i, Node { term: Some(term), column, min, max, children, ..Node::default() });
        Ok(())
    }

    fn add(&mut self, under: &str, node: Node) -> Result<()> {
        let path = self.old.address(under)?;
        match self.old.shape() {
            Shape::Ranges => return carve(self.root.at_mut(&path), under, path.is_empty(), node),
            Shape::Boxes => return refuse(under, "a box gets children by being split"),
            Shape::Categories => {
                let parent = self.root.at_mut(&path);
                if let Some(values) = parent.values.take() {
                    parent.children.push(Node { values: Some(values), ..Node::default() });
                }
                let taken = node.walk().flat_map(Node::categories).collect();
                take_values(&mut self.root, &taken);
                self.root.at_mut(&path).children.push(node);
                drop_emptied(&mut self.root);
            }
            Shape::Clusters | Shape::Places => self.root.at_mut(&path).children.push(node),
        }
        Ok(())
    }

    fn delete(&mut self, name: &str) -> Result<()> {
        let (up, i) = self.child(name)?;
        let siblings = &mut self.root.at_mut(&up).children;
        let gone = siblings.remove(i);
        match (i, &mut siblings[..]) {
            (0, [above, ..]) => above.min = gone.min,
            (1.., siblings) => siblings[i - 1].max = gone.max,
            _ => {}
        }
        if self.old.shape() == Shape::Categories {
            drop_emptied(&mut self.root);
        }
        Ok(())
    }

    fn move_cut(&mut self, name: &str, to: Bound) -> Result<()> {
        let mut path = self.old.address(name)?;
        let column = &self.old.at(&path).column;
        // The cut lies where the node, or the nearest one above it, has a sibling below.
        while let Some(i) = path.pop() {
            let siblings = &mut self.root.at_mut(&path).children;
            if i > 0 && siblings[i].min.is_some() && siblings[i].column == *column {
                (siblings[i - 1].max, siblings[i].min) = (Some(to.clone()), Some(to));
                return Ok(());
            }
        }
        if self.old.shape() != Shape::Ranges {
            return refuse(name, "it does not start at a cut; name the range or box above the cut");
        }
        self.root.min = Some(to);
        Ok(())
    }

    /// The path of a node's parent, and its number there.
    fn child(&self, name: &str) -> Result<(Path, usize)> {
        let mut path = self.old.address(name)?;
        match path.pop() {
            Some(i) => Ok((path, i)),
            None => refuse(name, "it is the root; name a node below it"),
        }
    }
}

/// Makes room for a range among the children of `parent`. Only the root grows to hold it.
fn carve(parent: &mut Node, name: &str, is_root: bool, mut new: Node) -> Result<()> {
    if !is_root {
        new.min = new.min.or(parent.min.clone());
        new.max = new.max.or(parent.max.clone());
    }
    let starts_before = |a: &Range, b: &Range| a.min < b.min;
    let ends_after = |a: &Range, b: &Range| b.max.is_some() && (a.max.is_none() || a.max > b.max);
    let (range, whole) = (new.range(), parent.range());
    if !is_root && (starts_before(&range, &whole) || ends_after(&range, &whole)) {
        return refuse(
            name,
            format!("it is {whole}, which does not hold {range}; add the node higher up"),
        );
    }
    let mut old = std::mem::take(&mut parent.children);
    if old.is_empty() {
        old.push(Node { min: whole.min.clone(), max: whole.max.clone(), ..Node::default() });
    }
    for child in old {
        let (below, above) =
            (starts_before(&child.range(), &range), ends_after(&child.range(), &range));
        if below == above
            && let Some(term) = child
                .term
                .as_ref()
                .filter(|_| below || !child.is_extreme())
                .or_else(|| child.walk().skip(1).find_map(|node| node.term.as_ref()))
        {
            let advice = if below {
                "cut it in two; add the node under it"
            } else {
                "swallow it; delete it first"
            };
            return refuse(term, format!("the new range {range} would {advice}"));
        }
        if below {
            let max = child.max.iter().chain(&range.min).min().cloned();
            parent.children.push(Node { max, ..child.clone() });
        }
        if above {
            parent.children.push(Node { min: child.min.clone().max(range.max.clone()), ..child });
        }
    }
    parent.children.push(new);
    parent.children.sort_by(|a, b| a.min.cmp(&b.min));
    parent.min = parent.children.first().and_then(|child| child.min.clone());
    parent.max = parent.children.last().and_then(|child| child.max.clone());
    Ok(())
}

/// The check fills inner nodes in again, so an edit need only change the leaves.
fn keep_values_in_leaves(node: &mut Node) {
    if !node.children.is_empty() {
        node.values = None;
    }
    node.children.iter_mut().for_each(keep_values_in_leaves);
}

fn take_values(node: &mut Node, taken: &HashSet<&str>) {
    node.values
        .iter_mut()
        .for_each(|values| values.retain(|value| !taken.contains(value.as_str())));
    node.children.iter_mut().for_each(|child| take_values(child, taken));
}

/// An emptied node with a term stays, for the check to refuse.
fn drop_emptied(node: &mut Node) {
    node.children.iter_mut().for_each(drop_emptied);
    let is_needed =
        |n: &Node| n.term.is_some() || !n.children.is_empty() || n.categories().next().is_some();
    node.children.retain(is_needed);
}
