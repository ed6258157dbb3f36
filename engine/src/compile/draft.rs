//! Steps and patterns while they are being compiled: their structure is known, and their clauses
//! still point into the syntax tree.

use crate::diagnostic::Span;
use crate::plan::{Condition, Form, Gap, Gate, IntervalEvent, Source, Step, StepId, Steps, Track};
use crate::row::Table;
use crate::syntax::ast::{Interval, Name};
use crate::syntax::expr::Expr;

pub(super) struct Draft<'a> {
    /// The step so far. Its source is a placeholder if the table could not be found.
    pub step: Step,
    pub span: Span,
    /// What conditions may call it, the name that firings show first.
    pub names: Vec<&'a str>,
    /// The names of the composite events that it is part of.
    pub parents: Vec<&'a str>,
    pub row: RowOf<'a>,
    pub per: Option<&'a [Expr]>,
    pub occurs_at: Option<&'a Expr>,
    /// Whether `occurs_at` is a range, whose upper bound is meant.
    pub is_range: bool,
    pub due: Option<&'a Expr>,
    pub updated: &'a [Name],
    pub conditions: Vec<WrittenCondition<'a>>,
    /// The pattern of a derived event.
    pub inner: Option<Tree<'a>>,
    /// This step, and the steps inside it that can be read.
    pub covers: Steps,
    /// The step whose columns need no name in this one's clauses.
    pub subject: StepId,
    /// Of an interval event.
    pub operands: Option<IntervalDraft<'a>>,
    pub role: Role,
}

/// What a step is to an interval.
#[derive(Clone, Copy)]
pub(super) enum Role {
    None,
    /// It opens the intervals that are `interval`'s events, and `closing` ends them.
    Opens {
        interval: StepId,
        closing: Option<StepId>,
    },
    Closes,
}

impl Draft<'_> {
    /// Whether it stands for other steps, which conditions name in its place.
    pub fn is_composite(&self) -> bool {
        self.inner.is_some() || self.operands.is_some()
    }

    /// Whether the source can be asked about its events.
    pub fn is_computable(&self) -> bool {
        self.inner.is_none() && !matches!(self.step.source, Source::Intervals)
    }
}

/// What a step's columns are read from.
#[derive(Clone, Copy)]
pub(super) enum RowOf<'a> {
    Table {
        table: &'a Table,
        has_new: bool,
        has_old: bool,
    },
    Statement(&'a Table),
    /// Time events, `TRUNCATE`, and derived events themselves.
    Nothing,
    /// The table or schedule is at fault, and that is reported already.
    Unknown,
}

/// A condition, with the clauses that say what its terms mean.
#[derive(Clone)]
pub(super) struct WrittenCondition<'a> {
    pub expr: &'a Expr,
    pub vocabulary: Vocabulary<'a>,
}

#[derive(Clone, Default)]
pub(super) struct Vocabulary<'a> {
    /// The `USE-TAH` clauses around the condition, innermost first.
    pub tahs: Vec<(&'a [Name], &'a [Expr], Span)>,
    /// Whether they are for this event alone, and not for a pattern around it.
    pub is_for_one_event: bool,
    /// Whether the condition has one term and no more.
    pub is_alone: bool,
    pub level: Option<(u32, Span)>,
}

pub(super) struct Tree<'a> {
    pub branch: Branch<'a>,
    pub span: Span,
    pub within: Option<i64>,
    pub written: Vec<WrittenCondition<'a>>,
    pub conditions: Vec<Condition>,
    pub gates: Vec<Gate>,
    /// The pattern's own `PER`.
    pub per: Option<&'a [Expr]>,
    /// Whether this `AND` stands for a `FOLLOWED-BY` of uncertain times.
    pub is_ordered: bool,
}

