//! A pattern as a tree of operators over steps.

use super::{Condition, Plan, Report, Source, StepId, Steps};

pub(crate) type NodeId = usize;

/// The rule's pattern, or that of a derived event.
#[derive(Debug)]
pub(crate) struct Matcher {
    /// Children come before their parents, so the last is the root.
    pub nodes: Vec<Node>,
    /// How many nodes are not steps. A partial match has a cell for each.
    pub cells: usize,
    /// Those nodes, in the order of their cells.
    pub with_cells: Vec<NodeId>,
    pub report: Report,
    /// The valid intervals; with none, the pattern is always valid.
    pub gates: Vec<Gate>,
    /// Every step whose events come here: those of the pattern, of its `NOT`s and of its gates.
    pub inputs: Steps,
    /// The steps whose rows break adjacency. Empty if nothing has to be adjacent.
    pub view: Steps,
    /// The steps that can change a partial match that has begun.
    pub continues: Steps,
    /// The steps that must not occur in some gap or wait.
    pub absent: Steps,
    /// The steps that a later condition reads.
    pub read: Steps,
    /// Those of them that it reads every event of.
    pub folded: Steps,
    /// The derived events, which may have begun before they arrive.
    pub derived: Steps,
    /// The steps that open or close a gate.
    pub bounds: Steps,
    pub has_waits: bool,
    /// The step that a derived event enters; none for the rule's own pattern.
    pub feeds: Option<StepId>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate {
    pub opens: Option<StepId>,
    pub closes: Option<StepId>,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub operator: Operator,
    /// Its place among a partial match's cells, unless it is a step.
    pub cell: usize,
    /// With uncertain times this is longer than what the rule says, which is then `window`.
    pub within: Option<i64>,
    pub window: Option<i64>,
    /// Of an `AND` that stands for `FOLLOWED-BY`: how long its second part waits for its first.
    pub patience: Option<i64>,
    /// Judged when the node is complete.
    pub conditions: Vec<Condition>,
    /// Whether it can match no events.
    pub optional: bool,
    /// The steps that can begin it.
    pub first: Steps,
    /// The steps that it can take events for.
    pub steps: Steps,
    /// Of a repeat: its steps that conditions inside it read. Those see only the current round.
    pub read_inside: Steps,
    /// Of a repeat: its steps that conditions outside it read.
    pub read_outside: Steps,
}

#[derive(Debug)]
pub(crate) enum Operator {
    Step(StepId),
    Or(Vec<NodeId>),
    And(Vec<NodeId>),
    Then(NodeId, Gap, NodeId),
    /// `TIMES`, `+`, `*` and `?`. Matching no events is the node's `optional`.
    Repeat {
        body: NodeId,
        least: u32,
        most: Option<u32>,
        gap: Gap,
    },
    /// `AFTER`, and `NOT … FOR` with the step that must not occur.
    Wait {
        body: NodeId,
        duration: i64,
        unless: Option<StepId>,
    },
}

/// What may lie between one part of a match and the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gap {
    Anything,
    /// No event of the view.
    Nothing,
    /// No event of these steps.
    Without(Steps),
}

impl Node {
    /// The steps that must not occur in its gap or wait.
    pub fn absent(&self) -> Steps {
        match self.operator {
            Operator::Then(_, Gap::Without(steps), _)
            | Operator::Repeat { gap: Gap::Without(steps), .. } => steps,
            Operator::Wait { unless: Some(step), .. } => Steps::of(step),
            _ => Steps::NONE,
        }
    }

    /// The part that comes after this operator's gap, if it has one.
    pub fn after_gap(&self) -> Option<NodeId> {
        match self.operator {
            Operator::Then(_, _, next) | Operator::Repeat { body: next, .. } => Some(next),
            _ => None,
        }
    }
}

impl Matcher {
    /// The nodes that have cells, in the order of those.
    #[inline]
    pub fn operators(&self) -> impl Iterator<Item = &Node> {
        self.with_cells.iter().map(|id| &self.nodes[*id])
    }

    #[inline]
    pub fn root(&self) -> NodeId {
        self.nodes.len() - 1
    }

    pub fn shape(&self, plan: &Plan) -> String {
        let nodes = self.nodes.iter().map(|node| match &node.operator {
            Operator::Step(step) => format!("step {step}"),
            Operator::Or(parts) => format!("or {}", parts.len()),
            Operator::And(_) if node.patience.is_some() => "loosely then".into(),
            Operator::And(parts) => format!("and {}", parts.len()),
            Operator::Then(_, Gap::Anything, _) => "then".into(),
            Operator::Then(_, Gap::Nothing, _) => "next".into(),
            Operator::Then(_, Gap::Without(_), _) => "without".into(),
            Operator::Repeat { least, most, .. } => {
                format!("repeat {}-{}", if node.optional { 0 } else { *least }, most.unwrap_or(0))
            }
            Operator::Wait { unless: None, .. } => "after".into(),
            Operator::Wait { .. } => "absent".into(),
        });
        // Whether a gate is open was worked out from its schedule, so that is part of the shape.
        let bound = |step: Option<StepId>| match step.map(|step| (step, &plan.steps[step].source)) {
            Some((_, Source::Ticks(schedule))) => schedule.shape(),
            Some((step, _)) => step.to_string(),
            None => "none".into(),
        };
        let gates =
            self.gates.iter().map(|g| format!("valid {} {}", bound(g.opens), bound(g.closes)));
        // `once` is `each` with a filter on top, so they can share partial matches.
        let report = match self.report {
            Report::All => "all",
            Report::Each | Report::Once => "each",
            Report::Latest => "latest",
        };
        nodes.chain(gates).chain([report.into()]).collect::<Vec<_>>().join(", ")
    }
}
