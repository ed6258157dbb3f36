//! Every match of a pattern in one key's events, by the definitions alone, and which of them fire.

use std::cell::Cell;
use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::rule::{Condition, Pattern, Source, Step, Term};
use crate::stream::{Event, Place};

/// The events of a match in order, from where it begins to where it is complete.
#[derive(Clone)]
pub struct Match {
    pub events: Vec<Rc<Event>>,
    pub begin: Place,
    pub end: Place,
}

pub struct Search<'s> {
    pub events: &'s [Rc<Event>],
    pub view: &'s [Place],
    /// Whose deadlines these are, which orders them among those of the same moment.
    pub owner: usize,
    /// Counts down, as some patterns have too many matches to list.
    pub budget: &'s Cell<usize>,
}

/// What a sequence forbids between its parts.
#[derive(Clone, Copy)]
enum Between<'p> {
    View,
    Steps(&'p [&'p Step]),
}

impl Search<'_> {
    /// The matches with at least one event that begin after `after`. Conditions can read `earlier`.
    pub fn matches(&self, pattern: &Pattern, earlier: &[Rc<Event>], after: &Place) -> Vec<Match> {
        if self.budget.get() == 0 {
            return Vec::new();
        }
        let of = |part: &Pattern| self.matches(part, earlier, after);
        let alone = |[p, q]: &[Pattern; 2]| {
            let parts = [(p, q), (q, p)].into_iter().filter(|(_, other)| other.can_be_empty());
            parts.flat_map(|(part, _)| of(part)).collect::<Vec<_>>()
        };
        let sequence = |pair: &[Pattern; 2], between: Between<'_>| {
            let longer =
                |p: &Match| self.extend(p, &pair[1], between, &[earlier, &p.events].concat());
            of(&pair[0]).iter().flat_map(longer).chain(alone(pair)).collect::<Vec<_>>()
        };
        // One repeat cannot read another.
        let again = |so_far: &[Match], body: &Pattern, between: Between<'_>| {
            so_far.iter().flat_map(|p| self.extend(p, body, between, earlier)).collect::<Vec<_>>()
        };
        let found = match pattern {
            Pattern::Step(step) => self
                .occurrences(step, earlier, after)
                .map(|e| Match {
                    events: vec![e.clone()],
                    begin: e.begin.clone(),
                    end: e.at.clone(),
                })
                .collect(),
            Pattern::Or(pair) => pair.iter().flat_map(of).collect(),
            Pattern::And(pair) => {
                let (left, right) = (of(&pair[0]), of(&pair[1]));
                let pairs = left.iter().flat_map(|p| right.iter().map(move |q| (p, q)));
                let disjoint = pairs
                    .take(self.budget.get())
                    .inspect(|_| self.spend(1))
                    .filter(|(p, q)| p.places().all(|at| q.places().all(|other| other != at)));
                disjoint.map(|(p, q)| p.join(q)).chain(alone(pair)).collect()
            }
            Pattern::Then(pair) => sequence(pair, Between::Steps(&[])),
            Pattern::Next(pair) => sequence(pair, Between::View),
            Pattern::Without(pair, not) => sequence(pair, Between::Steps(&[not])),
            Pattern::After(body, delay) => of(body).iter().map(|p| self.wait(p, *delay)).collect(),
            Pattern::Absent(body, not, length) => {
                let is_quiet = |p: &Match| {
                    let known = [earlier, &p.events].concat();
                    self.occurrences(not, &known, &p.end).all(|n| n.at.time > p.end.time + length)
                };
                of(body).iter().filter(|p| is_quiet(p)).map(|p| self.wait(p, *length)).collect()
            }
            Pattern::Times(body, count, is_read) => {
                let openers = if *is_read { body.openers() } else { Vec::new() };
                (1..*count)
                    .fold(of(body), |so_far, _| again(&so_far, body, Between::Steps(&openers)))
            }
            Pattern::Run(body, '?') => of(body),
            Pattern::Run(body, _) => {
                let longer = |runs: &Vec<Match>| {
                    (!runs.is_empty()).then(|| again(runs, body, Between::View))
                };
                std::iter::successors(Some(of(body)), longer).flatten().collect()
            }
            Pattern::Within(body, most) => {
                of(body).into_iter().filter(|p| p.end.time - p.begin.time <= *most).collect()
            }
            Pattern::If(body, condition) => {
                let meets = |p: &Match| holds(condition, &[earlier, &p.events].concat());
                of(body).into_iter().filter(meets).collect()
            }
        };
        self.spend(Vec::len(&found) + 1);
        found
    }

    fn spend(&self, work: usize) {
        self.budget.set(self.budget.get().saturating_sub(work));
    }

    fn occurrences(
        &self,
        step: &Step,
        earlier: &[Rc<Event>],
        after: &Place,
    ) -> impl Iterator<Item = &Rc<Event>> {
        let of_step = self.events.iter().filter(move |e| e.step == step.id && e.begin > *after);
        of_step.filter(move |event| match &step.source {
            Source::Rows { check: Some(check), .. } => {
                holds(check, &[earlier, std::slice::from_ref(event)].concat())
            }
            _ => true,
        })
    }

    /// `p` followed by each match of `next`.
    fn extend(
        &self,
        p: &Match,
        next: &Pattern,
        between: Between<'_>,
        earlier: &[Rc<Event>],
    ) -> Vec<Match> {
        let forbidden: Vec<_> = match between {
            Between::View => self.view.iter().filter(|at| **at > p.end).collect(),
            Between::Steps(steps) => steps
                .iter()
                .flat_map(|step| self.occurrences(step, earlier, &p.end).map(|e| &e.at))
                .collect(),
        };
        let nexts = self.matches(next, earlier, &p.end);
        let clear = nexts.iter().filter(|q| forbidden.iter().all(|at| **at >= q.begin));
        clear.map(|q| p.join(q)).collect()
    }

    fn wait(&self, p: &Match, length: i64) -> Match {
        Match { end: Place::deadline(p.end.time + length, self.owner), ..p.clone() }
    }
}

