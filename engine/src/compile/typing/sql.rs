//! Writes the SQL that has the source compute an expression. Row values reach it only as `$1`.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{is_stateful, subquery};
use crate::compile::draft::RowOf;
use crate::compile::scope::{Resolved, Scope};
use crate::compile::writer::Whose;
use crate::compile::{Compiler, Need};
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{self, Note, NoteKind, Query, Side, Source, StepId, Typed};
use crate::row::{Column, Table, Type};
use crate::sources::query_at;
use crate::syntax::expr::{Expr, ExprKind, Fragment, Level};
use crate::syntax::{quote_name, quote_text};

/// An expression in SQL, with what it needs around it.
#[derive(Default)]
struct Written {
    inputs: Vec<Typed>,
    /// Words in subqueries that may be columns of the event's row.
    words: Vec<String>,
}

impl Written {
    fn input(&mut self, input: Typed, sql_type: &str, collation: Option<&String>) -> String {
        self.inputs.push(input);
        field("\"$values\"", self.inputs.len() - 1, sql_type, collation)
    }

    fn column(&mut self, resolved: Resolved<'_>) -> String {
        let Column { sql_type, collation, .. } = resolved.column();
        self.input(resolved.typed(), sql_type, collation.as_ref())
    }
}

fn field(array: &str, index: usize, sql_type: &str, collation: Option<&String>) -> String {
    let collation = collation.map_or(String::new(), |name| format!(" COLLATE {name}"));
    format!("(({array} ->> {index})::{sql_type}{collation})")
}

impl<'a> Compiler<'a> {
    /// Has the source compute `expr` for each event of `step`. If it reads none, any will do.
    pub(super) fn computed(
        &mut self,
        expr: &Expr,
        step: Option<StepId>,
        scope: Scope,
    ) -> Fallible<Typed> {
        let with_rows = |step: &StepId| self.steps[*step].is_computable();
        if step.is_some_and(|step| !with_rows(&step) && !self.steps[step].is_composite()) {
            let message =
                format!("{expr} is outside the listed set, so it cannot read an interval's ends");
            return Err(Fault::new("several_events", expr.span, message).hint(
                "in a condition, use start, end, duration and closing with listed operators only",
            ));
        }
        let steps: Vec<_> = match step.or(scope.subject).filter(with_rows) {
            Some(step) => vec![step],
            None => scope.visible.iter().filter(with_rows).collect(),
        };
        let mut values = Vec::new();
        let mut result = Type::Other;
        for step in steps.into_iter().rev() {
            let subject = scope.subject.filter(|subject| *subject == step);
            let (mut query, kind) = self.query(expr, scope, subject, "")?;
            query.native = self.native(expr, scope, &kind);
            if matches!(self.steps[step].step.source, Source::Ticks(_))
                && may_read_tables(expr, &query)
            {
                self.reads_tables_at_ticks();
            }
            let note =
                Note { id: expr.to_string(), kind: kind.clone(), how: NoteKind::Computed(query) };
            values.push(plan::Expr::Note { step, index: self.note(step, note) });
            result = kind;
        }
        Ok(Typed { expr: plan::Expr::Coalesce(values), kind: result })
    }

    /// The query for an argument of `DO` that is evaluated when the action runs.
    pub(in crate::compile) fn deferred(&mut self, expr: &Expr, scope: Scope) -> Fallible<Query> {
        let (query, _) = self.query(expr, scope, scope.subject, "to_jsonb")?;
        if may_read_tables(expr, &query) {
            self.reads_tables_at_ticks();
        }
        Ok(query)
    }