pub(super) enum Branch<'a> {
    Step(StepId),
    Or(Vec<Tree<'a>>),
    And(Vec<Tree<'a>>),
    Then(Box<Tree<'a>>, Gap, Box<Tree<'a>>),
    Times(u32, Box<Tree<'a>>),
    /// `+`, `*` or `?`.
    Run {
        body: Box<Tree<'a>>,
        optional: bool,
        many: bool,
    },
    Wait {
        body: Box<Tree<'a>>,
        duration: i64,
        unless: Option<StepId>,
    },
}

impl<'a> Tree<'a> {
    pub fn new(branch: Branch<'a>, span: Span) -> Tree<'a> {
        let (written, conditions, gates) = (Vec::new(), Vec::new(), Vec::new());
        Tree {
            branch,
            span,
            within: None,
            written,
            conditions,
            gates,
            per: None,
            is_ordered: false,
        }
    }

    pub fn step(&self) -> Option<StepId> {
        if let Branch::Step(step) = self.branch { Some(step) } else { None }
    }

    pub fn children(&self) -> Vec<&Tree<'a>> {
        match &self.branch {
            Branch::Step(_) => Vec::new(),
            Branch::Or(parts) | Branch::And(parts) => parts.iter().collect(),
            Branch::Then(left, _, right) => vec![left, right],
            Branch::Times(_, body) | Branch::Run { body, .. } | Branch::Wait { body, .. } => {
                vec![body]
            }
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Tree<'a>> {
        match &mut self.branch {
            Branch::Step(_) => Vec::new(),
            Branch::Or(parts) | Branch::And(parts) => parts.iter_mut().collect(),
            Branch::Then(left, _, right) => vec![left, right],
            Branch::Times(_, body) | Branch::Run { body, .. } | Branch::Wait { body, .. } => {
                vec![body]
            }
        }
    }

    /// The steps that can be part of a match.
    pub fn steps(&self) -> Steps {
        let here = self.step().map_or(Steps::NONE, Steps::of);
        self.children().into_iter().fold(here, |all, child| all | child.steps())
    }

    /// The steps under this node's own `NOT`.
    pub fn absent(&self) -> Steps {
        match self.branch {
            Branch::Then(_, Gap::Without(steps), _) => steps,
            Branch::Wait { unless: Some(step), .. } => Steps::of(step),
            _ => Steps::NONE,
        }
    }

    /// The steps that bound this node's valid intervals.
    pub fn bounds(&self) -> Steps {
        self.gates.iter().flat_map(|gate| gate.opens.into_iter().chain(gate.closes)).collect()
    }

    /// Every step whose events the pattern needs.
    pub fn inputs(&self) -> Steps {
        let here = self.steps() | self.absent() | self.bounds();
        self.children().into_iter().fold(here, |all, child| all | child.inputs())
    }

    /// Whether it has a match that takes no event of these steps.
    pub fn can_avoid(&self, steps: Steps) -> bool {
        match &self.branch {
            Branch::Step(step) => !steps.has(*step),
            Branch::Run { optional: true, .. } => true,
            Branch::Or(parts) => parts.iter().any(|part| part.can_avoid(steps)),
            _ => self.children().into_iter().all(|child| child.can_avoid(steps)),
        }
    }

    pub fn is_optional(&self) -> bool {
        self.can_avoid(self.steps())
    }
}

/// What a step inherits from the clauses around it.
#[derive(Clone, Default)]
pub(super) struct Inherited<'a> {
    pub per: Option<&'a [Expr]>,
    pub occurs_at: Option<&'a Expr>,
    pub spread: i64,
    pub statement: bool,
    pub vocabulary: Vocabulary<'a>,
    pub within: Option<i64>,
    /// Whether the step is an operand of a pattern's operator.
    pub is_part: bool,
    pub depth: usize,
}

pub(super) struct IntervalDraft<'a> {
    pub form: Form,
    pub tracks: Vec<TrackDraft<'a>>,
    pub same: Option<&'a Name>,
    pub within: Option<i64>,
}

impl IntervalDraft<'_> {
    pub fn inputs(&self) -> Steps {
        self.tracks.iter().map(|draft| draft.track.inputs()).collect()
    }

    pub fn into_event(self, step: StepId) -> IntervalEvent {
        let tracks = self.tracks.into_iter().map(|draft| draft.track).collect();
        IntervalEvent { step, form: self.form, tracks, within: self.within }
    }
}

pub(super) struct TrackDraft<'a> {
    /// Its conditions and times are placeholders until it is bound.
    pub track: Track,
    /// The step whose row is the interval's.
    pub subject: StepId,
    pub readable: Steps,
    pub interval: &'a Interval,
    pub inherited: Inherited<'a>,
}
