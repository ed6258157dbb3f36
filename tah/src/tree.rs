//! The checked tree, and finding one's way in it.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::{Basis, Bound, Error, Method, Node, Result, Shape, Space, check, node::fold};

/// A Type Abstraction Hierarchy in which children tile their parent and terms are unique.
/// In JSON it is its root [`Node`].
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Node")]
pub struct Tah {
    pub(crate) root: Node,
    shape: Shape,
    pub(crate) warnings: Vec<String>,
}

/// The way from the root to a node: the number of the child to take at each level.
pub(crate) type Path = Vec<usize>;

impl Tah {
    /// Checks a tree that was written or edited by hand.
    ///
    /// To move a cut it is enough to change the two neighbours that meet at it. The nodes below
    /// them are fitted to their parent, and those without a term are dropped if nothing of them
    /// is left. Siblings that leave a gap or overlap are refused.
    pub fn new(mut root: Node) -> Result<Tah> {
        let (shape, warnings) = check::tree(&mut root)?;
        Ok(Tah { root, shape, warnings })
    }

    /// The root, with everything below it.
    pub fn root(&self) -> &Node {
        &self.root
    }

    /// The root, to edit and hand to [`Tah::new`] again.
    pub fn into_root(self) -> Node {
        self.root
    }

    /// What the nodes are.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// What the maker of this tree should be told. Warnings are not part of the JSON.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What the rows were counted from, if they were.
    pub fn basis(&self) -> Option<Basis> {
        self.root.basis
    }

    /// Every term, parents first.
    pub fn terms(&self) -> impl Iterator<Item = &str> {
        self.root.walk().filter_map(|node| node.term.as_deref())
    }

    /// The node that carries a term, whatever its case.
    pub fn node(&self, term: &str) -> Result<&Node> {
        Ok(self.at(&self.path(term)?))
    }

    /// The classes: the coarsest nodes that tile the root and have no term below them, but for the
    /// "extremely" ones of a generated tree.
    pub fn classes(&self) -> Vec<&Node> {
        self.class_paths().iter().map(|path| self.at(path)).collect()
    }

    /// How a tree of clusters or places measures distance.
    pub fn space(&self) -> Space {
        if self.root.sphere { Space::Sphere } else { Space::scaled(&self.root.axes) }
    }

    /// In a tree of ranges, a value of the kind that its column holds.
    pub fn any_bound(&self) -> Option<&Bound> {
        let cuts = self.root.walk().flat_map(|node| node.min.iter().chain(&node.max));
        let mut all = self.root.observed.iter().flatten().chain(cuts);
        all.next().filter(|_| self.shape == Shape::Ranges)
    }

    pub(crate) fn class_paths(&self) -> Vec<Path> {
        let is_class = |node: &Node| match self.root.method {
            Some(Method::Centred) => !node.is_divided(),
            _ => !node.children.iter().any(Node::has_terms),
        };
        let mut paths = self.paths();
        paths.retain(|path| match path.split_last() {
            Some((_, up)) => is_class(self.at(path)) && (up.is_empty() || !is_class(self.at(up))),
            None => self.root.children.is_empty(),
        });
        paths
    }

    pub(crate) fn path(&self, term: &str) -> Result<Path> {
        let wanted = Some(fold(term));
        let found = |path: &Path| self.at(path).term.as_deref().map(fold) == wanted;
        self.paths().into_iter().find(found).ok_or_else(|| Error::UnknownTerm {
            term: term.into(),
            known: self.terms().map(String::from).collect(),
        })
    }

    /// The path of every node, in the order of [`Node::walk`].
    pub(crate) fn paths(&self) -> Vec<Path> {
        let (mut all, mut stack) = (Vec::new(), vec![Path::new()]);
        while let Some(path) = stack.pop() {
            let children = 0..self.at(&path).children.len();
            stack.extend(children.rev().map(|i| [&path[..], &[i]].concat()));
            all.push(path);
        }
        all
    }

    pub(crate) fn at(&self, path: &[usize]) -> &Node {
        path.iter().fold(&self.root, |node, &i| &node.children[i])
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Shape::Ranges => "ranges",
            Shape::Categories => "categories",
            Shape::Boxes => "boxes",
            Shape::Clusters => "clusters",
            Shape::Places => "places",
        })
    }
}

impl PartialEq for Tah {
    fn eq(&self, other: &Tah) -> bool {
        self.root == other.root
    }
}

impl TryFrom<Node> for Tah {
    type Error = Error;

    fn try_from(root: Node) -> Result<Tah> {
        Tah::new(root)
    }
}

impl Serialize for Tah {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.root.serialize(serializer)
    }
}
