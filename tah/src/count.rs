//! Counting the rows of each node, and how far today's counts have drifted.

use serde::Serialize;

use crate::{
    Error, Histogram, Node, Points, Result, Shape, Space, Tah, Tally, histogram, line::Line,
    relax::winner,
};

/// Rows to count. A reference to any of the three kinds converts into it.
#[derive(Debug, Clone, Copy)]
pub enum Data<'a> {
    /// For a tree of ranges.
    Histogram(&'a Histogram),
    /// For a tree of categories.
    Tally(&'a Tally),
    /// For boxes, clusters and places, with the columns in the order of the tree's axes.
    Points(&'a Points),
}

/// Today's share of rows in each class, against the share that the tree holds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Drift {
    /// Each class, in tree order.
    pub classes: Vec<ClassDrift>,
    /// Today's rows.
    pub rows: u64,
    /// Those of them that are in no class: new categories, or values past a bounded end.
    pub outside: u64,
    /// The share of rows, from 0 to 1, that would have to change class to restore the stored
    /// shares. `None` if a share is unknown.
    pub distance: Option<f64>,
}

/// One class of a [`Drift`].
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ClassDrift {
    /// The class's term.
    pub term: Option<String>,
    /// What it covers, in a few words.
    pub covers: String,
    /// Its stored rows, if it has been counted.
    pub rows_then: Option<u64>,
    /// Its stored share, from 0 to 1.
    pub share_then: Option<f64>,
    /// Its rows today.
    pub rows_now: u64,
    /// Its share today, unless there are no rows.
    pub share_now: Option<f64>,
}

impl Tah {
    /// The same tree with the rows and relaxation errors of this data. Observed ends are filled in
    /// only if they are missing, so no term or operator changes its meaning.
    pub fn recount<'a>(&self, data: impl Into<Data<'a>>) -> Result<Tah> {
        let mut root = self.root().clone();
        let fits = |points: &Points| match self.shape() {
            Shape::Places => points.width == 2,
            Shape::Boxes | Shape::Clusters => points.width == self.root().axes.len(),
            Shape::Ranges | Shape::Categories => false,
        };
        root.basis = Some(match (data.into(), self.shape()) {
            (Data::Histogram(data), Shape::Ranges) => {
                if let (Some(ours), Some([theirs, _])) = (self.any_bound(), data.observed()) {
                    theirs.expect_like(ours)?;
                }
                root.observed = root.observed.or_else(|| data.observed());
                ranges(&mut root, data);
                data.basis
            }
            (Data::Tally(data), Shape::Categories) => {
                categories(&mut root, data);
                data.basis
            }
            (Data::Points(data), shape) if fits(data) => {
                match shape {
                    Shape::Boxes => boxes(&mut root, self, data, &data.all()),
                    _ => clusters(&mut root, &self.space(), data, &data.all()),
                }
                data.basis
            }
            (_, shape) => {
                return Err(Error::Invalid(format!(
                    "this is a tree of {shape}, and the data is of another kind or has other columns"
                )));
            }
        });
        Tah::new(root)
    }

    /// Compares this data with the counts that the tree holds.
    pub fn drift<'a>(&self, data: impl Into<Data<'a>>) -> Result<Drift> {
        let data = data.into();
        let today = self.recount(data)?;
        let rows = match data {
            Data::Histogram(data) => data.rows(),
            Data::Tally(data) => data.rows(),
            Data::Points(data) => data.rows(),
        };
        let share = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        let class = |path: &Vec<usize>| {
            let (then, rows_now) = (self.at(path), today.at(path).rows.unwrap_or(0));
            ClassDrift {
                term: then.term.clone(),
                covers: self.covers(path),
                rows_then: then.rows,
                share_then: then.rows.zip(self.root().rows).and_then(|(n, all)| share(n, all)),
                rows_now,
                share_now: share(rows_now, rows),
            }
        };
        let classes: Vec<ClassDrift> = self.class_paths().iter().map(class).collect();
        let outside = rows - today.root().rows.unwrap_or(0);
        let moves = classes.iter().map(|class| Some((class.share_now? - class.share_then?).abs()));
        let distance = moves.chain([share(outside, rows)]).sum::<Option<f64>>().map(|d| d / 2.0);
        Ok(Drift { classes, rows, outside, distance })
    }
}

fn ranges(node: &mut Node, data: &Histogram) {
    let bins = data.within(&node.range());
    node.rows = Some(histogram::rows(bins));
    node.re = if bins.is_empty() { None } else { Line::new(bins).relaxation_error() };
    node.children.iter_mut().for_each(|child| ranges(child, data));
}

fn categories(node: &mut Node, data: &Tally) {
    let counts = node.categories().filter_map(|category| data.rows.get(category));
    node.rows = Some(counts.copied().fold(0, u64::saturating_add));
    node.children.iter_mut().for_each(|child| categories(child, data));
}

fn boxes(node: &mut Node, tah: &Tah, data: &Points, rows: &[usize]) {
    let (column, range) = (tah.axis_of(node), node.range());
    let inside =
        |row: &usize| column.is_none_or(|column| range.contains(&data.exact[*row][column]));
    let rows: Vec<usize> = rows.iter().copied().filter(inside).collect();
    node.rows = Some(rows.len() as u64);
    node.children.iter_mut().for_each(|child| boxes(child, tah, data, &rows));
}

fn clusters(node: &mut Node, space: &Space, data: &Points, rows: &[usize]) {
    node.rows = Some(rows.len() as u64);
    let mut shares = share_out(&node.rivals(), space, data, rows).into_iter();
    hand_down(node, space, data, &mut shares);
}

/// Gives each rival its rows, and each group on the way their sum.
fn hand_down(
    node: &mut Node,
    space: &Space,
    data: &Points,
    shares: &mut std::vec::IntoIter<Vec<usize>>,
) {
    for child in &mut node.children {
        if child.is_group() {
            hand_down(child, space, data, shares);
            child.rows = child.children.iter().map(|member| member.rows).sum();
        } else {
            clusters(child, space, data, &shares.next().unwrap_or_default());
        }
    }
}

/// The rows that each rival wins.
pub(crate) fn share_out(
    rivals: &[&Node],
    space: &Space,
    data: &Points,
    rows: &[usize],
) -> Vec<Vec<usize>> {
    let mut shares = vec![Vec::new(); rivals.len()];
    for &row in rows {
        if let Some(i) = winner(space, rivals, &data.floats[row]) {
            shares[i].push(row);
        }
    }
    shares
}

impl<'a> From<&'a Histogram> for Data<'a> {
    fn from(data: &'a Histogram) -> Data<'a> {
        Data::Histogram(data)
    }
}

impl<'a> From<&'a Tally> for Data<'a> {
    fn from(data: &'a Tally) -> Data<'a> {
        Data::Tally(data)
    }
}

impl<'a> From<&'a Points> for Data<'a> {
    fn from(data: &'a Points) -> Data<'a> {
        Data::Points(data)
    }
}
