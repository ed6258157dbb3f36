//! Turns the bytes of a rule or a scenario into text, however an editor saved them.

/// Reads UTF-8, or UTF-16 in either order, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let before = &bytes[..error.utf8_error().valid_up_to()];
            let line = before.iter().filter(|byte| **byte == b'\n').count() + 1;
            format!("line {line} is not UTF-8; save the text as UTF-8")
        })?,
    };
    let text = text.trim_start_matches('\u{feff}');
    // Where lines end in CR alone, diagnostics would put everything on line 1.
    Ok(if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok()
        .filter(|_| rest.is_empty())
        .ok_or("the text is damaged UTF-16; save it as UTF-8".into())
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "ON INSERT ON café\r\nIF note = '🌧'";
        for marked in [text.to_owned(), format!("\u{feff}{text}")] {
            let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), text);
            }
        }
    }

    #[test]
    fn lines_may_end_in_a_carriage_return_alone() {
        assert_eq!(decode(b"ON INSERT\rON t\r").unwrap(), "ON INSERT\nON t\n");
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        let error = decode(b"ON INSERT\nON caf\xe9").unwrap_err();
        assert_eq!(error, "line 2 is not UTF-8; save the text as UTF-8");
    }
}
