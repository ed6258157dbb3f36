//! Random rules and rows.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::rule::{Condition, Detected, Pattern, Source, Step, Term};
use crate::stream::{Row, START};

pub struct Case {
    pub rule: Detected,
    pub is_keyed: bool,
    pub rows: Vec<Row>,
}

pub fn case(seed: u64) -> Case {
    let mut rng = StdRng::seed_from_u64(seed);
    let (is_keyed, is_exotic) = (rng.gen_bool(0.4), rng.gen_bool(0.5));
    let mut maker = Maker { rng, is_keyed, is_exotic, steps: 0, repeated: Vec::new() };
    let size = maker.rng.gen_range(1..=5);
    let mut rule = maker.detected(size, 0.15);
    if maker.rng.gen_bool(0.6) {
        rule.pattern = Pattern::Within(Box::new(rule.pattern), maker.rng.gen_range(2..14));
    }
    mark_read(&mut rule.pattern, &[]);
    rule.valid.iter_mut().for_each(mark_bounds);
    Case { rule, is_keyed, rows: maker.rows() }
}

struct Maker {
    rng: StdRng,
    is_keyed: bool,
    /// Whether the rule may have ticks, keyless steps, derived events and valid intervals.
    is_exotic: bool,
    steps: usize,
    repeated: Vec<usize>,
}

impl Maker {
    fn rows(&mut self) -> Vec<Row> {
        let rng = &mut self.rng;
        let mut time = START + 3;
        let count = rng.gen_range(4..if self.is_keyed { 16 } else { 11 });
        let row = |id| {
            time += [0, 0, 1, 1, 1, 2, 3].choose(rng).unwrap();
            let mut key = || [Some(1), Some(1), Some(1), Some(2), None][rng.gen_range(0..5)];
            let (k, j) = (key(), key());
            let table = if rng.gen_bool(0.85) { 't' } else { 'u' };
            let v = rng.gen_bool(0.95).then(|| rng.gen_range(0..4));
            Row { id, table, time, k, j, kind: rng.gen_range(0..3), v }
        };
        (1..=count).map(row).collect()
    }

    fn exotic(&mut self, chance: f64) -> bool {
        self.is_exotic && self.rng.gen_bool(chance)
    }

    fn detected(&mut self, size: usize, valid: f64) -> Detected {
        let pattern = self.solid(size, &[]);
        let mut gates = Vec::new();
        while gates.len() < 2 && self.exotic(if gates.is_empty() { valid } else { 0.3 }) {
            let (has_from, has_to) = [(true, true), (true, true), (true, false), (false, true)]
                [self.rng.gen_range(0..4)];
            let from = has_from.then(|| self.step(&[]));
            gates.push((from, has_to.then(|| self.step(&[]))));
        }
        Detected { pattern, valid: gates }
    }

    /// A pattern that needs at least one event.
    fn solid(&mut self, size: usize, earlier: &[usize]) -> Pattern {
        loop {
            let pattern = self.pattern(size, earlier);
            if !pattern.can_be_empty() {
                return pattern;
            }
        }
    }

    fn pattern(&mut self, size: usize, earlier: &[usize]) -> Pattern {
        let mut pattern = match size {
            0 | 1 => Pattern::Step(self.step(earlier)),
            _ => self.pair(size, earlier),
        };
        while self.rng.gen_bool(0.35) {
            pattern = self.wrap(pattern, earlier);
        }
        pattern
    }

    fn pair(&mut self, size: usize, earlier: &[usize]) -> Pattern {
        let (choice, share) = (self.rng.gen_range(0..11), self.rng.gen_range(1..size));
        let left =
            if choice < 8 { self.pattern(share, earlier) } else { self.solid(share, earlier) };
        let before =
            if choice < 3 { earlier.to_vec() } else { [earlier, &left.readable()].concat() };
        if choice < 8 {
            let make = match choice {
                0 => Pattern::Or,
                1 | 2 => Pattern::And,
                3..=5 => Pattern::Then,
                _ => Pattern::Next,
            };
            return make(Box::new([left, self.pattern(size - share, &before)]));
        }
        let not = self.step(&before);
        match choice {
            8 => Pattern::Absent(Box::new(left), not, self.rng.gen_range(1..4)),
            _ => Pattern::Without(Box::new([left, self.solid(size - share - 1, &before)]), not),
        }
    }

    fn wrap(&mut self, body: Pattern, earlier: &[usize]) -> Pattern {
        let (readable, is_solid) = (body.readable(), !body.can_be_empty());
        let choice = self.rng.gen_range(0..12);
        if choice < 2 || (choice < 5 && is_solid) {
            self.repeated.extend(&readable);
        }
        match choice {
            0 => Pattern::Run(Box::new(body), '*'),
            1 => Pattern::Run(Box::new(body), '+'),
            2 if is_solid => Pattern::Run(Box::new(body), '+'),
            3 | 4 if is_solid => Pattern::Times(Box::new(body), self.rng.gen_range(1..4), false),
            5 => Pattern::Run(Box::new(body), '?'),
            6 if is_solid => Pattern::After(Box::new(body), self.rng.gen_range(1..4)),
            7 | 8 => Pattern::Within(Box::new(body), self.rng.gen_range(1..6)),
            // On a lone step, `IF` would be the step's own condition.
            9.. if !readable.is_empty() && !is_lone(&body) => {
                let left = self.term(&readable);
                Pattern::If(Box::new(body), self.condition(left, &[earlier, &readable].concat()))
            }
            _ => body,
        }
    }

