//! Hashes of firings' keys, under which `[1.0]` and `[1.00]` are the same key.

use bigdecimal::BigDecimal;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The hash of a key given as a JSON array.
pub fn hash(key: &str) -> Vec<u8> {
    match serde_json::from_str(key) {
        Ok(value) => hash_value(value),
        // Nested too deeply to parse, so only the very same text finds it.
        Err(_) => Sha256::digest(key)[..16].to_vec(),
    }
}

/// How many keys one text is taken for. It is enough for every reading of eight numbers.
const MOST_READINGS: usize = 512;
/// As many as a key has at most, with room for commas within them.
const MOST_PIECES: usize = 64;
/// A longer text is a JSON array or one part.
const LONGEST_SPLIT: usize = 8192;

/// The hashes of the keys that a person may mean, by a JSON array or by parts with commas between
/// them. `7` is the number or the text, and a comma may also stand within a part.
pub fn readings(text: &str) -> Vec<Vec<u8>> {
    let mut keys = Vec::from_iter(meanings(text).map(|part| vec![part]));
    let most = if text.len() > LONGEST_SPLIT { 1 } else { MOST_PIECES };
    let pieces = Vec::from_iter(text.splitn(most, ','));
    // The more commas are taken to be within parts, the less likely a reading is.
    for joins in 0..pieces.len() - 1 {
        extend(&mut keys, &mut Vec::new(), &pieces, joins);
    }
    let mut hashes = Vec::from_iter(keys.into_iter().map(|key| hash_value(key.into())));
    hashes.push(hash(text));
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// Adds the keys that go on from `start` with these pieces, of which `joins` continue the one before.
fn extend(keys: &mut Vec<Vec<Value>>, start: &mut Vec<Value>, pieces: &[&str], joins: usize) {
    if pieces.is_empty() {
        return keys.push(start.clone());
    }
    for own in 0..=joins {
        let (part, rest) = pieces.split_at(own + 1);
        if rest.is_empty() && own < joins || !rest.is_empty() && rest.len() <= joins - own {
            continue;
        }
        let part = part.join(",");
        // The space after a comma only sets the parts apart.
        let part = part.strip_prefix(' ').filter(|_| !start.is_empty()).unwrap_or(&part);
        for meaning in meanings(part) {
            if keys.len() >= MOST_READINGS {
                return;
            }
            start.push(meaning);
            extend(keys, start, rest, joins - own);
            start.pop();
        }
    }
}

/// What one part may be: the value that it spells, and the text itself.
fn meanings(part: &str) -> impl Iterator<Item = Value> {
    let spelt = if part == "NULL" { Some(Value::Null) } else { serde_json::from_str(part).ok() };
    spelt.into_iter().chain([part.into()])
}

fn hash_value(mut value: Value) -> Vec<u8> {
    normalize(&mut value);
    Sha256::digest(value.to_string())[..16].to_vec()
}

fn normalize(value: &mut Value) {
    match value {
        Value::Number(number) => {
            if let Ok(decimal) = number.as_str().parse::<BigDecimal>() {
                let (digits, scale) = decimal.into_bigint_and_exponent();
                let digits = digits.to_string();
                let kept = digits.trim_end_matches('0');
                let exponent = (digits.len() - kept.len()) as i128 - i128::from(scale);
                *number = format!("{kept}e{exponent}").parse().unwrap_or_else(|_| 0.into());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(members) => {
            members.sort_keys();
            members.values_mut().for_each(normalize);
        }
        Value::Null | Value::Bool(_) | Value::String(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_as_it_is_shown() {
        for (typed, key) in [
            ("7", "[7]"),
            ("7", r#"["7"]"#),
            ("[]", "[]"),
            ("[1,2]", "[[1,2]]"),
            ("", r#"[""]"#),
            ("db-1, 7", r#"["db-1",7]"#),
            ("db-1,7.0", r#"["db-1",7]"#),
            ("7, 8", r#"["7",8]"#),
            ("a, NULL, true", r#"["a",null,true]"#),
            ("a, ", r#"["a",""]"#),
            ("a,  b", r#"["a"," b"]"#),
            ("Smith, J", r#"["Smith, J"]"#),
            ("Smith, J, 7", r#"["Smith, J",7]"#),
            ("7, Smith, J", r#"[7,"Smith, J"]"#),
            (r#""a\nb, c", {"x":1,"y":[2,3]}"#, r#"["a\nb, c",{"x":1,"y":[2,3]}]"#),
            (r#"["a", 7]"#, r#"["a",7]"#),
        ] {
            assert!(readings(typed).contains(&hash(key)), "{typed} for {key}");
        }
        assert!(!readings("a, b").contains(&hash(r#"["b","a"]"#)));
        assert!(!readings(r#"["a", 7]"#).contains(&hash(r#"["a","7"]"#)));
        assert!(readings(&"1,".repeat(1000)).len() <= MOST_READINGS + 1);
    }

    #[test]
    fn keys_compare_by_value() {
        for (a, b) in [
            ("[1.0]", "[ 1.00 ]"),
            ("[100]", "[1e2]"),
            ("[-0.0]", "[0]"),
            ("[1e1000000]", "[10e999999]"),
            (r#"[{"a":1,"b":2}]"#, r#"[{"b":2.0,"a":1}]"#),
        ] {
            assert_eq!(hash(a), hash(b), "{a} and {b}");
        }
        for (a, b) in [
            ("[9007199254740992]", "[9007199254740993]"),
            ("[1]", r#"["1"]"#),
            ("[1]", "[10]"),
            ("[1]", "[-1]"),
            ("[1,2]", "[2,1]"),
        ] {
            assert_ne!(hash(a), hash(b), "{a} and {b}");
        }
    }
}
