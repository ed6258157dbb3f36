//! The grammar of intervals, and of the events that they give rise to.

use std::fmt::{self, Display, Formatter};

use super::ast::{Call, Interval, OfIntervals, Operand};
use super::lexer::Kind;
use super::parser::Parser;
use super::print_expr::join;
use crate::diagnostic::{Fallible, Fault};
use crate::limits;
use crate::relation::{self, Relations};

const FORMS: &str = "write t WHILE condition, FROM a TO b, or INSERT ON t SPANS began TO ended";

impl Parser<'_> {
    pub(super) fn interval(&mut self) -> Fallible<Interval> {
        let form = |fault: Fault| fault.hint(FORMS);
        if self.is_table_before("WHILE") {
            self.while_interval()
        } else if self.eat("FROM") {
            let from = self.step()?;
            self.expect("TO").map_err(|fault| {
                fault.hint("write FROM a TO b, and bracket a step with clauses: FROM (a IF …) TO b")
            })?;
            Ok(Interval::Between(from, self.step()?))
        } else if self.eat("INSERT ON") {
            let table = self.table()?;
            self.expect("SPANS").map_err(form)?;
            let start = self.expr()?;
            Ok(Interval::Spans(table, start, self.eat("TO").then(|| self.expr()).transpose()?))
        } else {
            Err(form(self.expected("an interval")))
        }
    }

    pub(super) fn while_interval(&mut self) -> Fallible<Interval> {
        let table = self.table()?;
        self.expect("WHILE")
            .map_err(|fault| fault.hint(format!("write {table} WHILE condition")))?;
        let condition = self.expr()?;
        Ok(Interval::While(table, condition, self.eat("UNTIL").then(|| self.expr()).transpose()?))
    }

    /// The forms that begin with a keyword. `LASTS` comes after a name.
    pub(super) fn of_intervals(&mut self) -> Fallible<Option<OfIntervals>> {
        Ok(Some(if self.eat("START OF") {
            OfIntervals::Start(self.call("an interval")?.into())
        } else if self.eat("END OF") {
            OfIntervals::End(self.call("an interval")?.into())
        } else if self.eat("SIMULTANEOUS (") {
            let operands = self.operand_list(Self::interval_operand)?;
            let same = self.eat("SAME").then(|| self.name("a column")).transpose()?;
            OfIntervals::Simultaneous(operands, same)
        } else if self.eat("INTERVALS (") {
            let pair = |parser: &mut Self| {
                Ok((parser.interval_operand()?, parser.relations()?, parser.interval_operand()?))
            };
            let mut pairs = self.operand_list(pair)?;
            follow_aliases(pairs.iter_mut().flat_map(|(left, _, right)| [left, right]).collect());
            OfIntervals::Related(pairs)
        } else {
            return Ok(None);
        }))
    }

    fn operand_list<T>(&mut self, item: impl FnMut(&mut Self) -> Fallible<T>) -> Fallible<Vec<T>> {
        let start = self.span();
        let items = self.list(item)?;
        if items.len() > limits::RELATIONS {
            let message = format!("this list has more than {} parts", limits::RELATIONS);
            return Err(Fault::new("limit", start, message).hint("split it into several rules"));
        }
        match self.eat(")") {
            true => Ok(items),
            false if self.is("AND") => Err(self.expected("a comma or )").hint("write , for AND")),
            false => Err(self.expected("a comma or )")),
        }
    }

    fn interval_operand(&mut self) -> Fallible<Operand> {
        let is_negated = self.eat("NOT");
        let call = self.call("an interval")?;
        let alias = self.eat("AS").then(|| self.name("a name for the interval")).transpose()?;
        Ok(Operand { is_negated, call, alias })
    }

    fn relations(&mut self) -> Fallible<Relations> {
        if !self.eat("{") {
            return self.relation();
        }
        let all = self.list(Self::relation)?;
        self.expect("}").map(|()| all.into_iter().collect())
    }

    fn relation(&mut self) -> Fallible<Relations> {
        let start = self.span();
        let Kind::Word(mut word) = self.peek(0).clone() else {
            return Err(self
                .expected("a relation")
                .hint("write a precedes b, or a {meets, overlaps} b"));
        };
        self.advance();
        if self.eat("- BY") {
            word += "-by";
        }
        Relations::named(&word).ok_or_else(|| {
            let known =
                relation::NAMES.into_iter().chain(relation::SYNONYMS.map(|(synonym, _)| synonym));
            Fault::new(
                "unknown_relation",
                self.since(start),
                format!("no relation is called {word}"),
            )
            .suggest(&word, "relations", known)
        })
    }
}

/// Puts an operand that has an alias wherever that alias stands alone.
fn follow_aliases(mut operands: Vec<&mut Operand>) {
    let aliased: Vec<_> = operands
        .iter()
        .filter(|operand| operand.alias.is_some())
        .map(|operand| (**operand).clone())
        .collect();
    for operand in
        operands.iter_mut().filter(|operand| operand.alias.is_none() && !operand.is_negated)
    {
        let Call { name, args } = &operand.call;
        let is_meant = |other: &&Operand| other.alias.iter().any(|alias| alias.text == name.text);
        if let Some(meant) = aliased.iter().find(is_meant).filter(|_| args.is_empty()) {
            **operand = meant.clone();
        }
    }
}

impl From<Call> for Operand {
    fn from(call: Call) -> Operand {
        Operand { is_negated: false, call, alias: None }
    }
}

impl Display for Interval {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Interval::While(table, condition, until) => {
                write!(f, "{table} WHILE {condition}")?;
                until.iter().try_for_each(|until| write!(f, " UNTIL {until}"))
            }
            Interval::Between(from, to) => write!(f, "FROM {from} TO {to}"),
            Interval::Spans(table, start, end) => {
                write!(f, "INSERT ON {table} SPANS {start}")?;
                end.iter().try_for_each(|end| write!(f, " TO {end}"))
            }
        }
    }
}

impl Display for OfIntervals {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            OfIntervals::Start(operand) => write!(f, "START OF {operand}"),
            OfIntervals::End(operand) => write!(f, "END OF {operand}"),
            OfIntervals::Lasts(operand, length) => write!(f, "{operand} LASTS {length}"),
            OfIntervals::Simultaneous(operands, same) => {
                write!(f, "SIMULTANEOUS ({})", join(operands, ", "))?;
                same.iter().try_for_each(|column| write!(f, " SAME {column}"))
            }
            OfIntervals::Related(pairs) => {
                let pairs = pairs.iter().map(|(left, set, right)| format!("{left} {set} {right}"));
                write!(f, "INTERVALS ({})", join(pairs, ", "))
            }
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let not = if self.is_negated { "NOT " } else { "" };
        write!(f, "{not}{}", super::print::named(&self.call))?;
        self.alias.iter().try_for_each(|alias| write!(f, " AS {alias}"))
    }
}
