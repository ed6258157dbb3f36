//! Compiles what a rule says about its steps: times, conditions and the arguments of actions.

mod holds;
mod interval;
mod keys;

use super::draft::{Branch, Role, RowOf, Tree, Vocabulary, WrittenCondition};
use super::scope::Scope;
use super::typing::{Context, Operand, Reads, Stop};
use super::{Compiler, follow_on};
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{self, Argument, Call, Condition, Order, Side, Source, StepId, Steps};
use crate::row::Type;
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::quote_name;
use crate::zone::Zone;

/// What a step's own condition needs, cheapest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cost {
    Plain,
    /// As plain, but it has a document to read or a calendar to work out.
    Parsed,
    Source,
    Window,
}

fn is_parsed(expr: &plan::Expr) -> bool {
    expr.has(&|part| matches!(part, plan::Expr::Json(..) | plan::Expr::Truncate(..)))
}

impl<'a> Compiler<'a> {
    pub(super) fn bind(&mut self, root: &mut Tree<'a>) -> Vec<Call> {
        self.bind_matcher(root);
        let visible = self.readable(root);
        let has_row = |step: &StepId| {
            let draft = &self.steps[*step];
            !matches!((draft.row, draft.role), (RowOf::Nothing, _) | (_, Role::Closes))
        };
        let subject = visible.iter().filter(has_row).collect::<Steps>().only();
        // Arguments are read from the match that won, so they have no say in which one does.
        let folded = self.folded;
        let calls = self.calls(Scope { step: None, subject, visible });
        self.folded = folded;
        calls
    }

    fn bind_matcher(&mut self, tree: &mut Tree<'a>) {
        tree.bounds().iter().for_each(|step| self.bind_step(step, Steps::NONE));
        self.bind_tree(tree, Steps::NONE);
        let paired = self.pair_keys(tree);
        self.record(paired);
    }

    fn bind_tree(&mut self, tree: &mut Tree<'a>, earlier: Steps) {
        let absent = tree.absent();
        let mut before = earlier;
        match &mut tree.branch {
            Branch::Step(step) => self.bind_step(*step, earlier),
            Branch::Or(parts) | Branch::And(parts) => {
                parts.iter_mut().for_each(|part| self.bind_tree(part, earlier));
            }
            Branch::Then(left, _, right) => {
                self.bind_tree(left, earlier);
                before |= self.readable(left);
                self.bind_tree(right, before);
            }
            Branch::Times(_, body) | Branch::Run { body, .. } | Branch::Wait { body, .. } => {
                self.bind_tree(body, earlier);
                before |= self.readable(body);
            }
        }
        absent.iter().for_each(|step| self.bind_step(step, before));
        let scope = Scope { step: None, subject: None, visible: earlier | self.readable(tree) };
        for written in std::mem::take(&mut tree.written) {
            for (condition, reads, _) in self.conditions(&written, scope) {
                // Judged at the step that completes what it reads, it drops dead ends sooner.
                let last = self.last_read(tree, reads.steps).filter(|_| !reads.now);
                match last {
                    Some(step) => self.steps[step].step.checks.push(condition),
                    None => tree.conditions.push(condition),
                }
            }
        }
    }

    /// The step that every match of `tree` takes exactly once, after or as the last of `read`.
    fn last_read(&self, tree: &Tree<'a>, read: Steps) -> Option<StepId> {
        match &tree.branch {
            Branch::Step(step) => self.steps[*step].covers.meets(read).then_some(*step),
            Branch::Then(_, _, right) if self.readable(right).meets(read) => {
                self.last_read(right, read)
            }
            Branch::Then(body, ..) | Branch::Wait { body, .. } => self.last_read(body, read),
            _ => None,
        }
    }