    fn query(
        &mut self,
        expr: &Expr,
        scope: Scope,
        subject: Option<StepId>,
        wrapper: &str,
    ) -> Fallible<(Query, Type)> {
        self.claim_zone_for_sql(expr, scope);
        let mut written = Written::default();
        let mut body = expr.clone();
        self.rewrite(&mut body, scope, &mut written)?;
        let (tables, row) = self.surroundings(subject, &mut written);
        let zone = quote_text(self.options.zone.name());
        // The reference to `$n` has even a volatile expression evaluated once for each event.
        let source = self.source_for(expr, scope, subject)?;
        self.check_session(expr, scope, source);
        let sql = |before: &str, after: &str| {
            let sql = format!(
                "SELECT {before}(({tables}SELECT {body} WHERE \"$n\" > 0)){after} \
                 FROM (SELECT set_config('TimeZone', {zone}, true) OFFSET 0) AS \"$zone\"(\"$set\"), \
                 jsonb_array_elements($1::text::jsonb) WITH ORDINALITY AS \"$event\"(\"$values\", \"$n\")\
                 {row} ORDER BY \"$n\""
            );
            query_at(source, &sql)
        };
        match self.catalog.types.get(&sql("", "")) {
            None => Err(self.need(Need::Type(sql("", "")))),
            Some(Ok((kind, _))) => {
                let (sql, inputs) = (sql(wrapper, "::text"), written.inputs);
                Ok((
                    Query { sql, inputs, native: None, has_failed: Default::default() },
                    kind.clone(),
                ))
            }
            // PostgreSQL would blame the query that we wrapped around the aggregate.
            Some(Err(refusal)) if refusal.message.contains("$event.$n") => {
                let message = format!("{expr} uses an aggregate that has no rows to range over");
                Err(Fault::new("bad_aggregate", expr.span, message)
                    .hint("use count, sum, avg, min or max with OVER, or a subquery with FROM"))
            }
            Some(Err(refusal)) => {
                let fault = Fault::new("sql", expr.span, refusal.message.clone());
                Err(Fault { hint: refusal.hint.clone(), ..fault })
            }
        }
    }

