//! Finds a rule's steps and the tree over them. Composite events are expanded in place, or become
//! derived events where they have to be detected on their own.

mod interval;
mod network;
mod source;
mod track;

use super::Compiler;
use super::draft::{Branch, Draft, Inherited, Role, RowOf, Tree, WrittenCondition};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::limits;
use crate::plan::{DerivedTime, Gap, Gate, Source, Step, StepId, Steps};
use crate::syntax::ast::{self, Clause, Link, PatternKind, Primary, Repeat};
use crate::syntax::expr::Expr;
use crate::time::Duration;

impl<'a> Compiler<'a> {
    pub(super) fn lower(&mut self) -> Fallible<Tree<'a>> {
        if let Some(alert) = &self.rule.alert {
            return self.lower_alert(alert);
        }
        let root = self.event(&self.rule.event, &Inherited::default())?;
        refuse_optional(&root, "this pattern")?;
        Ok(root)
    }

    fn event(&mut self, event: &'a ast::Event, outer: &Inherited<'a>) -> Fallible<Tree<'a>> {
        let inherited = self.inherit(event, outer)?;
        let mut tree = self.pattern(&event.pattern, &inherited)?;
        let has_gates =
            event.clauses.iter().any(|(clause, _)| matches!(clause, Clause::Valid { .. }));
        if has_gates {
            tree = self.nested(tree)?;
        }
        for (clause, _) in &event.clauses {
            match clause {
                Clause::If(expr) => {
                    let written =
                        WrittenCondition { expr, vocabulary: inherited.vocabulary.clone() };
                    match tree.step() {
                        Some(step) => self.steps[step].conditions.push(written),
                        None => tree.written.push(written),
                    }
                }
                Clause::Within(Duration(most)) => {
                    tree.within = Some(tree.within.map_or(*most, |inner| inner.min(*most)));
                }
                Clause::Per(key) => tree.per = tree.per.or(Some(key)),
                Clause::Valid { from, to } => {
                    let for_bounds = self.inherited_by_bounds(&tree, &inherited);
                    let mut bound = |step: &'a Option<Box<ast::Step>>| {
                        step.as_ref().map(|step| self.lone(step, &for_bounds)).transpose()
                    };
                    let gate = Gate { opens: bound(from)?, closes: bound(to)? };
                    tree.gates.push(gate);
                }
                _ => {}
            }
        }
        Ok(tree)
    }

    /// The bounds of a lone step share its key. `FOR EACH` is the step's alone.
    fn inherited_by_bounds(&self, tree: &Tree<'a>, inherited: &Inherited<'a>) -> Inherited<'a> {
        let of_step = tree.step().and_then(|step| self.steps[step].per);
        Inherited { per: inherited.per.or(of_step), statement: false, ..inherited.clone() }
    }

    fn inherit(&mut self, event: &'a ast::Event, outer: &Inherited<'a>) -> Fallible<Inherited<'a>> {
        let mut inherited = Inherited { depth: outer.depth + 1, is_part: false, ..outer.clone() };
        if inherited.depth > limits::PATTERN_NESTING {
            return Err(crate::syntax::too_deep(event.pattern.span, limits::PATTERN_NESTING));
        }
        for (index, (clause, span)) in event.clauses.iter().enumerate() {
            let keyword = match clause {
                Clause::Per(key) => {
                    inherited.per = Some(key);
                    "PER"
                }
                Clause::OccursAt(time, spread) => {
                    (inherited.occurs_at, inherited.spread) =
                        (Some(time), spread.map_or(0, |d| d.0));
                    "OCCURS AT"
                }
                Clause::ForEach { statement } => {
                    inherited.statement = *statement;
                    "FOR EACH"
                }
                Clause::RelaxationLevel(level) => {
                    inherited.vocabulary.level = Some((*level, *span));
                    "RELAXATION-LEVEL"
                }
                Clause::UseTah { name, args } => {
                    inherited.vocabulary.tahs.insert(0, (name, args, *span));
                    inherited.vocabulary.is_for_one_event = true;
                    let found = self.named_tah(name, args, *span);
                    self.record(found);
                    continue;
                }
                Clause::If(_) => "IF",
                Clause::Within(Duration(most)) => {
                    inherited.within =
                        Some(inherited.within.map_or(*most, |outer| outer.min(*most)));
                    "WITHIN"
                }
                Clause::Valid { .. } => continue,
            };
            let same = |(other, _): &(Clause, Span)| {
                std::mem::discriminant(other) == std::mem::discriminant(clause)
            };
            if event.clauses[..index].iter().any(same) {
                let hint =
                    if keyword == "IF" { "join the conditions with AND" } else { "keep one" };
                let message = format!("this event has {keyword} twice");
                self.faults.push(Fault::new("duplicate", *span, message).hint(hint));
            }
        }
        Ok(inherited)
    }

    fn pattern(
        &mut self,
        pattern: &'a ast::Pattern,
        inherited: &Inherited<'a>,
    ) -> Fallible<Tree<'a>> {
        let span = pattern.span;
        let is_part = inherited.is_part || !matches!(pattern.kind, PatternKind::Step(_));
        let inherited = &Inherited { is_part, ..inherited.clone() };
        let branch = match &pattern.kind {
            PatternKind::Step(step) => return self.step(step, inherited),
            PatternKind::Or(parts) => Branch::Or(self.parts(parts, inherited)?),
            PatternKind::And(parts) => Branch::And(self.parts(parts, inherited)?),
            PatternKind::Then(left, link, right) => {
                let left = self.member(left, inherited)?;
                let gap = match link {
                    Link::Anything => Gap::Anything,
                    Link::Nothing => Gap::Nothing,
                    Link::AnythingBut(step) => Gap::Without(Steps::of(self.lone(step, inherited)?)),
                };
                let right = self.member(right, inherited)?;
                if let Gap::Without(_) = gap {
                    refuse_optional(&left, "what comes before NOT")?;
                    refuse_optional(&right, "what comes after NOT")?;
                }
                Branch::Then(Box::new(left), gap, Box::new(right))
            }
            PatternKind::Absent(left, step, duration) => {
                let body = self.member(left, inherited)?;
                let unless = Some(self.lone(step, inherited)?);
                wait(body, *duration, unless, span)?
            }
            PatternKind::After(delay, step) => {
                wait(self.body(step, inherited)?, *delay, None, span)?
            }
            PatternKind::Times(count, step) => {
                if !(1..=limits::TIMES).contains(count) {
                    let message = format!("TIMES takes a count from 1 to {}", limits::TIMES);
                    let hint = match count {
                        0 => "for an absence, write a FOLLOWED-BY NOT b FOR 1 hour",
                        _ => "for larger counts use a condition: count(*) OVER 1 hour >= n",
                    };
                    return Err(Fault::new("limit", span, message).hint(hint));
                }
                let body = self.body(step, inherited)?;
                refuse_optional(&body, "what TIMES counts")?;
                Branch::Times(*count, Box::new(body))
            }
        };
        Ok(Tree::new(branch, span))
    }

    fn parts(
        &mut self,
        parts: &'a [ast::Pattern],
        inherited: &Inherited<'a>,
    ) -> Fallible<Vec<Tree<'a>>> {
        parts.iter().map(|part| self.member(part, inherited)).collect()
    }

    fn member(
        &mut self,
        pattern: &'a ast::Pattern,
        inherited: &Inherited<'a>,
    ) -> Fallible<Tree<'a>> {
        let mut deeper = inherited.clone();
        deeper.vocabulary.is_for_one_event = false;
        let tree = self.pattern(pattern, &deeper)?;
        self.nested(tree)
    }

    fn body(&mut self, step: &'a ast::Step, inherited: &Inherited<'a>) -> Fallible<Tree<'a>> {
        let tree = self.step(step, inherited)?;
        self.nested(tree)
    }

    /// Only a whole matcher can have valid intervals, so a part with some is detected on its own.
    fn nested(&mut self, tree: Tree<'a>) -> Fallible<Tree<'a>> {
        if tree.gates.is_empty() { Ok(tree) } else { self.derive(tree, None) }
    }

    /// A step that has to be one event: under `NOT`, or as a bound of `VALID`.
    fn lone(&mut self, step: &'a ast::Step, inherited: &Inherited<'a>) -> Fallible<StepId> {
        let tree = self.step(step, inherited)?;
        self.single(tree)
    }

    fn single(&mut self, tree: Tree<'a>) -> Fallible<StepId> {
        match tree.step().filter(|_| tree.gates.is_empty() && tree.within.is_none()) {
            Some(step) => Ok(step),
            None => self.derive(tree, None).map(|_| self.steps.len() - 1),
        }
    }

    fn step(&mut self, step: &'a ast::Step, inherited: &Inherited<'a>) -> Fallible<Tree<'a>> {
        let first = self.steps.len();
        let mut tree = self.primary(step, inherited)?;
        tree.span = step.span;
        let is_rekeyed = |inner: &[Expr], outer: &[Expr]| {
            !inner.iter().map(Expr::to_string).eq(outer.iter().map(Expr::to_string))
        };
        if tree.step().is_none()
            && tree.per.zip(inherited.per).is_some_and(|(inner, outer)| is_rekeyed(inner, outer))
        {
            tree = self.derive(tree, inherited.per)?;
        }
        let is_one_moment = self.options.derived_time != DerivedTime::Span
            && (inherited.is_part || step.repeat.is_some());
        if is_one_moment && tree.step().is_none() && is_named(step) {
            tree = self.derive(tree, None)?;
        }
        if !step.occurrences.is_empty() {
            if tree.step().is_some_and(|inner| !self.steps[inner].step.occurrences.is_empty()) {
                tree = self.derive(tree, None)?;
            }
            let counted = self.single(tree)?;
            self.steps[counted].step.occurrences = step.occurrences.clone();
            tree = Tree::new(Branch::Step(counted), step.span);
        }
        let defined =
            if let Primary::Named(call) = &step.primary { Some(&call.name) } else { None };
        for name in defined.into_iter().chain(&step.alias) {
            self.name(&tree, first, &name.text);
        }
        let Some(repeat) = step.repeat else { return Ok(tree) };
        let body = Box::new(self.nested(tree)?);
        let (optional, many) = (repeat != Repeat::OneOrMore, repeat != Repeat::AtMostOne);
        Ok(Tree::new(Branch::Run { body, optional, many }, step.span))
    }

    fn primary(&mut self, step: &'a ast::Step, inherited: &Inherited<'a>) -> Fallible<Tree<'a>> {
        match &step.primary {
            Primary::Group(event) => self.event(event, inherited),
            Primary::Named(ast::Call { name, .. }) => match self.defined(name)? {
                event if event.query().is_some() => {
                    let message = format!("{name} is a query, and an event is needed here");
                    Err(Fault::new("not_an_event", name.span, message)
                        .hint(format!("write INSERT ON {name}, or ALERT {name} WHILE condition")))
                }
                event if event.interval().is_none() => self.event(event, inherited),
                _ => {
                    let message = format!("{name} is an interval, and an event is needed here");
                    Err(Fault::new("not_an_event", name.span, message).hint(format!(
                        "write START OF {name}, END OF {name} or {name} LASTS 10 minutes"
                    )))
                }
            },
            Primary::OfIntervals(event) => self.interval_event(event, step.span, inherited),
            simple => {
                let draft = self.simple(simple, step.span, inherited);
                self.add(draft)
            }
        }
    }

    fn defined(&self, name: &ast::Name) -> Fallible<&'a ast::Event> {
        let define = self.rule.defines.iter().find(|define| define.name.text == name.text);
        Ok(&define.ok_or_else(super::follow_on)?.event)
    }

    /// Gives `name` to a lone step, or to the steps from `first` on as their parent.
    fn name(&mut self, tree: &Tree<'a>, first: StepId, name: &'a str) {
        let lone = tree.step().map(|step| (step, self.steps[step].subject));
        for (id, draft) in self.steps.iter_mut().enumerate().skip(first) {
            match lone {
                Some((step, subject)) if id == step || id == subject => draft.names.insert(0, name),
                _ => draft.parents.push(name),
            }
        }
    }

    /// Makes a step of a pattern that is detected on its own.
    fn derive(&mut self, tree: Tree<'a>, per: Option<&'a [Expr]>) -> Fallible<Tree<'a>> {
        refuse_optional(&tree, "this event")?;
        let source = Source::Derived { matcher: 0, rekeyed: false };
        let mut draft = self.draft(source, RowOf::Nothing, tree.span);
        draft.covers |= self.readable(&tree);
        draft.per = per;
        if let Some(inner) = tree.step() {
            draft.subject = self.steps[inner].subject;
        }
        draft.inner = Some(tree);
        self.add(draft)
    }

    /// The steps of a pattern that conditions can read.
    pub(super) fn readable(&self, tree: &Tree<'a>) -> Steps {
        tree.steps().iter().fold(Steps::NONE, |all, step| all | self.steps[step].covers)
    }

    pub(super) fn draft(&self, source: Source, row: RowOf<'a>, span: Span) -> Draft<'a> {
        let id = self.steps.len();
        let step = Step {
            name: String::new(),
            source,
            key: Vec::new(),
            occurs_at: None,
            spread: 0,
            conditions: Vec::new(),
            plain: 0,
            windowless: 0,
            occurrences: Vec::new(),
            checks: Vec::new(),
            notes: Vec::new(),
            needed_notes: 0,
            said: Vec::new(),
            track: None,
        };
        Draft {
            step,
            span,
            names: Vec::new(),
            parents: Vec::new(),
            row,
            per: None,
            occurs_at: None,
            is_range: false,
            due: None,
            updated: &[],
            conditions: Vec::new(),
            inner: None,
            covers: Steps::of(id.min(limits::STEPS - 1)),
            subject: id,
            operands: None,
            role: Role::None,
        }
    }

    pub(super) fn add(&mut self, draft: Draft<'a>) -> Fallible<Tree<'a>> {
        let span = draft.span;
        if self.steps.len() == limits::STEPS {
            return Err(crate::syntax::too_many_steps(span));
        }
        self.steps.push(draft);
        Ok(Tree::new(Branch::Step(self.steps.len() - 1), span))
    }
}

fn is_named(step: &ast::Step) -> bool {
    match &step.primary {
        Primary::Group(event) => event.step().is_some_and(is_named),
        other => matches!(other, Primary::Named(_)),
    }
}

fn wait(
    body: Tree<'_>,
    duration: Duration,
    unless: Option<StepId>,
    span: Span,
) -> Fallible<Branch<'_>> {
    refuse_optional(&body, "what starts a wait")?;
    if duration.0 == 0 {
        return Err(Fault::new("bad_time", span, "a wait must be longer than 0 seconds")
            .hint("write a duration such as 1 second, or leave the wait out"));
    }
    Ok(Branch::Wait { body: Box::new(body), duration: duration.0, unless })
}

fn refuse_optional(tree: &Tree<'_>, what: &str) -> Fallible<()> {
    if !tree.is_optional() {
        return Ok(());
    }
    Err(Fault::new("empty_pattern", tree.span, format!("{what} can match no events at all"))
        .hint("give it a step that must occur: write + for *, or leave out the ?"))
}
