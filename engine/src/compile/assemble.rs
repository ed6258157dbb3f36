//! Turns the checked trees into matchers.

use super::Compiler;
use super::draft::{Branch, Tree};
use crate::plan::{
    Call, Gap, Matcher, Node, NodeId, Operator, Plan, Report, Source, StepId, Steps,
};

impl<'a> Compiler<'a> {
    pub(super) fn assemble(&mut self, root: Tree<'a>, calls: Vec<Call>) -> Plan {
        let mut matchers = Vec::new();
        self.matcher(root, None, &mut matchers);
        let steps = self.steps.drain(..).map(|mut draft| {
            draft.step.name = draft.names.first().copied().unwrap_or("group").into();
            draft.step
        });
        let (tables, options) = (std::mem::take(&mut self.tables), self.options.clone());
        Plan { steps: steps.collect(), tables, matchers, options, calls }
    }

    /// Adds a matcher after those that feed it, and gives the steps whose rows are its view.
    fn matcher(&mut self, tree: Tree<'a>, feeds: Option<StepId>, all: &mut Vec<Matcher>) -> Steps {
        let inputs = tree.inputs();
        let mut view = Steps::NONE;
        let mut derived = Steps::NONE;
        for step in inputs.iter() {
            let inner =
                self.steps[step].inner.take().map(|inner| self.matcher(inner, Some(step), all));
            match &mut self.steps[step].step.source {
                Source::Rows { .. } => view |= Steps::of(step),
                Source::Derived { matcher, rekeyed } => {
                    *matcher = all.len() - 1;
                    derived |= Steps::of(step);
                    view |= inner.filter(|_| !*rekeyed).unwrap_or_default();
                }
                Source::Due { .. } | Source::Ticks(_) => {}
            }
        }
        let outer = |inner: Steps| {
            inputs.iter().filter(|step| self.steps[*step].covers.meets(inner)).collect()
        };
        let mut matcher = Matcher {
            nodes: Vec::new(),
            cells: 0,
            report: if feeds.is_some() { Report::Once } else { self.options.report },
            gates: tree.gates.clone(),
            inputs,
            view: Steps::NONE,
            continues: Steps::NONE,
            read: outer(self.read),
            folded: outer(self.folded & self.read),
            derived: derived - tree.bounds(),
            bounds: tree.bounds(),
            has_waits: false,
            keyed: inputs.iter().filter(|step| !self.steps[*step].step.key.is_empty()).collect(),
            feeds,
        };
        add(&mut matcher, tree, view);
        all.push(matcher);
        view
    }
}

fn add(matcher: &mut Matcher, tree: Tree<'_>, view: Steps) -> NodeId {
    let (optional, steps, absent) = (tree.is_optional(), tree.steps(), tree.absent());
    let mut child = |tree: Tree<'_>| add(matcher, tree, view);
    let mut operator = match tree.branch {
        Branch::Step(step) => Operator::Step(step),
        Branch::Or(parts) => Operator::Or(parts.into_iter().map(child).collect()),
        Branch::And(parts) => Operator::And(parts.into_iter().map(child).collect()),
        Branch::Then(left, gap, right) => Operator::Then(child(*left), gap, child(*right)),
        Branch::Times(count, body) => Operator::Repeat {
            body: child(*body),
            least: count,
            most: Some(count),
            gap: Gap::Anything,
        },
        Branch::Run { body, many, .. } => Operator::Repeat {
            body: child(*body),
            least: 1,
            most: (!many).then_some(1),
            gap: Gap::Nothing,
        },
        Branch::Wait { body, duration, unless } => {
            Operator::Wait { body: child(*body), duration, unless }
        }
    };
    let nodes = &matcher.nodes;
    let (first, later, gap) = match &mut operator {
        Operator::Step(_) => (steps, Steps::NONE, Gap::Anything),
        Operator::Or(parts) => (first_of(nodes, parts), Steps::NONE, Gap::Anything),
        Operator::And(parts) => (first_of(nodes, parts), steps, Gap::Anything),
        Operator::Then(left, gap, right) => {
            let first = if nodes[*left].optional { vec![*left, *right] } else { vec![*left] };
            (first_of(nodes, &first), nodes[*right].steps, *gap)
        }
        Operator::Repeat { body, most: Some(1), .. } => {
            (nodes[*body].first, Steps::NONE, Gap::Anything)
        }
        Operator::Repeat { body, gap, .. } => {
            // Where a condition reads the matches that `TIMES` counts, none may be passed over.
            if *gap == Gap::Anything && steps.meets(matcher.read) {
                *gap = Gap::Without(nodes[*body].first);
            }
            (nodes[*body].first, steps, *gap)
        }
        Operator::Wait { body, .. } => (nodes[*body].first, Steps::NONE, Gap::Anything),
    };
    matcher.continues |= later | absent;
    matcher.has_waits |= matches!(operator, Operator::Wait { .. });
    if gap == Gap::Nothing {
        matcher.view = view;
    }
    let cell = matcher.cells;
    matcher.cells += usize::from(!matches!(operator, Operator::Step(_)));
    let Tree { within, conditions, .. } = tree;
    matcher.nodes.push(Node { operator, cell, within, conditions, optional, first, steps });
    matcher.nodes.len() - 1
}

fn first_of(nodes: &[Node], parts: &[NodeId]) -> Steps {
    parts.iter().fold(Steps::NONE, |all, part| all | nodes[*part].first)
}