    fn term(&mut self, steps: &[usize]) -> Term {
        let step = *steps.choose(&mut self.rng).unwrap();
        if self.repeated.contains(&step) && self.rng.gen_bool(0.6) {
            let names = ["count", "sum", "min", "max", "first", "last"];
            return Term::Aggregate(names.choose(&mut self.rng).unwrap(), step);
        }
        Term::Value(step)
    }

    fn condition(&mut self, left: Term, steps: &[usize]) -> Condition {
        let right = match self.rng.gen_bool(0.7) {
            true => self.term(steps),
            false => Term::Number(self.rng.gen_range(1..4)),
        };
        let operators = ["<", ">=", ">=", "=", "IS DISTINCT FROM"];
        Condition(left, operators.choose(&mut self.rng).unwrap(), right)
    }

    fn id(&mut self) -> usize {
        self.steps += 1;
        self.steps
    }

    fn step(&mut self, earlier: &[usize]) -> Step {
        let counts = [(1, Some(1)), (2, Some(3)), (2, None), (1, Some(3))];
        let counted = self.rng.gen_bool(0.08).then(|| *counts.choose(&mut self.rng).unwrap());
        if self.steps < 8 && self.exotic(0.13) {
            let source = self.derived();
            return Step { id: self.id(), source, counted: counted.or(Some((1, None))) };
        }
        if self.exotic(0.12) {
            return Step {
                id: self.id(),
                source: Source::Every(self.rng.gen_range(4..7)),
                counted,
            };
        }
        let per =
            if self.exotic(0.2) { [None, Some('j')][self.rng.gen_range(0..2)] } else { Some('k') };
        let per = per.filter(|_| self.is_keyed);
        let mut step = Step { counted, ..self.row_step(per) };
        if let Source::Rows { check, .. } = &mut step.source
            && counted.is_none()
            && !earlier.is_empty()
            && self.rng.gen_bool(0.25)
        {
            *check = Some(self.condition(Term::Value(step.id), earlier));
        }
        step
    }

    fn row_step(&mut self, per: Option<char>) -> Step {
        let kinds = [(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (0, 2)][self.rng.gen_range(0..6)];
        let (table, kinds) = if self.rng.gen_bool(0.9) { ('t', kinds) } else { ('u', (0, 2)) };
        let source = Source::Rows { table, kinds, per, check: None };
        Step { id: self.id(), source, counted: None }
    }

    fn derived(&mut self) -> Source {
        if self.is_keyed && self.rng.gen_bool(0.25) {
            let pair = [(); 2].map(|()| Pattern::Step(self.row_step(Some('j'))));
            let inner = Detected { pattern: Pattern::Then(Box::new(pair)), valid: Vec::new() };
            return Source::Derived { inner: Box::new(inner), rekeyed: true };
        }
        loop {
            let size = self.rng.gen_range(1..=2);
            let inner = self.detected(size, 0.25);
            if !is_lone(&inner.pattern) || !inner.valid.is_empty() {
                return Source::Derived { inner: Box::new(inner), rekeyed: false };
            }
        }
    }
}

fn is_lone(pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Within(body, _) => is_lone(body),
        other => matches!(other, Pattern::Step(_)),
    }
}

/// Tells each `TIMES` whether a condition outside it reads it. `outside` is what those read.
fn mark_read(pattern: &mut Pattern, outside: &[usize]) {
    let outside = [outside, &direct_reads(pattern)].concat();
    match pattern {
        Pattern::Step(step) | Pattern::Without(_, step) | Pattern::Absent(_, step, _) => {
            mark_step(step, &outside);
        }
        Pattern::Times(body, _, is_read) => {
            *is_read = body.readable().iter().any(|step| outside.contains(step));
        }
        _ => {}
    }
    use Pattern::*;
    match pattern {
        Step(_) => {}
        Or(pair) | And(pair) | Then(pair) | Next(pair) | Without(pair, _) => {
            let [left, right] = &mut **pair;
            mark_read(left, &[outside.clone(), all_reads(right)].concat());
            mark_read(right, &outside);
        }
        Absent(body, ..) | After(body, _) | Times(body, ..) | Run(body, _) => {
            mark_read(body, &outside);
        }
        Within(body, _) | If(body, _) => mark_read(body, &outside),
    }
}

fn mark_step(step: &mut Step, outside: &[usize]) {
    if let Source::Derived { inner, .. } = &mut step.source {
        mark_read(&mut inner.pattern, outside);
        inner.valid.iter_mut().for_each(mark_bounds);
    }
}

fn mark_bounds((from, to): &mut (Option<Step>, Option<Step>)) {
    from.iter_mut().chain(to).for_each(|step| mark_step(step, &[]));
}

fn direct_reads(pattern: &Pattern) -> Vec<usize> {
    match pattern {
        Pattern::If(_, condition) => condition.reads().collect(),
        Pattern::Step(step) | Pattern::Without(_, step) | Pattern::Absent(_, step, _) => {
            let Source::Rows { check, .. } = &step.source else { return Vec::new() };
            check.iter().flat_map(Condition::reads).collect()
        }
        _ => Vec::new(),
    }
}

fn all_reads(pattern: &Pattern) -> Vec<usize> {
    pattern.parts().iter().flat_map(all_reads).chain(direct_reads(pattern)).collect()
}
