//! Compiles a rule for a backtest: a plan whose clock the caller moves, and for each table the SQL
//! that says when a row occurred.

use std::sync::Arc;

use super::scope::{Resolved, Scope};
use super::{Catalog, Compiled, Compiler, NotCompiled, compile, expand, refused};
use crate::change::Op;
use crate::diagnostic::{Fallible, Fault, Span, locate_all};
use crate::limits;
use crate::plan::{Late, Missed, Order, Plan, Source, StepId, Steps};
use crate::syntax::expr::{Expr, ExprKind, Fragment, Level};
use crate::syntax::{self, quote_name};
use crate::{Time, time};

/// What [`Replayable::times`] calls the table.
pub const ROW: &str = "\"$row\"";

/// A rule that can run over the rows that its tables hold.
pub struct Replayable {
    /// The rule. Its plan is only for a [`Replay`](crate::detect::Replay).
    pub compiled: Compiled,
    /// For each of the plan's tables, the different times that steps give a row, as SQL. Empty for
    /// the table of a rule that judges each row alone and gives it no time, as an alert may too.
    pub times: Vec<Vec<String>>,
    /// The time zone that those are evaluated in.
    pub zone: &'static str,
}

impl Replayable {
    /// Whether it is an alert whose rows have no times, so that only their present can be judged.
    pub fn has_no_past(&self) -> bool {
        self.compiled.plan.is_alert() && self.times.iter().any(Vec::is_empty)
    }

    /// Has all rows of such an alert occur at `now`, and gives a time by which it has fired for them.
    pub fn start_at(&mut self, now: Time) -> Time {
        let moment = format!("'{}'::pg_catalog.timestamptz", time::rfc3339(now));
        self.times = vec![vec![moment]];
        now + self.compiled.plan.alert().map_or(0, |alert| alert.lasts) + time::SECOND
    }
}

/// Compiles a rule, and refuses one that a table's rows, taken as inserts, cannot stand in for.
pub fn replayable(source: &str, catalog: &Catalog) -> Result<Replayable, NotCompiled> {
    let mut compiled = compile(source, catalog)?.admitted()?;
    let rule = syntax::parse_rule(source).map_err(|faults| refused(faults, source))?;
    let expanded = expand::expand(rule, catalog).map_err(|fault| refused(vec![fault], source))?;
    let mut compiler = Compiler::new(catalog, &expanded.rule);
    compiler.options.zone = compiled.plan.options.zone;
    let found = compiler.replay_plan();
    let found = compiler.record(found);
    let Compiler { faults, warnings, needs, .. } = compiler;
    if !needs.is_empty() {
        return Err(NotCompiled::Needs(needs));
    }
    let Some((plan, times)) = found.filter(|_| faults.is_empty()) else {
        return Err(refused(faults, source));
    };
    let zone = plan.options.zone.name();
    compiled.plan = Arc::new(plan);
    compiled.warnings.extend(locate_all(warnings, source));
    Ok(Replayable { compiled, times, zone })
}

