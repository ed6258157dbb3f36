//! `EXPECT`: what should have happened, held against what did.

use std::collections::BTreeMap;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use serde_json::Value as Json;

use super::clock::{Clock, Moment};
use super::file::needs_database;
use super::host::At;
use crate::change::Change;
use crate::detect::{Call, Database, Firing, Interrupted, Notice, NoticeKind, Output, Report};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{AlertEvent, Plan};
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{Kind, Parser, join, quote_name, quote_text};
use crate::time::Time;

/// How many of the things that did happen a message lists.
const LISTED: usize = 10;

const EVENTS: [AlertEvent; 4] =
    [AlertEvent::Fired, AlertEvent::Reminded, AlertEvent::Escalated, AlertEvent::Resolved];

pub(super) enum Expectation {
    Nothing,
    Firings(u32, Wanted),
    /// With the row's label, and a part of the message.
    Notice(NoticeKind, Option<Name>, Option<String>),
    Partial(u32),
    Dropped(u32),
}

/// What is said of a firing. What is left out may be anything.
#[derive(Default)]
pub(super) struct Wanted {
    event: Option<AlertEvent>,
    rows: Option<Vec<Name>>,
    key: Option<Vec<Expr>>,
    at: Option<Moment>,
    calls: Option<Vec<(Name, Option<Vec<Expr>>)>>,
    throttled: bool,
    is_maybe: bool,
}

impl Expectation {
    pub fn parse(parser: &mut Parser<'_>) -> Fallible<Expectation> {
        if parser.eat("NOTHING") {
            return Ok(Expectation::Nothing);
        }
        for (keyword, kind) in [("LATE", NoticeKind::Late), ("ERROR", NoticeKind::Error)] {
            if parser.eat(keyword) {
                let label = parser.is_name(0).then(|| parser.name("a label")).transpose()?;
                return Ok(Expectation::Notice(kind, label, parser.text("").ok()));
            }
        }
        let is_counted = matches!(parser.peek(0), Kind::Number(_));
        let count = if is_counted { parser.count("a whole number")? } else { 1 };
        let is_event = EVENTS.iter().any(|event| parser.is(event.name()));
        if is_event || parser.eat("FIRING") || parser.eat("FIRINGS") {
            Ok(Expectation::Firings(count, Wanted::parse(parser)?))
        } else if parser.eat("PARTIAL MATCH") || parser.eat("PARTIAL MATCHES") {
            Ok(Expectation::Partial(count))
        } else if parser.eat("DROPPED") {
            Ok(Expectation::Dropped(count))
        } else {
            Err(parser.expected("an outcome").hint(
                "write FIRING, 3 FIRINGS, FIRED, RESOLVED, NOTHING, LATE, ERROR, 2 PARTIAL MATCHES or 1 DROPPED",
            ))
        }
    }
}

impl Wanted {
    fn parse(parser: &mut Parser<'_>) -> Fallible<Wanted> {
        let mut wanted = Wanted::default();
        loop {
            if parser.eat("(") {
                wanted.rows = Some(parser.list_until(")", |parser| parser.name("a row's label"))?);
            } else if parser.eat("KEY") {
                let is_bracketed = parser.eat("(");
                wanted.key = Some(match is_bracketed {
                    true => parser.list_until(")", literal)?,
                    false => vec![literal(parser)?],
                });
            } else if parser.eat("AT") {
                wanted.at = Some(Moment::parse(parser)?);
            } else if parser.eat("DO") {
                wanted.calls = Some(parser.list(|parser| {
                    let name = parser.name("an action's name")?;
                    Ok((
                        name,
                        parser.eat("[").then(|| parser.list_until("]", literal)).transpose()?,
                    ))
                })?);
            } else if let Some(event) = EVENTS.into_iter().find(|it| parser.eat(it.name())) {
                wanted.event = Some(event);
            } else if parser.eat("THROTTLED") {
                wanted.throttled = true;
            } else if parser.eat("MAYBE") {
                wanted.is_maybe = true;
            } else {
                return Ok(wanted);
            }
        }
    }
}

