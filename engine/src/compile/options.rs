//! Reads `USING`.

use super::Compiler;
use crate::diagnostic::{Fallible, Fault, nearest};
use crate::plan::{DerivedTime, Late, Missed, Order, Report};
use crate::syntax::Parser;
use crate::syntax::ast::Setting;
use crate::time::{Duration, SECOND};

const NAMES: [&str; 21] = [
    "report",
    "throttle",
    "max_partial",
    "max_depth",
    "max_rate",
    "order",
    "lateness",
    "late",
    "max_ahead",
    "derived_time",
    "derived_delay",
    "priority",
    "maybe",
    "zone",
    "missed",
    "start",
    "recheck",
    "timeout",
    "sensitivity",
    "profile",
    "context",
];

impl Compiler<'_> {
    /// Fills in the options, and gives `order` if it was set, as its default depends on the steps.
    pub(super) fn read_options(&mut self) -> Option<Order> {
        let mut order = None;
        let mut seen = std::collections::BTreeSet::new();
        for setting in &self.rule.options {
            let name = &setting.name;
            let result = if !seen.insert(&name.text) {
                Err(Fault::new("duplicate", name.span, format!("{name} is set twice"))
                    .hint("keep one"))
            } else {
                self.read_option(setting, &mut order)
            };
            self.record(result);
        }
        let delay = self.rule.options.iter().find(|setting| setting.name.text == "derived_delay");
        if let Some(delay) = delay.filter(|_| self.options.derived_time != DerivedTime::Detection) {
            let message = "derived_delay counts only with derived_time = detection";
            let fault = Fault::new("unused_option", delay.name.span, message);
            self.warnings.push(fault.hint("add that, or leave the delay out"));
        }
        order
    }

    /// Once the steps are bound.
    pub(super) fn warn_of_idle_sensitivity(&mut self) {
        let mut said = self.steps.iter().flat_map(|draft| &draft.step.said);
        let given = self.rule.options.iter().find(|setting| setting.name.text == "sensitivity");
        if let Some(given) = given
            && !said.any(|said| matches!(said.words, crate::plan::Words::Unusual { .. }))
        {
            let fault =
                Fault::new("unused_option", given.name.span, "sensitivity counts only for UNUSUAL");
            self.warnings.push(fault.hint("to widen a term, use RELAXATION-LEVEL or edit its TAH"));
        }
    }

    /// Missed ticks that read tables would all read those of today.
    pub(super) fn reads_tables_at_ticks(&mut self) {
        if self.rule.options.iter().all(|setting| setting.name.text != "missed") {
            self.options.missed = Missed::Last;
        }
    }

    pub(super) fn default_order(&self) -> Order {
        match self.steps.iter().any(|step| step.occurs_at.is_some()) {
            true => Order::Occurrence,
            false => Order::Arrival,
        }
    }

    fn read_option(&mut self, setting: &Setting, order: &mut Option<Order>) -> Fallible<()> {
        let options = &mut self.options;
        let name = &setting.name;
        match name.text.as_str() {
            "report" => {
                let modes = [Report::Once, Report::Each, Report::Latest, Report::All];
                options.report = choice(setting, ["once", "each", "latest", "all"], modes)?;
            }
            "order" => {
                let orders = [Order::Arrival, Order::Occurrence];
                *order = Some(choice(setting, ["arrival", "occurrence"], orders)?);
            }
            "late" => {
                options.late =
                    choice(setting, ["set_aside", "accept"], [Late::SetAside, Late::Accept])?;
            }
            "missed" => {
                let ways = [Missed::All, Missed::Last, Missed::Skip];
                options.missed = choice(setting, ["all", "last", "skip"], ways)?;
            }
            "derived_time" => {
                let ways = [DerivedTime::Span, DerivedTime::Last, DerivedTime::Detection];
                options.derived_time = choice(setting, ["span", "last", "detection"], ways)?;
            }
            "derived_delay" if setting.value == "0" => {}
            "derived_delay" => options.derived_delay = duration(setting)?,
            "priority" => {
                options.rows_go_first = choice(setting, ["derived", "raw"], [false, true])?
            }
            "maybe" => options.skips_maybe = choice(setting, ["fire", "skip"], [false, true])?,
            "max_partial" => {
                let count = setting.value.parse().ok().filter(|count| *count > 0);
                options.max_partial = count.ok_or_else(|| {
                    bad(setting, "a whole number from 1").hint("write max_partial = 10000")
                })?;
            }
            "max_depth" => {
                let depth = setting.value.parse().ok().filter(|depth| (1..=10_000).contains(depth));
                options.max_depth = depth.ok_or_else(|| {
                    bad(setting, "a whole number from 1 to 10000").hint("write max_depth = 100")
                })?;
            }
            "max_rate" => {
                options.stops_loops = setting.value.eq_ignore_ascii_case("auto");
                if !options.stops_loops && !setting.value.eq_ignore_ascii_case("none") {
                    options.max_rate = Some(rate(&setting.value).ok_or_else(|| {
                        bad(setting, "auto, none or a rate")
                            .hint("write max_rate = '100 per minute'")
                    })?);
                }
            }
            "start" => options.lead_in = choice(setting, ["now", "existing"], [None, Some(0)])?,
            "recheck" => options.recheck = within(setting, SECOND / 10, Duration::LONGEST.0)?,
            "timeout" => options.timeout = Some(within(setting, SECOND / 10, 600 * SECOND)?),
            "sensitivity" => {
                let factor = choice(setting, ["low", "normal", "high"], [2.0, 1.0, 0.5])?;
                options.margins = watchword_tah::Margins::NORMAL.times(factor);
            }
            "throttle" => options.throttle = Some(duration(setting)?),
            "lateness" => options.lateness = duration(setting)?,
            "max_wait" => options.max_wait = duration(setting)?,
            "max_ahead" => options.max_ahead = duration(setting)?,
            "zone" => {
                options.zone =
                    super::find_zone(self.catalog.zone_data, &setting.value, setting.span)?
            }
            "profile" => options.profile = Some(setting.value.clone()),
            "context" => options.context = Some(setting.value.clone()),
            _ => {
                let fault =
                    Fault::new("unknown_option", name.span, format!("no option is called {name}"));
                return Err(fault.suggest(&name.text, "options", NAMES));
            }
        }
        Ok(())
    }
}