    fn bind_step(&mut self, step: StepId, earlier: Steps) {
        if let Some(mut inner) = self.steps[step].inner.take() {
            // While it is away, the step must not pass for one with a row and a name.
            self.steps[step].inner = Some(Tree::new(Branch::Step(step), inner.span));
            self.bind_matcher(&mut inner);
            let keyed = self.bind_derived_key(step, &inner);
            self.record(keyed);
            self.steps[step].inner = Some(inner);
        } else if let Some(mut operands) = self.steps[step].operands.take() {
            self.steps[step].inner = Some(Tree::new(Branch::Step(step), self.steps[step].span));
            self.bind_operands(step, &mut operands);
            (self.steps[step].inner, self.steps[step].operands) = (None, Some(operands));
        } else {
            for result in [self.bind_time(step), self.bind_key(step), self.bind_updated(step)] {
                self.record(result);
            }
            self.steps[step].step.needed_notes = self.steps[step].step.notes.len();
        }
        let covers = self.steps[step].covers;
        let mut by_cost: Vec<_> =
            self.steps[step].step.conditions.drain(..).map(|c| (Cost::Plain, c)).collect();
        for written in std::mem::take(&mut self.steps[step].conditions) {
            for (condition, reads, cost) in self.conditions(&written, self.scope_of(step, earlier))
            {
                let outer = reads.steps - covers;
                if outer.is_empty() {
                    by_cost.push((cost, condition));
                } else if self.steps[step].step.occurrences.is_empty() {
                    self.steps[step].step.checks.push(condition);
                } else {
                    let message =
                        "a step with {…} is counted on its own, so it cannot read another";
                    let hint = "move this part of the condition to the pattern";
                    self.faults
                        .push(Fault::new("unreadable_step", written.expr.span, message).hint(hint));
                }
            }
        }
        by_cost.sort_by_key(|(cost, _)| *cost);
        let built = &mut self.steps[step].step;
        built.plain = by_cost.partition_point(|(cost, _)| *cost < Cost::Source);
        built.windowless = by_cost.partition_point(|(cost, _)| *cost < Cost::Window);
        built.conditions = by_cost.into_iter().map(|(_, condition)| condition).collect();
    }

    /// Relaxes an expression that has to follow from one row alone.
    pub(super) fn of_one_row(&mut self, expr: &Expr, scope: Scope, clause: &str) -> Fallible<Expr> {
        let exact = self.relaxed(expr, &Vocabulary::default(), scope)?;
        if self.reads(&exact, scope)?.history {
            let message = format!("{clause} cannot use PREV, OVER or an aggregate");
            return Err(
                Fault::new("bad_aggregate", expr.span, message).hint("use the row's own columns")
            );
        }
        Ok(exact)
    }

    fn moment(&mut self, expr: &Expr, step: StepId, clause: &str) -> Fallible<plan::Expr> {
        let scope = self.scope_of(step, Steps::NONE);
        let exact = self.of_one_row(expr, scope, clause)?;
        let hint = "give a date or a timestamp; for seconds since 1970, write to_timestamp(…)";
        self.typed_as(&exact, scope, &Type::Timestamptz, Type::is_time, hint)
    }

    fn bind_time(&mut self, step: StepId) -> Fallible<()> {
        if let Some(expr) = self.steps[step].occurs_at {
            let time = self.moment(expr, step, "OCCURS AT")?;
            self.steps[step].step.occurs_at =
                (self.options.order == Order::Occurrence).then_some(time);
        }
        let (Some(expr), RowOf::Table { table, .. }) = (self.steps[step].due, self.steps[step].row)
        else {
            return Ok(());
        };
        let before = self.zoned.len();
        let due = self.moment(expr, step, "DUE")?;
        let zone = self.options.zone.checksum().filter(|_| self.zoned.len() > before);
        let columns = table.primary_key.iter().map(|name| {
            Ok(self.column_of(step, Side::Latest, &Name::new(name, expr.span), expr.span)?.typed())
        });
        let columns = columns.collect::<Fallible<_>>()?;
        if let Source::Due { moment, primary_key, basis, .. } = &mut self.steps[step].step.source {
            (*moment, *primary_key) = (due, columns);
            basis.extend(zone.map(|checksum| format!(" in zone {checksum:08x}")));
        }
        Ok(())
    }

    fn bind_updated(&mut self, step: StepId) -> Fallible<()> {
        let names = self.steps[step].updated;
        if names.is_empty() {
            return Ok(());
        }
        let (RowOf::Table { table, .. } | RowOf::Statement(table)) = self.steps[step].row else {
            return Err(follow_on());
        };
        if let RowOf::Statement(_) = self.steps[step].row {
            self.keep_statement_rows(step);
        }
        let columns = names.iter().map(|name| {
            let index = table
                .layout
                .position(&name.text)
                .ok_or_else(|| super::scope::unknown_column(table, name))?;
            Ok((name.text.clone(), table.layout.columns[index].kind.clone()))
        });
        let expr = plan::Expr::Changed { step, columns: columns.collect::<Fallible<_>>()? };
        let text = names.iter().map(Name::to_string).collect::<Vec<_>>().join(", ");
        let condition = Condition {
            expr,
            text: format!("UPDATE OF {text}"),
            is_timed: false,
            operands: Vec::new(),
        };
        self.steps[step].step.conditions.push(condition);
        Ok(())
    }

    pub(super) fn keep_statement_rows(&mut self, step: StepId) {
        if let Source::Rows { table, .. } = self.steps[step].step.source {
            self.tables[table].statement_rows = true;
        }
    }

