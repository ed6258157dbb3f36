//! A step that writes, as it is read and as a database runs it.

use std::sync::Arc;

use super::clock::Clock;
use super::host::{Private, Session};
use super::rewrite;
use super::schema::Schema;
use super::sql::skip_statement;
use super::tables::{Labelled, Write};
use crate::change::{Change, Op};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::row::Type;
use crate::syntax::ast::Name;
use crate::syntax::expr::ExprKind;
use crate::syntax::{Parser, quote_text};

const STARTS: [&str; 9] =
    ["INSERT", "UPDATE", "DELETE", "TRUNCATE", "MERGE", "WITH", "SELECT", "CALL", "REFRESH"];
/// After a write, one of these shows that its `;` was left out.
const NEXT_STEPS: [&str; 8] =
    ["AT", "DELETE", "EXPECT", "GIVEN", "INSERT", "SCENARIO", "UPDATE", "WAIT"];

pub(super) struct Writing {
    /// What it does, if it has one of the forms that need no database.
    pub plain: Option<Write>,
    source: Arc<str>,
    span: Span,
    /// That of a write of any other form. The span ends before it.
    label: Option<Name>,
}

impl Writing {
    /// Reads one, if one is next.
    pub fn parse(
        parser: &mut Parser<'_>,
        schema: &Schema,
        source: &Arc<str>,
    ) -> Fallible<Option<Writing>> {
        if !STARTS.iter().any(|start| parser.is(start)) {
            return Ok(None);
        }
        let (start, source) = (parser.span(), Arc::clone(source));
        let is_only = parser.is("UPDATE ONLY") || parser.is("DELETE FROM ONLY");
        let plain = if is_only { Ok(None) } else { Write::parse(parser, schema) };
        let has_ended =
            parser.is_done() || parser.is(";") || NEXT_STEPS.iter().any(|next| parser.is(next));
        match plain {
            Ok(plain @ Some(_)) if has_ended => {
                return Ok(Some(Writing { plain, source, span: parser.since(start), label: None }));
            }
            Err(fault) if fault.code != "syntax" => return Err(fault),
            _ => parser.rewind(start),
        }
        let count = skip_statement(parser).len();
        parser.rewind(start);
        let (mut span, mut label) = (start, None);
        for left in (1..=count).rev() {
            if left == 2 && parser.is("AS") && parser.is_name(1) {
                parser.advance();
                label = Some(parser.name("a label")?);
                break;
            }
            parser.advance();
            span = parser.since(start);
        }
        Ok(Some(Writing { plain: None, source, span, label }))
    }

    pub fn run(
        &self,
        database: &dyn Private,
        session: &Session,
        clock: Clock,
    ) -> Fallible<Vec<Labelled<'_>>> {
        let sql = rewrite::for_database(&self.sql(clock));
        database.set_clock(clock.now).map_err(|why| Fault::new("sql", self.span, why))?;
        let changes = database.write(&sql, session, clock.zone.name());
        let changes = changes.map_err(|why| why.fault(&sql, &self.source, self.span))?;
        let labels = self.labels(&changes)?;
        let dated = changes.into_iter().map(|it| it.dated(clock.now));
        Ok(labels.into_iter().zip(dated).collect())
    }

    /// Without labels, and with times of day in full.
    fn sql(&self, clock: Clock) -> String {
        let mut edits = Vec::new();
        let parts = self.plain.iter().flat_map(|it| it.parts.iter().map(move |part| (it, part)));
        for (write, part) in parts {
            for (column, value) in &part.values {
                let kind = &write.table.layout.columns[*column].kind;
                let Some(value) = value.as_ref().filter(|_| kind.is_time()) else { continue };
                let ExprKind::Text(text) = &value.kind else { continue };
                let time = clock.read(text).filter(|_| *kind == Type::Timestamptz);
                let time = time.map(|time| quote_text(&clock.show(time)));
                let time = rewrite::call_for(text).map(String::from).or(time);
                edits.extend(time.map(|time| (value.span, time)));
            }
            edits.extend(part.label.as_ref().map(|(span, _)| (*span, String::new())));
        }
        rewrite::edited(&self.source, self.span, edits)
    }

    /// One label names all that the statement brings about. Several name the rows of an `INSERT`.
    fn labels(&self, changes: &[Change]) -> Fallible<Vec<Option<&Name>>> {
        let Some(write) = &self.plain else { return Ok(vec![self.label.as_ref(); changes.len()]) };
        let given = Vec::from_iter(write.parts.iter().map(|part| part.name()));
        if let [only] = given[..] {
            return Ok(vec![only; changes.len()]);
        }
        let is_own = |it: &Change| it.op == Op::Insert && it.table == write.table.name;
        let count = changes.iter().filter(|it| is_own(it) && !it.is_statement()).count();
        if let Some(label) = given.iter().flatten().next()
            && ![0, given.len()].contains(&count)
        {
            let message = format!("these {} rows became {count}, so no label fits", given.len());
            return Err(Fault::new("bad_row", label.span, message)
                .hint("give each row an INSERT of its own"));
        }
        let (last, mut given) = (given.last().copied().flatten(), given.into_iter());
        let label = |it: &Change| if is_own(it) { given.next().unwrap_or(last) } else { None };
        Ok(changes.iter().map(label).collect())
    }
}