fn literal(parser: &mut Parser<'_>) -> Fallible<Expr> {
    let expr = parser.expr()?;
    match expr.kind {
        ExprKind::Null | ExprKind::Bool(_) | ExprKind::Text(_) => Ok(expr),
        _ if is_any(&expr) || expr.to_string().parse::<BigDecimal>().is_ok() => Ok(expr),
        _ => Err(Fault::new("syntax", expr.span, format!("{expr} is no plain value"))
            .hint("write a number, a string, TRUE, FALSE, NULL, or _ for any value")),
    }
}

fn is_any(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Column(names) if matches!(&names[..], [name] if name.text == "_"))
}

enum Happened {
    Firing {
        event: Option<AlertEvent>,
        changes: Vec<Arc<Change>>,
        key: Vec<Json>,
        at: Time,
        calls: Vec<Call>,
        throttled: bool,
        is_maybe: bool,
    },
    Notice(Notice),
    Dropped,
}

/// What has happened and has not been expected yet.
#[derive(Default)]
pub(super) struct Ledger {
    /// Each with the statement that brought it about.
    pending: Vec<(Happened, Span)>,
    labels: BTreeMap<String, Vec<Arc<Change>>>,
}

impl Ledger {
    pub fn label(&mut self, label: &Name, change: &Arc<Change>) {
        self.labels.entry(label.text.clone()).or_default().push(Arc::clone(change));
    }

    pub fn record(
        &mut self,
        output: Output,
        plan: &Plan,
        cause: Span,
        database: &mut At<'_>,
    ) -> Result<(), Interrupted> {
        let (mut notices, has_database) = (output.notices, database.0.is_some());
        for firing in output.firings {
            let mut report = firing.report(plan);
            notices.append(&mut report.errors);
            for call in report.calls.iter_mut().filter(|_| has_database) {
                notices.extend(complete(call, plan, database)?);
            }
            let event = firing.occasion().map(|(event, _)| event);
            let changes = firing.changes().into_iter().cloned().collect();
            let (Report { key, calls, .. }, Firing { at, throttled, is_maybe, .. }) =
                (report, firing);
            self.pending.push((
                Happened::Firing { event, changes, key, at, calls, throttled, is_maybe },
                cause,
            ));
        }
        let dropped = (0..output.dropped).map(|_| Happened::Dropped);
        let rest = notices.into_iter().map(Happened::Notice).chain(dropped);
        self.pending.extend(rest.map(|happened| (happened, cause)));
        Ok(())
    }

    /// Strikes off what an expectation names.
    pub fn check(
        &mut self,
        expectation: &Expectation,
        span: Span,
        partial: usize,
        clock: Clock,
    ) -> Fallible<()> {
        let (count, what) = match expectation {
            Expectation::Nothing | Expectation::Firings(0, _) => {
                return self.close(clock).map_err(|fault| Fault { span, ..fault });
            }
            Expectation::Partial(count) if *count as usize == partial => return Ok(()),
            Expectation::Partial(count) => {
                let message = format!("the number of partial matches is {partial}, not {count}");
                return Err(Fault::new("missing", span, message));
            }
            Expectation::Firings(count, wanted) => {
                wanted.at.iter().try_for_each(|moment| clock.time(moment).map(drop))?;
                wanted.rows.iter().flatten().try_for_each(|label| self.known(label))?;
                (*count as usize, "firing")
            }
            Expectation::Notice(kind, label, _) => {
                label.iter().try_for_each(|label| self.known(label))?;
                (1, if *kind == NoticeKind::Late { "late row" } else { "error" })
            }
            Expectation::Dropped(count) => (*count as usize, "dropped match"),
        };
        let fits = |at: &usize| self.fits(expectation, &self.pending[*at].0, clock);
        let found: Vec<_> = (0..self.pending.len()).filter(fits).take(count).collect();
        if found.len() < count {
            if self.pending.iter().any(|(happened, _)| names_deferred(expectation, happened)) {
                return Err(needs_database(span, "compute an argument that is expected here"));
            }
            let message = match found.len() {
                0 => format!("there was no such {what}"),
                found => format!("there was such a {what} only {found} of {count} times"),
            };
            return Err(Fault::new("missing", span, message).hint(self.account(clock)));
        }
        found.into_iter().rev().for_each(|at| drop(self.pending.remove(at)));
        Ok(())
    }

