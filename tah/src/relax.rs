//! From a term to the region that it stands for.

use std::collections::BTreeMap;

use crate::{Error, Node, Range, Region, Result, Shape, Side, Space, Tah, Test, tree::Path};

/// How far a term reaches along the order of the tree: the order of values for ranges, and
/// otherwise the order in which the nodes are listed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Qualifier {
    /// The node alone.
    #[default]
    Exactly,
    /// The node and all after it.
    AtLeast,
    /// The node and all before it.
    AtMost,
}

impl Tah {
    /// The region of a term, or of the node `level` steps above it, which must not be the root.
    pub fn relax(&self, term: &str, qualifier: Qualifier, level: usize) -> Result<Region> {
        Ok(self.qualified_region(self.raised(term, level)?, qualifier))
    }

    /// The part of the counted rows, from 0 to 1, that [`Tah::relax`] covers, if any were counted.
    pub fn share(&self, term: &str, qualifier: Qualifier, level: usize) -> Option<f64> {
        let paths = self.qualified_paths(self.raised(term, level).ok()?, qualifier);
        let rows = paths.iter().map(|path| self.at(path).rows).sum::<Option<u64>>()?;
        self.root().rows.filter(|all| *all > 0).map(|all| rows as f64 / all as f64)
    }

    fn raised(&self, term: &str, level: usize) -> Result<Path> {
        let mut path = self.path(term)?;
        if level > 0 && level >= path.len() {
            let highest = path.len().saturating_sub(1);
            return Err(Error::LevelTooHigh { term: term.into(), level, highest });
        }
        path.truncate(path.len() - level);
        Ok(path)
    }

    pub(crate) fn qualified_region(&self, path: Path, qualifier: Qualifier) -> Region {
        self.union(&self.qualified_paths(path, qualifier))
    }

    pub(crate) fn region(&self, path: &[usize]) -> Region {
        self.qualified_region(path.to_vec(), Qualifier::Exactly)
    }

    /// The fewest nodes that cover the reach, in tree order.
    fn qualified_paths(&self, mut path: Path, qualifier: Qualifier) -> Vec<Path> {
        let beside = |up: &[usize], i: usize| match qualifier {
            Qualifier::Exactly => 0..0,
            Qualifier::AtLeast => i + 1..self.at(up).children.len(),
            Qualifier::AtMost => 0..i,
        };
        // A reach that takes in all of a parent is said more briefly by the parent.
        while let Some((&i, up)) = path.split_last()
            && qualifier != Qualifier::Exactly
            && beside(up, i).len() + 1 == self.at(up).children.len()
        {
            path.pop();
        }
        let mut all = vec![path.clone()];
        for (depth, &i) in path.iter().enumerate() {
            all.extend(beside(&path[..depth], i).map(|j| [&path[..depth], &[j]].concat()));
        }
        all.sort();
        all
    }

    /// The region of nodes that follow one another in tree order.
    fn union(&self, paths: &[Path]) -> Region {
        let nodes = || paths.iter().map(|path| self.at(path));
        match self.shape() {
            Shape::Ranges => Region::Range(Range {
                min: nodes().next().and_then(|node| node.min.clone()),
                max: nodes().next_back().and_then(|node| node.max.clone()),
            }),
            Shape::Categories => {
                Region::Values(nodes().flat_map(Node::categories).map(String::from).collect())
            }
            Shape::Boxes => Region::Boxes(paths.iter().map(|path| self.sides(path)).collect()),
            Shape::Clusters | Shape::Places => {
                let space = self.space();
                let cells = paths.iter().flat_map(|path| self.cells(&space, path)).collect();
                Region::Cells { space, cells }
            }
        }
    }

    pub(crate) fn sides(&self, path: &[usize]) -> Vec<Side> {
        // A deeper node lies within those above it, so its range replaces theirs.
        let ranges: BTreeMap<usize, Range> = (1..=path.len())
            .map(|depth| self.at(&path[..depth]))
            .filter_map(|node| Some((self.axis_of(node)?, node.range())))
            .collect();
        let bounded = ranges.into_iter().filter(|(_, range)| *range != Range::default());
        bounded.map(|(column, range)| Side { column, range }).collect()
    }

    pub(crate) fn axis_of(&self, node: &Node) -> Option<usize> {
        self.root().axes.iter().position(|axis| Some(&axis.column) == node.column.as_ref())
    }

    fn cells(&self, space: &Space, path: &[usize]) -> Vec<Vec<Test>> {
        let (mut tests, mut owner) = (Vec::new(), self.root());
        let mut node = owner;
        for &i in path {
            node = &node.children[i];
            if !node.is_group() {
                tests.extend(contest(space, &owner.rivals(), node));
                owner = node;
            }
        }
        if std::ptr::eq(node, owner) {
            return vec![tests];
        }
        let rivals = owner.rivals();
        let cell = |member| [tests.clone(), contest(space, &rivals, member)].concat();
        node.rivals().into_iter().map(cell).collect()
    }
}

impl Node {
    pub(crate) fn is_group(&self) -> bool {
        self.centre.is_none() && !self.rest
    }

    /// The clusters that compete for this node's rows: its children, with groups opened.
    pub(crate) fn rivals(&self) -> Vec<&Node> {
        let open = |child| if Node::is_group(child) { Node::rivals(child) } else { vec![child] };
        self.children.iter().flat_map(open).collect()
    }
}

/// The rival that a point goes to: the one whose [`contest`] it passes.
pub(crate) fn winner(space: &Space, rivals: &[&Node], point: &[f64]) -> Option<usize> {
    let distance = |rival: &Node| Some(space.distance(point, rival.centre.as_ref()?));
    let distances = rivals.iter().enumerate().filter_map(|(i, rival)| Some((i, distance(rival)?)));
    let Some(rest) = rivals.iter().position(|rival| rival.rest) else {
        return distances.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(i, _)| i);
    };
    let mut holding = distances.filter(|&(i, distance)| Some(distance) <= rivals[i].radius);
    Some(holding.next().map_or(rest, |(i, _)| i))
}

/// What a row must pass to go to `winner` and not to one of its rivals.
fn contest(space: &Space, rivals: &[&Node], winner: &Node) -> Vec<Test> {
    let place = rivals.iter().take_while(|rival| !std::ptr::eq(**rival, winner)).count();
    let circle = |node: &Node| Some((node.centre.clone()?, node.radius?));
    let beyond = |(centre, radius)| Test::Beyond { centre, radius };
    let Some(centre) = &winner.centre else {
        return rivals.iter().filter_map(|rival| circle(rival)).map(beyond).collect();
    };
    if let Some(radius) = winner.radius.filter(|_| rivals.iter().any(|rival| rival.rest)) {
        let earlier = rivals[..place].iter().filter_map(|rival| circle(rival));
        let touching =
            earlier.filter(|(c, r)| space.distance(centre, c) <= (radius + r) * 1.000_001);
        let within = Test::Within { centre: centre.clone(), radius };
        return [within].into_iter().chain(touching.map(beyond)).collect();
    }
    let others = rivals.iter().enumerate().filter(|(i, _)| *i != place);
    let nearer = |(i, rival): (usize, &&Node)| {
        Some(Test::Nearer { to: centre.clone(), than: rival.centre.clone()?, or_equal: place < i })
    };
    others.filter_map(nearer).collect()
}
