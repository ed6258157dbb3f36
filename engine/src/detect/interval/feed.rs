//! Brings the events of `FROM … TO`, and spans, to their lines.

use std::sync::Arc;

use super::decide::GroupContext;
use super::{Line, Live};
use crate::detect::Detector;
use crate::detect::compute::moment;
use crate::detect::eval::{Env, may_pass};
use crate::detect::event::{Event, Trail};
use crate::detect::fact::{Check, Fact, Subject};
use crate::detect::output::Output;
use crate::detect::verdict::Judged;
use crate::plan::{Expr, Form, Origin, Plan, StepId};
use crate::relation::Ends;
use crate::time::rfc3339;
use crate::value::Value;
use crate::value::key::Key;

impl Detector {
    /// Takes the events that open, close or are intervals. One row ends an interval before it
    /// opens the next.
    pub(in crate::detect) fn take_edges(&mut self, plan: &Plan, verdicts: &[Judged]) {
        let now = self.clock;
        for Judged { step, key, event } in verdicts {
            let Some(event) = event else { continue };
            match plan.origin(*step) {
                Some(Origin::Between { closes, .. }) if closes == step => {
                    self.change_line(plan, *step, key, |line, output| {
                        let bound = |edge| (Subject::None, Fact::Bound(*step, edge));
                        let Some(open) = line.current() else {
                            output.facts.note(key, || bound([false; 2]));
                            return;
                        };
                        let trail = Trail::default().with(open.clone());
                        let checked = Env { trail: &trail, ..Env::of(plan, event) }
                            .holds(&plan.steps[*step].checks);
                        if output.check(plan, checked, event) {
                            line.lower((now, event.clone()));
                            output.facts.note(key, || bound([true, false]));
                        } else {
                            let (check, trail) = (Check::Step(*step), Some(trail));
                            let refused = Fact::Refused { check, trail, now };
                            output.facts.note(key, || (Subject::shared(event), refused));
                        }
                    });
                }
                Some(Origin::Spans { start, end, .. }) => {
                    let ends = span_of(plan, event, [start, end], &mut self.output);
                    if let Some(ends) = ends.filter(|(start, end)| start < end) {
                        self.each_group(plan, *step, key, |context, group, track| {
                            context.take_span(group, track, event, ends)
                        });
                    }
                }
                _ => {}
            }
        }
        for Judged { step, key, event } in verdicts {
            if let (Some(Origin::Between { opens, .. }), Some(event)) = (plan.origin(*step), event)
                && opens == step
            {
                self.change_line(plan, *step, key, |line, output| {
                    let edge = [line.current().is_some(), true];
                    output.facts.note(key, || (Subject::None, Fact::Bound(*step, edge)));
                    line.raise((now, event.clone()));
                });
            }
        }
        self.renew(plan);
    }

    /// Takes an interval that opened before the rule started. Its moments until now are past.
    pub(in crate::detect) fn find_open(&mut self, plan: &Plan, opener: Event) {
        let opener = Arc::new(opener);
        self.clock_is_dirty = true;
        self.each_group(plan, opener.step, &Key::default(), |context, group, track| {
            let line = &mut group.lines[track];
            line.open = Some((opener.time, opener.clone()));
            line.has_lasted =
                matches!(context.event.form, Form::Lasts(length) if opener.time + length <= context.now);
        });
    }

    /// Has what holds count again for the keys that have just become valid.
    fn renew(&mut self, plan: &Plan) {
        for (index, matcher) in plan.matchers.iter().enumerate() {
            let opened = std::mem::take(&mut self.matchers[index].opened);
            let standing = plan.intervals.iter().enumerate().filter(|(_, event)| {
                !opened.is_empty()
                    && (matcher.inputs - matcher.bounds).has(event.step)
                    && matches!(event.form, Form::Lasts(_) | Form::Simultaneous)
            });
            for (event, _) in standing {
                let is_for_all = opened.iter().any(Key::is_empty);
                let mut keys = if is_for_all { self.intervals.keys(event) } else { Vec::new() };
                keys.retain(|key| self.matchers[index].partition(key).key.is_empty());
                for key in keys.into_iter().chain(opened.iter().cloned()) {
                    let id = (event, key);
                    let group = self.intervals.take(plan, &id);
                    self.intervals.put(
                        plan,
                        &id,
                        Live { instant: Some(self.clock), is_renewed: true, ..group },
                    );
                }
            }
        }
    }

    pub(super) fn change_line(
        &mut self,
        plan: &Plan,
        step: StepId,
        key: &Key,
        mut change: impl FnMut(&mut Line<Arc<Event>>, &mut Output),
    ) {
        self.each_group(plan, step, key, |context, group, track| {
            let line = &mut group.lines[track];
            change(line, context.output);
            if line.closer.is_some() || line.next.is_some() {
                group.instant = Some(context.now);
            }
        });
    }

    /// An event with no key reaches every group.
    fn each_group(
        &mut self,
        plan: &Plan,
        step: StepId,
        key: &Key,
        mut work: impl FnMut(&mut GroupContext<'_>, &mut Live, usize),
    ) {
        let Some((event, track)) = plan.steps[step].track else { return };
        let all = key.is_empty().then(|| self.intervals.keys(event));
        for key in all.as_deref().unwrap_or(std::slice::from_ref(key)) {
            self.with_group(plan, &(event, key.clone()), |context, group| {
                work(context, group, track)
            });
        }
    }
}

/// The span that a row holds. One that is none is listed, if the row could have mattered.
pub(in crate::detect) fn span_of(
    plan: &Plan,
    row: &Event,
    ends: [&Expr; 2],
    output: &mut Output,
) -> Option<Ends> {
    let read = |which: &str, expr| match Env::of(plan, row).eval(expr) {
        Ok(Value::Time(time)) => {
            moment(time).ok_or(format!("its {which} is infinite, or outside the years 1 to 9999"))
        }
        Ok(_) if matches!(expr, Expr::Bound { .. }) => {
            Err(format!("its range is NULL or empty, or has no {which}"))
        }
        Ok(_) => Err(format!("its {which} is NULL")),
        Err(error) => Err(error.to_string()),
    };
    let why = match (read("start", ends[0]), read("end", ends[1])) {
        (Ok(start), Ok(end)) if start <= end => return Some((start, end)),
        (Ok(start), Ok(end)) => {
            format!("it ends at {}, before it starts at {}", rfc3339(end), rfc3339(start))
        }
        (_, Err(why)) | (Err(why), _) => why,
    };
    if may_pass(plan, row) {
        output.error(plan, format!("SPANS: {why}"), Some(row));
    }
    None
}
