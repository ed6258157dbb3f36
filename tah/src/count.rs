//! Counting the rows of each node.

use crate::{Error, Histogram, Node, Result, Shape, Tah, histogram, line::Line};

impl Tah {
    /// The same tree with the rows, relaxation errors and observed ends of this data.
    pub fn recount(&self, data: &Histogram) -> Result<Tah> {
        if self.shape() != Shape::Ranges {
            return Err(Error::Invalid("this data does not suit this kind of tree".into()));
        }
        let mut root = self.root().clone();
        (root.observed, root.basis) = (data.observed(), Some(data.basis));
        ranges(&mut root, data);
        Tah::new(root)
    }
}

fn ranges(node: &mut Node, data: &Histogram) {
    let bins = data.within(&node.range());
    node.rows = Some(histogram::rows(bins));
    node.re = if bins.is_empty() { None } else { Line::new(bins).relaxation_error() };
    node.children.iter_mut().for_each(|child| ranges(child, data));
}
