//! Judges a term `FOR ITS` group, and says what such words came to for a firing's rows.

use serde_json::Value as Json;

use super::eval::Env;
use super::event::Event;
use super::json::shown;
use crate::plan::{Expr, GroupTest, Plan, Ranges, Said, Typed, Words};
use crate::row::HIDDEN;
use crate::time::{DAY, SECOND, Time};
use crate::value::{Computed, Error, Value, calendar};
use crate::zone::Zone;

const DAYS: [&str; 7] =
    ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"];

/// What a `FOR ITS` or an `UNUSUAL` came to for one row.
#[derive(PartialEq)]
pub struct Applied {
    /// The words, as the exact rule has them.
    pub text: String,
    /// The condition that they stood for.
    pub exact: String,
    /// The rest of what there is to say.
    pub detail: Detail,
}

/// See [`Applied`].
#[derive(PartialEq)]
pub enum Detail {
    /// The row's group, or `None` if that has no tree and the one of all rows applied.
    Group(Option<Vec<Json>>),
    /// Of an `UNUSUAL`.
    Unusual {
        /// `unusual`, `unusually high` or `unusually low`.
        term: String,
        /// The least and the greatest usual value. One that could not be judged is null.
        expected: [Json; 2],
        /// In a sentence.
        reason: String,
    },
}

impl GroupTest {
    fn ranges(&self) -> Result<&Ranges, Error> {
        self.ranges.as_deref().ok_or("the cuts of its groups are not loaded".into())
    }
}

impl Env<'_> {
    pub(super) fn in_group(self, test: &GroupTest) -> Computed<'static> {
        let Some(value) = self.float(&test.value)? else { return Ok(Value::Null) };
        Ok(Value::Bool(test.ranges()?.contains(&self.key(&test.key)?, value)))
    }

    /// By way of its text, as the cuts were made from that.
    fn float(self, number: &Typed) -> Result<Option<f64>, Error> {
        if let Expr::Column { step, side, name, index, .. } = &number.expr
            && let Some(row) = self.change(*step).and_then(|change| side.of(change))
            && row.layout().columns.get(*index).is_some_and(|column| column.name == *name)
            && let Some(Ok(value)) = row.field(*index).map(str::parse)
        {
            return Ok(Some(value));
        }
        let text = self.eval(&number.expr)?.into_text(&number.kind, Zone::UTC);
        Ok(text.and_then(|text| text.parse().ok()))
    }
}

/// Each once, for these events in order.
pub(super) fn applied(plan: &Plan, events: &[&Event]) -> Vec<Applied> {
    let mut all = Vec::new();
    for event in events {
        for said in &plan.steps[event.step].said {
            let found = match &said.words {
                Words::InGroup(test) => of_group(plan, event, said, test),
                Words::Unusual { .. } => of_unusual(plan, event, said),
            };
            all.extend(found.filter(|found| !all.contains(found)));
        }
    }
    all
}

fn of_group(plan: &Plan, event: &Event, said: &Said, test: &GroupTest) -> Option<Applied> {
    let (env, Ranges { own, others, .. }) = (Env::of(plan, event), test.ranges().ok()?);
    let own = own.get(&env.key(&test.key).ok()?);
    let [min, max] = *own.unwrap_or(others);
    let ends = [(">=", min), ("<", max)].into_iter().filter(|(_, end)| end.is_finite());
    let ends = Vec::from_iter(ends.map(|(sign, end)| format!("{} {sign} {end}", said.subject)));
    let exact = if ends.is_empty() { "TRUE".into() } else { ends.join(" AND ") };
    let exact = if said.is_negated { format!("NOT ({exact})") } else { exact };
    let part = |part| shown(plan, part, env.json(part).unwrap_or_default());
    let group = own.map(|_| test.key.iter().map(part).collect());
    Some(Applied { text: said.text.clone(), exact, detail: Detail::Group(group) })
}

fn of_unusual(plan: &Plan, event: &Event, said: &Said) -> Option<Applied> {
    let Words::Unusual { term, value, note } = &said.words else { return None };
    let float =
        |found: Computed<'_>| if let Ok(Value::Float(it)) = found { Some(it) } else { None };
    let end = |at: usize| float(event.notes.get(note + at)?.clone());
    let (ends, subject) = ([end(0)?, end(1)?], &said.subject);
    let (now, digits) = (float(Env::of(plan, event).eval(&value.expr))?, digits(ends));
    let [min, max] = ends.map(|end| end.is_finite().then(|| format!("{end:.digits$}")));
    let usual = match (&min, &max) {
        (Some(min), Some(max)) => format!("{min} to {max}"),
        (Some(min), None) => format!("{min} or more"),
        (None, max) => format!("up to {}", max.as_deref()?),
    };
    let side = match now {
        _ if now < ends[0] => "below",
        _ if now > ends[1] => "above",
        _ => "within",
    };
    let local = calendar::to_local(event.time.into(), plan.options.zone) as Time;
    let (day, hour) = (
        DAYS[local.div_euclid(DAY).rem_euclid(7) as usize],
        local.rem_euclid(DAY) / (3600 * SECOND),
    );
    let when = format!("on a {day} in the hour from {hour:02}:00");
    let (expected, reason) = match plan.hides(&value.expr) {
        true => ([HIDDEN; 2].map(Json::from), format!("{subject} is {side} what is usual {when}")),
        false => {
            let shown = Some(now.to_string()).filter(|text| text.len() <= 12);
            let shown = shown.unwrap_or_else(|| format!("{now:.digits$}"));
            (
                ends.map(Json::from),
                format!("{subject} is {shown}, {side} the {usual} that is usual {when}"),
            )
        }
    };
    let (text, term) = (said.text.clone(), term.to_lowercase());
    Some(Applied { exact: text.clone(), text, detail: Detail::Unusual { term, expected, reason } })
}

/// As many decimal places as tell a band's ends apart in three digits.
fn digits([min, max]: [f64; 2]) -> usize {
    let size = [max - min, max.abs(), min.abs()].into_iter().find(|it| it.is_normal());
    size.map_or(0, |size| (2.0 - size.abs().log10().floor()).clamp(0.0, 15.0) as usize)
}
