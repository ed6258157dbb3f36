//! The tables from whose silence a rule concludes something.

use super::{
    Form, Gap, IntervalEvent, Matcher, Node, Operator, Origin, Plan, Source, StepId, Steps, Track,
    Watched,
};

impl Plan {
    /// For one of [`Plan::tables`], by its place: whether a write to it can keep an absence, a
    /// `LASTS`, a `FOR`, a `DUE` or a `WHILE` that reads the clock from firing.
    pub fn awaits(&self, table: usize) -> bool {
        let absent = self.matchers.iter().flat_map(|matcher| &matcher.nodes).map(|it| it.absent());
        let is_timed = |step| self.holds(step).is_some_and(|holds| !holds.clocks.is_empty());
        let lasting = (0..self.steps.len()).filter(|step| self.lasts(*step) > 0 || is_timed(*step));
        let awaited: Steps = absent.chain(lasting.map(Steps::of)).collect();
        let is_due =
            |source: &Source| matches!(source, Source::Due { table: at, .. } if *at == table);
        let is_on_it = |step: StepId| matches!(self.steps[step].source, Source::Rows { table: at, .. } if at == table);
        self.on_tables(awaited).iter().any(is_on_it)
            || self.steps.iter().any(|step| is_due(&step.source))
    }

    /// Whether `NOT` stands between steps.
    pub(crate) fn has_absent_gaps(&self) -> bool {
        let mut nodes = self.matchers.iter().flat_map(|matcher| &matcher.nodes);
        nodes.any(|node| {
            !matches!(node.operator, Operator::Wait { .. }) && !node.absent().is_empty()
        })
    }

    /// The tables of which a missed change can make a firing false.
    pub fn awaited_tables(&self) -> impl Iterator<Item = &Watched> {
        let awaited = self.awaited().iter().filter_map(|step| self.table_of(step));
        awaited.chain(self.followed_tables())
    }

    /// The steps on tables whose silence some part of the rule rests on.
    pub(crate) fn awaited(&self) -> Steps {
        let of_nodes = self.matchers.iter().flat_map(|it| it.nodes.iter().map(|n| it.silent(n)));
        let of_tracks = self.intervals.iter().flat_map(|it| it.tracks.iter().map(|t| it.silent(t)));
        self.on_tables(of_nodes.chain(of_tracks).collect())
    }

    /// The steps on tables that the events of these steps are made from.
    pub(crate) fn on_tables(&self, steps: Steps) -> Steps {
        let under = |step: StepId| match self.steps[step].source {
            Source::Rows { .. } | Source::Due { .. } => Steps::of(step),
            Source::Derived { matcher, .. } => self.on_tables(self.matchers[matcher].inputs),
            Source::Intervals => {
                self.interval_event(step).map_or(Steps::NONE, |it| self.on_tables(it.inputs()))
            }
            Source::Ticks(_) => Steps::NONE,
        };
        steps.iter().map(under).collect()
    }

    pub(crate) fn interval_event(&self, step: StepId) -> Option<&IntervalEvent> {
        self.intervals.iter().find(|event| event.step == step)
    }

    pub(crate) fn table_of(&self, step: StepId) -> Option<&Watched> {
        match self.steps[step].source {
            Source::Rows { table, .. } | Source::Due { table, .. } => Some(&self.tables[table]),
            _ => None,
        }
    }
}

impl Matcher {
    /// The steps that the rule's text says must be silent for a node to match.
    pub fn silent(&self, node: &Node) -> Steps {
        match node.operator {
            Operator::Repeat { most: Some(1), .. } => Steps::NONE,
            Operator::Then(_, Gap::Nothing, _) | Operator::Repeat { gap: Gap::Nothing, .. } => {
                self.view
            }
            Operator::Repeat { .. } => Steps::NONE,
            _ => node.absent(),
        }
    }
}

impl IntervalEvent {
    /// The step that would have cut a track's interval short. A `WHILE` has none, as its table can
    /// be read again.
    pub fn silent(&self, track: &Track) -> Steps {
        match (&self.form, &track.origin, track.is_negated) {
            (Form::Start, ..) | (_, Origin::While { .. }, _) | (_, Origin::Spans { .. }, false) => {
                Steps::NONE
            }
            (_, Origin::Between { closes: step, .. }, false)
            | (_, Origin::Between { opens: step, .. } | Origin::Spans { rows: step, .. }, true) => {
                Steps::of(*step)
            }
        }
    }
}
