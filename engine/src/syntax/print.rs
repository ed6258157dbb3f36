//! Prints rules so that they parse back to the same tree.

use std::fmt::{self, Display, Formatter};

use super::ast::{
    Action, Alert, Call, Change, Clause, Define, Event, Link, Name, Occasion, OfIntervals, Pattern,
    PatternKind, Primary, Repeat, Rule, Setting, Step, TableName,
};
use super::expr::{Expr, ExprKind};
use super::pattern::CHANGES;
use super::print_expr::{argument, join, quote_text};

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for define in &self.defines {
            writeln!(f, "{define};")?;
        }
        write!(f, "{} {}", if self.alert.is_some() { "ALERT" } else { "ON" }, self.event)?;
        let mut lasts = self.alert.iter().flat_map(|alert| alert.lasts);
        lasts.try_for_each(|length| write!(f, " FOR {length}"))?;
        if !self.options.is_empty() {
            write!(f, " USING ({})", join(&self.options, ", "))?;
        }
        match &self.alert {
            Some(alert) => print_handlers(f, alert, &self.calls),
            None => f.write_str(&calls(&self.calls)),
        }
    }
}

/// With the `DO` before them, unless there are none.
fn calls(all: &[Action]) -> String {
    let each = all.iter().map(|Action { name, args, names }| {
        let mut args = Vec::from_iter(args.iter().map(|arg| argument(arg).to_string()));
        names.iter().for_each(|(place, name)| args[*place].insert_str(0, &format!("{name} => ")));
        with_args(name, args.iter())
    });
    if all.is_empty() { String::new() } else { format!(" DO {}", join(each, ", ")) }
}

fn with_args<T: Display>(name: &Name, args: impl ExactSizeIterator<Item = T>) -> String {
    if args.len() == 0 { name.to_string() } else { format!("{name}[{}]", join(args, ", ")) }
}

/// An argument of an event or a TAH, where a quoted column by itself would read as a term.
fn value(arg: &Expr) -> String {
    match &arg.kind {
        ExprKind::Column(names) if matches!(&names[..], [name] if name.quoted) => {
            format!("({arg})")
        }
        _ => arg.to_string(),
    }
}

pub(super) fn named(call: &Call) -> String {
    with_args(&call.name, call.args.iter().map(value))
}

impl Display for Define {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let params = self.params.iter().map(|param| format!("${}$", param.text));
        let kind = self.event.kind();
        write!(f, "DEFINE {kind} {} AS {}", with_args(&self.name, params), self.event)
    }
}

impl Display for Setting {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let value = if self.quoted { quote_text(&self.value) } else { self.value.clone() };
        write!(f, "{} = {value}", self.name)
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.quoted {
            true => write!(f, "\"{}\"", self.text.replace('"', "\"\"")),
            false => f.write_str(&self.text),
        }
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.pattern)?;
        self.clauses.iter().try_for_each(|(clause, _)| write!(f, " {clause}"))
    }
}

impl Display for Clause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Clause::If(condition) => write!(f, "IF {condition}"),
            Clause::Within(duration) => write!(f, "WITHIN {duration}"),
            Clause::Per(key) if key.is_empty() => f.write_str("PER ()"),
            Clause::Per(key) => write!(f, "PER {}", join(key, ", ")),
            Clause::OccursAt(time, None) => write!(f, "OCCURS AT {time}"),
            Clause::OccursAt(time, Some(spread)) => write!(f, "OCCURS AT {time} +- {spread}"),
            Clause::Valid { from, to } => {
                f.write_str("VALID")?;
                from.iter().try_for_each(|step| write!(f, " FROM {step}"))?;
                to.iter().try_for_each(|step| write!(f, " TO {step}"))
            }
            Clause::UseTah { name, args } if args.is_empty() => {
                write!(f, "USE-TAH {}", join(name, "."))
            }
            Clause::UseTah { name, args } => {
                write!(f, "USE-TAH {}({})", join(name, "."), join(args.iter().map(value), ", "))
            }
            Clause::RelaxationLevel(level) => write!(f, "RELAXATION-LEVEL {level}"),
            Clause::ForEach { statement: true } => f.write_str("FOR EACH STATEMENT"),
            Clause::ForEach { statement: false } => f.write_str("FOR EACH ROW"),
        }
    }
}

