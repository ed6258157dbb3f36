//! Simple steps: changes to tables, due rows and time events.

use std::sync::LazyLock;

use croner::parser::Seconds;

use crate::align::{Listing, OCCURRED_AT};
use crate::change::Op;
use crate::compile::draft::{Draft, Inherited, RowOf};
use crate::compile::zone::{self, Stake};
use crate::compile::{Compiler, Need, NoTable, follow_on, query};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::{self, Schedule, Source, Steps, Watched};
use crate::row::{Table, Type};
use crate::syntax::ast::{self, Change, Interval, Primary};
use crate::syntax::expr::{Expr, ExprKind};
use crate::time::{self, DAY, Duration, SECOND};
use crate::value::calendar;

static EVERY_CHANGE: [Change; 4] =
    [Change::Insert, Change::Update(Vec::new()), Change::Delete, Change::Truncate];

impl<'a> Compiler<'a> {
    /// A step that is at fault still takes its place, so that the others can be checked.
    pub(super) fn simple(
        &mut self,
        primary: &'a Primary,
        span: Span,
        inherited: &Inherited<'a>,
    ) -> Draft<'a> {
        let (name, found) = match primary {
            Primary::Change(changes, table) => {
                let name = table.stream().map_or(table.name.text.as_str(), |(_, stream)| stream);
                (name, self.changes(changes, table, span, inherited))
            }
            Primary::Interval(Interval::While(table, ..)) => {
                (table.name.text.as_str(), self.changes(&EVERY_CHANGE, table, span, inherited))
            }
            Primary::Interval(Interval::Spans(table, ..)) => {
                (table.name.text.as_str(), self.changes(&EVERY_CHANGE[..1], table, span, inherited))
            }
            Primary::Due(table, moment) => {
                (table.name.text.as_str(), self.due(table, moment, span, inherited))
            }
            _ => {
                let schedule = self.schedule(primary, span);
                self.claim_zone(span, primary, Steps::NONE);
                (
                    "tick",
                    schedule.map(|ticks| self.draft(Source::Ticks(ticks), RowOf::Nothing, span)),
                )
            }
        };
        let mut draft = self.record(found).unwrap_or_else(|| Draft {
            per: inherited.per,
            ..self.draft(Source::Ticks(Schedule::At(0)), RowOf::Unknown, span)
        });
        draft.names.push(name);
        draft
    }

    fn changes(
        &mut self,
        changes: &'a [Change],
        name: &ast::TableName,
        span: Span,
        inherited: &Inherited<'a>,
    ) -> Fallible<Draft<'a>> {
        let mut ops = Vec::new();
        let mut updated: &[ast::Name] = &[];
        for change in changes {
            let op = match change {
                Change::Insert => Op::Insert,
                Change::Update(columns) => {
                    updated = columns;
                    Op::Update
                }
                Change::Delete => Op::Delete,
                Change::Truncate => Op::Truncate,
            };
            if ops.contains(&op) {
                let message = format!("this step names {} twice", op.name().to_uppercase());
                return Err(Fault::new("duplicate", span, message)
                    .hint("keep one; several columns are written UPDATE OF a, b"));
            }
            ops.push(op);
        }
        ops.sort();
        let statement = inherited.statement;
        let (index, table) = self.watch(name, &ops)?;
        let has = |op| ops.contains(&op) || ops.contains(&Op::Update);
        let row = match (has(Op::Insert), has(Op::Delete)) {
            (false, false) => RowOf::Nothing,
            _ if statement => RowOf::Statement(table),
            (has_new, has_old) => RowOf::Table { table, has_new, has_old },
        };
        if statement && table.polled.is_some() {
            return Err(only_inserts(name));
        }
        if statement && table.query.is_some() {
            let message = format!("{name} is a query, and no statement writes to it");
            return Err(
                Fault::new("bad_clause", span, message).hint("leave FOR EACH STATEMENT out")
            );
        }
        if statement {
            merge(&mut self.tables[index].statements, &ops);
        }
        let mut draft = self.draft(Source::Rows { table: index, ops, statement }, row, span);
        draft.step.spread = inherited.spread;
        let occurs_at = inherited.occurs_at.or_else(|| default_time(table).filter(|_| !statement));
        Ok(Draft { per: inherited.per, occurs_at, updated, ..draft })
    }

    fn due(
        &mut self,
        name: &ast::TableName,
        moment: &'a Expr,
        span: Span,
        inherited: &Inherited<'a>,
    ) -> Fallible<Draft<'a>> {
        let (index, table) =
            self.watch(name, &[Op::Insert, Op::Update, Op::Delete, Op::Truncate])?;
        if table.primary_key.is_empty() {
            let message = format!("DUE keeps one timer per primary key, and {name} has none");
            return Err(Fault::new("needs_primary_key", name.span, message)
                .hint(format!("add one: ALTER TABLE {name} ADD PRIMARY KEY (…)")));
        }
        let (text, primary_key) = (moment.to_string(), Vec::new());
        let source = Source::Due {
            table: index,
            moment: plan::Expr::Now,
            basis: text.clone(),
            text,
            primary_key,
        };
        let draft = self.draft(source, RowOf::Table { table, has_new: true, has_old: false }, span);
        Ok(Draft { per: inherited.per, due: Some(moment), ..draft })
    }

    fn watch(&mut self, name: &ast::TableName, ops: &[Op]) -> Fallible<(usize, &'a Table)> {
        let table = self.table(name)?;
        self.check_query(name, table)?;
        let qualified = table.full_name();
        // When a polled row was written is known only to within a poll.
        self.clocks.insert(match &table.polled {
            Some(_) => qualified.clone(),
            None if table.query.is_some() => String::new(),
            None => table.source.clone().unwrap_or_default(),
        });
        let known = self.tables.iter().position(|watched| *watched.name == qualified);
        if let Some(misses) = &table.polled {
            if ops != [Op::Insert] {
                return Err(only_inserts(name));
            }
            let warning = Fault::new("polled", name.span, format!("{name} is polled: {misses}"));
            self.warnings.extend(known.is_none().then_some(warning));
        }
        let index = known.unwrap_or_else(|| {
            self.tables.push(Watched {
                table: table.clone(),
                name: qualified.into(),
                ops: Vec::new(),
                statements: Vec::new(),
                statement_rows: false,
                writer: [].into(),
            });
            self.tables.len() - 1
        });
        merge(&mut self.tables[index].ops, ops);
        Ok((index, table))
    }

    fn table(&mut self, name: &ast::TableName) -> Fallible<&'a Table> {
        let wanted = query::wanted(self.rule, name)?;
        if let Some(source) = &name.source {
            let end = name.schema.as_ref().unwrap_or(&name.name).span.start;
            self.qualifiers.push((source.span.start, end, source.text.clone()));
        }
        match self.catalog.tables.get(&wanted) {
            None => Err(self.need(Need::Table(wanted))),
            Some(Ok(table)) => Ok(table),
            Some(Err(NoTable::NoSource(known))) => {
                let source = wanted.source.unwrap_or_default();
                let span = name.source.as_ref().map_or(name.span, |source| source.span);
                let fault =
                    Fault::new("unknown_source", span, format!("no source is called {source}"));
                let fault = fault.hint("leave the source out to mean the home database");
                Err(fault.suggest(&source, "sources", known))
            }
            Some(Err(NoTable::OnlyRows(reason, key))) => {
                Err(Fault::new("unwatchable_table", name.span, reason.clone())
                    .hint(query::to_paste(name, key)))
            }
            Some(Err(NoTable::Unwatchable(reason)))
                if let Some(span) = query::span_of(self.rule, name) =>
            {
                Err(Fault::new("sql", span, reason.clone()))
            }
            Some(Err(NoTable::Unwatchable(reason))) => {
                Err(Fault::new("unwatchable_table", name.span, reason.clone())
                    .hint("watch the table that the rows are written to"))
            }
            Some(Err(NoTable::Missing(_))) if let Some((_, stream)) = name.stream() => Err(
                Fault::new("unknown_stream", name.span, format!("no stream is called {stream}"))
                    .hint(format!("create it first, with PUT /v1/streams/{stream}")),
            ),
            Some(Err(NoTable::Missing(known))) => {
                let fault =
                    Fault::new("unknown_table", name.span, format!("no table is called {name}"));
                Err(fault.hint("create the table first").suggest(&wanted.name, "tables", known))
            }
        }
    }

    fn schedule(&self, primary: &Primary, span: Span) -> Fallible<Schedule> {
        let bad =
            |span, message: String, hint: &str| Fault::new("bad_time", span, message).hint(hint);
        let zone = |zone: &Option<Expr>, matters: bool| match zone {
            Some(zone) => zone::find(self.catalog.zone_data, literal(zone)?, zone.span),
            None => Ok(self.zone_for(matters.then_some(Stake::Result))),
        };
        match primary {
            Primary::Every(period) if period.0 < SECOND / 10 => {
                let message = format!("EVERY takes at least {}", Duration(SECOND / 10));
                Err(bad(span, message, "write a longer period"))
            }
            Primary::Every(period) => Ok(Schedule::Every(period.0)),
            Primary::At(moment) => {
                let text = literal(moment)?;
                let parsed = calendar::parse(
                    &Type::Timestamptz,
                    text,
                    zone(&None, zone::lacks_offset(text))?,
                );
                let parsed = parsed.and_then(|time| time.try_into().ok());
                parsed.filter(|time| time::RANGE.contains(time)).map(Schedule::At).ok_or_else(
                    || {
                        let hint =
                            "write it year first: '2026-03-01 12:00' or '2026-03-01T12:00:00Z'";
                        bad(moment.span, format!("'{text}' is no timestamp"), hint)
                    },
                )
            }
            Primary::Daily(time, in_zone) => {
                let text = literal(time)?;
                let fault =
                    || bad(time.span, format!("'{text}' is no time of day"), "write '15:00'");
                let micros = calendar::clock(text).filter(|micros| *micros < DAY.into());
                let second = micros.ok_or_else(fault)? / calendar::SECOND;
                let pattern =
                    format!("{} {} {} * * *", second % 60, second / 60 % 60, second / 3600);
                Schedule::calendar(&pattern, Seconds::Required, zone(in_zone, true)?)
                    .map_err(|_| fault())
            }
            Primary::Cron(pattern, in_zone) => {
                let text = literal(pattern)?;
                let hint =
                    "write minute, hour, day of month, month and day of week: '0 9 * * MON-FRI'";
                let schedule = Schedule::calendar(
                    text,
                    Seconds::Disallowed,
                    zone(in_zone, !is_alike_everywhere(text))?,
                )
                .map_err(|why| {
                    let why = match text.split_whitespace().count() {
                        5 => why,
                        count => format!("it has {count} fields, not 5"),
                    };
                    bad(pattern.span, format!("'{text}' is no schedule: {why}"), hint)
                })?;
                match schedule.after(0) {
                    Some(_) => Ok(schedule),
                    None => Err(bad(pattern.span, format!("'{text}' never occurs"), hint)),
                }
            }
            _ => Err(follow_on()),
        }
    }
}

