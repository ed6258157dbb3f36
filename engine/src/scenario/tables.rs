//! `INSERT`, `UPDATE`, `DELETE` and `TRUNCATE` on rows held in memory, and the changes they make.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bigdecimal::RoundingMode;

use super::clock::Clock;
use super::file::{NEEDS_DATABASE, needs_database};
use super::schema::{Declared, Fill, Schema};
use crate::change::{Change, Op, Rows};
use crate::compile::NotCompiled;
use crate::detect::{Detector, NoDatabase};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::row::{Column, Row, Type, print_jsonb};
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{Parser, argument, quote_name, quote_text};
use crate::value::Value;
use crate::zone::Zone;

pub(super) struct Write {
    pub table: Arc<Declared>,
    op: Op,
    /// The rows of an `INSERT`; any other write has one part.
    pub parts: Vec<Part>,
    filter: Option<Expr>,
}

pub(super) struct Part {
    /// By column; `None` is `DEFAULT`.
    pub values: Vec<(usize, Option<Expr>)>,
    /// With where it and its `AS` stand.
    pub label: Option<(Span, Name)>,
}

impl Part {
    pub fn name(&self) -> Option<&Name> {
        self.label.as_ref().map(|(_, name)| name)
    }
}

/// A change, with the label that `AS` gave it.
pub(super) type Labelled<'a> = (Option<&'a Name>, Change);

type Fields = Vec<Option<String>>;

impl Write {
    /// Reads a write, if one is next.
    pub fn parse(parser: &mut Parser<'_>, schema: &Schema) -> Fallible<Option<Write>> {
        let starts = [
            ("INSERT INTO", Op::Insert),
            ("UPDATE", Op::Update),
            ("DELETE FROM", Op::Delete),
            ("TRUNCATE TABLE", Op::Truncate),
            ("TRUNCATE", Op::Truncate),
        ];
        let Some((_, op)) = starts.into_iter().find(|(start, _)| parser.eat(start)) else {
            return Ok(None);
        };
        let table = schema.table(parser)?;
        if op == Op::Insert {
            return Ok(Some(Write { parts: inserted(parser, &table)?, table, op, filter: None }));
        }
        let mut values = Vec::new();
        if op == Op::Update {
            parser.expect("SET")?;
            values = parser.list(|parser| {
                let column = table.position(&parser.name("a column")?)?;
                parser.expect("=")?;
                Ok((column, value(parser)?))
            })?;
        }
        let filter =
            (op != Op::Truncate && parser.eat("WHERE")).then(|| parser.expr()).transpose()?;
        Ok(Some(Write { table, op, parts: vec![Part { values, label: label(parser)? }], filter }))
    }
}

fn inserted(parser: &mut Parser<'_>, table: &Declared) -> Fallible<Vec<Part>> {
    if parser.eat("DEFAULT VALUES") {
        return Ok(vec![Part { values: Vec::new(), label: label(parser)? }]);
    }
    let is_listed = !parser.is("( SELECT") && parser.eat("(");
    let columns = match is_listed {
        true => parser.list_until(")", |parser| table.position(&parser.name("a column")?))?,
        false => (0..table.fills.len()).collect(),
    };
    parser.expect("VALUES")?;
    parser.list(|parser| {
        let start = parser.span();
        parser.expect("(")?;
        let values = parser.list_until(")", value)?;
        if values.len() > columns.len() || (is_listed && values.len() < columns.len()) {
            let message =
                format!("the number of values is {}, not {}", values.len(), columns.len());
            return Err(Fault::new("bad_row", parser.since(start), message));
        }
        Ok(Part { values: columns.iter().copied().zip(values).collect(), label: label(parser)? })
    })
}

fn value(parser: &mut Parser<'_>) -> Fallible<Option<Expr>> {
    (!parser.eat("DEFAULT")).then(|| parser.expr()).transpose()
}

fn label(parser: &mut Parser<'_>) -> Fallible<Option<(Span, Name)>> {
    let start = parser.span();
    let name = parser.eat("AS").then(|| parser.name("a label")).transpose()?;
    Ok(name.map(|name| (parser.since(start), name)))
}

/// The rows of every table.
pub(super) struct Tables {
    pub schema: Schema,
    rows: BTreeMap<Arc<str>, Vec<Row>>,
    keys: BTreeSet<(Arc<str>, Fields)>,
    serials: BTreeMap<(Arc<str>, usize), u64>,
}

/// What the expressions of one write are evaluated in.
#[derive(Clone, Copy)]
struct Place<'a> {
    table: &'a Declared,
    clock: Clock,
    span: Span,
}

