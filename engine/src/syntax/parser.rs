//! The cursor over tokens that every part of the grammar shares.

use super::ast::Name;
use super::lexer::{self, Kind, Token};
use super::name::NAME_BYTES;
use crate::diagnostic::{Fallible, Fault, Span, nearest};
use crate::limits;
use crate::time::Duration;

pub(crate) struct Parser<'a> {
    source: &'a str,
    tokens: Vec<Token>,
    at: usize,
    /// By `Nest`.
    depths: [usize; 3],
    /// How many steps the current definition or rule has had, which bounds its tree's height.
    pub(super) steps: usize,
    place: Place,
}

/// The ways in which the grammar recurses.
#[derive(Clone, Copy)]
pub(super) enum Nest {
    Pattern,
    Operand,
    Operator,
}

/// Where faults in the parsed text are shown, if it is not the text that the user sees.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// The text starts at this offset.
    From(usize),
    /// The text is stored elsewhere, and this is where it is used.
    At(Span),
}

impl Place {
    fn of(self, span: Span) -> Span {
        match self {
            Place::From(offset) => Span { start: span.start + offset, end: span.end + offset },
            Place::At(span) => span,
        }
    }
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a str) -> Fallible<Parser<'a>> {
        Parser::placed(source, Place::From(0))
    }

    pub(super) fn placed(source: &'a str, place: Place) -> Fallible<Parser<'a>> {
        let tokens =
            lexer::tokens(source).map_err(|fault| Fault { span: place.of(fault.span), ..fault })?;
        Ok(Parser::over(source, tokens, place))
    }

    /// For a scenario, or a file that it includes.
    pub fn of_script(source: &'a str) -> Fallible<Parser<'a>> {
        Ok(Parser::over(source, lexer::script_tokens(source)?, Place::From(0)))
    }

    fn over(source: &'a str, tokens: Vec<Token>, place: Place) -> Parser<'a> {
        Parser { source, tokens, at: 0, depths: [0; 3], steps: 0, place }
    }

    /// Goes back to the token of a script that stands here.
    pub fn rewind(&mut self, to: Span) {
        self.at = self.tokens.partition_point(|token| token.span.start < to.start);
    }

    fn token(&self, index: usize) -> &Token {
        &self.tokens[index.min(self.tokens.len() - 1)]
    }

    pub fn peek(&self, ahead: usize) -> &Kind {
        &self.token(self.at + ahead).kind
    }

    /// The last token taken.
    pub(super) fn last(&self) -> &Kind {
        &self.token(self.at.saturating_sub(1)).kind
    }

    pub fn span(&self) -> Span {
        self.place.of(self.token(self.at).span)
    }

    /// From `start` to the end of the last token taken.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.place.of(self.token(self.at.saturating_sub(1)).span))
    }

    /// The next token as it was written.
    pub fn spelling(&self) -> &'a str {
        let span = self.token(self.at).span;
        &self.source[span.start..span.end]
    }

    /// Whether blanks or a comment stand before the next token.
    pub(super) fn is_spaced(&self) -> bool {
        self.at > 0 && self.token(self.at - 1).span.end < self.token(self.at).span.start
    }

    /// Whether the text so far defines an event of this name.
    pub(super) fn has_defined(&self, name: &str) -> bool {
        let is =
            |token: &Token, word: &str| matches!(&token.kind, Kind::Word(found) if found == word);
        self.tokens[..self.at].windows(2).any(|pair| is(&pair[0], "event") && is(&pair[1], name))
    }

    pub fn advance(&mut self) -> Kind {
        let kind = self.peek(0).clone();
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        kind
    }

    pub fn is_done(&self) -> bool {
        *self.peek(0) == Kind::End
    }

    /// Whether the token `ahead` is this keyword or symbol.
    pub fn is_at(&self, ahead: usize, wanted: &str) -> bool {
        matches!(self.peek(ahead), Kind::Word(text) | Kind::Symbol(text) if text.eq_ignore_ascii_case(wanted))
    }

    /// Whether the next tokens are these, given with spaces between them.
    pub fn is(&self, wanted: &str) -> bool {
        wanted.split(' ').enumerate().all(|(ahead, word)| self.is_at(ahead, word))
    }

    pub fn eat(&mut self, wanted: &str) -> bool {
        let found = self.is(wanted);
        self.at += if found { wanted.split(' ').count() } else { 0 };
        found
    }

    pub fn expect(&mut self, wanted: &str) -> Fallible<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected_keyword(wanted, &[wanted])) }
    }

    pub fn expected(&self, what: &str) -> Fault {
        let found = match self.peek(0) {
            Kind::End => "the end of the text".into(),
            _ => self.spelling().chars().take(40).collect::<String>(),
        };
        Fault::new("syntax", self.span(), format!("expected {what}, but found {found}"))
    }

    /// Like `expected`, with a hint if the next word is nearly one of `keywords`.
    pub fn expected_keyword(&self, what: &str, keywords: &[&str]) -> Fault {
        let fault = self.expected(what);
        let Kind::Word(word) = self.peek(0) else { return fault };
        let same_start = keywords.iter().copied().find(|keyword| {
            keyword.split([' ', '-']).next().is_some_and(|first| first.eq_ignore_ascii_case(word))
        });
        match same_start.or_else(|| nearest(word, keywords)) {
            Some(keyword) => fault.hint(format!("did you mean {keyword}?")),
            None => fault,
        }
    }

    /// Parses something one level down, within the limit on nesting.
    pub(super) fn nested<T>(
        &mut self,
        nest: Nest,
        parse: impl FnOnce(&mut Self) -> Fallible<T>,
    ) -> Fallible<T> {
        let (most, stated) = match nest {
            Nest::Pattern => (limits::PATTERN_NESTING, limits::PATTERN_NESTING),
            Nest::Operand => (limits::NESTING, limits::NESTING),
            // An operator and the bracket after it are one level of the tree.
            Nest::Operator => (2 * limits::NESTING, limits::NESTING),
        };
        if self.depths[nest as usize] == most {
            return Err(too_deep(self.span(), stated));
        }
        self.depths[nest as usize] += 1;
        let parsed = parse(self);
        self.depths[nest as usize] -= 1;
        parsed
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Fallible<T>) -> Fallible<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items, and the bracket that closes them.
    pub fn list_until<T>(
        &mut self,
        close: &str,
        item: impl FnMut(&mut Self) -> Fallible<T>,
    ) -> Fallible<Vec<T>> {
        let items = if self.is(close) { Vec::new() } else { self.list(item)? };
        if self.eat(close) { Ok(items) } else { Err(self.expected(&format!("a comma or {close}"))) }
    }

    pub fn is_name(&self, ahead: usize) -> bool {
        match self.peek(ahead) {
            Kind::Word(word) => !word.contains('-'),
            Kind::Quoted(name) => !name.is_empty(),
            _ => false,
        }
    }

    pub fn name(&mut self, what: &str) -> Fallible<Name> {
        let span = self.span();
        match self.peek(0) {
            kind @ (Kind::Word(text) | Kind::Quoted(text)) if self.is_name(0) => {
                let text = text[..text.floor_char_boundary(NAME_BYTES)].into();
                let name = Name { text, quoted: matches!(kind, Kind::Quoted(_)), span };
                self.advance();
                Ok(name)
            }
            _ => Err(self.expected(what)),
        }
    }

    /// Names joined by dots.
    pub fn dotted(&mut self, what: &str) -> Fallible<Vec<Name>> {
        let mut names = vec![self.name(what)?];
        while self.is(".") && self.is_name(1) {
            self.advance();
            names.push(self.name(what)?);
        }
        Ok(names)
    }

    pub fn text(&mut self, what: &str) -> Fallible<String> {
        let Kind::Text(text) = self.peek(0).clone() else { return Err(self.expected(what)) };
        self.advance();
        Ok(text)
    }

    pub fn count(&mut self, what: &str) -> Fallible<u32> {
        match self.peek(0) {
            Kind::Number(digits) if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                let count = digits.parse().unwrap_or(u32::MAX);
                self.advance();
                Ok(count)
            }
            _ => Err(self.expected(what)),
        }
    }

    /// `90 seconds`, `1.5h` or `1 hour 30 minutes`.
    pub fn duration(&mut self) -> Fallible<Duration> {
        let start = self.span();
        if !matches!(self.peek(0), Kind::Number(_)) {
            return Err(self.expected("a duration").hint("write one like 30 minutes, unquoted"));
        }
        let mut micros = 0.0;
        while let Kind::Number(amount) = self.peek(0).clone() {
            self.advance();
            let unit =
                if let Kind::Word(word) = self.peek(0) { Duration::unit(word) } else { None };
            let unit = unit.ok_or_else(|| {
                self.expected("a unit of time").hint(
                    "the units are ms, seconds, minutes, hours, days and weeks; \
                     for a month write 30 days",
                )
            })?;
            self.advance();
            micros += amount.parse::<f64>().unwrap_or(f64::INFINITY) * unit as f64;
        }
        if micros > Duration::LONGEST.0 as f64 {
            let message = format!("a duration is at most {}", Duration::LONGEST);
            return Err(Fault::new("limit", self.since(start), message).hint("write a shorter one"));
        }
        Ok(Duration(micros.round() as i64))
    }
}

pub(crate) fn too_many_steps(span: Span) -> Fault {
    let message =
        format!("a rule has at most {} steps once its definitions are expanded", limits::STEPS);
    Fault::new("limit", span, message)
        .hint("write repeats as n TIMES step, and alternatives on one table as IF a OR b")
}

pub(crate) fn too_deep(span: Span, levels: usize) -> Fault {
    let message = format!("this is nested more than {levels} levels deep");
    Fault::new("limit", span, message).hint("split it into several rules or conditions")
}