pub fn holds(Condition(left, operator, right): &Condition, events: &[Rc<Event>]) -> bool {
    let mut rows: Vec<_> = events.iter().flat_map(|event| event.flatten()).collect();
    rows.sort_by_key(|event| &event.at);
    let values = |step: usize| rows.iter().filter(move |e| e.step == step).map(|e| e.row?.v);
    let value = |term: &Term| match *term {
        Term::Number(number) => Some(number),
        Term::Value(step) | Term::Aggregate("last", step) => values(step).next_back()?,
        Term::Aggregate("first", step) => values(step).next()?,
        Term::Aggregate("count", step) => Some(values(step).flatten().count() as i64),
        Term::Aggregate("sum", step) => values(step).flatten().reduce(|a, b| a + b),
        Term::Aggregate("min", step) => values(step).flatten().min(),
        Term::Aggregate(_, step) => values(step).flatten().max(),
    };
    match (value(left), *operator, value(right)) {
        (a, "IS DISTINCT FROM", b) => a != b,
        (Some(a), "<", Some(b)) => a < b,
        (Some(a), ">=", Some(b)) => a >= b,
        (Some(a), "=", Some(b)) => a == b,
        _ => false,
    }
}

impl Match {
    fn places(&self) -> impl Iterator<Item = &Place> {
        self.events.iter().map(|event| &event.at)
    }

    pub fn first(&self) -> &Place {
        &self.events[0].at
    }

    fn join(&self, other: &Match) -> Match {
        let mut events = [&self.events[..], &other.events].concat();
        events.sort_by(|a, b| a.at.cmp(&b.at));
        let (begin, end) = ((&self.begin).min(&other.begin), (&self.end).max(&other.end));
        Match { events, begin: begin.clone(), end: end.clone() }
    }

    /// Earlier events, position by position, then the longer match, then the leftmost step.
    fn tie(&self, other: &Match) -> Ordering {
        let steps = |found: &Match| found.events.iter().map(|e| e.step).collect::<Vec<_>>();
        let differing = self.places().zip(other.places()).find(|(a, b)| a != b);
        differing
            .map_or(other.events.len().cmp(&self.events.len()), |(a, b)| a.cmp(b))
            .then_with(|| steps(self).cmp(&steps(other)))
    }
}

/// The matches that fire under `report`, in order of completion, oldest start first.
pub fn pick(all: &[Match], report: &str) -> Vec<Match> {
    let mut groups: BTreeMap<Vec<&Place>, Vec<&Match>> = BTreeMap::new();
    for found in all {
        let group = match report {
            "all" => found.places().collect(),
            "latest" => found.places().last().into_iter().collect(),
            _ => vec![found.first()],
        };
        groups.entry(group).or_default().push(found);
    }
    let winners = groups.into_values().filter_map(|group| {
        group.into_iter().min_by(|a, b| {
            (&a.end, Reverse(a.first())).cmp(&(&b.end, Reverse(b.first()))).then_with(|| a.tie(b))
        })
    });
    let mut fired: Vec<_> = winners.cloned().collect();
    fired.sort_by(|a, b| (&a.end, a.first()).cmp(&(&b.end, b.first())));
    if report == "once" {
        let mut used = BTreeSet::new();
        fired.retain(|found| {
            let is_fresh = found.places().all(|at| !used.contains(at));
            let rows = found.events.iter().filter(|e| e.flatten().iter().any(|e| e.row.is_some()));
            used.extend(rows.filter(|_| is_fresh).map(|event| event.at.clone()));
            is_fresh
        });
    }
    fired
}