impl Compiler<'_> {
    fn replay_plan(&mut self) -> Fallible<(Plan, Vec<Vec<String>>)> {
        self.read_options();
        let mut root = self.lower()?;
        let (options, all_time) = (&mut self.options, time::RANGE.end - time::RANGE.start);
        (options.order, options.late) = (Order::Occurrence, Late::SetAside);
        // So that no row moves the clock, or is too far ahead of it.
        (options.lateness, options.max_ahead) = (all_time, all_time);
        options.missed = Missed::All;
        options.max_partial = options.max_partial.min(limits::PARTIAL_MATCHES);
        let calls = self.bind(&mut root);
        if !self.faults.is_empty() || !self.needs.is_empty() {
            return Err(super::follow_on());
        }
        // Compiling it the first time has reported those so far.
        self.warnings.clear();
        let mut times = vec![Vec::new(); self.tables.len()];
        let mut untimed = Vec::new();
        for step in 0..self.steps.len() {
            let found = self.replayed(step);
            match self.record(found).flatten() {
                Some((table, Some(time))) if !times[table].contains(&time) => {
                    times[table].push(time);
                }
                Some((_, None)) => untimed.push((self.name_of(step), self.steps[step].span)),
                _ => {}
            }
        }
        let plan = self.assemble(root, calls);
        untimed.into_iter().for_each(|(name, span)| self.lacks_time(&plan, &name, span));
        Ok((plan, times))
    }

    /// The table that a step reads, if any, and its time for a row, if it has one.
    fn replayed(&mut self, step: StepId) -> Fallible<Option<(usize, Option<String>)>> {
        let (name, draft) = (self.name_of(step), &self.steps[step]);
        let span = draft.span;
        let refuse = |why: &str, hint: &str| {
            let message = format!("a backtest cannot replay {name}: {why}");
            Err(Fault::new("not_replayable", span, message).hint(hint))
        };
        let mut warn = |message: String, hint: &str| {
            self.warnings.push(Fault::new("replayed_in_part", span, message).hint(hint));
        };
        let has_subquery = |id: &str| id.to_ascii_lowercase().contains("select");
        if draft.step.notes.iter().any(|note| has_subquery(&note.id)) {
            let message = format!("a subquery of {name} sees the tables as they are today");
            warn(message, "to leave later rows out, bound it by now(), the event's time");
        }
        let (table, time) = match &draft.step.source {
            Source::Rows { table, .. } | Source::Due { table, .. }
                if self.tables[*table].table.query.is_some() =>
            {
                let why =
                    "a query gives only its present result, and nothing keeps its earlier ones";
                return refuse(
                    why,
                    "try the rule in a scenario, or backtest one on a table with a time in each row",
                );
            }
            Source::Rows { ops, .. } if !ops.contains(&Op::Insert) => {
                let why = "a table keeps no record of its updates and deletes";
                return refuse(why, "backtest a rule on a history table, with INSERT ON");
            }
            Source::Rows { statement: true, .. } => {
                let why = "a table keeps no record of which statement wrote a row";
                return refuse(why, "leave FOR EACH STATEMENT out");
            }
            Source::Rows { table, .. } if !self.tables[*table].writer.is_empty() => {
                let why = "a table keeps no record of who wrote a row";
                return refuse(why, "leave session_user, current_user and current_setting out");
            }
            Source::Rows { table, ops, .. } => {
                let is_only_present = self.rule.alert.is_some() && draft.occurs_at.is_none();
                if ops.len() > 1 && !is_only_present {
                    let message = format!("{name} sees each of today's rows once, as an insert");
                    warn(message, "a table keeps no record of its updates and deletes");
                }
                (*table, draft.occurs_at)
            }
            Source::Due { table, .. } => {
                let message = format!("{name} falls due with each row as it is today");
                warn(message, "a row may have been different at its moment");
                (*table, draft.due)
            }
            Source::Ticks(_) | Source::Derived { .. } | Source::Intervals => return Ok(None),
        };
        let Some(time) = time else { return Ok(Some((table, None))) };
        let scope = self.scope_of(step, Steps::NONE);
        let mut time = self.of_one_row(time, scope, "OCCURS AT")?;
        self.read_from_table(&mut time, scope)?;
        let upper = if self.steps[step].is_range { "pg_catalog.upper" } else { "" };
        Ok(Some((table, Some(format!("{upper}({time})::pg_catalog.timestamptz")))))
    }

    /// Rows need no time only where neither their order nor a clock can matter.
    fn lacks_time(&mut self, plan: &Plan, name: &str, span: Span) {
        let of_steps =
            plan.steps.iter().flat_map(|step| step.conditions.iter().chain(&step.checks));
        let of_nodes = plan.matchers.iter().flat_map(|m| &m.nodes).flat_map(|n| &n.conditions);
        let reads_clock = of_steps.chain(of_nodes).any(|condition| condition.is_timed);
        let hint = "add OCCURS AT with a column that says when the row happened";
        if plan.is_stateless() && plan.options.throttle.is_none() && !reads_clock {
            let message = format!("{name} has no OCCURS AT, so its firings have no timeline");
            self.warnings.push(Fault::new("no_time", span, message).hint(hint));
        } else if plan.alerts_row_by_row() {
            let message = format!(
                "{name} has no OCCURS AT, so this shows what would fire if the rule were put now"
            );
            self.warnings.push(Fault::new("no_time", span, message).hint(hint));
        } else {
            let message = format!(
                "a backtest cannot replay {name}: it has no OCCURS AT, and a table keeps no \
                 record of when a row was written"
            );
            self.faults.push(Fault::new("not_replayable", span, message).hint(hint));
        }
    }

    /// Has an expression read its step's columns from the table itself.
    fn read_from_table(&self, expr: &mut Expr, scope: Scope) -> Fallible<()> {
        let column = |found: Resolved<'_>| {
            Fragment::Text(format!("{ROW}.{}", quote_name(&found.column().name)))
        };
        match &mut expr.kind {
            ExprKind::Column(names) => {
                expr.kind = ExprKind::Sql(Level::Atom, vec![column(self.resolve(names, scope)?)]);
            }
            ExprKind::Function(function) if function.plain_name() == Some("now") => {
                let message = "a backtest cannot replay a time that is now(): a table keeps no \
                               record of when a row was written";
                return Err(Fault::new("not_replayable", expr.span, message)
                    .hint("use a column that says when the row happened"));
            }
            ExprKind::Sql(_, fragments) => {
                for (index, found) in self.references(fragments, scope)? {
                    fragments[index] = column(found);
                }
            }
            _ => {}
        }
        expr.children_mut().into_iter().try_for_each(|child| self.read_from_table(child, scope))
    }
}
