//! The 13 relations between two intervals, and what follows from them.
//!
//! Nothing here is typed in from the paper. Three intervals have six ends, so trying all intervals
//! on six points shows every way in which three can lie.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};
use std::sync::LazyLock;

use crate::time::Time;

/// A start, and a later end.
pub(crate) type Ends = (Time, Time);

/// In the order of the paper's Table 3, so each but the last stands beside its inverse.
pub(crate) const NAMES: [&str; 13] = [
    "precedes",
    "preceded-by",
    "meets",
    "met-by",
    "overlaps",
    "overlapped-by",
    "starts",
    "started-by",
    "finishes",
    "finished-by",
    "contains",
    "contained-by",
    "equals",
];
pub(crate) const SYNONYMS: [(&str, &str); 3] =
    [("before", "precedes"), ("after", "preceded-by"), ("during", "contained-by")];

/// A set of relations, any one of which may hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Relations(u16);

/// By the relations of X to Y and of Y to Z, what X can be to Z.
static COMPOSED: LazyLock<[[Relations; 13]; 13]> = LazyLock::new(|| {
    let all = || (0..6).flat_map(|start| (start + 1..6).map(move |end| (start, end)));
    let mut composed = [[Relations::default(); 13]; 13];
    for (x, y) in all().flat_map(|x| all().map(move |y| (x, y))) {
        for z in all() {
            let cell = &mut composed[index(x, y)][index(y, z)];
            *cell = *cell | Relations::between(x, z);
        }
    }
    composed
});

fn index(x: Ends, y: Ends) -> usize {
    use std::cmp::Ordering::{Equal, Greater, Less};
    match (x.0.cmp(&y.0), x.1.cmp(&y.1)) {
        _ if x.1 < y.0 => 0,
        _ if y.1 < x.0 => 1,
        _ if x.1 == y.0 => 2,
        _ if y.1 == x.0 => 3,
        (Less, Less) => 4,
        (Greater, Greater) => 5,
        (Equal, Less) => 6,
        (Equal, Greater) => 7,
        (Greater, Equal) => 8,
        (Less, Equal) => 9,
        (Less, Greater) => 10,
        (Greater, Less) => 11,
        (Equal, Equal) => 12,
    }
}

impl Relations {
    pub const ALL: Relations = Relations((1 << 13) - 1);
    pub const EQUALS: Relations = Relations(1 << 12);
    const PRECEDES: Relations = Relations(1);
    const MEETS: Relations = Relations(1 << 2);

    pub fn named(word: &str) -> Option<Relations> {
        let word =
            SYNONYMS.iter().find(|(synonym, _)| *synonym == word).map_or(word, |(_, name)| name);
        NAMES.iter().position(|name| *name == word).map(|at| Relations(1 << at))
    }

