//! Intervals, and the events that they give rise to.

use super::{Alert, Comparison, Condition, Expr, StepId, Steps, Typed};
use crate::relation::Relations;

/// `START OF`, `END OF`, `LASTS`, `SIMULTANEOUS` or `INTERVALS`.
#[derive(Debug)]
pub(crate) struct IntervalEvent {
    /// The step that it enters.
    pub step: StepId,
    pub form: Form,
    /// One for each operand.
    pub tracks: Vec<Track>,
    /// The shortest `WITHIN` around it.
    pub within: Option<i64>,
}

#[derive(Debug)]
pub(crate) enum Form {
    Start,
    End,
    Lasts(i64),
    Simultaneous,
    Related(Network),
    /// The whole of a rule, with one `WHILE` track.
    Alert(Alert),
}

#[derive(Debug)]
pub(crate) struct Network {
    /// What the interval of one track has to be to that of another.
    pub wanted: Vec<Vec<Relations>>,
    /// What it can be that rules it out for good.
    pub dooming: Vec<Vec<Relations>>,
    /// Every pair, first those that the rule names and in its order.
    pub pairs: Vec<(usize, usize)>,
    /// Whether pruning the queues' heads could miss a solution.
    pub needs_search: bool,
}

#[derive(Debug)]
pub(crate) struct Track {
    /// As firings show it.
    pub name: String,
    /// Tracks of one definition hold the same intervals, unless just one is negated.
    pub definition: String,
    pub is_negated: bool,
    pub is_keyed: bool,
    /// The step whose events are its intervals.
    pub step: StepId,
    pub origin: Origin,
    /// The column of `SAME`.
    pub same: Option<Typed>,
}

#[derive(Debug)]
pub(crate) enum Origin {
    /// `closing` is the step that the row which ends an interval is read as.
    While {
        rows: StepId,
        closing: StepId,
        holds: Holds,
    },
    Between {
        opens: StepId,
        closes: StepId,
    },
    Spans {
        rows: StepId,
        start: Expr,
        end: Expr,
    },
}

/// What a `WHILE` asks of a key's latest row.
#[derive(Debug, Default)]
pub(crate) struct Holds {
    pub condition: Vec<Condition>,
    /// Empty without `UNTIL`.
    pub until: Vec<Condition>,
    /// The comparisons in both that read the clock. As time passes, the sides of each cross once at most.
    pub clocks: Vec<(Comparison, [Expr; 2])>,
    pub has_subquery: bool,
    /// Whether the key is that of the table, so that it has one row.
    pub is_per_row: bool,
    /// Whether it reads only windows and the key, and so means the same when the latest row has gone.
    pub outlives_row: bool,
    /// Whether it holds for no key whose windows are empty.
    pub needs_window: bool,
}

impl Track {
    /// The steps whose events it is made from.
    pub fn inputs(&self) -> Steps {
        match self.origin {
            Origin::While { rows, .. } | Origin::Spans { rows, .. } => Steps::of(rows),
            Origin::Between { opens, closes } => Steps::of(opens) | Steps::of(closes),
        }
    }

    /// Whether an interval is known only once it is over.
    pub fn is_of_spans(&self) -> bool {
        matches!(self.origin, Origin::Spans { .. })
    }

    /// Whether one of its intervals can start where the last ended.
    pub fn may_touch(&self) -> bool {
        !self.is_negated && !matches!(self.origin, Origin::While { .. })
    }
}

impl IntervalEvent {
    pub fn inputs(&self) -> Steps {
        self.tracks.iter().map(Track::inputs).collect()
    }

    /// Whether it has to remember intervals that are over.
    pub fn has_queues(&self) -> bool {
        match self.form {
            Form::Related(_) => true,
            Form::Simultaneous => self.tracks.iter().any(Track::is_of_spans),
            Form::Start | Form::End | Form::Lasts(_) | Form::Alert(_) => false,
        }
    }

    pub fn shape(&self) -> String {
        let form = match self.form {
            Form::Start => "start",
            Form::End => "end",
            Form::Lasts(_) => "lasts",
            Form::Simultaneous => "simultaneous",
            Form::Related(_) => "intervals",
            Form::Alert(_) => "alert",
        };
        let tracks = self.tracks.iter().map(|track| {
            let origin = match track.origin {
                Origin::While { .. } => "while",
                Origin::Between { .. } => "between",
                Origin::Spans { .. } => "spans",
            };
            format!("{}{origin} {}", if track.is_negated { "not " } else { "" }, track.step)
        });
        format!("{form} {}", tracks.collect::<Vec<_>>().join(", "))
    }
}
