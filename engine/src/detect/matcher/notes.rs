//! Notes down what an event or a deadline did to a key's partial matches.

use super::Run;
use super::attempt::Attempt;
use super::partition::Partition;
use super::thread::Thread;
use super::wakes::NEVER;
use crate::detect::fact::{Became, Check, Fact, Outlook, Progress, Subject};
use crate::plan::{Matcher, Steps};
use crate::value::key::Key;

impl Run<'_> {
    #[inline]
    pub(super) fn is_traced(&self) -> bool {
        self.output.facts.is_on
    }

    /// Partial matches that fare alike share an entry, and only the first is `described`.
    pub(super) fn note(
        &mut self,
        key: &Key,
        became: Became,
        steps: Steps,
        described: impl FnOnce(&Matcher) -> (Subject, Outlook),
    ) {
        let Run { matcher: spec, index: matcher, now, .. } = *self;
        // Where the pattern is one step, the firing says it all.
        if !self.is_traced() || spec.cells == 0 && spec.feeds.is_none() {
            return;
        }
        let known = self.output.facts.latest(key).find_map(|fact| match fact {
            Fact::Partial(it) if (it.matcher, it.became, it.steps) == (matcher, became, steps) => {
                Some(it)
            }
            _ => None,
        });
        if let Some(known) = known {
            known.count += 1;
            return;
        }
        let (subject, outlook) = described(spec);
        let progress = Progress { matcher, became, count: 1, now, steps, outlook };
        self.output.facts.note(key, || (subject, Fact::Partial(progress)));
    }

    /// Notes what an event did to an attempt.
    #[inline]
    pub(super) fn note_taken(&mut self, key: &Key, of: &Attempt, became: Became, steps: Steps) {
        if self.is_traced() {
            self.note(key, became, steps, |matcher| (Subject::None, of.outlook(matcher)));
        }
    }

    /// Notes that an event began nothing, and that none of its key's `open` attempts took it.
    #[inline]
    pub(super) fn note_unwanted(&mut self, key: &Key, steps: Steps, open: usize) {
        if !steps.is_empty() {
            let matcher = self.index;
            self.output
                .facts
                .note(key, || (Subject::None, Fact::Unwanted { matcher, steps, open }));
        }
    }

    /// Notes the first partial match of a key that a condition turned down.
    pub(super) fn note_refusal(&mut self, key: &Key, check: Check, of: &Thread, event: Subject) {
        let is_refusal = |fact: &mut Fact| matches!(fact, Fact::Refused { .. });
        if self.is_traced() && !self.output.facts.latest(key).any(is_refusal) {
            let (trail, now) = (Some(of.readable(self.matcher).into_owned()), self.now);
            self.output.facts.note(key, || (event, Fact::Refused { check, trail, now }));
        }
    }

    /// Notes why steps that were `offered` were not `admitted`, and what they did to the gates.
    pub(super) fn note_admission(
        &mut self,
        partition @ Partition { key, open, .. }: &Partition,
        was_open: bool,
        [offered, admitted]: [Steps; 2],
    ) {
        let (matcher, facts) = (self.matcher, &mut self.output.facts);
        if offered.meets(matcher.bounds) {
            facts.note(key, || (Subject::None, Fact::Gate([was_open, *open != 0])));
        }
        let left_out = offered - matcher.bounds - admitted;
        if !left_out.is_empty() && !matcher.gates.is_empty() && *open == 0 {
            facts.note(key, || (Subject::None, Fact::Invalid));
            return;
        }
        for (step, count) in partition.counts().iter().filter(|(step, _)| left_out.has(*step)) {
            facts.note(key, || (Subject::None, Fact::Uncounted(*step, *count)));
        }
        for step in left_out.iter() {
            if let Some(count) = self.remembered.counted(step, key) {
                facts.note(key, || (Subject::None, Fact::Uncounted(step, count)));
            }
        }
    }
}

impl Attempt {
    pub(super) fn outlook(&self, matcher: &Matcher) -> Outlook {
        let until = Some(self.next_wake(matcher)).filter(|time| *time != NEVER);
        let mut outlook = Outlook { until, ..Outlook::default() };
        for (wanted, unwanted) in self.threads.iter().map(|thread| thread.expects(matcher)) {
            outlook.wanted |= wanted;
            outlook.unwanted |= unwanted;
        }
        outlook
    }

    /// The latest event that it has taken.
    pub(super) fn subject(&self) -> Subject {
        self.threads.last().map_or(Subject::None, |thread| Subject::latest_of(&thread.trail))
    }
}
