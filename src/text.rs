//! Turns the bytes of a rule or a scenario into text, however an editor saved them.

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let refuse = |at: usize, fault: &str| {
        let line = text[..at].matches('\n').count() + 1;
        Err(format!("line {line} {fault}; save the text as UTF-8"))
    };
    if let Some(at) = text.find('\0') {
        return refuse(at, "holds a NUL character, as UTF-16 without a byte-order mark does");
    }
    if is_damaged {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        return refuse(at, &format!("is not {}", encoding.name()));
    }
    let text = text.trim_start_matches('\u{feff}');
    // Where lines end in CR alone, diagnostics would put everything on line 1.
    Ok(if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") })
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "ON INSERT ON café\r\nIF note = '🌧'";
        let marked = format!("\u{feff}{text}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), text);
        }
        for unmarked in [&little[2..], &big[2..]] {
            assert!(decode(unmarked).unwrap_err().contains("UTF-16 without a byte-order mark"));
        }
        assert!(decode(&big[..big.len() - 1]).unwrap_err().starts_with("line 2 is not UTF-16"));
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
