//! Type Abstraction Hierarchies: trees of conceptual terms, clustered from data.
//!
//! A [`Tah`] says what "very high" means for a column. Its nodes are ranges, sets of categories,
//! boxes or clusters, and relaxing a term gives a [`Region`]: plain data that a caller can print as
//! an exact condition. The crate reads no file, clock or database.
//!
//! ```
//! use watchword_tah::{Edit, Histogram, Options, Qualifier, Region, generate};
//!
//! // What `SELECT wind_speed, count(*) … GROUP BY 1` might give, with one faulty reading.
//! let counts =
//!     [("0", 90), ("4.6", 310), ("9.2", 400), ("13.8", 150), ("20.7", 49), ("1048.4", 1)];
//! let winds = Histogram::from_text(counts.map(|(value, rows)| (Some(value), rows)))?;
//! let tah = generate::centred(&winds, &Options::default())?;
//! println!("{tah}");
//!
//! let Region::Range(range) = tah.relax("very high", Qualifier::Exactly, 0)? else { unreachable!() };
//! assert_eq!(range.to_string(), ">= 20.7");
//!
//! // An operator knows better, and every rule that says "very high" follows.
//! let tah = tah.edit(&Edit::MoveCut { node: "very high".into(), to: 25.into() })?;
//! assert!(!tah.relax("very high", Qualifier::Exactly, 0)?.contains(&[21.into()]));
//! # Ok::<(), watchword_tah::Error>(())
//! ```
//!
//! | Data | Methods in [`generate`] | Nodes |
//! |---|---|---|
//! | [`Histogram`]: one numeric or time column | `centred`, `optimal`, `disc` | ranges |
//! | [`generate::Grouper`]: a numeric column in groups | `finish` | ranges for each, as [`Groups`] |
//! | [`Points`]: several columns, or places | `kmeans`, `dbscan` | clusters |
//! | | `disc_boxes` | boxes |
//! | [`Tally`]: a categorical column | `pattern` | sets of categories |
//!
//! | To | Call |
//! |---|---|
//! | check a tree written by hand or as JSON | [`Tah::new`], [`Tah::revise`] |
//! | relax a term | [`Tah::relax`] |
//! | relax `APPROXIMATELY` | [`Tah::approximately`], [`Tah::half_width`] |
//! | relax `NEAR-TO` | [`Tah::place`], [`Tah::near_radius`], [`Tah::places_within`] |
//! | scale `SIMILAR-TO` | [`Tah::span`], [`Tah::distances`] |
//! | widen a query step by step | [`Tah::widen`], [`Tah::widen_term`], [`Tah::radii`] |
//! | change a tree | [`Tah::edit`] |
//! | compare it with today's rows | [`Tah::recount`], [`Tah::drift`] |
//! | show it | [`Tah::draw`] |
//! | judge a series against its own past | [`Baseline::take`] |
//!
//! A large table is given as counts, bins or a sample, and the tree's [`Basis`] says which.

mod bound;
mod category;
mod check;
mod closeness;
mod cooperate;
mod count;
mod draw;
mod edit;
mod error;
pub mod generate;
mod groups;
mod histogram;
mod line;
mod node;
mod points;
mod region;
mod relax;
mod space;
mod tally;
mod tree;
mod unusual;

pub use bigdecimal::BigDecimal;
pub use bound::{Bound, BoundKind};
pub use category::Category;
pub use closeness::Closeness;
pub use count::{ClassDrift, Data, Drift};
pub use edit::Edit;
pub use error::{Error, Result};
pub use generate::{DEFAULT_TERMS, Density, Method, Options, is_default_term};
pub use groups::{Group, Groups, Relaxation};
pub use histogram::Histogram;
pub use node::{Axis, Basis, Node, Place, Shape, fold};
pub use points::Points;
pub use region::{Range, Region, Side, Test};
pub use relax::Qualifier;
pub use space::{EARTH_RADIUS_KM, Space, great_circle_km};
pub use tally::Tally;
pub use tree::Tah;
pub use unusual::{Baseline, Days, Expected, Margins, Moment, Today};
