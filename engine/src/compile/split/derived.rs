//! A derived event that a site can detect for its parent, with no firing changed.
//!
//! Its match then reaches the rule only when it is complete, so the rule knows when it began but
//! not where among the other events. Nothing may hang on more than that time.

use crate::compile::{Catalog, Compiler, compile};
use crate::plan::{Gap, Matcher, Operator, Order, Plan, Source, StepId, Steps};
use crate::syntax::ast::PatternKind;
use crate::syntax::{self, join, quote_text};
use crate::time::Duration;

impl Plan {
    /// The derived event that holds all of `at_site`, the steps at one site, and no others, with its matcher.
    fn derived_at_site(&self, at_site: Steps) -> Option<(StepId, &Matcher)> {
        let inner = self.matchers.iter().find(|matcher| matcher.inputs == at_site)?;
        let (step, outer) = (inner.feeds?, self.matchers.last()?);
        let is_alone = outer.inputs.has(step) && !outer.view.meets(at_site);
        let is_plain = self.options.order == Order::Arrival && self.is_of_plain_rows(inner);
        (is_alone && is_plain && !start_counts(outer, step)).then_some((step, inner))
    }

    /// Whether a match is nothing but its rows, which are from one source and all have a key or none.
    fn is_of_plain_rows(&self, matcher: &Matcher) -> bool {
        let traits = matcher.inputs.iter().map(|id| match &self.steps[id].source {
            Source::Rows { table, .. }
                if self.steps[id].notes.is_empty() && self.tables[*table].writer.is_empty() =>
            {
                Some((&self.tables[*table].table.source, self.steps[id].key.is_empty()))
            }
            _ => None,
        });
        let traits = Vec::from_iter(traits);
        !matcher.has_waits && traits.iter().all(|found| found.is_some() && *found == traits[0])
    }
}

/// Whether it matters exactly where a step's event began: after a gap that can close, or in a
/// repeat, where rows of one statement have one time.
fn start_counts(matcher: &Matcher, step: StepId) -> bool {
    matcher.nodes.iter().any(|node| match node.operator {
        Operator::Repeat { .. } => node.steps.has(step),
        Operator::Then(_, gap, next) => gap != Gap::Anything && matcher.nodes[next].steps.has(step),
        _ => false,
    })
}

/// For each repeat, whether it may pass no match over. An outer condition that reads it makes it so.
fn strict_repeats(matcher: &Matcher) -> Vec<bool> {
    let repeats = matcher.nodes.iter().filter_map(|node| match node.operator {
        Operator::Repeat { gap, .. } => Some(gap != Gap::Anything),
        _ => None,
    });
    repeats.collect()
}

/// An exact rule whose firings are the matches of such an event. `at_site` are the steps at the site.
pub(super) fn rule_of(
    exact: &str,
    catalog: &Catalog,
    compiler: &Compiler<'_>,
    plan: &Plan,
    at_site: Steps,
) -> Option<String> {
    let (step, inner) = plan.derived_at_site(at_site)?;
    let span = *compiler.spans.get(step)?;
    let defines = syntax::parse_rule(exact).ok()?.defines;
    let defines = join(defines.iter().map(|define| format!("{define};")), " ");
    let text = format!("{defines} ON {}", exact.get(span.start..span.end)?);
    let mut rule = syntax::parse_rule(&text).ok()?;
    if let PatternKind::Step(step) = &mut rule.event.pattern.kind {
        // The parent counts the occurrences.
        step.occurrences.clear();
    }
    let options = format!(
        "USING (report = once, order = arrival, zone = {}, max_wait = '{}', max_partial = {})",
        quote_text(plan.options.zone.name()),
        Duration(plan.options.max_wait),
        plan.options.max_partial
    );
    // A key may come from the pattern around it, so each is tried until the steps are as they were.
    let keys = at_site.iter().map(|id| join(plan.steps[id].key.iter().map(|(text, _)| text), ", "));
    let clauses = [String::new()].into_iter().chain(keys.map(|key| format!("PER ({key})")));
    let shapes = |plan: &Plan, steps: Steps| {
        Vec::from_iter(steps.iter().map(|id| plan.steps[id].shape(plan)))
    };
    let mut tries =
        clauses.filter_map(|per| compile(&format!("{rule} {per} {options}"), catalog).ok());
    let found = tries.find(|found| {
        let alone = &found.plan;
        shapes(alone, (0..alone.steps.len()).collect()) == shapes(plan, at_site)
            && alone.uncertainty.is_none()
            && alone.matchers.iter().map(strict_repeats).eq([strict_repeats(inner)])
    });
    found.map(|found| found.exact)
}
