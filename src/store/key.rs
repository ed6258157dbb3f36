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

/// The hashes of the keys that a person may mean: `7` is the number or the text.
pub fn readings(text: &str) -> Vec<Vec<u8>> {
    let mut hashes = vec![hash(text), hash_value(Value::Array(vec![text.into()]))];
    if let Ok(value) = serde_json::from_str::<Value>(text)
        && !value.is_array()
    {
        hashes.push(hash_value(Value::Array(vec![value])));
    }
    hashes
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
