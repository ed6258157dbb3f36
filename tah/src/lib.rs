//! Type Abstraction Hierarchies: trees of conceptual terms, clustered from data.

mod bound;
mod category;
mod check;
mod count;
mod error;
pub mod generate;
mod histogram;
mod line;
mod node;
mod region;
mod relax;
mod space;
mod tree;

pub use bigdecimal::BigDecimal;
pub use bound::{Bound, BoundKind};
pub use category::Category;
pub use error::{Error, Result};
pub use generate::{DEFAULT_TERMS, Method, Options, is_default_term};
pub use histogram::Histogram;
pub use node::{Axis, Basis, Node, Place};
pub use region::{Range, Region, Side, Test};
pub use relax::Reach;
pub use space::{EARTH_RADIUS_KM, Space, great_circle_km};
pub use tree::{Shape, Tah};
