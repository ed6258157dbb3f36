//! Splits text into tokens by PostgreSQL's rules. A rule also has hyphenated keywords, `$name$` and
//! `+-`, and a script has what `psql` reads.

use super::name::NAME_BYTES;
use crate::diagnostic::{Fallible, Fault, Span};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// An unquoted word, folded to lower case.
    Word(String),
    /// Text in double quotes.
    Quoted(String),
    /// A string's value.
    Text(String),
    Number(String),
    Param(String),
    /// An operator or a punctuation mark.
    Symbol(String),
    /// A bit or Unicode-escape string, which only PostgreSQL reads. In a script, also `$1`, a command of
    /// `psql`, and the rows after a `COPY`.
    Verbatim,
    End,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub kind: Kind,
    pub span: Span,
}

const HYPHENATED: [&str; 6] = [
    "immediate-followed-by",
    "followed-by",
    "use-tah",
    "relaxation-level",
    "near-to",
    "similar-to",
];
const RULE_STARTS: [&str; 4] = ["rule", "define", "on", "alert"];
pub(crate) const OPERATOR_CHARS: &str = "+-*/<>=~!@#%^&|`?";
const CURLY: &str = "‘’‚‛“”„‟«»";

/// The tokens of `source`, ending in `Kind::End`.
pub(crate) fn tokens(source: &str) -> Fallible<Vec<Token>> {
    let (mut lexer, mut tokens) = (Lexer::new(source, false)?, Vec::new());
    while lexer.add_to(&mut tokens)? {}
    Ok(tokens)
}

/// The same for statements, of which all but the parts of rules are SQL.
pub(super) fn script_tokens(source: &str) -> Fallible<Vec<Token>> {
    let (mut lexer, mut tokens, mut start) = (Lexer::new(source, true)?, Vec::new(), 0);
    let is = |token: &Token, wanted: &str| matches!(&token.kind, Kind::Word(it) | Kind::Symbol(it) if it == wanted);
    while lexer.add_to(&mut tokens)? {
        match &tokens[start..] {
            [only] if source[only.span.start..].starts_with('\\') => start += 1,
            [first, rest @ .., last] if is(last, ";") => {
                if is(first, "copy") && rest.iter().any(|token| is(token, "stdin")) {
                    tokens.push(lexer.copied_rows(first.span)?);
                }
                (start, lexer.is_sql) = (tokens.len(), true);
            }
            [only] if is(only, ";") => start += 1,
            [only] => lexer.is_sql = !RULE_STARTS.iter().any(|word| is(only, word)),
            [first, second] if is(first, "alter") && is(second, "rule") => lexer.is_sql = false,
            _ => {}
        }
    }
    Ok(tokens)
}

/// The tokens of SQL, as far as it has any.
pub(crate) fn sql_tokens(source: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    if let Ok(mut lexer) = Lexer::new(source, true) {
        while lexer.add_to(&mut tokens) == Ok(true) {}
    }
    tokens
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

fn starts_word(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_' || (!c.is_ascii() && !is_blank(c) && !CURLY.contains(c))
}

fn continues_name(c: char) -> bool {
    starts_word(c) || c.is_ascii_digit()
}

struct Lexer<'a> {
    source: &'a str,
    at: usize,
    start: usize,
    /// Whether `$name$` begins a string, and is no parameter.
    is_sql: bool,
}

