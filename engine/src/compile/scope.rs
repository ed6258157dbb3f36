//! Which step and column a name means.

use std::sync::LazyLock;

use super::draft::{Role, RowOf};
use super::{Compiler, follow_on};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{self, Edge, Side, StepId, Steps, Typed};
use crate::row::{Column, Layout, Table, Type};
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::quote_name;

/// What an interval has beside its rows, in the order of [`EDGES`].
static OF_INTERVAL: LazyLock<Table> = LazyLock::new(|| {
    let all =
        [("start", Type::Timestamptz), ("end", Type::Timestamptz), ("duration", Type::Interval)];
    table_of("interval", all)
});
const EDGES: [Edge; 3] = [Edge::Start, Edge::End, Edge::Duration];

/// Likewise for an alert.
static OF_ALERT: LazyLock<Table> = LazyLock::new(|| {
    table_of(
        "alert",
        [("since", Type::Timestamptz), ("id", Type::Text), ("duration", Type::Interval)],
    )
});
const ALERT_EDGES: [Edge; 3] = [Edge::Start, Edge::Id, Edge::Duration];

fn table_of(name: &str, columns: [(&str, Type); 3]) -> Table {
    let columns = columns.map(|(name, kind)| {
        let sql_type = kind.name().unwrap_or_default().into();
        Column { name: name.into(), kind, sql_type, collation: None }
    });
    Table { name: name.into(), layout: Layout { columns: columns.into() }, ..Table::default() }
}

/// Where an expression stands.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    /// The step whose clause it is; `now()` is that step's time.
    pub step: Option<StepId>,
    /// The step whose columns need no name.
    pub subject: Option<StepId>,
    /// The steps that it may read.
    pub visible: Steps,
}

/// A column of one step's row.
#[derive(Clone, Copy)]
pub(super) struct Resolved<'a> {
    pub step: StepId,
    pub side: Side,
    pub table: &'a Table,
    pub index: usize,
}

impl<'a> Resolved<'a> {
    pub fn column(&self) -> &'a Column {
        &self.table.layout.columns[self.index]
    }

    pub fn typed(&self) -> Typed {
        let Column { name, kind, .. } = self.column().clone();
        let Resolved { step, side, index, .. } = *self;
        for (table, edges) in [(&*OF_INTERVAL, EDGES), (&*OF_ALERT, ALERT_EDGES)] {
            if std::ptr::eq(self.table, table) {
                return Typed { expr: plan::Expr::Edge(step, edges[index]), kind };
            }
        }
        Typed { expr: plan::Expr::Column { step, side, name, index, kind: kind.clone() }, kind }
    }
}

fn side_of(name: &Name) -> Option<Side> {
    match name.text.as_str() {
        "inserted" | "new" => Some(Side::New),
        "deleted" | "old" => Some(Side::Old),
        _ => None,
    }
}

/// Leaves the columns of a condition on one step with only their sides, as in `old.status`.
pub(super) fn drop_step_names(expr: &mut Expr) {
    if let ExprKind::Column(names) = &mut expr.kind {
        let has_side = names.iter().rev().nth(1).and_then(side_of).is_some();
        names.drain(..names.len() - 1 - usize::from(has_side));
    }
    if let ExprKind::Writer { step, .. } = &mut expr.kind {
        step.clear();
    }
    expr.children_mut().into_iter().for_each(drop_step_names);
}

fn span_of(names: &[Name]) -> Span {
    names.iter().map(|name| name.span).reduce(Span::to).unwrap_or_default()
}

impl<'a> Compiler<'a> {
    pub(super) fn scope_of(&self, step: StepId, earlier: Steps) -> Scope {
        let draft = &self.steps[step];
        Scope { step: Some(step), subject: Some(draft.subject), visible: earlier | draft.covers }
    }

    pub(super) fn name_of(&self, step: StepId) -> String {
        match &self.steps[step] {
            draft if draft.names.is_empty() && !draft.step.name.is_empty() => {
                draft.step.name.clone()
            }
            draft => quote_name(draft.names.first().unwrap_or(&"step")),
        }
    }

