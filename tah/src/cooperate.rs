//! What the cooperative operators and queries ask of a tree: how near is near.

use bigdecimal::{BigDecimal, RoundingMode};

use crate::{
    Bound, BoundKind, Error, Node, Qualifier, Region, Result, Shape, Tah, great_circle_km,
    node::fold, relax::winner, space::on_earth, tree::Path,
};

const DAY: u32 = 86_400;

impl Tah {
    /// What `APPROXIMATELY value` covers: a category and its siblings, or a number or time give or
    /// take [`Tah::half_width`]. Dates go by whole days, and a time of day stops at midnight.
    pub fn approximately(&self, value: &str) -> Result<Region> {
        if self.shape() == Shape::Categories {
            let mut path = self.leaf_of(&[value])?;
            if self.at(&path).categories().count() == 1 && path.len() > 1 {
                path.pop();
            }
            return Ok(self.region(&path));
        }
        self.expect(Shape::Ranges, "APPROXIMATELY")?;
        let value: Bound = value.parse()?;
        let half = self.half_width(&value)?;
        let kind = match (value.kind(), self.any_bound()) {
            (BoundKind::Date, Some(ours)) => ours.kind(),
            (kind, _) => kind,
        };
        let half = match kind {
            BoundKind::Number => half,
            BoundKind::Date => (half / DAY).with_scale_round(0, RoundingMode::Floor) * DAY,
            _ => half.with_scale_round(6, RoundingMode::Floor),
        };
        let end = |mut at: BigDecimal| {
            if kind == BoundKind::TimeOfDay {
                at = at.clamp(0.into(), DAY.into());
            }
            Bound::at(kind, at).ok_or_else(|| Error::Invalid(format!("{value} is out of range")))
        };
        Ok(Region::Between { min: end(value.value() - &half)?, max: end(value.value() + &half)? })
    }

    /// Half the width of the value's class, in seconds for times. An unbounded class ends where
    /// the observed values did, and a value past a bounded end takes the outer class.
    pub fn half_width(&self, value: &Bound) -> Result<BigDecimal> {
        self.expect(Shape::Ranges, "APPROXIMATELY")?;
        let leaf = self.leaf_of(&[value.as_str()])?;
        let path = self.class_paths().into_iter().find(|class| leaf.starts_with(class));
        let class = self.at(&path.unwrap_or(leaf));
        let observed = self.root().observed.as_ref();
        let min = class.min.as_ref().or(observed.map(|ends| &ends[0]));
        let max = class.max.as_ref().or(observed.map(|ends| &ends[1]));
        let (Some(min), Some(max)) = (min, max) else {
            return Err(Error::Invalid(format!(
                "the class of {value} is {}, and no rows have been seen to give it a width; \
                 give a tolerance with +-, or bound the class",
                class.range()
            )));
        };
        Ok((max.value() - min.value()).max(0.into()).half().normalized())
    }

    /// The range that scales a column's differences for `SIMILAR-TO`: from the least to the
    /// greatest value observed, else the root's own. A tree of ranges has one column, whatever its name.
    pub fn span(&self, column: &str) -> Option<BigDecimal> {
        let root = self.root();
        let axis = root.axes.iter().find(|axis| axis.column == column);
        let (min, max) = (axis.map(|axis| (&axis.min, &axis.max)))
            .or(root.observed.as_ref().map(|[min, max]| (min, max)))
            .or(root.min.as_ref().zip(root.max.as_ref()))?;
        Some((max.value() - min.value()).normalized())
    }

    /// Every category by its tree distance from this one, nearest first. The distance is the height
    /// of the lowest node that holds both over that of the root: 0 for itself, and at most 1.
    pub fn distances(&self, category: &str) -> Result<Vec<(f64, Vec<String>)>> {
        self.expect(Shape::Categories, "tree distance")?;
        let (path, top) = (self.leaf_of(&[category])?, height(self.root()));
        let mut seen = std::collections::HashSet::from([category]);
        let mut rings = vec![(0.0, vec![category.to_owned()])];
        for node in (0..=path.len()).rev().map(|depth| self.at(&path[..depth])) {
            let new: Vec<String> =
                node.categories().filter(|c| seen.insert(c)).map(String::from).collect();
            if !new.is_empty() {
                rings.push((f64::from(height(node)) / f64::from(top), new));
            }
        }
        Ok(rings)
    }

    /// The latitude and longitude of a named place, or else of the centre of a term. Case counts
    /// only where it tells two places apart.
    pub fn place(&self, name: &str) -> Result<[f64; 2]> {
        self.expect(Shape::Places, "NEAR-TO")?;
        let (places, folded) = (&self.root().places, fold(name));
        let mut found: Vec<_> = places.iter().filter(|place| place.name == name).collect();
        if found.is_empty() {
            found = places.iter().filter(|place| fold(&place.name) == folded).collect();
        }
        match (&found[..], self.node(name).ok().and_then(|node| node.centre.as_deref())) {
            ([first, others @ ..], _) if others.iter().all(|other| other.at == first.at) => {
                Ok(first.at)
            }
            ([], Some(&[lat, lon])) => Ok([lat, lon]),
            ([], _) => {
                let known = places.iter().map(|place| place.name.clone()).collect();
                Err(Error::UnknownValue { value: name.into(), known })
            }
            (all, _) => Err(Error::Invalid(format!(
                "{} places are called '{name}'; give the latitude and longitude instead",
                all.len()
            ))),
        }
    }