impl<'a> Lexer<'a> {
    fn new(source: &'a str, is_sql: bool) -> Fallible<Lexer<'a>> {
        if let Some(start) = source.find('\0') {
            return Err(Fault::new(
                "syntax",
                Span { start, end: start + 1 },
                "the text holds a NUL",
            )
            .hint("save the file as UTF-8"));
        }
        Ok(Lexer { source, at: 0, start: 0, is_sql })
    }

    /// Adds the next token, and gives whether more follow.
    fn add_to(&mut self, tokens: &mut Vec<Token>) -> Fallible<bool> {
        let end_of_last = self.at;
        self.skip_blanks()?;
        let Some(first) = self.rest().chars().next() else {
            let span = Span { start: end_of_last, end: end_of_last };
            tokens.push(Token { kind: Kind::End, span });
            return Ok(false);
        };
        let kind = self.token(first)?;
        tokens.push(Token { kind, span: Span { start: self.start, end: self.at } });
        Ok(true)
    }

    /// The lines after this one, up to one of `\.`.
    fn copied_rows(&mut self, copy: Span) -> Fallible<Token> {
        self.eat_while(|c| c != '\n');
        let start = self.at + 1;
        while self.eat("\n") {
            let end = self.at;
            if self.eat_while(|c| c != '\n').trim_end() == r"\." {
                return Ok(Token { kind: Kind::Verbatim, span: Span { start, end } });
            }
        }
        Err(Fault::new("syntax", copy, "the rows of this COPY never end")
            .hint(r"a line of \. ends them; the file may have been cut short"))
    }

    fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().get(..prefix.len()).is_some_and(|s| s.eq_ignore_ascii_case(prefix));
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    fn eat_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c| !wanted(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest().chars().next()?;
        self.at += c.len_utf8();
        Some(c)
    }

    fn fault(&self, message: impl Into<String>) -> Fault {
        let first = self.source[self.start..].chars().next().map_or(0, char::len_utf8);
        Fault::new("syntax", Span { start: self.start, end: self.start + first }, message)
    }

    fn skip_blanks(&mut self) -> Fallible<()> {
        loop {
            self.eat_while(is_blank);
            self.start = self.at;
            if self.eat("--") {
                self.eat_while(|c| c != '\n' && c != '\r');
                continue;
            }
            let mut depth = usize::from(self.eat("/*"));
            if depth == 0 {
                return Ok(());
            }
            while depth > 0 {
                if self.eat("/*") {
                    depth += 1;
                } else if self.eat("*/") {
                    depth -= 1;
                } else if self.next().is_none() {
                    return Err(self.fault("this comment never ends").hint("close it with */"));
                }
            }
        }
    }

    fn token(&mut self, first: char) -> Fallible<Kind> {
        let digit_follows = self.rest().chars().nth(1).is_some_and(|c| c.is_ascii_digit());
        if self.eat("'") {
            self.quoted('\'', false).map(Kind::Text)
        } else if self.eat("e'") {
            self.quoted('\'', true).map(Kind::Text).or_else(|fault| self.bytes().ok_or(fault))
        } else if self.is_sql && first == '\\' {
            self.eat_while(|c| c != '\n' && c != '\r');
            Ok(Kind::Verbatim)
        } else if self.eat("b'") || self.eat("x'") || self.eat("u&'") {
            self.quoted('\'', false).map(|_| Kind::Verbatim)
        } else if self.eat("\"") {
            self.quoted('"', false).map(Kind::Quoted)
        } else if self.eat("$") {
            self.dollar()
        } else if first.is_ascii_digit() || (first == '.' && digit_follows) {
            Ok(self.number())
        } else if starts_word(first) {
            Ok(self.word())
        } else if OPERATOR_CHARS.contains(first) {
            Ok(self.operator())
        } else if self.eat("::") {
            Ok(Kind::Symbol("::".into()))
        } else if "()[]{},;.:".contains(first) {
            self.at += 1;
            Ok(Kind::Symbol(first.into()))
        } else if CURLY.contains(first) {
            Err(Fault { code: "curly_quote", ..self.fault(format!("{first} is a curly quote")) }
                .hint("write straight quotes: ' around text, \" around a term or a name"))
        } else {
            Err(self
                .fault(match first.is_control() {
                    true => format!("the character U+{:04X} has no meaning here", u32::from(first)),
                    false => format!("{first} has no meaning here"),
                })
                .hint("remove it, or put it in quotes"))
        }
    }

    fn word(&mut self) -> Kind {
        for keyword in HYPHENATED {
            if self.eat(keyword) && !self.rest().starts_with(continues_name) {
                return Kind::Word(keyword.into());
            }
            self.at = self.start;
        }
        Kind::Word(self.eat_while(|c| continues_name(c) || c == '$').to_ascii_lowercase())
    }

    fn number(&mut self) -> Kind {
        let digits = |c: char| c.is_ascii_digit();
        self.eat_while(digits);
        if self.eat(".") {
            self.eat_while(digits);
        }
        let before_exponent = self.at;
        if (self.eat("e+") || self.eat("e-") || self.eat("e")) && self.eat_while(digits).is_empty()
        {
            self.at = before_exponent;
        }
        Kind::Number(self.source[self.start..self.at].into())
    }

    fn operator(&mut self) -> Kind {
        let rest = self.rest();
        let mut length = 0;
        while length < NAME_BYTES
            && rest[length..].starts_with(|c| OPERATOR_CHARS.contains(c))
            && !rest[length..].starts_with("--")
            && !rest[length..].starts_with("/*")
        {
            length += 1;
        }
        let mut symbol = &rest[..length];
        // As in PostgreSQL, `<-1` is `<` and a negative number.
        if symbol != "+-" && !symbol.contains(|c| "~!@#%^&|`?".contains(c)) {
            symbol = &symbol[..symbol.trim_end_matches(['+', '-']).len().max(1)];
        }
        self.at += symbol.len();
        Kind::Symbol(if symbol == "!=" { "<>" } else { symbol }.into())
    }

    fn dollar(&mut self) -> Fallible<Kind> {
        let name = self.eat_while(continues_name);
        if !((name.is_empty() || name.starts_with(starts_word)) && self.eat("$")) {
            let fault = self.fault("a parameter is a name between two dollars");
            return self.is_sql.then_some(Kind::Verbatim).ok_or(fault.hint("write it as $name$"));
        }
        if !self.is_sql && !name.is_empty() {
            return Ok(Kind::Param(name.to_ascii_lowercase()));
        }
        let tag = &self.source[self.start..self.at];
        let (text, _) = self.rest().split_once(tag).ok_or_else(|| {
            self.fault("this dollar-quoted string never ends").hint(format!("close it with {tag}"))
        })?;
        self.at += text.len() + tag.len();
        Ok(Kind::Text(text.replace("\r\n", "\n")))
    }

    /// Reads an `E'…'` of SQL again, as one whose escapes are bytes.
    fn bytes(&mut self) -> Option<Kind> {
        self.at = self.is_sql.then_some(self.start + 2)?;
        loop {
            match self.next()? {
                '\\' => drop(self.next()),
                '\'' if !self.eat("'") => return Some(Kind::Verbatim),
                _ => {}
            }
        }
    }

    fn quoted(&mut self, quote: char, escapes: bool) -> Fallible<String> {
        let mut text = String::new();
        loop {
            match self.next() {
                None => {
                    let hint = format!("close it with {quote}; one inside is written twice");
                    return Err(self.fault("this quote is never closed").hint(hint));
                }
                Some(c) if c == quote && !self.eat(&quote.to_string()) => return Ok(text),
                Some('\r') if self.rest().starts_with('\n') => {}
                Some('\\') if escapes => text.push(self.escape()?),
                Some(c) => text.push(c),
            }
        }
    }

    fn escape(&mut self) -> Fallible<char> {
        let code = match self.next() {
            Some('b') => Some(8),
            Some('f') => Some(12),
            Some('n') => Some(10),
            Some('r') => Some(13),
            Some('t') => Some(9),
            Some('u') => self.code(16, 4),
            Some('U') => self.code(16, 8),
            Some('x') => self.code(16, 2).filter(|code| *code < 128),
            Some('0'..='7') => {
                self.at -= 1;
                self.code(8, 3).filter(|code| *code < 128)
            }
            other => other.map(u32::from),
        };
        code.and_then(char::from_u32).filter(|c| *c != '\0').ok_or_else(|| {
            self.fault("this string has an escape that is no character")
                .hint("write the character itself, or \\u and four hexadecimal digits")
        })
    }

    fn code(&mut self, radix: u32, most: usize) -> Option<u32> {
        let rest = self.rest();
        let length = rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        self.at += length;
        u32::from_str_radix(&rest[..length], radix).ok()
    }
}
