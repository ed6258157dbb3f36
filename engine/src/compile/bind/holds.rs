//! Compiles the condition of a `WHILE`, and finds out what besides a row can change its answer.

use crate::compile::draft::{RowOf, Vocabulary, WrittenCondition};
use crate::compile::scope::Scope;
use crate::compile::{Compiler, is_in, never};
use crate::diagnostic::{Fault, Span};
use crate::plan::{Comparison, Condition, Expr, Holds, Note, NoteKind, StepId, Steps};
use crate::syntax::{Kind, ast, expr, join, tokens};
use crate::value::number::Unary;
use crate::value::temporal::Field;
use crate::value::{Arithmetic, Value};

const CLOCKS: &str = "now clock_timestamp statement_timestamp transaction_timestamp timeofday";

fn reads_clock(expr: &Expr) -> bool {
    expr.has(&|part| matches!(part, Expr::Now))
}

/// Whether a value only rises, or only falls, as time passes.
fn is_monotone(expr: &Expr) -> bool {
    let parts = expr.parts();
    let moving = Vec::from_iter(parts.iter().filter(|part| reads_clock(part)));
    let keeps_direction = match expr {
        Expr::Number(Arithmetic::Divide, _, pair) | Expr::Temporal(Arithmetic::Divide, _, pair) => {
            !reads_clock(&pair[1])
        }
        Expr::Number(op, ..) => *op != Arithmetic::Modulo,
        Expr::Cast(_, to) => to.is_time() || to.is_number(),
        Expr::Extract(field, _) => *field == Field::Epoch,
        Expr::Unary(op, _) => *op != Unary::Abs,
        Expr::Temporal(..) | Expr::Round(..) | Expr::Coalesce(_) | Expr::Extreme(..) => true,
        _ => false,
    };
    match moving[..] {
        [] => true,
        [only] => keeps_direction && is_monotone(only),
        _ => false,
    }
}

/// Adds the comparisons that read the clock, and gives whether nothing else does.
fn find_clocks(expr: &Expr, found: &mut Vec<(Comparison, [Expr; 2])>) -> bool {
    match expr {
        Expr::Now => false,
        Expr::Compare(op, pair)
            if reads_clock(&pair[0]) != reads_clock(&pair[1]) && pair.iter().all(is_monotone) =>
        {
            found.push((*op, (**pair).clone()));
            true
        }
        _ => expr.parts().into_iter().all(|part| find_clocks(part, found)),
    }
}

/// Whether the source would read a clock for this SQL.
fn asks_for_time(sql: &str) -> bool {
    let kinds = Vec::from_iter(tokens(sql).unwrap_or_default().into_iter().map(|it| it.kind));
    let is = |kind: &Kind, list: &str| matches!(kind, Kind::Word(it) | Kind::Symbol(it) if is_in(list, it));
    (0..kinds.len()).any(|at| match &kinds[at..] {
        [Kind::Text(text), ..] => is_in("now today tomorrow yesterday", text.trim()),
        [name, open, rest @ ..] if is(open, "(") && is(name, "age") => {
            !rest.iter().find(|it| is(it, ", )")).is_some_and(|it| is(it, ","))
        }
        [name, open, ..] => is(open, "(") && is(name, CLOCKS),
        _ => false,
    })
}

/// The tables that SQL names after `FROM` or `JOIN`, without their schemas.
fn tables_in(sql: &str) -> Vec<String> {
    let kinds = Vec::from_iter(tokens(sql).unwrap_or_default().into_iter().map(|it| it.kind));
    let has_select =
        kinds.iter().any(|it| matches!(it, Kind::Word(word) if is_in("select table", word)));
    let table = |at: usize| match &kinds[at..] {
        [Kind::Word(word), ..] if !has_select || !is_in("from join table", word) => None,
        [Kind::Word(_), _, Kind::Symbol(dot), Kind::Word(name) | Kind::Quoted(name), ..]
            if dot == "." =>
        {
            Some(name)
        }
        [Kind::Word(_), Kind::Word(name) | Kind::Quoted(name), ..] => Some(name),
        _ => None,
    };
    (0..kinds.len()).filter_map(table).cloned().collect()
}

