//! The reference matcher's own idea of a rule, and its text.

use std::fmt::{self, Display, Formatter};

/// A pattern that is detected on its own: the rule's, or a derived event's.
pub struct Detected {
    pub pattern: Pattern,
    pub valid: Vec<(Option<Step>, Option<Step>)>,
}

pub enum Pattern {
    Step(Step),
    Or(Box<[Pattern; 2]>),
    And(Box<[Pattern; 2]>),
    Then(Box<[Pattern; 2]>),
    Next(Box<[Pattern; 2]>),
    Without(Box<[Pattern; 2]>, Step),
    Absent(Box<Pattern>, Step, i64),
    After(Box<Pattern>, i64),
    /// Says whether a condition outside it reads its steps.
    Times(Box<Pattern>, usize, bool),
    /// `+`, `*` or `?`.
    Run(Box<Pattern>, char),
    Within(Box<Pattern>, i64),
    If(Box<Pattern>, Condition),
}

pub struct Step {
    /// Rises along the text. A derived event's is higher than those inside it.
    pub id: usize,
    pub source: Source,
    pub counted: Option<(usize, Option<usize>)>,
}

pub enum Source {
    /// Rows whose kind is from the first to the second, keyed by a column.
    Rows {
        table: char,
        kinds: (i64, i64),
        per: Option<char>,
        check: Option<Condition>,
    },
    Every(i64),
    /// A rekeyed event is detected per `j`, and enters the stream per `k`.
    Derived {
        inner: Box<Detected>,
        rekeyed: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Condition(pub Term, pub &'static str, pub Term);

#[derive(Clone, Copy)]
pub enum Term {
    Number(i64),
    /// The column `v` of a step.
    Value(usize),
    Aggregate(&'static str, usize),
}

impl Condition {
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        [self.0, self.2].into_iter().filter_map(|term| match term {
            Term::Number(_) => None,
            Term::Value(step) | Term::Aggregate(_, step) => Some(step),
        })
    }
}

impl Pattern {
    pub fn parts(&self) -> &[Pattern] {
        use Pattern::*;
        match self {
            Step(_) => &[],
            Or(pair) | And(pair) | Then(pair) | Next(pair) | Without(pair, _) => &pair[..],
            Absent(body, ..) | After(body, _) | Times(body, ..) | Run(body, _) => {
                std::slice::from_ref(body)
            }
            Within(body, _) | If(body, _) => std::slice::from_ref(body),
        }
    }

    pub fn can_be_empty(&self) -> bool {
        match self {
            Pattern::Step(_) => false,
            Pattern::Run(_, '*' | '?') => true,
            Pattern::Or(pair) => pair.iter().any(Pattern::can_be_empty),
            _ => self.parts().iter().all(Pattern::can_be_empty),
        }
    }

    /// Its steps and those under its `NOT`s.
    pub fn steps(&self) -> Vec<&Step> {
        let mut steps: Vec<_> = self.parts().iter().flat_map(Pattern::steps).collect();
        if let Pattern::Step(step) | Pattern::Without(_, step) | Pattern::Absent(_, step, _) = self
        {
            steps.push(step);
        }
        steps
    }

    /// The steps that a match can begin with.
    pub fn openers(&self) -> Vec<&Step> {
        match self {
            Pattern::Step(step) => vec![step],
            Pattern::Then(pair) | Pattern::Next(pair) | Pattern::Without(pair, _)
                if !pair[0].can_be_empty() =>
            {
                pair[0].openers()
            }
            _ => self.parts().iter().flat_map(Pattern::openers).collect(),
        }
    }

    /// The ids of the row steps that a later condition can read.
    pub fn readable(&self) -> Vec<usize> {
        match self {
            Pattern::Step(Step { id, source: Source::Rows { .. }, .. }) => vec![*id],
            Pattern::Step(Step { source: Source::Derived { inner, .. }, .. }) => {
                inner.pattern.readable()
            }
            _ => self.parts().iter().flat_map(Pattern::readable).collect(),
        }
    }
}

impl Detected {
    pub fn bounds(&self) -> impl Iterator<Item = &Step> {
        self.valid.iter().flat_map(|(from, to)| from.iter().chain(to))
    }

    pub fn steps(&self) -> Vec<&Step> {
        self.pattern.steps().into_iter().chain(self.bounds()).collect()
    }

    /// Its steps, with those inside derived events.
    pub fn all_steps(&self) -> Vec<&Step> {
        let mut all = self.steps();
        for step in self.steps() {
            if let Source::Derived { inner, .. } = &step.source {
                all.extend(inner.all_steps());
            }
        }
        all
    }

    /// The rule's text, with `tail` after its last clause.
    pub fn text(&self, is_keyed: bool, tail: &str) -> String {
        let mut text = String::new();
        for step in self.all_steps() {
            let event = match &step.source {
                Source::Rows { table, kinds: (low, high), per, check } => {
                    let check = check.map_or(String::new(), |check| format!(" AND {check}"));
                    let per = match per {
                        None if is_keyed => " PER ()",
                        Some('j') => " PER j",
                        _ => "",
                    };
                    format!("INSERT ON {table} IF kind BETWEEN {low} AND {high}{check}{per}")
                }
                Source::Every(period) => format!("EVERY {period} seconds"),
                Source::Derived { .. } => continue,
            };
            text += &format!("DEFINE EVENT s{} AS {event};\n", step.id);
        }
        format!("{text}ON {self}{} {tail}", if is_keyed { " PER k" } else { "" })
    }
}

impl Display for Detected {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.pattern)?;
        for (from, to) in &self.valid {
            write!(f, " VALID")?;
            from.iter().try_for_each(|step| write!(f, " FROM {step}"))?;
            to.iter().try_for_each(|step| write!(f, " TO {step}"))?;
        }
        Ok(())
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::Step(step) if step.counted.is_none() => write!(f, "{step}"),
            Pattern::Step(step) => write!(f, "({step})"),
            Pattern::Or(p) => write!(f, "({} OR {})", p[0], p[1]),
            Pattern::And(p) => write!(f, "({} AND {})", p[0], p[1]),
            Pattern::Then(p) => write!(f, "({} FOLLOWED-BY {})", p[0], p[1]),
            Pattern::Next(p) => write!(f, "({} IMMEDIATE-FOLLOWED-BY {})", p[0], p[1]),
            Pattern::Without(p, not) => {
                write!(f, "({} FOLLOWED-BY NOT {not} FOLLOWED-BY {})", p[0], p[1])
            }
            Pattern::Absent(p, not, d) => write!(f, "({p} FOLLOWED-BY NOT {not} FOR {d} seconds)"),
            Pattern::After(p, d) => write!(f, "({d} seconds AFTER {p})"),
            Pattern::Times(p, count, _) => write!(f, "({count} TIMES {p})"),
            Pattern::Run(p, sign) => write!(f, "({p}{sign})"),
            Pattern::Within(p, d) => write!(f, "({p} WITHIN {d} seconds)"),
            Pattern::If(p, condition) => write!(f, "({p} IF {condition})"),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Derived { inner, rekeyed: true } => write!(f, "({inner} PER j)")?,
            Source::Derived { inner, .. } => write!(f, "({inner})")?,
            _ => write!(f, "s{}", self.id)?,
        }
        match self.counted {
            Some((first, Some(last))) => write!(f, "{{{first}-{last}}}"),
            Some((first, None)) => write!(f, "{{{first}-}}"),
            None => Ok(()),
        }
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.0, self.1, self.2)
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Term::Number(number) => write!(f, "{number}"),
            Term::Value(step) => write!(f, "s{step}.v"),
            Term::Aggregate(name, step) => write!(f, "{name}(s{step}.v)"),
        }
    }
}