    pub(super) fn condition(&mut self, expr: &Expr, scope: Scope) -> Fallible<plan::Expr> {
        let hint = "a condition is true or false; compare the value with something";
        self.typed_as(expr, scope, &Type::Bool, |kind| *kind == Type::Bool, hint)
    }

    /// Each part of a condition that compiles. The faults of the others are recorded.
    fn conditions(
        &mut self,
        written: &WrittenCondition<'a>,
        scope: Scope,
    ) -> Vec<(Condition, Reads, Cost)> {
        let mut all = Vec::new();
        let is_alone = super::relax::count_terms(written.expr) == 1;
        let vocabulary = Vocabulary { is_alone, ..written.vocabulary.clone() };
        for conjunct in written.expr.conjuncts() {
            let exact = self.relaxed(conjunct, &vocabulary, scope);
            let Some(exact) = self.record(exact) else { continue };
            for part in exact.conjuncts() {
                let compiled = self.conjunct(part, scope);
                all.extend(self.record(compiled));
            }
        }
        all
    }

    fn conjunct(&mut self, part: &Expr, scope: Scope) -> Fallible<(Condition, Reads, Cost)> {
        let expr = self.condition(part, scope)?;
        let reads = self.reads(part, scope)?;
        let is_listed = self.listed(part, Context::whole(scope)).is_ok();
        let has_note = expr.has(&|part| matches!(part, plan::Expr::Note { .. }));
        let cost = match reads {
            Reads { history: true, .. } => Cost::Window,
            Reads { now: false, .. } if is_listed && !has_note => {
                if is_parsed(&expr) {
                    Cost::Parsed
                } else {
                    Cost::Plain
                }
            }
            _ => Cost::Source,
        };
        let mut operands = Vec::new();
        self.operands_of(part, scope, &mut operands);
        operands.extend(self.expectations_in(&expr));
        Ok((Condition { expr, text: part.to_string(), is_timed: reads.now, operands }, reads, cost))
    }

    /// The columns, and uses of history, that a condition's result rests on.
    fn operands_of(&mut self, expr: &Expr, scope: Scope, found: &mut Vec<(String, plan::Typed)>) {
        let is_value = match &expr.kind {
            ExprKind::Function(function) => super::typing::is_stateful(function),
            kind => matches!(kind, ExprKind::Column(_) | ExprKind::Writer { .. }),
        };
        if !is_value {
            return expr
                .children()
                .into_iter()
                .for_each(|child| self.operands_of(child, scope, found));
        }
        let text = expr.to_string();
        if found.iter().all(|(known, _)| *known != text) {
            found.extend(self.operand(expr, scope).ok().map(|operand| (text, operand.settle())));
        }
    }

    fn calls(&mut self, scope: Scope) -> Vec<Call> {
        let calls = self.rule.calls.iter().map(|call| {
            let name = &call.name;
            if let Some(known) =
                self.catalog.actions.as_ref().filter(|known| !known.contains(&name.text))
            {
                let fault =
                    Fault::new("unknown_action", name.span, format!("no action is called {name}"))
                        .hint(format!("create it first, with PUT /v1/actions/{}", name.text));
                self.faults.push(fault.suggest(
                    &name.text,
                    "actions",
                    known.iter().map(|known| quote_name(known)),
                ));
            }
            let args = call.args.iter().filter_map(|arg| {
                let compiled = self.argument(arg, scope);
                self.record(compiled)
            });
            let names = call.names.iter().map(|(place, name)| (*place, name.text.clone()));
            Call { action: name.text.clone(), args: args.collect(), names: names.collect() }
        });
        calls.collect()
    }

    fn argument(&mut self, arg: &Expr, scope: Scope) -> Fallible<(String, Argument)> {
        let mut exact = self.relaxed(arg, &Vocabulary::default(), scope)?;
        super::exact::settle_argument(&mut exact);
        self.reads(&exact, scope)?;
        let argument = match self.listed(&exact, Context::whole(scope)) {
            // Receivers have always had such a moment with the zone's offset, as the source gives it.
            Ok(Operand::Typed(plan::Typed { expr, kind: Type::Timestamptz }))
                if is_parsed(&expr) && self.options.zone != Zone::UTC =>
            {
                Argument::Query(self.deferred(&exact, scope)?)
            }
            Ok(operand) => {
                let mut value = operand.settle();
                if let ExprKind::Column(names) = &exact.kind {
                    value.kind = self.resolve(names, scope)?.column().json_kind().into_owned();
                }
                Argument::Value(value)
            }
            Err(Stop::Unlisted) => Argument::Query(self.deferred(&exact, scope)?),
            Err(Stop::Fault(fault)) => return Err(fault),
        };
        Ok((exact.to_string(), argument))
    }
}