    /// A query runs in the source of the events that it is about, or else in the rule's only one.
    fn source_for(
        &mut self,
        expr: &Expr,
        scope: Scope,
        subject: Option<StepId>,
    ) -> Fallible<Option<&'a str>> {
        if self.tables.iter().all(|watched| watched.table.source.is_none()) {
            return Ok(None);
        }
        let read = self.reads(expr, scope)?.steps;
        let source = |step: StepId| match self.steps[step].row {
            RowOf::Table { table, .. } | RowOf::Statement(table) => Some(table.source.as_deref()),
            _ => None,
        };
        let mut sources: BTreeSet<_> = read.iter().chain(subject).filter_map(source).collect();
        if sources.is_empty() {
            sources.extend((0..self.steps.len()).filter_map(source));
        }
        Ok(sources.pop_first().filter(|_| sources.is_empty()).flatten())
    }

    /// What puts the event in reach of a subquery: the tables of a statement, or a row's columns.
    fn surroundings(&mut self, subject: Option<StepId>, written: &mut Written) -> (String, String) {
        let words = std::mem::take(&mut written.words);
        let named = |table: &'a Table| {
            let words = &words;
            table
                .layout
                .columns
                .iter()
                .enumerate()
                .filter(move |(_, column)| words.contains(&column.name))
        };
        match subject.map(|step| (step, self.steps[step].row)) {
            Some((step, RowOf::Table { table, .. })) => {
                let columns = named(table).map(|(index, column)| {
                    let value = written.column(Resolved { step, side: Side::Latest, table, index });
                    format!("{value} AS {}", quote_name(&column.name))
                });
                let columns = columns.collect::<Vec<_>>().join(", ");
                (String::new(), format!(", LATERAL (SELECT {columns}) AS \"$row\""))
            }
            Some((step, RowOf::Statement(table))) => {
                let names = [
                    ("inserted", Side::New),
                    ("new", Side::New),
                    ("deleted", Side::Old),
                    ("old", Side::Old),
                ];
                let used =
                    names.into_iter().filter(|(name, _)| words.iter().any(|word| word == name));
                let tables: Vec<_> =
                    used.map(|(name, side)| transition(name, step, side, table, written)).collect();
                if tables.is_empty() {
                    return Default::default();
                }
                self.keep_statement_rows(step);
                (format!("WITH {} ", tables.join(", ")), String::new())
            }
            _ => Default::default(),
        }
    }

    /// The dotted words of a subquery that name an event's column, by their place among the pieces.
    pub(in crate::compile) fn references(
        &self,
        fragments: &[Fragment],
        scope: Scope,
    ) -> Fallible<Vec<(usize, Resolved<'a>)>> {
        let brought_in = subquery::names_brought_in(fragments);
        let words = fragments.iter().enumerate().filter_map(|(index, fragment)| match fragment {
            Fragment::Words(names, _) => Some((index, names.as_slice())),
            _ => None,
        });
        // A name that the subquery itself brings in, as a table or an alias, hides a step's.
        let ours = words.filter(|(index, names)| {
            let hides = |(name, reach): &(&str, Range<usize>)| {
                *name == names[0].text && reach.contains(index)
            };
            names.len() > 1 && self.is_ours(&names[0], scope) && !brought_in.iter().any(hides)
        });
        ours.map(|(index, names)| Ok((index, self.resolve(names, scope)?))).collect()
    }

    /// Replaces all that only the engine knows with fields of the input.
    fn rewrite(&mut self, expr: &mut Expr, scope: Scope, written: &mut Written) -> Fallible<()> {
        let is_ours = match &expr.kind {
            ExprKind::Function(function) => {
                is_stateful(function) || function.plain_name() == Some("now")
            }
            ExprKind::Test { test, .. } => super::words::is_in_words(test),
            _ => false,
        };
        let text = match &mut expr.kind {
            ExprKind::Column(names) => written.column(self.resolve(names, scope)?),
            ExprKind::Writer { step, fact } => {
                let (step, fact) = (step.clone(), fact.clone());
                let Whose::Writer(step) = self.whose(expr, &step, scope)? else { return Ok(()) };
                written.input(self.of_writer(step, &fact), "text", None)
            }
            _ if is_ours => {
                let input = self.operand(expr, scope)?.settle();
                let sql_type = input.kind.name().unwrap_or(if input.kind == Type::Json {
                    "jsonb"
                } else {
                    "text"
                });
                written.input(input, sql_type, None)
            }
            ExprKind::Template(fragments) => {
                let parts = fragments.iter_mut().map(|fragment| match fragment {
                    Fragment::Expr(part) => {
                        self.rewrite(part, scope, written).map(|()| format!("({part})::text"))
                    }
                    Fragment::Text(text) | Fragment::Words(_, text) => Ok(quote_text(text)),
                });
                format!("concat({})", parts.collect::<Fallible<Vec<_>>>()?.join(", "))
            }
            kind => {
                if let ExprKind::Sql(_, fragments) = kind {
                    for (index, column) in self.references(fragments, scope)? {
                        fragments[index] = Fragment::Text(written.column(column));
                    }
                    for fragment in fragments.iter() {
                        if let Fragment::Words(names, _) = fragment {
                            written.words.push(names[0].text.clone());
                        }
                    }
                }
                return expr
                    .children_mut()
                    .into_iter()
                    .try_for_each(|child| self.rewrite(child, scope, written));
            }
        };
        expr.kind = ExprKind::Sql(Level::Atom, vec![Fragment::Text(text)]);
        Ok(())
    }
}

/// Whether it has a subquery, or else has no input, and so nothing but tables to go by.
fn may_read_tables(expr: &Expr, query: &Query) -> bool {
    fn has_subquery(expr: &Expr) -> bool {
        let selects = |it: &Fragment| subquery::is_word(Some(it), "select table");
        matches!(&expr.kind, ExprKind::Sql(_, fragments) if fragments.iter().any(selects))
            || expr.children().into_iter().any(has_subquery)
    }
    query.inputs.is_empty() || has_subquery(expr)
}

/// The definition of `INSERTED` or `DELETED` for a `WITH`.
fn transition(
    name: &str,
    step: StepId,
    side: Side,
    table: &Table,
    written: &mut Written,
) -> String {
    let all = &table.layout.columns;
    let columns = all.iter().map(|column| column.name.clone()).collect();
    let rows = Typed { expr: plan::Expr::Transition { step, side, columns }, kind: Type::Json };
    let rows = written.input(rows, "jsonb", None);
    let fields = all.iter().enumerate().map(|(index, Column { name, sql_type, collation, .. })| {
        format!("{} AS {}", field("\"$r\"", index, sql_type, collation.as_ref()), quote_name(name))
    });
    let fields = fields.collect::<Vec<_>>().join(", ");
    format!("{name} AS (SELECT {fields} FROM jsonb_array_elements({rows}) AS \"$r\")")
}