/// Every zone is a whole number of quarter hours from UTC.
fn is_alike_everywhere(cron: &str) -> bool {
    let fields = Vec::from_iter(cron.split_whitespace());
    matches!(fields[..], ["*" | "*/1" | "*/3" | "*/5" | "*/15", "*", "*", "*", "*"])
}

/// When a message occurred, in a stream that estimates it.
fn default_time(table: &Table) -> Option<&'static Expr> {
    static TIME: LazyLock<Expr> = LazyLock::new(|| {
        let column = ast::Name::new(OCCURRED_AT, Span::default());
        Expr::new(ExprKind::Column(vec![column]), Span::default())
    });
    let is_timed = Listing::of(&table.schema, &table.name).is_some()
        && table.layout.columns.iter().any(|column| column.name == OCCURRED_AT);
    is_timed.then_some(&TIME)
}

fn only_inserts(name: &ast::TableName) -> Fault {
    let message = format!("{name} is polled, which shows only that a row is new");
    Fault::new("unwatchable_table", name.span, message).hint("write INSERT ON, for each row")
}

fn merge(all: &mut Vec<Op>, more: &[Op]) {
    all.extend(more);
    all.sort();
    all.dedup();
}

fn literal(expr: &Expr) -> Fallible<&str> {
    match &expr.kind {
        ExprKind::Text(text) => Ok(text),
        _ => Err(Fault::new(
            "bad_time",
            expr.span,
            format!("a time event needs a string, not {expr}"),
        )
        .hint("pass the argument in single quotes")),
    }
}
