//! A definition's name as the stem of a file's, in a form that Linux, macOS and Windows all keep.

use percent_encoding::percent_decode_str;
use unicode_normalization::{UnicodeNormalization, is_nfc};

const DEVICES: &[&str] = &["con", "prn", "aux", "nul"];

/// `has_twin` says that another name differs from this one only in case.
pub fn stem(name: &str, has_twin: bool) -> String {
    let (first, is_composed) = (name.split('.').next().unwrap_or_default(), is_nfc(name));
    let first = first.to_ascii_lowercase();
    let is_port = first.len() == 4
        && ["com", "lpt"].contains(&first.trim_end_matches(|c: char| c.is_ascii_digit()));
    let is_device = is_port || DEVICES.contains(&first.as_str());
    let mut stem = String::new();
    for (at, c) in name.char_indices() {
        let is_unsafe = c.is_control()
            || r#"/\:*?"<>|%"#.contains(c)
            || at == 0 && (is_device || ".#~".contains(c))
            || has_twin && !c.to_lowercase().eq([c])
            || !is_composed && !c.is_ascii();
        match is_unsafe {
            true => stem.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}"))),
            false => stem.push(c),
        }
    }
    stem
}

/// macOS may store an accent apart from its letter.
pub fn name(stem: &str) -> String {
    let composed: String = stem.nfc().collect();
    percent_decode_str(&composed).decode_utf8().map_or_else(|_| composed.clone(), String::from)
}

#[cfg(test)]
mod tests {
    use super::{name, stem};

    #[test]
    fn every_name_comes_back_from_its_stem() {
        for (text, has_twin, expected) in [
            ("weather.wind_speed", false, "weather.wind_speed"),
            ("Café au lait", false, "Café au lait"),
            ("sums('a/b', 7)", false, "sums('a%2Fb', 7)"),
            ("../up", false, "%2E.%2Fup"),
            ("100%41", false, "100%2541"),
            ("Nul.x", false, "%4Eul.x"),
            ("com1", false, "%63om1"),
            ("Storm", true, "%53torm"),
            ("cafe\u{301}", false, "cafe%CC%81"),
        ] {
            assert_eq!((stem(text, has_twin).as_str(), name(expected).as_str()), (expected, text));
        }
        assert_eq!(name("cafe\u{301} 50%"), "café 50%");
    }
}