    /// The one relation that `x` has to `y`.
    pub fn between(x: Ends, y: Ends) -> Relations {
        Relations(1 << index(x, y))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn holds(self, x: Ends, y: Ends) -> bool {
        !(self & Relations::between(x, y)).is_empty()
    }

    fn indexes(self) -> impl Iterator<Item = usize> {
        (0..13).filter(move |at| self.0 >> at & 1 == 1)
    }

    fn each(self) -> impl Iterator<Item = Relations> {
        self.indexes().map(|at| Relations(1 << at))
    }

    pub fn inverse(self) -> Relations {
        self.indexes().map(|at| Relations(1 << (at ^ 1).min(12))).collect()
    }

    /// What X can be to Z, if it is one of these to Y and Y is one of `next` to Z.
    fn then(self, next: Relations) -> Relations {
        let composed = &*COMPOSED;
        self.indexes().flat_map(|a| next.indexes().map(move |b| composed[a][b])).collect()
    }

    /// The paper's "allows": what X can be to a successor of Y, which `may_touch` Y.
    fn allows(self, may_touch: bool) -> Relations {
        self.then(Relations::PRECEDES | if may_touch { Relations::MEETS } else { Relations(0) })
    }

    /// The prohibition function: the relations of X to Y after which no successor of Y has any of these.
    fn prohibited(self, may_touch: bool) -> Relations {
        Relations::ALL.each().filter(|now| (now.allows(may_touch) & self).is_empty()).collect()
    }

    /// The relations to Y that show X to be in no solution, with Y or any later interval of its queue.
    pub fn dooming(self, y_may_touch: bool) -> Relations {
        self.prohibited(y_may_touch) - self
    }

    /// Whether, of any two intervals that are not so related, at least one is doomed.
    pub fn is_convex(self, x_may_touch: bool, y_may_touch: bool) -> bool {
        self | self.dooming(y_may_touch) | self.inverse().dooming(x_may_touch).inverse()
            == Relations::ALL
    }
}

/// Whether a square of sets is path consistent. If it is not, no intervals satisfy it.
pub(crate) fn is_consistent(mut sets: Vec<Vec<Relations>>) -> bool {
    let count = sets.len();
    let mut changed: Vec<_> = (0..count).flat_map(|i| (0..count).map(move |j| (i, j))).collect();
    while let Some((i, j)) = changed.pop() {
        if sets[i][j].is_empty() {
            return false;
        }
        if sets[i][j] == Relations::ALL {
            continue;
        }
        for k in 0..count {
            let narrowed = sets[i][k] & sets[i][j].then(sets[j][k]);
            if narrowed != sets[i][k] {
                (sets[i][k], sets[k][i]) = (narrowed, narrowed.inverse());
                changed.extend([(i, k), (k, i)]);
            }
        }
    }
    true
}

impl fmt::Display for Relations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.indexes().map(|at| NAMES[at]).collect::<Vec<_>>()[..] {
            [name] => f.write_str(name),
            ref names => write!(f, "{{{}}}", names.join(", ")),
        }
    }
}

impl FromIterator<Relations> for Relations {
    fn from_iter<I: IntoIterator<Item = Relations>>(sets: I) -> Relations {
        sets.into_iter().fold(Relations(0), Relations::bitor)
    }
}

impl BitOr for Relations {
    type Output = Relations;
    fn bitor(self, other: Relations) -> Relations {
        Relations(self.0 | other.0)
    }
}

impl BitAnd for Relations {
    type Output = Relations;
    fn bitand(self, other: Relations) -> Relations {
        Relations(self.0 & other.0)
    }
}

impl Sub for Relations {
    type Output = Relations;
    fn sub(self, other: Relations) -> Relations {
        Relations(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Relations;

    /// A set in the paper's letters.
    fn set(letters: &str) -> Relations {
        let all = ["p", "pb", "m", "mb", "o", "ob", "s", "sb", "f", "fb", "c", "cb", "q"];
        let one = |letter| Relations(1 << all.iter().position(|known| *known == letter).unwrap());
        letters.split_whitespace().map(one).collect()
    }

    #[test]
    fn the_prohibition_function_is_the_papers_table_2() {
        let (short, long) = ("p m o s f fb cb q", "p m mb o ob s sb f fb c cb q");
        let table = [
            ("p", "", long),
            ("m", short, long),
            ("o", short, long),
            ("s", long, long),
            ("f", long, short),
            ("c", short, long),
            ("q", long, long),
        ];
        for (relation, prohibited, inverse) in table {
            assert_eq!(set(relation).prohibited(false), set(prohibited), "{relation}");
            assert_eq!(set(relation).inverse().prohibited(false), set(inverse), "{relation}");
        }
    }

    #[test]
    fn allows_is_the_papers_table_3() {
        let (all, some) = ("p pb m mb o ob s sb f fb c cb q", "p m o fb c");
        let table = ["p", all, "p", some, "p", some, "p", some, "p", "p", some, "p", "p"];
        let derived: Vec<_> = Relations::ALL.each().map(|now| now.allows(false)).collect();
        assert_eq!(derived, table.map(set));
    }

    #[test]
    fn touching_allows_six_more_pairs() {
        let table = ["", "", "", "s sb q", "", "", "", "", "m", "m", "", "", "m"];
        let more = Relations::ALL.each().map(|now| now.allows(true) - now.allows(false));
        assert_eq!(more.collect::<Vec<_>>(), table.map(set));
    }

    #[test]
    fn convex_sets_are_counted() {
        let count = |touch| (1..1 << 13).filter(|n| Relations(*n).is_convex(touch, touch)).count();
        assert_eq!((count(false), count(true)), (2560, 1888));
    }
}
