//! A rule's pattern as a plain tree, for drawing.

use serde::Serialize;

use super::ast::{Define, Event, Link, Pattern, PatternKind, Primary, Step};
use super::parse_rule;

/// Definitions are entered at most so often, as a rule that only parses may have a cycle of them.
const MOST_ENTERED: usize = 64;

/// One part of a pattern.
#[derive(Debug, Serialize)]
pub struct Outline {
    /// `step`, `sequence`, `or`, `and`, `not`, `times`, `after` or `group`.
    kind: &'static str,
    /// A step's event, or an operator's words.
    text: String,
    /// The definition or alias that it goes by.
    name: Option<String>,
    clauses: Vec<String>,
    parts: Vec<Outline>,
}

/// The pattern of a rule, with its own definitions filled in. `None` if it does not parse.
pub fn outline(source: &str) -> Option<Outline> {
    let rule = parse_rule(source).ok()?;
    let mut outline = Outliner { defines: &rule.defines, entered: 0 }.event(&rule.event);
    outline
        .clauses
        .extend(rule.alert.and_then(|it| it.lasts).map(|length| format!("FOR {length}")));
    Some(outline)
}

fn node(kind: &'static str, text: impl Into<String>, parts: Vec<Outline>) -> Outline {
    Outline { kind, text: text.into(), name: None, clauses: Vec::new(), parts }
}

struct Outliner<'a> {
    defines: &'a [Define],
    entered: usize,
}

impl Outliner<'_> {
    fn event(&mut self, event: &Event) -> Outline {
        let mut outline = self.pattern(&event.pattern);
        outline.clauses.extend(event.clauses.iter().map(|(clause, _)| clause.to_string()));
        outline
    }

    fn pattern(&mut self, pattern: &Pattern) -> Outline {
        let mut each = |parts: &[Pattern]| parts.iter().map(|part| self.pattern(part)).collect();
        match &pattern.kind {
            PatternKind::Or(parts) => node("or", "OR", each(parts)),
            PatternKind::And(parts) => node("and", "AND", each(parts)),
            PatternKind::Then(left, link, right) => {
                let mut parts = vec![self.pattern(left)];
                if let Link::AnythingBut(step) = link {
                    parts.push(node("not", "NOT", vec![self.step(step)]));
                }
                parts.push(self.pattern(right));
                let immediate = if *link == Link::Nothing { "IMMEDIATE-" } else { "" };
                node("sequence", format!("{immediate}FOLLOWED-BY"), parts)
            }
            PatternKind::Absent(left, step, wait) => {
                let left = self.pattern(left);
                let absent = node("not", format!("NOT FOR {wait}"), vec![self.step(step)]);
                node("sequence", "FOLLOWED-BY", vec![left, absent])
            }
            PatternKind::Times(count, step) => {
                node("times", format!("{count} TIMES"), vec![self.step(step)])
            }
            PatternKind::After(delay, step) => {
                node("after", format!("{delay} AFTER"), vec![self.step(step)])
            }
            PatternKind::Step(step) => self.step(step),
        }
    }

    fn step(&mut self, step: &Step) -> Outline {
        let unnamed = Step { alias: None, ..step.clone() };
        let unmodified =
            Step { occurrences: Vec::new(), repeat: None, ..unnamed.clone() }.to_string();
        let defined = |name: &str| self.defines.iter().find(|define| define.name.text == name);
        let mut outline = match &step.primary {
            Primary::Group(event) => self.event(event),
            Primary::Named(call)
                if let Some(define) = defined(&call.name.text)
                    && self.entered < MOST_ENTERED =>
            {
                self.entered += 1;
                named(self.event(&define.event), unmodified.clone())
            }
            _ => node("step", &unmodified, Vec::new()),
        };
        let modifiers = unnamed.to_string().split_off(unmodified.len());
        if !modifiers.is_empty() {
            outline = node("times", modifiers.trim(), vec![outline]);
        }
        match &step.alias {
            Some(alias) => named(outline, alias.to_string()),
            None => outline,
        }
    }
}

fn named(outline: Outline, name: String) -> Outline {
    let outline = if outline.name.is_some() { node("group", "", vec![outline]) } else { outline };
    Outline { name: Some(name), ..outline }
}
