//! One form for every complaint about a rule's text, from the lexer to the planner.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

/// An error or a warning, with its place in the text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    /// A stable name for the kind of fault, such as `unknown_column`.
    pub code: String,
    /// What is wrong.
    pub message: String,
    /// What to write instead.
    pub hint: Option<String>,
    /// The line, from 1.
    pub line: usize,
    /// The character within the line, from 1.
    pub column: usize,
    /// How many characters are at fault.
    pub length: usize,
}

impl Diagnostic {
    /// The message above the line that it points at, for a terminal.
    pub fn render(&self, source: &str, path: &str, is_warning: bool) -> String {
        let source = source.trim_start_matches('\u{feff}');
        let line: usize =
            source.split_inclusive('\n').take(self.line.saturating_sub(1)).map(str::len).sum();
        let skip = |from: usize, count: usize| {
            source[from..].char_indices().nth(count).map_or(source.len(), |(at, _)| from + at)
        };
        let start = skip(line, self.column.saturating_sub(1));
        let place = AnnotationKind::Primary.span(start..skip(start, self.length));
        let level = if is_warning { Level::WARNING } else { Level::ERROR };
        let mut group = Group::with_title(level.primary_title(&self.message).id(&self.code))
            .element(Snippet::source(source).path(path).annotation(place));
        if let Some(hint) = &self.hint {
            group = group.element(Level::HELP.message(hint));
        }
        Renderer::plain().render(&[group])
    }
}

/// A range of bytes in the text.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

/// Places never tell two pieces of syntax apart.
impl PartialEq for Span {
    fn eq(&self, _: &Span) -> bool {
        true
    }
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start.min(last.start), end: self.end.max(last.end) }
    }
}

/// A diagnostic before its line and column are worked out.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fault {
    pub code: &'static str,
    pub message: String,
    pub hint: Option<String>,
    pub span: Span,
}

pub(crate) type Fallible<T> = Result<T, Fault>;

impl Fault {
    pub fn new(code: &'static str, span: Span, message: impl Into<String>) -> Fault {
        Fault { code, message: message.into(), hint: None, span }
    }

    pub fn hint(self, hint: impl Into<String>) -> Fault {
        Fault { hint: Some(hint.into()), ..self }
    }

    /// Hints at the nearest of the `known` names, or lists them.
    pub fn suggest<S: AsRef<str>>(
        self,
        wrote: &str,
        plural: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Fault {
        let mut known: Vec<String> = known.into_iter().map(|name| name.as_ref().into()).collect();
        if let Some(name) = nearest(wrote, &known) {
            return self.hint(format!("did you mean {name}?"));
        }
        let mut seen = std::collections::BTreeSet::new();
        known.retain(|name| seen.insert(name.clone()));
        if known.len() > 24 {
            known.truncate(24);
            known.push("…".into());
        }
        match known.is_empty() {
            true => self,
            false => self.hint(format!("the {plural} are {}", known.join(", "))),
        }
    }

    pub fn locate(self, source: &str) -> Diagnostic {
        let start = source.floor_char_boundary(self.span.start);
        let end = source.floor_char_boundary(self.span.end).max(start);
        let before = source[..start].trim_start_matches('\u{feff}');
        let line = before.rsplit('\n').next().unwrap_or_default();
        Diagnostic {
            code: self.code.into(),
            message: self.message,
            hint: self.hint,
            line: before.matches('\n').count() + 1,
            column: line.chars().count() + 1,
            length: source[start..end].chars().count().max(1),
        }
    }
}

/// The known name that `wrote` is most likely a misspelling of. Case and quotes do not count.
pub(crate) fn nearest<'a, S: AsRef<str>>(wrote: &str, known: &'a [S]) -> Option<&'a str> {
    let plain = |name: &str| name.replace('"', "").to_lowercase();
    let wrote = plain(wrote);
    let allowed = (wrote.chars().count() / 3).max(1);
    let scored = known.iter().map(AsRef::as_ref).filter_map(|name| {
        let candidate = plain(name);
        let last_part = candidate.rsplit('.').next().unwrap_or_default();
        let distance = [candidate.as_str(), last_part]
            .into_iter()
            .filter(|form| form.len().abs_diff(wrote.len()) <= 4 * allowed)
            .map(|form| strsim::osa_distance(&wrote, form))
            .min()?;
        (distance <= allowed && distance < wrote.chars().count().max(1)).then_some((distance, name))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// Faults in the order of the text, each once.
pub(crate) fn locate_all(mut faults: Vec<Fault>, source: &str) -> Vec<Diagnostic> {
    const MOST: usize = 50;
    faults.sort_by(|a, b| (a.span.start, &a.message).cmp(&(b.span.start, &b.message)));
    faults.dedup_by(|a, b| a.span.start == b.span.start && a.message == b.message);
    faults.into_iter().take(MOST).map(|fault| fault.locate(source)).collect()
}