    /// The named places at most so far from a point, with their kilometres, nearest first.
    pub fn places_within(&self, point: [f64; 2], km: f64) -> Vec<(&str, f64)> {
        let all =
            self.root().places.iter().map(|p| (p.name.as_str(), great_circle_km(point, p.at)));
        let mut near: Vec<_> = all.filter(|(_, distance)| *distance <= km).collect();
        near.sort_by(|a, b| a.1.total_cmp(&b.1));
        near
    }

    /// How many kilometres `NEAR-TO point` covers: the first of [`Tah::radii`].
    pub fn near_radius(&self, point: [f64; 2]) -> Result<f64> {
        self.radii(point)?.first().copied().ok_or_else(|| {
            Error::Invalid("no node here has a `radius`; give a distance, such as +- 50 km".into())
        })
    }

    /// The ever larger radii, in kilometres, of the nodes that hold a point, from its leaf to the
    /// root. A lone spot or empty land at the top borrows the smallest radius of the classes.
    pub fn radii(&self, point: [f64; 2]) -> Result<Vec<f64>> {
        self.expect(Shape::Places, "NEAR-TO")?;
        on_earth(point)?;
        let path = self.nearest_leaf(&point);
        let size = |node: &Node| node.radius.filter(|radius| *radius > 0.0);
        let mut radii: Vec<f64> =
            (1..=path.len()).rev().filter_map(|depth| size(self.at(&path[..depth]))).collect();
        if radii.is_empty() {
            radii.extend(self.root().rivals().into_iter().filter_map(size).reduce(f64::min));
        }
        radii.extend(size(self.root()));
        radii.dedup_by(|next, kept| next <= kept);
        Ok(radii)
    }

    /// The ever wider regions around a row that a cooperative query steps through, from its leaf to
    /// the root. The row has one value for each column. A leaf of one category is no step.
    pub fn widen(&self, row: &[&str]) -> Result<Vec<Region>> {
        let path = self.leaf_of(row)?;
        let mut chain = self.chain(&path, Qualifier::Exactly);
        chain.retain(|region| !matches!(region, Region::Values(values) if values.len() == 1));
        Ok(chain)
    }

    /// The ever wider regions beyond that of a term, up to the root.
    pub fn widen_term(&self, term: &str, qualifier: Qualifier) -> Result<Vec<Region>> {
        Ok(self.chain(&self.path(term)?, qualifier).split_off(1))
    }

    /// The nodes that hold a row, from the root down. A value past a bounded end takes the outer ones.
    pub fn locate(&self, row: &[&str]) -> Result<Vec<&Node>> {
        let path = self.leaf_of(row)?;
        Ok((0..=path.len()).map(|depth| self.at(&path[..depth])).collect())
    }

    fn chain(&self, path: &[usize], qualifier: Qualifier) -> Vec<Region> {
        let up = (0..=path.len())
            .rev()
            .map(|depth| self.qualified_region(path[..depth].to_vec(), qualifier));
        let mut chain: Vec<Region> = up.collect();
        chain.dedup();
        chain
    }

    fn leaf_of(&self, row: &[&str]) -> Result<Path> {
        let width = if self.root().sphere { 2 } else { self.root().axes.len().max(1) };
        if row.len() != width {
            return Err(Error::Invalid(format!(
                "this tree takes {width} values, not {}",
                row.len()
            )));
        }
        if self.shape() == Shape::Categories {
            let holds = |node: &Node| node.categories().any(|category| category == row[0]);
            if !holds(self.root()) {
                let known = self.root().categories().map(String::from).collect();
                return Err(Error::UnknownValue { value: row[0].into(), known });
            }
            return Ok(self.descend(|node| node.children.iter().position(holds)));
        }
        let row = row.iter().map(|text| text.parse()).collect::<Result<Vec<Bound>>>()?;
        let samples = self.root().axes.iter().map(|axis| &axis.min).chain(self.any_bound());
        row.iter().zip(samples).try_for_each(|(value, ours)| value.expect_like(ours))?;
        let point: Vec<f64> = row.iter().map(Bound::to_f64).collect();
        match self.shape() {
            Shape::Places => on_earth([point[0], point[1]]).map(|()| self.nearest_leaf(&point)),
            Shape::Clusters => Ok(self.nearest_leaf(&point)),
            _ => Ok(self.descend(|node| {
                let (_, others) = node.children.split_first()?;
                let value = |child| Some(&row[self.axis_of(child).unwrap_or(0)]);
                Some(others.iter().take_while(|child| child.min.as_ref() <= value(child)).count())
            })),
        }
    }

    fn nearest_leaf(&self, point: &[f64]) -> Path {
        let (space, mut goal) = (self.space(), self.root());
        self.descend(|node| {
            if std::ptr::eq(node, goal) {
                let rivals = node.rivals();
                goal = rivals[winner(&space, &rivals, point)?];
            }
            node.children.iter().position(|child| child.walk().any(|n| std::ptr::eq(n, goal)))
        })
    }

    fn descend<'a>(&'a self, mut choose: impl FnMut(&'a Node) -> Option<usize>) -> Path {
        let (mut path, mut node) = (Path::new(), self.root());
        while let Some(i) = choose(node) {
            path.push(i);
            node = &node.children[i];
        }
        path
    }

    fn expect(&self, shape: Shape, what: &str) -> Result<()> {
        match self.shape() {
            ours if ours == shape => Ok(()),
            ours => Err(Error::Invalid(format!(
                "{what} needs a tree of {shape}, and this is one of {ours}"
            ))),
        }
    }
}

/// Levels above single categories.
fn height(node: &Node) -> u32 {
    let leaf = u32::from(node.categories().count() > 1);
    node.children.iter().map(|child| height(child) + 1).max().unwrap_or(leaf)
}