impl Tables {
    pub fn new(schema: Schema) -> Tables {
        Tables { schema, rows: BTreeMap::new(), keys: BTreeSet::new(), serials: BTreeMap::new() }
    }

    pub fn rows(&self, table: &str) -> Vec<Row> {
        self.rows.get(table).cloned().unwrap_or_default()
    }

    /// Gives a change for each row, then one for the statement if it touched any.
    pub fn apply<'w>(
        &mut self,
        write: &'w Write,
        clock: Clock,
        span: Span,
    ) -> Fallible<Vec<Labelled<'w>>> {
        let (table, place) = (&write.table, Place { table: &write.table, clock, span });
        let mut rows = self.rows.remove(&table.name).unwrap_or_default();
        let mut changes = Vec::new();
        for part in &write.parts {
            let mut record = |old, new| {
                let change = Change::of_row(table.name.clone(), clock.now, old, new);
                changes.push((part.name(), change));
            };
            match write.op {
                Op::Insert => {
                    let new = self.written(part, None, place)?;
                    self.move_key(None, Some(&new), place)?;
                    rows.push(new.clone());
                    record(None, Some(new));
                }
                Op::Truncate => {
                    rows.clear();
                    self.keys.retain(|(name, _)| *name != table.name);
                    record(None, None);
                }
                Op::Update | Op::Delete => {
                    let chosen = self.chosen(write.filter.as_ref(), &rows, place)?;
                    for (old, is_chosen) in std::mem::take(&mut rows).into_iter().zip(chosen) {
                        if !is_chosen {
                            rows.push(old);
                            continue;
                        }
                        let new =
                            (write.op == Op::Update).then(|| self.written(part, Some(&old), place));
                        let new = new.transpose()?;
                        self.move_key(Some(&old), new.as_ref(), place)?;
                        rows.extend(new.clone());
                        record(Some(old), new);
                    }
                }
            }
        }
        self.rows.insert(table.name.clone(), rows);
        if let Some((label, last)) = changes.last().filter(|_| write.op != Op::Truncate) {
            let side = |row: fn(&Change) -> Option<&Row>| {
                changes.iter().filter_map(|(_, change)| row(change).cloned()).collect()
            };
            let (old, new) = (side(Change::old_row), side(Change::new_row));
            let rows = Rows::Statement { count: changes.len() as u64, old, new };
            changes.push((*label, Change { rows, ..last.clone() }));
        }
        Ok(changes)
    }

    fn chosen(
        &mut self,
        filter: Option<&Expr>,
        rows: &[Row],
        place: Place<'_>,
    ) -> Fallible<Vec<bool>> {
        let Some(filter) = filter else { return Ok(vec![true; rows.len()]) };
        let results = self.evaluate(filter, " IS TRUE", rows, place)?;
        Ok(results.into_iter().map(|result| result.as_deref() == Some("true")).collect())
    }

    fn move_key(&mut self, old: Option<&Row>, new: Option<&Row>, place: Place<'_>) -> Fallible<()> {
        let Declared { table, name, layout, .. } = place.table;
        let key = |row: &Row| {
            let field = |column: &String| Some(row.field(layout.position(column)?)?.to_owned());
            (name.clone(), table.primary_key.iter().map(field).collect::<Fields>())
        };
        if let Some(old) = old {
            self.keys.remove(&key(old));
        }
        let Some(new) = new.map(key).filter(|(_, fields)| !fields.is_empty()) else {
            return Ok(());
        };
        if new.1.contains(&None) || !self.keys.insert(new) {
            let message = format!("this write leaves the primary key of {name} NULL or repeated");
            let hint = format!("give each row its own {}", table.primary_key.join(", "));
            return Err(Fault::new("bad_row", place.span, message).hint(hint));
        }
        Ok(())
    }

    /// The row that an `INSERT` makes, or that an `UPDATE` makes of `old`.
    fn written(&mut self, part: &Part, old: Option<&Row>, place: Place<'_>) -> Fallible<Row> {
        let Declared { name, layout, fills, .. } = place.table;
        let row = |fields: Fields| {
            Row::from_fields(layout.clone(), fields)
                .map_err(|error| Fault::new("bad_row", place.span, error.to_string()))
        };
        let before = old.cloned().map_or_else(|| row(vec![None; fills.len()]), Ok)?;
        let fields = layout.columns.iter().zip(fills).enumerate().map(|(at, (column, fill))| {
            match (part.values.iter().find(|(place, _)| *place == at), fill) {
                (Some((_, Some(expr))), _) => self.field(expr, column, &before, place),
                (None, _) if old.is_some() => Ok(before.field(at).map(String::from)),
                (_, Fill::Null) => Ok(None),
                (_, Fill::Serial) => {
                    let last = self.serials.entry((name.clone(), at)).or_default();
                    *last += 1;
                    Ok(Some(match column.kind {
                        Type::Uuid => format!("00000000-0000-0000-0000-{last:012}"),
                        _ => last.to_string(),
                    }))
                }
                // The default may stand in another file, so its fault is shown at the write.
                (_, Fill::Value(expr)) => {
                    self.field(expr, column, &before, place).map_err(|fault| {
                        let message = format!("the default of {}: {}", column.name, fault.message);
                        Fault::new(fault.code, place.span, message).hint("give the column a value")
                    })
                }
            }
        });
        row(fields.collect::<Fallible<_>>()?)
    }

    fn field(
        &mut self,
        expr: &Expr,
        column: &Column,
        row: &Row,
        place: Place<'_>,
    ) -> Fallible<Option<String>> {
        let text = match &expr.kind {
            ExprKind::Null => None,
            ExprKind::Text(text) | ExprKind::Number(text) => Some(text.clone()),
            _ => self.evaluate(expr, "", std::slice::from_ref(row), place)?.pop().flatten(),
        };
        let Some(text) = text else { return Ok(None) };
        stored(&text, column, place.clock).map(Some).ok_or_else(|| {
            let Column { name, sql_type, .. } = column;
            let message =
                format!("{} is no {sql_type}, as {} needs", quote_text(&text), quote_name(name));
            Fault::new("type", expr.span, message)
        })
    }

    /// The text of `(expr) suffix` for each row. A rule computes it, so it means what it does in one.
    fn evaluate(
        &mut self,
        expr: &Expr,
        suffix: &str,
        rows: &[Row],
        place: Place<'_>,
    ) -> Fallible<Fields> {
        let Place { table, clock, .. } = place;
        let (name, zone, value) = (&table.name, clock.zone.name(), argument(expr));
        let rule = format!(
            "ON INSERT ON {name} USING (zone = '{zone}') DO give[(({value}){suffix})::text]"
        );
        let fault = |message: String| Fault::new("bad_value", expr.span, message);
        let plan = match self.schema.compile(&rule) {
            Ok(compiled) => compiled.plan,
            Err(NotCompiled::Refused(mut faults)) => {
                let first = faults.swap_remove(0);
                // What a rule may not hold, SQL may.
                let code =
                    if first.code == "unknown_column" { "bad_value" } else { NEEDS_DATABASE };
                return Err(Fault { code, hint: first.hint, ..fault(first.message) });
            }
            Err(NotCompiled::Needs(_)) => {
                return Err(needs_database(expr.span, &format!("compute {expr}")));
            }
        };
        let change =
            |row: &Row| Arc::new(Change::of_row(name.clone(), clock.now, None, Some(row.clone())));
        let mut detector = Detector::new(plan.clone(), clock.now);
        let changes: Vec<_> = rows.iter().map(change).collect();
        detector.push(&changes, &mut NoDatabase).map_err(|error| fault(error.to_string()))?;
        let values = detector.take_output().firings.into_iter().map(|firing| {
            let report = firing.report(&plan);
            match report.errors.first().and_then(|error| error.message.split_once(": ")) {
                Some((_, why)) => Err(fault(why.into())),
                None => Ok(report.calls[0].args[0].as_str().map(String::from)),
            }
        });
        values.collect()
    }
}

/// A value's text as PostgreSQL would print it from this column.
fn stored(text: &str, column: &Column, clock: Clock) -> Option<String> {
    let kind = &column.kind;
    let value = match kind {
        Type::Json => {
            let value = serde_json::from_str(text).ok()?;
            return Some(if column.sql_type == "jsonb" {
                print_jsonb(&value)
            } else {
                text.into()
            });
        }
        Type::Array(_) | Type::Composite(_) | Type::Other => return Some(text.into()),
        Type::Timestamptz if let Some(time) = clock.read(text) => Value::Time(time.into()),
        _ => Value::literal(kind, text, clock.zone)?,
    };
    let scale = || column.sql_type.split_once(',')?.1.strip_suffix(')')?.parse().ok();
    let value = match (value, scale()) {
        (Value::Bool(value), _) => return Some(if value { "t" } else { "f" }.into()),
        (Value::Numeric(number), Some(scale @ 0..=1000)) => {
            Value::Numeric(number.with_scale_round(scale, RoundingMode::HalfUp))
        }
        (value, _) => value,
    };
    value.into_text(kind, Zone::UTC).map(String::from)
}
