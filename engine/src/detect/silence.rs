//! Times in which a rule's firings, or those of some of its keys, are not to act.

use std::ops::Range;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use serde_json::Value as Json;

use super::Detector;
use crate::time::Time;

/// A silence, as far as it concerns one rule.
#[derive(Clone, PartialEq)]
pub struct Silence {
    /// As in a firing, with `"*"` for any part. `None` is any key.
    pub key: Option<Arc<[Json]>>,
    /// On the rule's clock.
    pub during: Range<Time>,
}

impl Silence {
    /// Whether it holds for a firing's key at a time.
    pub fn covers(&self, key: &[Json], at: Time) -> bool {
        self.during.contains(&at) && self.key.as_deref().is_none_or(|wanted| fits(wanted, key))
    }
}

/// Whether a key is the one that a person has written, with `"*"` for any part.
pub(super) fn fits(wanted: &[Json], key: &[Json]) -> bool {
    wanted.len() == key.len() && wanted.iter().zip(key).all(|(a, b)| is_meant(a, b))
}

/// People write `7` for `"7"`, and `"7"` for `7.0`.
fn is_meant(wanted: &Json, part: &Json) -> bool {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), String::from);
    let number = |value: &Json| text(value).parse::<BigDecimal>().ok();
    match part {
        _ if wanted == "*" || wanted == part => true,
        Json::Number(_) => number(wanted) == number(part),
        Json::String(part) if is_uuid(part) => text(wanted).eq_ignore_ascii_case(part),
        _ => text(wanted) == text(part),
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}

impl Detector {
    /// A silenced firing starts no throttle, and an alert that outlasts its silence then fires again.
    pub fn set_silences(&mut self, silences: Vec<Silence>) {
        if self.silences != silences {
            self.silences = silences;
            self.intervals.alerts.was_free = false;
        }
    }

    pub(super) fn is_silenced(&self, key: impl FnOnce() -> Vec<Json>) -> bool {
        !self.silences.is_empty() && {
            let key = key();
            self.silences.iter().any(|silence| silence.covers(&key, self.clock))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_fits_part_by_part_and_by_value() {
        for (wanted, key, fits) in [
            (r#"["db", "*"]"#, r#"["db", null]"#, true),
            (r#"["db"]"#, r#"["db", 1]"#, false),
            (r#"["7", 7, "true"]"#, r#"[7.00, "7", true]"#, true),
            ("[7]", r#"["07"]"#, false),
            (r#"["db*"]"#, r#"["db1"]"#, false),
            ("[9007199254740992]", "[9007199254740993]", false),
        ] {
            let [wanted, key] = [wanted, key].map(|it| serde_json::from_str::<Vec<_>>(it).unwrap());
            let silence = Silence { key: Some(wanted.into()), during: 1..2 };
            assert_eq!(
                [0, 1, 2].map(|at| silence.covers(&key, at)),
                [false, fits, false],
                "{}",
                json!(key)
            );
        }
    }
}
