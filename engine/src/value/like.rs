//! `LIKE` with a constant pattern, in time proportional to the product of the two lengths.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Like(Vec<Part>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Exactly(char),
    One,
    Many,
}

impl Like {
    /// `None` if the pattern ends in its escape character.
    pub fn new(pattern: &str) -> Option<Like> {
        let mut parts = Vec::new();
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            parts.push(match c {
                '%' => Part::Many,
                '_' => Part::One,
                '\\' => Part::Exactly(chars.next()?),
                _ => Part::Exactly(c),
            });
        }
        Some(Like(parts))
    }

    pub fn matches(&self, text: &str) -> bool {
        let (mut at, mut rest) = (0, text.chars());
        // Only the last `%` ever needs to take more.
        let mut retry = None;
        loop {
            let part = self.0.get(at);
            if part == Some(&Part::Many) {
                at += 1;
                retry = Some((at, rest.clone()));
                continue;
            }
            match (part, rest.next()) {
                (None, None) => return true,
                (Some(Part::One), Some(_)) => at += 1,
                (Some(Part::Exactly(wanted)), Some(c)) if *wanted == c => at += 1,
                _ => {
                    let Some((resume, taken)) = &mut retry else { return false };
                    if taken.next().is_none() {
                        return false;
                    }
                    (at, rest) = (*resume, taken.clone());
                }
            }
        }
    }
}
