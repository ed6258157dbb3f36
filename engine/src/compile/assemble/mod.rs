//! Turns the checked trees into matchers.

mod uncertain;

use super::Compiler;
use super::draft::{Branch, Draft, Tree};
use crate::plan::{
    Call, Condition, Gap, Matcher, Node, NodeId, Operator, Plan, Report, Source, StepId, Steps,
};

impl<'a> Compiler<'a> {
    pub(super) fn assemble(&mut self, mut root: Tree<'a>, calls: Vec<Call>) -> Plan {
        let mut matchers = Vec::new();
        let errors = self.clock_errors();
        if errors.is_some() && !self.options.skips_maybe {
            self.allow_either_order(&mut root);
        }
        self.matcher(root, None, Steps::NONE, &mut matchers);
        self.spans = self.steps.iter().map(|draft| draft.span).collect();
        let steps = self.steps.drain(..).map(|mut draft| {
            if draft.step.name.is_empty() {
                draft.step.name = draft.names.first().copied().unwrap_or("group").into();
            }
            draft.step
        });
        let (tables, options) = (std::mem::take(&mut self.tables), self.options.clone());
        let intervals = std::mem::take(&mut self.intervals);
        let mut plan = Plan {
            steps: steps.collect(),
            tables,
            matchers,
            intervals,
            options,
            calls,
            uncertainty: None,
        };
        errors.into_iter().for_each(|errors| errors.allow_for(&mut plan));
        plan
    }

    /// Adds a matcher after those that feed it, and gives the steps whose rows are its view.
    /// `outside` is what the conditions of the patterns around it read.
    fn matcher(
        &mut self,
        tree: Tree<'a>,
        feeds: Option<StepId>,
        outside: Steps,
        all: &mut Vec<Matcher>,
    ) -> Steps {
        let inputs = tree.inputs();
        let draft_reads =
            |draft: &Draft<'_>| reads(&draft.step.conditions) | reads(&draft.step.checks);
        let around = inputs.iter().map(|step| draft_reads(&self.steps[step])).collect::<Steps>()
            | pattern_reads(&tree)
            | outside;
        let derived: Steps =
            inputs.iter().filter(|step| self.steps[*step].is_composite()).collect();
        let view = inputs.iter().map(|step| self.input(step, around, all)).collect();
        let builder = Builder { steps: &self.steps, inputs, view };
        let read = builder.outer(builder.reads(&tree));
        let mut matcher = Matcher {
            nodes: Vec::new(),
            cells: 0,
            with_cells: Vec::new(),
            report: if feeds.is_some() { Report::Once } else { self.options.report },
            gates: tree.gates.clone(),
            inputs,
            view: Steps::NONE,
            continues: Steps::NONE,
            absent: Steps::NONE,
            read,
            // A step that the last derived event lacks is looked for in earlier ones.
            folded: read & (builder.outer(self.folded) | derived),
            derived: derived - tree.bounds(),
            bounds: tree.bounds(),
            has_waits: false,
            feeds,
        };
        builder.add(&mut matcher, tree, outside);
        all.push(matcher);
        view
    }

    /// Adds what detects a step's events, and gives the steps whose rows it brings to the view.
    fn input(&mut self, step: StepId, around: Steps, all: &mut Vec<Matcher>) -> Steps {
        if let Some(operands) = self.steps[step].operands.take() {
            let event = operands.into_event(step);
            let view = event.inputs().iter().map(|input| self.input(input, around, all)).collect();
            for (at, track) in event.tracks.iter().enumerate() {
                for input in track.inputs().iter() {
                    self.steps[input].step.track = Some((self.intervals.len(), at));
                }
            }
            self.intervals.push(event);
            return view;
        }
        let inner = self.steps[step].inner.take();
        let inner = inner.map(|inner| self.matcher(inner, Some(step), around, all));
        match &mut self.steps[step].step.source {
            Source::Rows { .. } => Steps::of(step),
            Source::Derived { matcher, rekeyed } => {
                *matcher = all.len() - 1;
                inner.filter(|_| !*rekeyed).unwrap_or_default()
            }
            Source::Due { .. } | Source::Ticks(_) | Source::Intervals => Steps::NONE,
        }
    }
}

/// Makes the nodes of one matcher.
struct Builder<'b, 'a> {
    steps: &'b [Draft<'a>],
    inputs: Steps,
    view: Steps,
}

impl Builder<'_, '_> {
    /// The matcher's own steps that are, or hold, these.
    fn outer(&self, inner: Steps) -> Steps {
        self.inputs.iter().filter(|step| self.steps[*step].covers.meets(inner)).collect()
    }

    /// The other steps that the conditions of these steps read.
    fn step_reads(&self, steps: Steps) -> Steps {
        steps
            .iter()
            .map(|step| reads(&self.steps[step].step.checks) - self.steps[step].covers)
            .collect()
    }

    fn reads(&self, tree: &Tree<'_>) -> Steps {
        self.step_reads(tree.inputs()) | pattern_reads(tree)
    }

    fn add(&self, matcher: &mut Matcher, tree: Tree<'_>, outside: Steps) -> NodeId {
        let (optional, steps, absent) = (tree.is_optional(), tree.steps(), tree.absent());
        let outside = outside | reads(&tree.conditions) | self.step_reads(absent);
        let parts: Vec<_> = tree.children().into_iter().map(|part| self.reads(part)).collect();
        let (mut read_inside, mut read_outside) = (Steps::NONE, Steps::NONE);
        // Of the parts of an operator, only a later one can read another.
        let mut rest = &parts[..];
        let mut child = |tree: Tree<'_>| {
            rest = &rest[1..];
            self.add(matcher, tree, rest.iter().copied().chain([outside]).collect())
        };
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
                (read_inside, read_outside) =
                    (steps & self.outer(parts[0]), steps & self.outer(outside));
                // Where a condition reads the matches that `TIMES` counts, none may be passed over.
                if *gap == Gap::Anything && !read_outside.is_empty() {
                    *gap = Gap::Without(nodes[*body].first);
                }
                (nodes[*body].first, steps, *gap)
            }
            Operator::Wait { body, .. } => (nodes[*body].first, Steps::NONE, Gap::Anything),
        };
        matcher.continues |= later | absent;
        matcher.has_waits |= matches!(operator, Operator::Wait { .. });
        if gap == Gap::Nothing {
            matcher.view = self.view;
        }
        let cell = matcher.cells;
        if !matches!(operator, Operator::Step(_)) {
            matcher.cells += 1;
            matcher.with_cells.push(matcher.nodes.len());
        }
        let Tree { within, conditions, is_ordered, .. } = tree;
        matcher.nodes.push(Node {
            operator,
            cell,
            within,
            window: None,
            patience: is_ordered.then_some(0),
            conditions,
            optional,
            first,
            steps,
            read_inside,
            read_outside,
        });
        matcher.absent |= matcher.nodes[matcher.root()].absent();
        matcher.root()
    }
}

pub(super) fn reads(conditions: &[Condition]) -> Steps {
    conditions.iter().map(|condition| condition.expr.reads()).collect()
}

/// What the conditions of a pattern and of the patterns in it read.
fn pattern_reads(tree: &Tree<'_>) -> Steps {
    tree.children().into_iter().map(pattern_reads).chain([reads(&tree.conditions)]).collect()
}

fn first_of(nodes: &[Node], parts: &[NodeId]) -> Steps {
    parts.iter().fold(Steps::NONE, |all, part| all | nodes[*part].first)
}
