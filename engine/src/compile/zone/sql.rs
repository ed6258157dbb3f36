//! Whether SQL depends on the session's time zone. PostgreSQL cannot be asked, so this goes by the
//! text: it does if a moment meets a local time, a calendar function or a number of days.

use std::collections::BTreeSet;

use super::lacks_offset;
use crate::compile::is_in;
use crate::syntax::{Kind, tokens};

/// Which kinds of time a value may be.
type Times = u8;
const MOMENT: Times = 1;
const LOCAL: Times = 2;
const BOTH: Times = MOMENT | LOCAL;

/// What ends a clause whose values are compared or combined with each other.
const BREAKS: &str = "select from where and or on join group order having limit union intersect \
    except when then else end ;";
/// What begins a clause that gives its bracket's value.
const RESULTS: &str = "select then else end";
const GIVE_MOMENTS: &str = "now current_timestamp clock_timestamp statement_timestamp \
    transaction_timestamp to_timestamp";
const READ_THE_ZONE: &str = "current_time localtime localtimestamp make_timestamptz";
const READ_THE_CALENDAR: &str = "extract date_part date_trunc to_char date age";
/// These bring their arguments to one type, which is that of their result.
const COMBINE: &str = "coalesce greatest least nullif date_bin generate_series";
const PASS_ON: &str = "min max first last prev lower upper any all some in between not";

fn of_type(name: &str) -> Times {
    match name.trim_start_matches("pg_catalog.").trim_end_matches("[]") {
        "timestamptz" | "timestamp with time zone" | "tstzrange" => MOMENT,
        "timestamp" | "timestamp without time zone" | "tsrange" | "date" | "daterange" => LOCAL,
        "time" | "time without time zone" | "timetz" | "make_date" | "to_date" => LOCAL,
        _ => 0,
    }
}

fn of_literal(text: &str) -> Times {
    let text = text.trim().to_ascii_lowercase();
    let has_days = text.starts_with(|c: char| c.is_ascii_digit() || c == '-')
        && ["day", "week", "mon", "year"].iter().any(|unit| text.contains(unit));
    let is_local = has_days || is_in("today tomorrow yesterday", &text) || lacks_offset(&text);
    if is_local { LOCAL } else { 0 }
}

fn kinds(sql: &str) -> Vec<Kind> {
    tokens(sql).unwrap_or_default().into_iter().map(|token| token.kind).collect()
}

/// All that may be the name of a table or a column.
pub(crate) fn words(sql: &str) -> Vec<String> {
    let name =
        |kind| if let Kind::Word(name) | Kind::Quoted(name) = kind { Some(name) } else { None };
    BTreeSet::from_iter(kinds(sql).into_iter().filter_map(name)).into_iter().collect()
}

/// `columns` has names with their types in SQL. Text that cannot be read may depend on it.
pub(super) fn depends_on_zone(sql: &str, columns: &[(String, String)]) -> bool {
    let kinds = kinds(sql);
    let mut scan = Scan { rest: &kinds, columns, depth: 0, depends: kinds.is_empty() };
    scan.bracket();
    scan.depends
}

struct Scan<'a> {
    rest: &'a [Kind],
    columns: &'a [(String, String)],
    depth: usize,
    depends: bool,
}

#[derive(Default)]
struct Bracket {
    value: Times,
    /// Of all its clauses.
    holds: Times,
    commas: usize,
}