    /// Fails if anything has happened that no expectation named.
    pub fn close(&self, clock: Clock) -> Fallible<()> {
        let Some((first, cause)) = self.pending.first() else { return Ok(()) };
        let message = format!("this was not expected: {}", self.describe(first, clock));
        let fault = Fault::new("unexpected", *cause, message);
        Err(if self.pending.len() > 1 { fault.hint(self.account(clock)) } else { fault })
    }

    fn known(&self, label: &Name) -> Fallible<()> {
        if self.labels.contains_key(&label.text) {
            return Ok(());
        }
        Err(Fault::new(
            "unknown_label",
            label.span,
            format!("no written row has the label {label}"),
        )
        .hint(format!("label one: INSERT INTO t VALUES (…) AS {label}"))
        .suggest(&label.text, "labels", self.labels.keys()))
    }

    fn fits(&self, expectation: &Expectation, happened: &Happened, clock: Clock) -> bool {
        let labelled = |label: &Name| self.labels.get(&label.text).into_iter().flatten();
        match (expectation, happened) {
            (
                Expectation::Firings(_, wanted),
                Happened::Firing { event, changes, key, at, calls, throttled, is_maybe },
            ) => {
                // A time of day is one of the firing's own day.
                let clock = Clock { now: *at, ..clock };
                (wanted.throttled, wanted.is_maybe) == (*throttled, *is_maybe)
                    && wanted.event.is_none_or(|wanted| Some(wanted) == *event)
                    && agree(&wanted.rows, changes, |label, _, change| {
                        labelled(label).any(|written| written == change)
                    })
                    && agree(&wanted.key, key, |expr, _, value| is_equal(expr, value, clock))
                    && wanted.at.as_ref().is_none_or(|moment| {
                        clock.read(&moment.text).is_some_and(|time| time.abs_diff(*at) < 1000)
                    })
                    && agree(&wanted.calls, calls, |(name, args), _, call| {
                        name.text == call.action
                            && agree(args, &call.args, |expr, at, value| {
                                is_any(expr)
                                    || (!is_deferred(call, at) && is_equal(expr, value, clock))
                            })
                    })
            }
            (Expectation::Notice(kind, label, part), Happened::Notice(notice)) => {
                *kind == notice.kind
                    && part.as_ref().is_none_or(|part| notice.message.contains(part))
                    && label
                        .as_ref()
                        .is_none_or(|label| labelled(label).any(|written| notice.is_about(written)))
            }
            (Expectation::Dropped(_), Happened::Dropped) => true,
            _ => false,
        }
    }

    fn account(&self, clock: Clock) -> String {
        let now = clock.show(clock.now);
        if self.pending.is_empty() {
            return format!("by {now}, nothing had happened that was not already expected");
        }
        let listed = self.pending.iter().take(LISTED).map(|(each, _)| self.describe(each, clock));
        let more =
            self.pending.len().checked_sub(LISTED + 1).map(|n| format!("and {} more", n + 1));
        format!("by {now}, this had happened:\n{}", join(listed.chain(more), "\n"))
    }

    /// In the words that would expect it.
    fn describe(&self, happened: &Happened, clock: Clock) -> String {
        let label = |is: &dyn Fn(&Arc<Change>) -> bool| {
            let found = self.labels.iter().find(|(_, changes)| changes.iter().any(is));
            found.map(|(label, _)| quote_name(label))
        };
        match happened {
            Happened::Dropped => "DROPPED".into(),
            Happened::Notice(notice) => {
                let keyword = if notice.kind == NoticeKind::Late { "LATE" } else { "ERROR" };
                let label = label(&|written| notice.is_about(written));
                join(
                    [keyword.into()].into_iter().chain(label).chain([quote_text(&notice.message)]),
                    " ",
                )
            }
            Happened::Firing { event, changes, key, at, calls, throttled, is_maybe } => {
                let labels = changes.iter().map(|change| label(&|written| written == change));
                let rows = labels.collect::<Option<Vec<_>>>().filter(|labels| !labels.is_empty());
                let parts = [
                    Some(event.map_or("FIRING".into(), |event| event.name().to_uppercase())),
                    rows.map(|labels| format!("({})", join(labels, ", "))),
                    (!key.is_empty())
                        .then(|| format!("KEY ({})", join(key.iter().map(show), ", "))),
                    Some(format!("AT '{}'", clock.show(*at))),
                    (!calls.is_empty())
                        .then(|| format!("DO {}", join(calls.iter().map(show_call), ", "))),
                    throttled.then(|| "THROTTLED".into()),
                    is_maybe.then(|| "MAYBE".into()),
                ];
                join(parts.into_iter().flatten(), " ")
            }
        }
    }
}

