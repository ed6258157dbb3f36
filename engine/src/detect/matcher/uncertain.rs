//! Judges each move of a partial match by its events' bounds, where times are uncertain.

use super::extent::{Answer, Extent};
use super::thread::{Cell, Phase, Thread};
use super::walk::Walk;
use crate::detect::bounds::Bounds;
use crate::detect::event::Event;
use crate::detect::nearby::Among;
use crate::plan::{Gap, Node, NodeId, Operator, Steps};

impl Walk<'_, '_, '_> {
    /// Drops the forks from `first` on that bounds rule out, and marks those that they leave open.
    /// The node stood at `old`, and its events are those after position `after`.
    #[inline(never)]
    pub(super) fn judge_by_bounds(&mut self, id: NodeId, old: Cell, after: u64, first: usize) {
        let node = &self.run.matcher.nodes[id];
        let least = if self.run.plan.options.skips_maybe { Answer::Yes } else { Answer::Maybe };
        for mut fork in self.forks.split_off(first) {
            let thread = &fork.thread;
            let answer = (self.order(node, old, after, thread))
                .min(self.window(node, after, thread))
                .min(self.gap(node, old, thread));
            fork.thread.is_maybe |= answer == Answer::Maybe;
            self.forks.extend((answer >= least).then_some(fork));
        }
    }

    fn order(&self, node: &Node, old: Cell, after: u64, thread: &Thread) -> Answer {
        let nodes = &self.run.matcher.nodes;
        let part = |id: NodeId| Extent::of(events(thread, nodes[id].steps, after));
        match &node.operator {
            Operator::And(parts) if node.patience.is_some() => {
                part(parts[0]).is_before(&part(parts[1]))
            }
            Operator::Then(left, _, right) => part(*left).is_before(&part(*right)),
            Operator::Repeat { .. } if old.after > 0 => {
                let all = || events(thread, node.steps, after);
                let earlier = Extent::of(all().filter(|event| event.position <= old.after));
                earlier.is_before(&Extent::of(all().filter(|event| event.position > old.after)))
            }
            _ => Answer::Yes,
        }
    }

    fn window(&self, node: &Node, after: u64, thread: &Thread) -> Answer {
        let Some(most) = node.window else { return Answer::Yes };
        let mut extent = Extent::of(events(thread, node.steps, after));
        if self.is_deadline() {
            extent.add(Bounds::exact(self.run.now), u64::MAX);
        }
        extent.is_within(most)
    }

    /// A row that was sorted just outside a gap may have been inside it.
    fn gap(&self, node: &Node, old: Cell, thread: &Thread) -> Answer {
        let among = match node.operator {
            Operator::Then(_, Gap::Nothing, _)
            | Operator::Repeat { gap: Gap::Nothing, most: None, .. } => {
                Among::Rows(self.run.matcher.view)
            }
            _ if node.absent().is_empty() => return Answer::Yes,
            _ => Among::Events(node.absent()),
        };
        let is_edge =
            old.phase == Phase::Between || thread.cells[node.cell].phase == Phase::Between;
        let (bounds, number) = match thread.trail.iter().next().filter(|_| !self.is_deadline()) {
            Some(last) => (last.bounds(), last.arrival()),
            None => (Bounds::exact(self.run.now), 0),
        };
        match is_edge && self.run.nearby.has_overlapping(self.key, bounds, number, among) {
            true => Answer::Maybe,
            false => Answer::Yes,
        }
    }
}

fn events(thread: &Thread, steps: Steps, after: u64) -> impl Iterator<Item = &Event> {
    let recent = thread.trail.iter().take_while(move |event| event.position > after);
    recent.filter(move |event| steps.has(event.step)).map(|event| &**event)
}
