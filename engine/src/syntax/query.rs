//! The grammar of `DEFINE QUERY`.

use super::ast::{Clause, Event, Primary};
use super::expr::ExprKind;
use super::parser::Parser;
use crate::diagnostic::{Fallible, Fault, Span};
use crate::time::SECOND;

const FORM: &str = "write DEFINE QUERY name AS (SELECT …) EVERY 1 minute PER column";

/// The refusal of a query that would write.
pub(crate) fn writes(span: Span, what: &str) -> Fault {
    Fault::new("query_writes", span, format!("a query only reads, and {what} writes"))
        .hint("keep to SELECT here, and write with an action of the kind sql")
}

impl Parser<'_> {
    /// What follows `AS`.
    pub(super) fn query(&mut self) -> Fallible<Event> {
        let start = self.span();
        let verbs = ["INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CALL"];
        if let Some(verb) = verbs.iter().find(|verb| self.is(&format!("( {verb}"))) {
            return Err(writes(start, verb));
        }
        if !self.is("(") {
            return Err(self.expected("a SELECT in brackets").hint(FORM));
        }
        let select = self.expr()?;
        if !matches!(select.kind, ExprKind::Sql(..)) {
            return Err(Fault::new("syntax", select.span, "this is no SELECT").hint(FORM));
        }
        self.expect("EVERY").map_err(|fault| fault.hint(FORM))?;
        let at = self.span();
        let period = self.duration()?;
        if period.0 < SECOND {
            return Err(Fault::new(
                "bad_time",
                self.since(at),
                "a query runs once a second at most",
            )
            .hint("write EVERY 1 second"));
        }
        let (event, at) =
            (Event::of(Primary::Query(select, period), self.since(start)), self.span());
        let hint =
            "add PER and the columns that tell its rows apart, or PER () if it gives one row";
        let lacks_key = self.expected("PER").hint(hint);
        let Some(Clause::Per(key)) = self.clause()? else { return Err(lacks_key) };
        let is_column =
            |kind: &ExprKind| matches!(kind, ExprKind::Column(names) if names.len() == 1);
        if let Some(part) = key.iter().find(|part| !is_column(&part.kind)) {
            return Err(Fault::new(
                "syntax",
                part.span,
                "the key of a query is made of its columns",
            )
            .hint(format!("select {part} AS a name, and write that after PER")));
        }
        Ok(Event { clauses: vec![(Clause::Per(key), self.since(at))], ..event })
    }
}