    /// Resolves `[step.][INSERTED.]column`.
    pub(super) fn resolve(&self, names: &[Name], scope: Scope) -> Fallible<Resolved<'a>> {
        let (step, side) = self.owner(names, scope)?;
        let name = names.last().ok_or_else(follow_on)?;
        let column = self.column_of(step, side, name, span_of(names));
        if self.rule.alert.is_some() {
            return match (self.steps[step].role, names, OF_ALERT.layout.position(&name.text)) {
                (_, [first, _], _) if first.text != "alert" => column,
                (Role::Opens { interval, .. }, [_, _], Some(index)) => {
                    Ok(Resolved { step: interval, side, table: &OF_ALERT, index })
                }
                (Role::Opens { .. }, [_, _], None) if column.is_err() => {
                    Err(unknown_column(&OF_ALERT, name))
                }
                _ => column,
            };
        }
        // `x.start` is the interval's, and `x.NEW.start` or a bare `start` its row's if that has one.
        if let Role::Opens { interval, .. } = self.steps[step].role
            && let Some(index) = OF_INTERVAL.layout.position(&name.text)
            && side == Side::Latest
            && (names.len() > 1 || column.is_err())
        {
            return Ok(Resolved { step: interval, side, table: &OF_INTERVAL, index });
        }
        column
    }

    /// The row that the last of these names is read from.
    pub(super) fn owner(&self, names: &[Name], scope: Scope) -> Fallible<(StepId, Side)> {
        let (_, path) = names.split_last().ok_or_else(follow_on)?;
        let (side, path) = self.split_side(path, scope);
        let step = match (path, scope.subject) {
            ([], Some(subject)) => subject,
            ([], None) => return Err(self.unqualified_column(names, scope)),
            ([interval @ .., last], _) if last.text == "closing" && !interval.is_empty() => {
                self.closing(interval, scope).unwrap_or_else(|| self.find_step(path, scope))?
            }
            _ => self.find_step(path, scope)?,
        };
        Ok((step, side))
    }

    /// The step of `path.closing`, if `path` is an interval.
    fn closing(&self, path: &[Name], scope: Scope) -> Option<Fallible<StepId>> {
        let Role::Opens { closing, .. } = self.steps[self.find_step(path, scope).ok()?].role else {
            return None;
        };
        Some(closing.ok_or_else(|| {
            Fault::new("no_row", span_of(path), "no row has closed this interval here").hint(
                "closing can be read under END OF and INTERVALS, where one row ends the interval",
            )
        }))
    }

    /// `new.x` means the row after, unless the author named an earlier step `new`.
    fn split_side<'n>(&self, path: &'n [Name], scope: Scope) -> (Side, &'n [Name]) {
        let Some((last, before)) = path.split_last() else { return (Side::Latest, path) };
        let others = scope.visible - scope.subject.map_or(Steps::NONE, Steps::of);
        let is_step = before.is_empty() && self.called(last, others).next().is_some();
        match side_of(last).filter(|_| !is_step) {
            Some(side) => (side, before),
            None => (Side::Latest, path),
        }
    }

    fn called(&self, name: &Name, among: Steps) -> impl Iterator<Item = StepId> {
        among.iter().filter(move |step| self.steps[*step].names.contains(&name.text.as_str()))
    }

    /// Whether dotted words in a subquery begin with something that the rule gives a meaning.
    pub(super) fn is_ours(&self, first: &Name, scope: Scope) -> bool {
        let text = first.text.as_str();
        let is_statement =
            scope.subject.is_some_and(|s| matches!(self.steps[s].row, RowOf::Statement(_)));
        match side_of(first) {
            Some(_) => !is_statement,
            None => self.steps.iter().any(|s| s.names.contains(&text) || s.parents.contains(&text)),
        }
    }

    pub(super) fn find_step(&self, path: &[Name], scope: Scope) -> Fallible<StepId> {
        let (name, parents) = path.split_last().ok_or_else(follow_on)?;
        let text = name.text.as_str();
        let all: Steps = (0..self.steps.len())
            .filter(|step| !self.steps[*step].is_composite())
            .filter(|step| {
                parents.iter().all(|p| self.steps[*step].parents.contains(&p.text.as_str()))
            })
            .collect();
        let with = |test: &dyn Fn(&super::Draft<'a>) -> bool| -> Steps {
            all.iter().filter(|step| test(&self.steps[*step])).collect()
        };
        let named = with(&|draft| draft.names.contains(&text));
        // An alias tells apart two uses of one event, so an outer name comes before an inner one.
        let tiers = [
            named & scope.subject.map_or(Steps::NONE, Steps::of) & with(&|d| d.names[0] == text),
            with(&|draft| draft.names[0] == text),
            with(&|draft| draft.names[..draft.names.len() - 1].contains(&text)),
            named & scope.subject.map_or(Steps::NONE, Steps::of),
            named,
            with(&|draft| draft.parents.contains(&text)),
        ];
        let span = span_of(path);
        if let Some(found) = tiers.iter().map(|tier| *tier & scope.visible).find(|s| !s.is_empty())
        {
            return found.only().ok_or_else(|| self.ambiguous(name, found, span));
        }
        if tiers.iter().any(|tier| !tier.is_empty()) {
            return Err(Fault::new("unreadable_step", span, format!("{name} cannot be read here")).hint(
                "a step reads only itself and steps that come before it, and nothing reads a step \
                 under NOT or VALID; a condition on the whole pattern reads all the others",
            ));
        }
        let known = scope
            .visible
            .iter()
            .filter(|step| !matches!(self.steps[*step].step.source, plan::Source::Intervals));
        let known = known.map(|step| self.name_of(step));
        let sides = ["INSERTED", "DELETED"].into_iter().filter(|_| scope.subject.is_some());
        let fault = Fault::new("unknown_step", span, format!("no step is called {name}"));
        Err(fault.suggest(text, "steps", known.chain(sides.map(String::from))))
    }

    fn ambiguous(&self, name: &Name, found: Steps, span: Span) -> Fault {
        let mut names: Vec<_> = found.iter().map(|step| self.name_of(step)).collect();
        names.dedup();
        let hint = match names.len() {
            1 => format!("give each its own name: {name} AS first, {name} AS second"),
            _ => format!("name one of them: {}", names.join(", ")),
        };
        Fault::new("ambiguous", span, format!("{name} is more than one step")).hint(hint)
    }

    fn unqualified_column(&self, names: &[Name], scope: Scope) -> Fault {
        let text = names.iter().map(Name::to_string).collect::<Vec<_>>().join(".");
        let has_row = |step: StepId| !matches!(self.steps[step].row, RowOf::Nothing);
        if !scope.visible.iter().any(has_row) {
            let message = format!("{text} cannot be read: no step here has a row");
            return Fault::new("no_row", span_of(names), message)
                .hint("read a table with a subquery; text goes in single quotes");
        }
        let has_it = |step: &StepId| {
            names
                .last()
                .is_some_and(|last| self.column_of(*step, Side::Latest, last, last.span).is_ok())
        };
        let is_named = |step: &StepId| self.steps[*step].is_computable();
        let forms = scope
            .visible
            .iter()
            .filter(is_named)
            .filter(has_it)
            .map(|s| format!("{}.{text}", self.name_of(s)));
        let forms = forms.collect::<Vec<_>>().join(" or ");
        let is_known =
            |step: StepId| matches!(self.steps[step].row, RowOf::Table { .. } | RowOf::Nothing);
        if let ([name], true) = (names, forms.is_empty() && scope.visible.iter().all(is_known)) {
            return Fault::new("unknown_column", name.span, format!("no step has a column {name}"))
                .hint("write a column as step.column; text goes in single quotes");
        }
        let forms = if forms.is_empty() { format!("step.{text}") } else { forms };
        Fault::new(
            "bare_column",
            span_of(names),
            format!("{text} does not say which step it is read from"),
        )
        .hint(format!(
            "write {forms}; only a step's own clauses, as in (step IF …), may leave its name out"
        ))
    }

    pub(super) fn column_of(
        &self,
        step: StepId,
        side: Side,
        name: &Name,
        span: Span,
    ) -> Fallible<Resolved<'a>> {
        let no_row =
            |why: &str| Fault::new("no_row", span, format!("{name} cannot be read: {why}"));
        let table = match self.steps[step].row {
            RowOf::Unknown => return Err(follow_on()),
            RowOf::Nothing => {
                return Err(no_row("this event has no row")
                    .hint("read a step that has one, or a table with a subquery; for a key, give this step PER ()"));
            }
            RowOf::Statement(_) => {
                return Err(no_row("a statement has many rows")
                    .hint(format!("use a subquery: (SELECT max({name}) FROM INSERTED)")));
            }
            RowOf::Table { has_new: false, .. } if side == Side::New => {
                return Err(no_row("a delete leaves no row").hint(format!("write DELETED.{name}")));
            }
            RowOf::Table { has_old: false, .. } if side == Side::Old => {
                return Err(no_row("this event has no row before it")
                    .hint(format!("write {name}, or PREV({name}) for the previous event's")));
            }
            RowOf::Table { table, .. } => table,
        };
        match table.layout.position(&name.text) {
            Some(index) => Ok(Resolved { step, side, table, index }),
            None => Err(unknown_column(table, name)),
        }
    }
}

pub(super) fn unknown_column(table: &Table, name: &Name) -> Fault {
    let known: Vec<_> =
        table.layout.columns.iter().map(|column| quote_name(&column.name)).collect();
    let message = format!("{} has no column {name}", quote_name(&table.name));
    let fault = Fault::new("unknown_column", name.span, message);
    if !name.quoted && side_of(name).is_some() {
        return fault.hint(format!(
            "a rule reads columns, as in {}.col, and not whole rows; UPDATE OF col occurs when one \
             changes, and a firing carries its rows",
            name.text.to_uppercase()
        ));
    }
    if name.quoted && crate::diagnostic::nearest(&name.text, &known).is_none() {
        return fault
            .hint("double quotes name a column; text goes in single quotes, and a term after IS");
    }
    fault.suggest(&name.text, "columns", known)
}
