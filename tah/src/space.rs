//! Distances between rows: on scaled columns, or on the sphere.

use bigdecimal::ToPrimitive;

use crate::{Axis, Error, Result};

/// The mean radius of the earth, as [`great_circle_km`] uses it.
pub const EARTH_RADIUS_KM: f64 = 6371.0088;

/// How a tree of clusters measures distance.
#[derive(Debug, Clone, PartialEq)]
pub enum Space {
    /// [`great_circle_km`] between latitudes and longitudes.
    Sphere,
    /// `sqrt(Σ ((xᵢ - cᵢ) / unitᵢ)²)`, with a unit for each column. Times count in seconds.
    Scaled(Vec<f64>),
}

impl Space {
    /// The distance between two points, each with a value for every column.
    pub fn distance(&self, a: &[f64], b: &[f64]) -> f64 {
        match (self, a, b) {
            (Space::Sphere, &[lat_a, lon_a], &[lat_b, lon_b]) => {
                great_circle_km([lat_a, lon_a], [lat_b, lon_b])
            }
            (Space::Sphere, ..) => f64::NAN,
            (Space::Scaled(units), ..) => {
                let steps = units.iter().zip(a.iter().zip(b)).map(|(unit, (a, b))| (a - b) / unit);
                steps.map(|step| step * step).sum::<f64>().sqrt()
            }
        }
    }

    pub(crate) fn scaled(axes: &[Axis]) -> Space {
        Space::Scaled(Space::units(axes))
    }

    pub(crate) fn units(axes: &[Axis]) -> Vec<f64> {
        axes.iter().map(|axis| axis.span() / axis.weight.sqrt()).collect()
    }
}

impl Axis {
    /// `max - min`, which scales the column's differences; 1 for a constant column.
    pub fn span(&self) -> f64 {
        (self.max.value() - self.min.value()).to_f64().filter(|span| *span > 0.0).unwrap_or(1.0)
    }
}

/// The haversine distance between two `[latitude, longitude]` in degrees.
pub fn great_circle_km([lat_a, lon_a]: [f64; 2], [lat_b, lon_b]: [f64; 2]) -> f64 {
    let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
    let across = lat_a.to_radians().cos() * lat_b.to_radians().cos() * haversine(lon_b - lon_a);
    2.0 * EARTH_RADIUS_KM * (haversine(lat_b - lat_a) + across).sqrt().clamp(0.0, 1.0).asin()
}

/// Refuses a point that is not on the earth. Longitudes may also run from 0 to 360.
pub(crate) fn on_earth([lat, lon]: [f64; 2]) -> Result<()> {
    if !(-90.0..=90.0).contains(&lat) {
        return Err(Error::Invalid(format!(
            "latitude {lat} is outside -90 to 90; mend or exclude it, and give latitude first"
        )));
    }
    if !(-180.0..=360.0).contains(&lon) {
        return Err(Error::Invalid(format!(
            "longitude {lon} is outside -180 to 360; mend or exclude it"
        )));
    }
    Ok(())
}
