//! `lower` and `upper`. What they make of a letter is up to a collation of the source, so the source
//! is asked once about each. The engine is [unsure](UNSURE) of a text with any other.

use std::sync::OnceLock;

use super::{Error, UNSURE};

/// The source is asked about the characters up to this one: the Latin, Greek and Cyrillic alphabets.
const LAST: usize = 0x52f;

#[derive(Debug)]
pub(crate) struct Casing {
    pub is_upper: bool,
    /// As SQL, unless it is the database's default.
    pub collation: Option<String>,
    /// The pattern of an `ILIKE`, and what its matcher takes that to become.
    pub pattern: Option<[String; 2]>,
    /// What each character from U+0001 on becomes, if that is one character wherever it stands.
    pub letters: OnceLock<Vec<Option<char>>>,
}

impl Casing {
    /// Gives a row for each character. Other encodings number theirs differently, and in those
    /// `ILIKE` does not follow a Turkish `lower`.
    pub fn sql(&self) -> String {
        let function = if self.is_upper { "upper" } else { "lower" };
        let collate = self.collation.as_ref().map_or(String::new(), |it| format!(" COLLATE {it}"));
        format!(
            "SELECT {function}(chr(n){collate}) FROM generate_series(1, CASE \
             WHEN getdatabaseencoding() = 'UTF8' THEN {LAST} \
             WHEN lower(chr(73){collate}) = 'i' THEN 127 ELSE 0 END) AS n ORDER BY n"
        )
    }

    /// Takes the answer to [`Casing::sql`].
    pub fn learn(&self, texts: &[Option<String>]) {
        // Accents that combine change their letters, and so do the ends of Greek words.
        let depends_on_place = |code: usize| match code {
            0x300..=0x36f | 0x483..=0x489 | 0x3a3 => true,
            0x370..=0x3ff => self.is_upper,
            _ => false,
        };
        let letter = |(text, code): (&Option<String>, usize)| {
            text.as_ref()?.parse::<char>().ok().filter(|_| !depends_on_place(code))
        };
        let mut letters = Vec::from_iter(texts.iter().zip(1..).map(letter));
        if self
            .pattern
            .as_ref()
            .is_some_and(|[it, taken]| recase(it, &letters).as_ref() != Some(taken))
        {
            letters.clear();
        }
        self.letters.get_or_init(|| letters);
    }

    pub fn apply(&self, text: &str) -> Result<String, Error> {
        self.letters.get().and_then(|letters| recase(text, letters)).ok_or(UNSURE)
    }
}

fn recase(text: &str, letters: &[Option<char>]) -> Option<String> {
    let mut recased = String::with_capacity(text.len());
    for c in text.chars() {
        recased.push(match letters.get((c as usize).wrapping_sub(1)) {
            Some(known) => (*known)?,
            None if letters.len() == LAST && has_no_case(c) => c,
            None => return None,
        });
    }
    Some(recased)
}

/// Hebrew and Arabic letters, punctuation, symbols, Japanese, Chinese, Korean and emoji.
fn has_no_case(c: char) -> bool {
    matches!(
        u32::from(c),
        0x5d0..=0x5ea
            | 0x621..=0x64a
            | 0x2000..=0x20bf
            | 0x2600..=0x27bf
            | 0x3000..=0x3029
            | 0x3041..=0x3096
            | 0x30a0..=0x30ff
            | 0x4e00..=0x9fff
            | 0xac00..=0xd7a3
            | 0x1f300..=0x1faff
    )
}
