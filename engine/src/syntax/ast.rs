//! The syntax tree of rules and patterns. Expressions are in `expr`.

use std::ops::Range;

use super::expr::Expr;
pub(crate) use super::name::Name;
use crate::align::Listing;
use crate::diagnostic::Span;
use crate::relation::Relations;
use crate::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub defines: Vec<Define>,
    pub event: Event,
    pub options: Vec<Setting>,
    /// In an alert, those of all its handlers.
    pub calls: Vec<Action>,
    /// If it is set, `event` is a `WHILE` interval.
    pub alert: Option<Alert>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Alert {
    /// Its `FOR`.
    pub lasts: Option<Duration>,
    pub handlers: Vec<Handler>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Handler {
    pub occasion: Occasion,
    /// Its part of the rule's calls.
    pub calls: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Occasion {
    Fire,
    Resolve,
    Remind(Duration),
    Escalate(Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Define {
    pub name: Name,
    pub params: Vec<Name>,
    pub event: Event,
}

/// One `name = value` of `USING`. The value is a word, a number or a string.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setting {
    pub name: Name,
    pub value: String,
    pub quoted: bool,
    pub span: Span,
}

/// One call of `DO`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Action {
    pub name: Name,
    pub args: Vec<Expr>,
    /// The name of each argument that has one, with its place.
    pub names: Vec<(usize, Name)>,
}

/// A named event with its arguments.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub name: Name,
    pub args: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Event {
    pub pattern: Pattern,
    pub clauses: Vec<(Clause, Span)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Clause {
    If(Expr),
    Within(Duration),
    Per(Vec<Expr>),
    /// With how far off it may be, either way.
    OccursAt(Expr, Option<Duration>),
    Valid {
        from: Option<Box<Step>>,
        to: Option<Box<Step>>,
    },
    UseTah {
        name: Vec<Name>,
        args: Vec<Expr>,
    },
    RelaxationLevel(u32),
    ForEach {
        statement: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PatternKind {
    Or(Vec<Pattern>),
    And(Vec<Pattern>),
    Then(Box<Pattern>, Link, Box<Pattern>),
    /// `P FOLLOWED-BY NOT N FOR d`.
    Absent(Box<Pattern>, Box<Step>, Duration),
    Times(u32, Box<Step>),
    After(Duration, Box<Step>),
    Step(Box<Step>),
}

/// What may lie between the two halves of a sequence.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Link {
    Anything,
    Nothing,
    AnythingBut(Box<Step>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    pub primary: Primary,
    /// `{1, 3-4, 6-}` as inclusive ranges; empty if there is no modifier.
    pub occurrences: Vec<(u32, Option<u32>)>,
    pub repeat: Option<Repeat>,
    pub alias: Option<Name>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Repeat {
    Any,
    OneOrMore,
    AtMostOne,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Primary {
    Named(Call),
    Group(Event),
    Change(Vec<Change>, TableName),
    Due(TableName, Expr),
    /// The strings of time events may be parameters, so they are expressions.
    At(Expr),
    Every(Duration),
    Daily(Expr, Option<Expr>),
    Cron(Expr, Option<Expr>),
    /// Only ever the whole of a `DEFINE INTERVAL`, whose clauses are those of the event around it.
    Interval(Interval),
    OfIntervals(OfIntervals),
    /// Only ever the whole of a `DEFINE QUERY`: a subquery and its period.
    Query(Expr, Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Interval {
    /// With its `UNTIL`.
    While(TableName, Expr, Option<Expr>),
    Between(Box<Step>, Box<Step>),
    /// A start and an end, or a range.
    Spans(TableName, Expr, Option<Expr>),
}

/// An event that intervals give rise to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OfIntervals {
    Start(Operand),
    End(Operand),
    Lasts(Operand, Duration),
    /// With the column of `SAME`.
    Simultaneous(Vec<Operand>, Option<Name>),
    Related(Vec<(Operand, Relations, Operand)>),
}

/// Equal operands of one event stand for the same interval.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Operand {
    pub is_negated: bool,
    pub call: Call,
    pub alias: Option<Name>,
}

impl OfIntervals {
    fn operands_mut(&mut self) -> Vec<&mut Operand> {
        match self {
            Self::Start(only) | Self::End(only) | Self::Lasts(only, _) => vec![only],
            Self::Simultaneous(operands, _) => operands.iter_mut().collect(),
            Self::Related(pairs) => pairs.iter_mut().flat_map(|(a, _, b)| [a, b]).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Insert,
    Update(Vec<Name>),
    Delete,
    Truncate,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TableName {
    pub source: Option<Name>,
    pub schema: Option<Name>,
    pub name: Name,
    /// Of a query.
    pub args: Vec<Expr>,
    pub span: Span,
}

impl TableName {
    /// The stream whose table this is, if it is one.
    pub fn stream(&self) -> Option<(Listing, &str)> {
        let schema = self.schema.as_ref().filter(|_| self.source.is_none())?;
        Listing::of(&schema.text, &self.name.text)
    }
}

/// A piece of an event that `Event::visit` hands out.
pub(crate) enum Part<'a> {
    Expr(&'a mut Expr),
    /// A step whose primary is a named event; its arguments were handed out before it.
    Use(&'a mut Step),
    /// Likewise, the interval of an operand.
    Operand(&'a mut Call),
    Clauses(&'a mut Vec<(Clause, Span)>),
    /// Likewise, after a query's arguments.
    Table(&'a mut TableName),
}

type Visitor<'v, E> = dyn FnMut(Part<'_>) -> Result<(), E> + 'v;

impl Event {
    /// The event of one step and no clauses.
    pub fn of(primary: Primary, span: Span) -> Event {
        let step = Step { primary, occurrences: Vec::new(), repeat: None, alias: None, span };
        let pattern = Pattern { kind: PatternKind::Step(Box::new(step)), span };
        Event { pattern, clauses: Vec::new() }
    }

    /// Its step, if it has no operator.
    pub fn step(&self) -> Option<&Step> {
        if let PatternKind::Step(step) = &self.pattern.kind { Some(step) } else { None }
    }

    pub fn interval(&self) -> Option<&Interval> {
        if let Primary::Interval(interval) = &self.step()?.primary { Some(interval) } else { None }
    }

    /// The subquery, period and key of a `DEFINE QUERY`.
    pub fn query(&self) -> Option<(&Expr, Duration, &[Expr])> {
        match (&self.step()?.primary, &self.clauses[..]) {
            (Primary::Query(select, period), [(Clause::Per(key), _)]) => {
                Some((select, *period, key))
            }
            _ => None,
        }
    }

    /// What stands after `DEFINE` for it.
    pub fn kind(&self) -> &'static str {
        match (self.interval(), self.query()) {
            (Some(_), _) => "INTERVAL",
            (_, Some(_)) => "QUERY",
            _ => "EVENT",
        }
    }

    /// Visits the event's parts in the order of the text, without entering named events.
    pub fn visit<E>(&mut self, visit: &mut Visitor<'_, E>) -> Result<(), E> {
        self.pattern.visit(visit)?;
        for (clause, _) in &mut self.clauses {
            match clause {
                Clause::If(expr) | Clause::OccursAt(expr, _) => visit(Part::Expr(expr))?,
                Clause::Per(exprs) | Clause::UseTah { args: exprs, .. } => {
                    exprs.iter_mut().try_for_each(|expr| visit(Part::Expr(expr)))?;
                }
                Clause::Valid { from, to } => {
                    from.iter_mut().chain(to).try_for_each(|step| step.visit(visit))?;
                }
                Clause::Within(_) | Clause::RelaxationLevel(_) | Clause::ForEach { .. } => {}
            }
        }
        visit(Part::Clauses(&mut self.clauses))
    }

    /// The most operators and brackets that enclose one of its steps.
    pub fn height(&self) -> usize {
        let bounds = self.clauses.iter().flat_map(|(clause, _)| match clause {
            Clause::Valid { from, to } => [from.as_deref(), to.as_deref()],
            _ => [None, None],
        });
        1 + bounds.flatten().map(Step::height).fold(self.pattern.height(), usize::max)
    }
}

impl Pattern {
    fn height(&self) -> usize {
        match &self.kind {
            PatternKind::Or(parts) | PatternKind::And(parts) => {
                1 + parts.iter().map(Pattern::height).max().unwrap_or(0)
            }
            PatternKind::Then(left, link, right) => {
                let absent = if let Link::AnythingBut(step) = link { step.height() } else { 0 };
                1 + left.height().max(absent).max(right.height())
            }
            PatternKind::Absent(left, step, _) => 1 + left.height().max(step.height()),
            PatternKind::Times(_, step) | PatternKind::After(_, step) | PatternKind::Step(step) => {
                step.height()
            }
        }
    }

    fn visit<E>(&mut self, visit: &mut Visitor<'_, E>) -> Result<(), E> {
        match &mut self.kind {
            PatternKind::Or(parts) | PatternKind::And(parts) => {
                parts.iter_mut().try_for_each(|part| part.visit(visit))
            }
            PatternKind::Then(left, link, right) => {
                left.visit(visit)?;
                if let Link::AnythingBut(step) = link {
                    step.visit(visit)?;
                }
                right.visit(visit)
            }
            PatternKind::Absent(left, step, _) => {
                left.visit(visit)?;
                step.visit(visit)
            }
            PatternKind::Times(_, step) | PatternKind::After(_, step) | PatternKind::Step(step) => {
                step.visit(visit)
            }
        }
    }
}

impl Step {
    fn height(&self) -> usize {
        match &self.primary {
            Primary::Group(event) => event.height(),
            Primary::Interval(Interval::Between(from, to)) => from.height().max(to.height()),
            _ => 0,
        }
    }

    fn visit<E>(&mut self, visit: &mut Visitor<'_, E>) -> Result<(), E> {
        if let Primary::Change(_, table)
        | Primary::Due(table, _)
        | Primary::Interval(Interval::While(table, ..) | Interval::Spans(table, ..)) =
            &mut self.primary
        {
            table.args.iter_mut().try_for_each(|arg| visit(Part::Expr(arg)))?;
            visit(Part::Table(table))?;
        }
        match &mut self.primary {
            Primary::Named(call) => {
                call.args.iter_mut().try_for_each(|arg| visit(Part::Expr(arg)))?;
                visit(Part::Use(self))
            }
            Primary::Group(event) => event.visit(visit),
            Primary::Due(_, expr) | Primary::At(expr) | Primary::Query(expr, _) => {
                visit(Part::Expr(expr))
            }
            Primary::Change(..) | Primary::Every(_) => Ok(()),
            Primary::Daily(expr, more)
            | Primary::Cron(expr, more)
            | Primary::Interval(Interval::Spans(_, expr, more) | Interval::While(_, expr, more)) => {
                std::iter::once(expr).chain(more).try_for_each(|expr| visit(Part::Expr(expr)))
            }
            Primary::Interval(Interval::Between(from, to)) => {
                from.visit(visit)?;
                to.visit(visit)
            }
            Primary::OfIntervals(event) => {
                event.operands_mut().into_iter().try_for_each(|operand| {
                    operand.call.args.iter_mut().try_for_each(|arg| visit(Part::Expr(arg)))?;
                    visit(Part::Operand(&mut operand.call))
                })
            }
        }
    }
}
