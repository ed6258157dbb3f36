//! What an alert has beside its interval: a key by default, and its handlers.

use super::draft::{Inherited, IntervalDraft, RowOf, Tree};
use super::{Catalog, Compiler, follow_on, is_in, query, zone};
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{Alert, AlertEvent, Form, Source};
use crate::row::{Column, Table, Type};
use crate::syntax::ast::{self, Clause, Interval, Name, Occasion, Rule};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::quote_name;

/// The last words of the names of tables that get a row for each observation.
const OBSERVATIONS: &str = "reading measurement metric sample observation event log error beat \
    heartbeat ping check tick quote stat telemetry history weather";
/// The options that are about patterns.
const OF_PATTERNS: &str = "report derived_time derived_delay priority maybe missed";

/// Writes the table's primary key into an alert that has no `PER`, and warns if that seems not meant.
pub(super) fn give_key(rule: &mut Rule, catalog: &Catalog) -> Option<Fault> {
    let has_key = rule.event.clauses.iter().any(|(clause, _)| matches!(clause, Clause::Per(_)));
    let Interval::While(name, condition, _) = rule.event.interval().filter(|_| !has_key)? else {
        return None;
    };
    let table = catalog.tables.get(&query::wanted(rule, name).ok()?)?.as_ref().ok()?;
    if table.primary_key.is_empty() && table.query.is_none() {
        return None;
    }
    let span = name.span;
    let warning = likely_key(table, condition).map(|key| {
        let message = format!(
            "with no PER, each row of {name} is an alert of its own, and no later row resolves it"
        );
        Fault::new("alert_per_row", span, message).hint(format!("add PER {}", quote_name(key)))
    });
    let has_window = table.query.is_none() && condition.to_string().contains(" OVER ");
    let warning = warning.or(has_window.then(|| {
        let message = format!("with no PER, each row of {name} is an alert of its own, and OVER holds only that row's versions");
        let hint = "add PER () for all the rows together, or PER and the columns that group them";
        Fault::new("alert_per_row", span, message).hint(hint)
    }));
    let column = |name: &String| Expr::new(ExprKind::Column(vec![Name::new(name, span)]), span);
    rule.event.clauses.push((Clause::Per(table.primary_key.iter().map(column).collect()), span));
    warning
}

/// The column that says what a row is about, if the table's rows seem to be observations.
fn likely_key<'t>(table: &'t Table, condition: &Expr) -> Option<&'t String> {
    let is_in_key = |column: &&Column| table.primary_key.contains(&column.name);
    let columns = || table.layout.columns.iter().filter(|_| table.query.is_none());
    if columns().filter(is_in_key).any(|column| column.kind.is_time()) {
        return columns().filter(is_in_key).find(|it| !it.kind.is_time()).map(|it| &it.name);
    }
    let name = table.name.to_lowercase();
    let is_named_so =
        OBSERVATIONS.split_whitespace().any(|it| name.trim_end_matches('s').ends_with(it));
    let read = zone::words(&condition.to_string());
    let others = || columns().filter(|it| !is_in_key(it) && !read.contains(&it.name));
    let refers = |column: &&Column| column.name.ends_with("_id") || column.name.ends_with("Id");
    let key = others().find(refers).or_else(|| others().find(|it| it.kind == Type::Text));
    let key = key.or_else(|| others().find(|column| column.kind.is_integer()));
    key.filter(|_| is_named_so).map(|column| &column.name)
}

impl<'a> Compiler<'a> {
    /// The one step of an alert.
    pub(super) fn lower_alert(&mut self, written: &ast::Alert) -> Fallible<Tree<'a>> {
        let event = &self.rule.event;
        let Some(Interval::While(table, ..)) = event.interval() else { return Err(follow_on()) };
        for ast::Setting { name, .. } in &self.rule.options {
            if is_in(OF_PATTERNS, &name.text) {
                let message = format!("{name} is for patterns, and means nothing to an alert");
                self.faults.push(Fault::new("bad_option", name.span, message).hint("leave it out"));
            }
        }
        let track =
            self.track_of(event, (&table.name, None), (false, false), &Inherited::default())?;
        self.steps[track.subject].parents.push("alert");
        let mut draft = self.draft(Source::Intervals, RowOf::Nothing, event.pattern.span);
        draft.step.name = "ALERT".into();
        draft.covers |= track.readable;
        (draft.subject, draft.per) = (track.subject, self.steps[track.subject].per);
        let form = Form::Alert(self.handlers(written));
        draft.operands =
            Some(IntervalDraft { form, tracks: vec![track], same: None, within: None });
        self.add(draft)
    }

    fn handlers(&mut self, written: &ast::Alert) -> Alert {
        let first = written.handlers.iter().find(|handler| handler.occasion == Occasion::Fire);
        let mut alert = Alert { lasts: written.lasts.map_or(0, |it| it.0), ..Alert::default() };
        for ast::Handler { occasion, calls } in &written.handlers {
            let occasion = match *occasion {
                Occasion::Fire => (AlertEvent::Fired, 0),
                Occasion::Resolve => (AlertEvent::Resolved, 0),
                Occasion::Escalate(delay) => (AlertEvent::Escalated, delay.0),
                Occasion::Remind(period) => {
                    alert.reminds_every = Some(period.0);
                    (AlertEvent::Reminded, 0)
                }
            };
            let calls = first.filter(|_| calls.is_empty()).map_or(calls, |first| &first.calls);
            alert.handlers.push((occasion, calls.clone()));
        }
        alert
    }
}