/// Computes the arguments that the action agent would, and gives the errors.
fn complete(
    call: &mut Call,
    plan: &Plan,
    database: &mut At<'_>,
) -> Result<Vec<Notice>, Interrupted> {
    let mut errors = Vec::new();
    for argument in std::mem::take(&mut call.deferred) {
        let texts = database.compute(&argument.sql, &argument.input, "UTC")?;
        let value = texts.and_then(|mut texts| {
            let json = texts.pop().flatten().unwrap_or("null".into());
            serde_json::from_str(&json).map_err(|error| error.to_string())
        });
        match value {
            Ok(value) => call.args[argument.position] = value,
            Err(why) => {
                let message =
                    format!("argument {} of {}: {why}", argument.position + 1, call.action);
                errors.push(Notice::error(plan, message));
            }
        }
    }
    Ok(errors)
}

/// Whether an expectation gives a value for an argument that has not been computed.
fn names_deferred(expectation: &Expectation, happened: &Happened) -> bool {
    let (Expectation::Firings(_, wanted), Happened::Firing { calls, .. }) = (expectation, happened)
    else {
        return false;
    };
    wanted.calls.iter().flatten().zip(calls).any(|((_, args), call)| {
        args.iter().flatten().enumerate().any(|(at, arg)| is_deferred(call, at) && !is_any(arg))
    })
}

/// Whether two lists pair up, or the first was left out.
fn agree<A, B>(wanted: &Option<Vec<A>>, found: &[B], same: impl Fn(&A, usize, &B) -> bool) -> bool {
    wanted.as_ref().is_none_or(|wanted| {
        wanted.len() == found.len() && (0..found.len()).all(|at| same(&wanted[at], at, &found[at]))
    })
}

fn is_deferred(call: &Call, position: usize) -> bool {
    call.deferred.iter().any(|argument| argument.position == position)
}

fn is_equal(wanted: &Expr, found: &Json, clock: Clock) -> bool {
    let number = |text: String| text.parse::<BigDecimal>().ok();
    match (&wanted.kind, found) {
        _ if is_any(wanted) => true,
        (ExprKind::Null, _) => found.is_null(),
        (ExprKind::Bool(value), _) => found == value,
        (ExprKind::Text(text), Json::String(found)) => {
            text == found || clock.read(text).is_some_and(|time| Some(time) == clock.read(found))
        }
        (ExprKind::Text(text), Json::Array(_) | Json::Object(_)) => {
            serde_json::from_str::<Json>(text).is_ok_and(|json| json == *found)
        }
        (_, Json::Number(found)) => number(wanted.to_string()) == number(found.to_string()),
        _ => false,
    }
}

fn show(value: &Json) -> String {
    match value {
        Json::String(text) => quote_text(text),
        Json::Array(_) | Json::Object(_) => quote_text(&value.to_string()),
        Json::Null | Json::Bool(_) => value.to_string().to_uppercase(),
        Json::Number(number) => number.to_string(),
    }
}

fn show_call(call: &Call) -> String {
    let arg = |(at, value)| if is_deferred(call, at) { "_".into() } else { show(value) };
    match join(call.args.iter().enumerate().map(arg), ", ") {
        args if args.is_empty() => quote_name(&call.action),
        args => format!("{}[{args}]", quote_name(&call.action)),
    }
}