fn bad(setting: &Setting, wanted: &str) -> Fault {
    let message = format!("{} takes {wanted}, not '{}'", setting.name, setting.value);
    Fault::new("bad_option", setting.span, message)
}

fn choice<T, const N: usize>(setting: &Setting, words: [&str; N], values: [T; N]) -> Fallible<T> {
    let found =
        words.iter().zip(values).find(|(word, _)| word.eq_ignore_ascii_case(&setting.value));
    found.map(|(_, value)| value).ok_or_else(|| {
        let wanted = format!("{} or {}", words[..N - 1].join(", "), words[N - 1]);
        let word = nearest(&setting.value, &words).unwrap_or(words[0]);
        bad(setting, &wanted).hint(format!("write {} = {word}, for example", setting.name))
    })
}

/// Such as `100 per minute` or `3 per 5 minutes`.
fn rate(text: &str) -> Option<(u32, i64)> {
    let (count, per) = text.split_once(" per ")?;
    let per = microseconds(per).or_else(|| microseconds(&format!("1 {per}")))?;
    Some((count.trim().parse().ok()?, per)).filter(|(count, per)| *count > 0 && *per > 0)
}

fn microseconds(text: &str) -> Option<i64> {
    let mut parser = Parser::new(text).ok()?;
    parser.duration().ok().filter(|_| parser.is_done()).map(|duration| duration.0)
}

fn duration(setting: &Setting) -> Fallible<i64> {
    microseconds(&setting.value).ok_or_else(|| {
        bad(setting, "a duration").hint(format!("write {} = '10 minutes'", setting.name))
    })
}

fn within(setting: &Setting, least: i64, most: i64) -> Fallible<i64> {
    Some(duration(setting)?).filter(|it| (least..=most).contains(it)).ok_or_else(|| {
        bad(setting, &format!("a duration from {} to {}", Duration(least), Duration(most)))
    })
}