impl<'a> Scan<'a> {
    /// The next word or mark, or nothing for any other token.
    fn peek(&self) -> &'a str {
        match self.rest.first() {
            Some(Kind::Word(text) | Kind::Symbol(text)) => text,
            _ => "",
        }
    }

    fn eat(&mut self, words: &str) -> bool {
        let before = self.rest;
        let is_next = words.split(' ').all(|word| self.peek() == word && self.next().is_some());
        self.rest = if is_next { self.rest } else { before };
        is_next
    }

    fn next(&mut self) -> Option<&'a Kind> {
        self.rest.split_off_first()
    }

    /// Reads to the end of the bracket that is open.
    fn bracket(&mut self) -> Bracket {
        let mut all = Bracket::default();
        let (mut clause, mut is_result, mut is_between) = (Vec::<Times>::new(), true, false);
        // The lexer sets no limit to the depth of a subquery.
        self.depth += 1;
        loop {
            let word = self.peek();
            let is_last = self.rest.is_empty() || word == ")" || self.depth > 200;
            let is_joined = word == "and" && std::mem::take(&mut is_between);
            is_between |= word == "between";
            if is_last || word == "," || (is_in(BREAKS, word) && !is_joined) {
                let times = clause.drain(..).fold(0, |all, times| all | times);
                all.value |= if is_result { times } else { 0 };
                all.holds |= times;
                all.commas += usize::from(word == ",");
                is_result = if word == "," { is_result } else { is_in(RESULTS, word) };
                self.next();
                if is_last {
                    self.depth -= 1;
                    return all;
                }
                continue;
            }
            let is_taken_off = self.eat("-");
            let times = self.operand();
            if is_taken_off && times == MOMENT && clause.pop_if(|last| *last == MOMENT).is_some() {
                continue;
            }
            self.depends |= times != 0 && clause.iter().any(|other| other | times == BOTH);
            clause.extend((times != 0).then_some(times));
        }
    }

    /// A value with its casts and its `AT TIME ZONE`.
    fn operand(&mut self) -> Times {
        let mut times = self.atom();
        loop {
            if self.eat("at time zone") {
                self.atom();
                times = flipped(times);
            } else if self.eat("::") || self.eat("as") {
                let to = self.type_name();
                self.depends |= to.is_some_and(|to| to != 0 && to | times == BOTH);
                times = to.unwrap_or(times);
            } else {
                return times;
            }
        }
    }

    /// `None` for what leaves a value as it is: an alias, or the type of a number of days.
    fn type_name(&mut self) -> Option<Times> {
        let name = self.peek();
        if !matches!(self.rest.first(), Some(Kind::Word(_))) {
            return None;
        }
        self.next();
        match of_type(name) {
            _ if self.eat("with time zone") => Some(MOMENT),
            _ if self.eat("without time zone") => Some(LOCAL),
            0 => is_in("text varchar", name).then_some(0),
            times => Some(times),
        }
    }

    fn atom(&mut self) -> Times {
        let before = self.rest;
        let name = match self.next() {
            Some(Kind::Text(text)) => return of_literal(text),
            Some(Kind::Symbol(mark)) if mark == "(" => return self.bracket().value,
            Some(Kind::Word(name) | Kind::Quoted(name)) => name.as_str(),
            _ => return 0,
        };
        self.depends |= is_in(READ_THE_ZONE, name);
        if self.eat(".") {
            return 0;
        }
        if self.eat("(") {
            return self.call(name);
        }
        if matches!(self.rest.first(), Some(Kind::Text(_))) || is_in("with without", self.peek()) {
            self.rest = before;
            return self.type_name().unwrap_or(0);
        }
        let columns = self.columns.iter().filter(|(column, _)| column == name);
        columns.fold(0, |all, (_, sql_type)| all | of_type(sql_type))
    }

    fn call(&mut self, name: &str) -> Times {
        let is_epoch =
            matches!(self.rest.first(), Some(Kind::Word(it) | Kind::Text(it)) if it == "epoch");
        let Bracket { value, holds, commas } = self.bracket();
        self.depends |= match name {
            "date_trunc" if commas == 2 => false,
            "to_timestamp" => commas == 1,
            _ if is_in(READ_THE_CALENDAR, name) => !is_epoch && holds & MOMENT != 0,
            _ => is_in(COMBINE, name) && value == BOTH,
        };
        match name {
            "timezone" => flipped(value),
            "date_trunc" | "cast" => value,
            _ if is_in(GIVE_MOMENTS, name) => MOMENT,
            _ if is_in(COMBINE, name) || is_in(PASS_ON, name) => value,
            _ => of_type(name),
        }
    }
}

fn flipped(times: Times) -> Times {
    if times == MOMENT || times == LOCAL { times ^ BOTH } else { times }
}