/// The tree keeps the author's brackets as groups, so none need adding.
impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.kind {
            PatternKind::Or(parts) => f.write_str(&alternatives(parts)),
            PatternKind::And(parts) => f.write_str(&join(parts, " AND ")),
            PatternKind::Then(left, Link::Anything, right) => {
                write!(f, "{left} FOLLOWED-BY {right}")
            }
            PatternKind::Then(left, Link::Nothing, right) => {
                write!(f, "{left} IMMEDIATE-FOLLOWED-BY {right}")
            }
            PatternKind::Then(left, Link::AnythingBut(absent), right) => {
                write!(f, "{left} FOLLOWED-BY NOT {absent} FOLLOWED-BY {right}")
            }
            PatternKind::Absent(left, absent, duration) => {
                write!(f, "{left} FOLLOWED-BY NOT {absent} FOR {duration}")
            }
            PatternKind::Times(count, step) => write!(f, "{count} TIMES {step}"),
            PatternKind::After(delay, step) => write!(f, "{delay} AFTER {step}"),
            PatternKind::Step(step) => write!(f, "{step}"),
        }
    }
}

/// After an event that is called `insert`, a bare `OR DELETE ON t` would read as one step with it.
fn alternatives(parts: &[Pattern]) -> String {
    let joined = parts.iter().map(Pattern::to_string).reduce(|left, right| {
        let is_change = |word: &str| CHANGES.iter().any(|change| change.eq_ignore_ascii_case(word));
        let would_join = left.rsplit(' ').next().is_some_and(is_change)
            && right.split(' ').next().is_some_and(is_change);
        format!("{left} OR {}{right}", if would_join { "ON " } else { "" })
    });
    joined.unwrap_or_default()
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let first = match &self.primary {
            Primary::Named(call) => Some(&call.name),
            Primary::OfIntervals(OfIntervals::Lasts(operand, _)) => Some(&operand.call.name),
            Primary::Due(table, _) => {
                table.source.as_ref().or(table.schema.as_ref()).or(Some(&table.name))
            }
            _ => None,
        };
        // A step may begin with `ON`, so a name that is spelt so needs one before it.
        if first.is_some_and(|name| name.text == "on" && !name.quoted) {
            f.write_str("ON ")?;
        }
        write!(f, "{}", self.primary)?;
        if !self.occurrences.is_empty() {
            let ranges = self.occurrences.iter().map(|range| match *range {
                (first, Some(last)) if first == last => first.to_string(),
                (first, Some(last)) => format!("{first}-{last}"),
                (first, None) => format!("{first}-"),
            });
            write!(f, "{{{}}}", join(ranges, ", "))?;
        }
        f.write_str(match self.repeat {
            Some(Repeat::Any) => "*",
            Some(Repeat::OneOrMore) => "+",
            Some(Repeat::AtMostOne) => "?",
            None => "",
        })?;
        self.alias.iter().try_for_each(|alias| write!(f, " AS {alias}"))
    }
}

impl Display for Primary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (keyword, when, zone) = match self {
            Primary::Named(call) => return f.write_str(&named(call)),
            Primary::Interval(interval) => return interval.fmt(f),
            Primary::OfIntervals(event) => return event.fmt(f),
            Primary::Group(event) => return write!(f, "({event})"),
            Primary::Change(changes, table) => {
                return match table.stream().filter(|_| *changes == [Change::Insert]) {
                    Some((listing, stream)) => {
                        write!(f, "{} ON {}", listing.keyword(), super::quote_name(stream))
                    }
                    None => write!(f, "{} ON {table}", join(changes, " OR ")),
                };
            }
            Primary::Due(table, moment) => return write!(f, "{table} DUE {moment}"),
            Primary::Every(period) => return write!(f, "EVERY {period}"),
            Primary::Query(select, period) => return write!(f, "{select} EVERY {period}"),
            Primary::At(moment) => ("AT", moment, &None),
            Primary::Daily(time, zone) => ("EVERY DAY AT", time, zone),
            Primary::Cron(schedule, zone) => ("CRON", schedule, zone),
        };
        write!(f, "{keyword} {when}")?;
        zone.iter().try_for_each(|zone| write!(f, " IN {zone}"))
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Change::Insert => f.write_str("INSERT"),
            Change::Update(columns) if columns.is_empty() => f.write_str("UPDATE"),
            Change::Update(columns) => write!(f, "UPDATE OF {}", join(columns, ", ")),
            Change::Delete => f.write_str("DELETE"),
            Change::Truncate => f.write_str("TRUNCATE"),
        }
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.source.iter().try_for_each(|source| write!(f, "{source}:"))?;
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&with_args(&self.name, self.args.iter().map(value)))
    }
}

fn print_handlers(f: &mut Formatter<'_>, alert: &Alert, all: &[Action]) -> fmt::Result {
    for handler in &alert.handlers {
        match handler.occasion {
            Occasion::Fire => {}
            Occasion::Resolve => f.write_str(" ON RESOLVE")?,
            Occasion::Remind(period) => write!(f, " REMIND EVERY {period}")?,
            Occasion::Escalate(delay) => write!(f, " ESCALATE AFTER {delay}")?,
        }
        f.write_str(&calls(&all[handler.calls.clone()]))?;
    }
    Ok(())
}
