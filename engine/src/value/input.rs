//! Casts from text and from `jsonb`. The versions of PostgreSQL take different spellings, so this
//! settles only what they all agree on, and is [unsure](UNSURE) of the rest.

use super::{Computed, UNSURE, Value, cast, number};
use crate::row::Type;
use crate::zone::Zone;

const SPACES: [char; 6] = [' ', '\t', '\n', '\r', '\x0b', '\x0c'];

pub(crate) fn reads(from: &Type, to: &Type) -> bool {
    let is_scalar = to.is_number() || *to == Type::Bool;
    match from {
        Type::Text => is_scalar || to.is_time() || *to == Type::Uuid,
        Type::Json => is_scalar || *to == Type::Text,
        _ => false,
    }
}

pub(crate) fn read(text: &str, from: &Type, to: &Type, zone: Zone) -> Computed<'static> {
    let name = || to.name().unwrap_or_default();
    let (value, is_malformed) = match to {
        _ if *from == Type::Json => return from_json(text, to),
        Type::Bool => (boolean(text.trim_matches(SPACES)).map(Value::Bool), true),
        Type::Uuid => {
            let is_foreign = |c: char| !c.is_ascii_hexdigit() && !"-{}".contains(c);
            (Value::literal(to, text, zone), text.len() < 32 || text.contains(is_foreign))
        }
        // Any other order of year, month and day depends on `DateStyle`.
        _ if to.is_time() => {
            let is_iso = text.find('-') == Some(4) && text.get(7..8) == Some("-");
            (Value::literal(to, text, zone).filter(|_| is_iso), false)
        }
        _ => {
            let signed = text.trim_matches(SPACES);
            let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
            if to.is_integer() && is_digits(digits) {
                let error = || format!("value \"{text}\" is out of range for type {}", name());
                return Value::literal(to, signed, zone).ok_or_else(|| error().into());
            }
            match !to.is_integer() && is_decimal(digits) {
                true => (Value::literal(to, signed, zone), false),
                false => (None, !may_be_number(&digits.to_ascii_lowercase(), to)),
            }
        }
    };
    value.ok_or_else(|| match is_malformed {
        true => format!("invalid input syntax for type {}: \"{text}\"", name()).into(),
        false => UNSURE,
    })
}

fn boolean(text: &str) -> Option<bool> {
    let begins =
        |word: &str| word.get(..text.len()).is_some_and(|it| it.eq_ignore_ascii_case(text));
    let is_any = |words: [&str; 4]| words.into_iter().any(begins);
    let is_true = is_any(["true", "yes", "on", "1"]);
    (is_true != is_any(["false", "no", "off", "0"])).then_some(is_true)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `1`, `.5` and `1.5e-3`, well within what `numeric` holds.
fn is_decimal(text: &str) -> bool {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    let parts = digits.split_once('.').unwrap_or((digits, ""));
    let has_digits = match parts {
        (only, "") | ("", only) => is_digits(only),
        (whole, fraction) => is_digits(whole) && is_digits(fraction),
    };
    has_digits && is_digits(exponent) && exponent.len() <= 3 && text.len() <= 1000
}

/// Whether some version may take it, such as `0x1f`, `1_000` and `nan`.
fn may_be_number(text: &str, kind: &Type) -> bool {
    let begins = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let has_digit_first = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    let fits = |c: char| c.is_ascii_hexdigit() || "xop_.+-".contains(c) || SPACES.contains(&c);
    match kind.is_integer() {
        true => begins(&["0x", "0o", "0b"]) || has_digit_first && text.contains('_'),
        false => begins(&["nan", "inf"]) || has_digit_first && text.chars().all(fits),
    }
}

fn from_json(json: &str, to: &Type) -> Computed<'static> {
    let found = match (json.as_bytes().first(), to) {
        (_, Type::Text) => return Ok(Value::Text(json.to_owned().into())),
        // A JSON null is an error before version 18, and NULL from then on.
        (Some(b'n') | None, _) => return Err(UNSURE),
        (Some(b't' | b'f'), Type::Bool) => return Ok(Value::Bool(json == "true")),
        (Some(b't' | b'f'), _) => "boolean",
        (Some(b'"'), _) => "string",
        (Some(b'['), _) => "array",
        (Some(b'{'), _) => "object",
        (_, Type::Bool) => "numeric",
        (_, Type::Numeric) => return number::parse_numeric(json).ok_or(UNSURE),
        _ => {
            let value = number::parse_numeric(json).ok_or(UNSURE)?;
            return cast::cast(value, &Type::Numeric, to, Zone::UTC);
        }
    };
    Err(format!("cannot cast jsonb {found} to type {}", to.name().unwrap_or_default()).into())
}