impl<'a> Compiler<'a> {
    pub(super) fn bind_holds(
        &mut self,
        rows: StepId,
        (table, condition, until): (&ast::TableName, &'a expr::Expr, Option<&'a expr::Expr>),
        vocabulary: &Vocabulary<'a>,
    ) -> Holds {
        let mut holds = Holds::default();
        let mut bind = |expr| {
            self.timed_conditions(&WrittenCondition { expr, vocabulary: vocabulary.clone() }, rows)
        };
        (holds.condition, holds.until) = (bind(condition), until.map(bind).unwrap_or_default());
        let step = &self.steps[rows].step;
        let all = || holds.condition.iter().chain(&holds.until);
        let is_read = |at: &usize| {
            let is_it = |it: &Expr| matches!(it, Expr::Note { index, .. } if index == at);
            all().chain(&step.conditions).any(|part| part.expr.has(&is_it))
        };
        let notes = Vec::from_iter((0..step.notes.len()).filter(is_read).map(|at| &step.notes[at]));
        let computed = || notes.iter().filter(|note| matches!(note.how, NoteKind::Computed(_)));
        let mut clocks = Vec::new();
        let unsteady =
            all().filter(|part| !find_clocks(&part.expr, &mut clocks)).map(|it| &it.text);
        let asking = computed().map(|note| &note.id).filter(|sql| asks_for_time(sql));
        let unsteady = Vec::from_iter(unsteady.chain(asking).cloned());
        let in_filter = step.conditions.iter().find(|part| part.is_timed).map(|it| it.text.clone());
        let read = Vec::from_iter(computed().flat_map(|note| tables_in(&note.id)));

        let is_key = |name: &String| {
            let mut parts = step.key.iter().map(|(_, part)| &part.expr);
            parts.any(|part| {
                part.has(&|it| matches!(it, Expr::Column { name: own, .. } if own == name))
            })
        };
        let is_plain_key =
            |(_, part): &(String, crate::plan::Typed)| matches!(part.expr, Expr::Column { .. });
        let is_per_row = matches!(self.steps[rows].row, RowOf::Table { table, .. }
            if (table.query.is_some() || !table.primary_key.is_empty())
                && step.key.iter().all(is_plain_key)
                && table.primary_key.iter().all(is_key));
        let is_window =
            |note: &&Note| matches!(note.how, NoteKind::Window(crate::plan::Window::Over(..)));
        let is_of_row = |it: &Expr| matches!(it, Expr::Column { name, .. } if !is_key(name));
        let outlives_row = !is_per_row
            && !notes.is_empty()
            && notes.iter().all(is_window)
            && !all().any(|part| part.expr.has(&is_of_row));
        let is_of_table = |note: &&Note| matches!(&note.how, NoteKind::Computed(query) if query.inputs.is_empty());
        let is_alike_for_all = notes.iter().all(is_of_table)
            && !all().any(|part| part.expr.has(&|it| matches!(it, Expr::Column { .. })));
        let needs_window = holds.condition.iter().any(|part| needs_window(&part.expr, &step.notes));

        let key = join(step.key.iter().map(|(text, _)| text), ", ");
        let as_query = as_query(table, &key, condition);
        let span = condition.span;
        self.objections.extend(unsteady.first().map(|text| bad_clock(span, text, &as_query)));
        self.objections.extend(in_filter.map(|text| {
            let message = format!("{text} would be judged only when its row is written");
            Fault::new("bad_clock", span, message).hint("move it from IF into WHILE, with AND")
        }));
        if let Some(other) = read.iter().find(|name| **name != table.name.text) {
            let message = format!(
                "a change in {other} alone starts nothing, until the key's row in {table} is written"
            );
            let hint = format!("to see that too, watch {as_query}");
            self.warnings.push(Fault::new("other_table", span, message).hint(hint));
        }
        let has_subquery = !read.is_empty();
        if has_subquery
            && is_alike_for_all
            && is_per_row
            && !key.is_empty()
            && self.rule.alert.is_some()
        {
            let message = format!(
                "this is the same for all rows of {table}, and each would be an alert of its own"
            );
            self.objections.push(Fault::new("alert_per_row", span, message).hint(format!(
                "watch it as a query: DEFINE QUERY whole AS (SELECT {condition} AS holds) EVERY 1 minute PER (); \
                 ALERT whole WHILE holds"
            )));
        }
        let holds = Holds { clocks, has_subquery, is_per_row, outlives_row, needs_window, ..holds };
        self.faults.extend(until.and_then(|until| never::ends(&holds, until.span).err()));
        holds
    }

    /// The engine keeps every comparison with the clock, and the source gets only the parts around it.
    fn timed_conditions(&mut self, written: &WrittenCondition<'a>, rows: StepId) -> Vec<Condition> {
        let (scope, faults) = (self.scope_of(rows, Steps::NONE), self.faults.len());
        if asks_for_time(&written.expr.to_string()) {
            let (terms, notes) = (self.terms.len(), self.steps[rows].step.notes.len());
            let said = self.steps[rows].step.said.len();
            let parts = self.conditions(written, Scope { step: None, ..scope });
            let folds = |it: &Expr| matches!(it, Expr::Aggregate(..));
            if self.faults.len() == faults && !parts.iter().any(|(it, ..)| it.expr.has(&folds)) {
                self.terms[terms..].iter_mut().for_each(|term| term.step = Some(rows));
                return parts.into_iter().map(|(condition, ..)| condition).collect();
            }
            // A stored rule goes on as it was compiled before it was objected to.
            self.faults.truncate(faults);
            self.terms.truncate(terms);
            self.steps[rows].step.notes.truncate(notes);
            self.steps[rows].step.said.truncate(said);
        }
        self.conditions(written, scope).into_iter().map(|(condition, ..)| condition).collect()
    }
}

/// Whether a part compares a window with a constant, and fails if that window is empty.
fn needs_window(part: &Expr, notes: &[Note]) -> bool {
    use crate::plan::{Aggregate, Fold, Window};
    let Expr::Compare(op, pair) = part else { return false };
    let [Expr::Note { index, .. }, Expr::Const(bound)] = &**pair else { return false };
    match &notes[*index].how {
        NoteKind::Window(Window::Over(Aggregate { fold: Fold::Count, .. }, _)) => {
            Value::Int(0).compare(bound).is_some_and(|order| !op.holds(order))
        }
        how => matches!(how, NoteKind::Window(Window::Over(..))),
    }
}

fn as_query(table: &ast::TableName, key: &str, condition: &expr::Expr) -> String {
    let (columns, per) = if key.is_empty() { ("true AS holds", "()") } else { (key, key) };
    format!(
        "a query: DEFINE QUERY matching AS (SELECT DISTINCT {columns} FROM {table} WHERE {condition}) \
         EVERY 1 minute PER {per}; ALERT matching WHILE true"
    )
}

fn bad_clock(span: Span, text: &str, as_query: &str) -> Fault {
    let message = format!("no timer can tell when the answer to {text} changes");
    Fault::new("bad_clock", span, message).hint(format!(
        "compare now() or current_date with a time from the row, as in at < now() - interval '5 minutes'; \
         or else watch {as_query}"
    ))
}
