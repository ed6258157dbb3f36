//! Brings readings, the events of `FROM … TO`, and spans to their lines.

use std::sync::Arc;

use super::decide::{GroupContext, same_value};
use super::{Line, Live};
use crate::change::Op;
use crate::detect::Detector;
use crate::detect::compute::moment;
use crate::detect::eval::{Env, may_pass};
use crate::detect::event::{Event, Trail};
use crate::detect::output::Output;
use crate::detect::verdict::Judged;
use crate::plan::{Condition, Expr, Form, Origin, Plan, Source, StepId};
use crate::relation::Ends;
use crate::row::Row;
use crate::time::rfc3339;
use crate::value::Value;
use crate::value::key::Key;

impl Detector {
    /// Judges a row of a `WHILE`, which may also take away the row that held an interval open.
    pub(in crate::detect) fn take_reading(&mut self, plan: &Plan, event: Event) -> Option<Judged> {
        let (step, change, now) = (event.step, event.change.clone()?, self.clock);
        let Origin::While { holds, .. } = plan.origin(step)? else { return None };
        // It may have emptied only some partitions, and the rows that are left have been read.
        if change.op == Op::Truncate && self.is_overtaken(&change) {
            return None;
        }
        let identity = |row: &Row| identity(plan, step, row);
        let held =
            change.old_row().and_then(|old| self.intervals.holders.get(&(step, identity(old))));
        let held = held.cloned().or_else(|| (change.op == Op::Truncate).then(Key::default));
        let gone = held.map(|key| {
            let copy = Event::new(
                step,
                event.position,
                event.time,
                Some(change.clone()),
                event.notes.clone(),
            );
            (key, Arc::new(Event { uncertain: event.uncertain.clone(), ..copy }))
        });
        let judged = change.new_row().and_then(|_| self.judge(plan, event, None));
        let read = judged.as_ref().and_then(|judged| Some((&judged.key, judged.event.as_ref()?)));
        if let Some((key, row)) =
            gone.filter(|(key, _)| read.is_none_or(|(new_key, _)| new_key != key))
        {
            self.change_line(plan, step, &key, |line, _| line.lower((now, row.clone())));
        }
        if let (Some((key, row)), Some(new)) = (read, change.new_row()) {
            let truth = truth(Env::of(plan, row), holds).unwrap_or_else(|message| {
                self.output.error(plan, message, Some(&**row));
                Some(false)
            });
            self.output.steps[step].1 -= u64::from(truth != Some(true));
            let (event, track) = plan.steps[step].track?;
            let value = |row: &Event| same_value(plan, &plan.intervals[event].tracks[track], row);
            if truth == Some(true) || self.intervals.groups.contains_key(&(event, key.clone())) {
                self.change_line(plan, step, key, |line, _| {
                    line.latest = identity(new);
                    let differs = || line.current().is_some_and(|open| value(open) != value(row));
                    if truth == Some(false) || (truth == Some(true) && differs()) {
                        line.lower((now, row.clone()));
                    }
                    if truth == Some(true) {
                        line.raise((now, row.clone()));
                    }
                });
            }
        }
        judged
    }

    /// Takes the events that open, close or are intervals. One row ends an interval before it
    /// opens the next.
    pub(in crate::detect) fn take_edges(&mut self, plan: &Plan, verdicts: &[Judged]) {
        let now = self.clock;
        for Judged { step, key, event } in verdicts {
            let Some(event) = event else { continue };
            match plan.origin(*step) {
                Some(Origin::Between { closes, .. }) if closes == step => {
                    self.change_line(plan, *step, key, |line, output| {
                        let Some(open) = line.current() else { return };
                        let trail = Trail::default().with(open.clone());
                        let checked = Env { trail: &trail, ..Env::of(plan, event) }
                            .holds(&plan.steps[*step].checks);
                        if output.check(plan, checked, event) {
                            line.lower((now, event.clone()));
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
                self.change_line(plan, *step, key, |line, _| line.raise((now, event.clone())));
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

/// A chain of `AND`s with SQL's three values.
pub(super) fn truth(env: Env<'_>, parts: &[Condition]) -> Result<Option<bool>, String> {
    let mut result = Some(true);
    for Condition { expr, text, .. } in parts {
        match env.eval(expr).map_err(|error| format!("{text}: {error}"))? {
            Value::Bool(true) => {}
            Value::Bool(false) => return Ok(Some(false)),
            _ => result = None,
        }
    }
    Ok(result)
}

/// FNV-1a of a row's primary key, or of all of it if it has none. It is stored, so it is fixed.
pub(super) fn identity(plan: &Plan, step: StepId, row: &Row) -> u64 {
    let Source::Rows { table, .. } = plan.steps[step].source else { return 0 };
    let key = &plan.tables[table].table.primary_key;
    let fields = row.layout().columns.iter().zip(row.fields());
    let fields = fields.filter(|(column, _)| key.is_empty() || key.contains(&column.name));
    let bytes = fields.flat_map(|(_, field)| field.unwrap_or("\0").bytes().chain([0]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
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
