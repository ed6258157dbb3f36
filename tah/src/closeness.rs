//! Fuzzy-causal closeness: how long ago a message was sent, judged by how far it came.

/// The output set that each rule concludes. Rows go from very near to very far, and columns from
/// the fewest hops to the most.
const RULES: [[u8; 5]; 5] =
    [[0, 1, 1, 2, 2], [1, 1, 2, 2, 3], [1, 1, 2, 2, 3], [1, 2, 2, 3, 3], [2, 2, 3, 3, 4]];

/// A Mamdani system with five evenly spaced triangles on each of three scales.
///
/// ```
/// let scales = watchword_tah::Closeness::new([0.0, 100.0], [0.0, 8.0], [0.0, 1000.0]).unwrap();
/// assert_eq!(scales.of(50.0, 2.0), 250.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Closeness {
    distance: [f64; 2],
    hops: [f64; 2],
    output: [f64; 2],
}

impl Closeness {
    /// Each scale is its least and its greatest value. Gives `None` unless all three rise and are finite.
    pub fn new(distance: [f64; 2], hops: [f64; 2], output: [f64; 2]) -> Option<Self> {
        let rises = |[low, high]: [f64; 2]| low < high && (high - low).is_finite();
        [distance, hops, output].into_iter().all(rises).then_some(Self { distance, hops, output })
    }

    /// A value on the output scale, where less is closer. Inputs are clamped to their scales.
    pub fn of(&self, distance: f64, hops: f64) -> f64 {
        let (mut sum, mut total) = (0.0, 0.0);
        for (row, near) in RULES.iter().zip(memberships(self.distance, distance)) {
            for (set, recent) in row.iter().zip(memberships(self.hops, hops)) {
                sum += near.min(recent) * f64::from(*set);
                total += near.min(recent);
            }
        }
        let [low, high] = self.output;
        low + sum / total / 4.0 * (high - low)
    }
}

fn memberships([low, high]: [f64; 2], value: f64) -> [f64; 5] {
    let place = (value.clamp(low, high) - low) / (high - low) * 4.0;
    [0.0, 1.0, 2.0, 3.0, 4.0].map(|peak: f64| (1.0 - (place - peak).abs()).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_values_of_the_thesis_and_clamps() {
        let scales = Closeness::new([0.0, 100.0], [0.0, 8.0], [0.0, 1000.0]).unwrap();
        for (distance, hops, expected) in [
            (49.74, 2.0, "250.00"),
            (10.0, 1.0, "180.56"),
            (60.0, 3.0, "430.56"),
            (-5.0, 0.0, "0.00"),
            (f64::INFINITY, 99.0, "1000.00"),
        ] {
            assert_eq!(format!("{:.2}", scales.of(distance, hops)), expected);
        }
    }

    #[test]
    fn a_scale_must_rise() {
        for bad in [[1.0, 1.0], [2.0, 1.0], [0.0, f64::NAN], [f64::MIN, f64::MAX]] {
            assert_eq!(Closeness::new([0.0, 1.0], bad, [0.0, 1.0]), None);
        }
    }
}
