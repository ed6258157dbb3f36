//! Short cuts past the evaluator, for what most steps ask of every row: whether it is theirs, how a
//! column compares with a constant, and its key. A column is looked up once for each layout, and
//! decoded once for each row. Where a short cut has no answer, the evaluator decides.

use std::mem::discriminant;
use std::sync::Arc;

use super::compute::sees;
use crate::change::{Change, Op, Rows};
use crate::plan::{Comparison, Expr, Plan, Side, Source, StepId, Steps, Watched};
use crate::row::{Layout, Type};
use crate::value::Value;
use crate::value::key::Key;

pub(super) struct Shortcuts {
    tables: Vec<Route>,
    steps: Vec<Shortcut>,
    columns: Vec<Column>,
    /// The steps to which a row that fails a test means nothing, even in a trace.
    pub indifferent: Steps,
    /// Counts the rows that have been screened.
    row: u64,
}

/// Which steps see the changes of one table.
struct Route {
    /// As the last of them had it, so that the next is known by its address.
    name: Arc<str>,
    /// For rows and for statements, by operation. For a query's result, it hangs on the rows.
    steps: Option<[[Steps; 4]; 2]>,
}

#[derive(Default)]
struct Shortcut {
    /// One for each of the step's first conditions.
    tests: Vec<Test>,
    /// The column of each part, if all are columns.
    key: Option<Vec<usize>>,
}

struct Test {
    column: usize,
    comparison: Comparison,
    constant: Constant,
}

enum Constant {
    Number(i64),
    Text(Box<str>),
}

struct Column {
    table: usize,
    side: Side,
    name: String,
    kind: Type,
    /// The layout of the last row, and its place there, if that has it with this type.
    layout: Option<Arc<Layout>>,
    place: Option<usize>,
    /// Its value as a number, with the count of the row that this is of.
    decoded: (u64, Option<i64>),
}

/// The steps whose tests a row meets, and those of which it fails one.
#[derive(Clone, Copy, Default)]
pub(super) struct Screened {
    met: Steps,
    pub failed: Steps,
}

impl Shortcuts {
    pub fn new(plan: &Plan) -> Shortcuts {
        let mut shortcuts = Shortcuts {
            tables: plan.tables.iter().map(|watched| Route::new(plan, watched)).collect(),
            steps: Vec::new(),
            columns: Vec::new(),
            indifferent: (0..plan.steps.len())
                .filter(|id| plan.is_told_by_rows(*id) && plan.may_skip_failing_rows(*id))
                .collect(),
            row: 0,
        };
        shortcuts.steps = (0..plan.steps.len()).map(|id| shortcuts.of_step(plan, id)).collect();
        shortcuts
    }

    fn of_step(&mut self, plan: &Plan, id: StepId) -> Shortcut {
        let step = &plan.steps[id];
        let Source::Rows { table, .. } = step.source else { return Shortcut::default() };
        let tests = step.conditions[..step.plain].iter().map_while(|condition| {
            let Expr::Compare(comparison, pair) = &condition.expr else { return None };
            let [column, Expr::Const(constant)] = &**pair else { return None };
            let column = self.column(table, id, column)?;
            let constant = match (constant, &self.columns[column].kind) {
                (Value::Int(value), kind) if kind.is_integer() => Constant::Number(*value),
                (Value::Numeric(value), Type::Numeric) => {
                    Constant::Number(millionths(&value.to_plain_string())?)
                }
                (Value::Text(text), kind) if is_text(kind) => Constant::Text((**text).into()),
                _ => return None,
            };
            Some(Test { column, comparison: *comparison, constant })
        });
        let tests = tests.collect();
        let parts = step.key.iter().map(|(_, part)| self.column(table, id, &part.expr));
        Shortcut { tests, key: parts.collect() }
    }

    /// The number of the column that `expr` is, if it is one of the step's own row.
    fn column(&mut self, table: usize, id: StepId, expr: &Expr) -> Option<usize> {
        let Expr::Column { step, side, name, kind, .. } = expr else { return None };
        let is_it =
            |it: &Column| (it.table, it.side, &it.name, &it.kind) == (table, *side, name, kind);
        (*step == id).then(|| {
            self.columns.iter().position(is_it).unwrap_or_else(|| {
                let (side, name, kind) = (*side, name.clone(), kind.clone());
                let (layout, place, decoded) = (None, None, (0, None));
                self.columns.push(Column { table, side, name, kind, layout, place, decoded });
                self.columns.len() - 1
            })
        })
    }

    /// The steps that see a change.
    #[inline]
    pub fn route(&mut self, plan: &Plan, change: &Change) -> Steps {
        let kind = match change.rows {
            Rows::One { .. } => 0,
            Rows::Statement { .. } => 1,
            Rows::Match(_) => return Steps::NONE,
        };
        let mut all = Steps::NONE;
        for Route { name, steps } in &mut self.tables {
            if !Arc::ptr_eq(name, &change.table) {
                if *name != change.table {
                    continue;
                }
                *name = Arc::clone(&change.table);
            }
            all |= match steps {
                Some(steps) => steps[kind][change.op as usize],
                None => seeing(plan, change),
            };
        }
        all
    }

    /// Applies the tests of the steps that see a change.
    #[inline]
    pub fn screen(&mut self, steps: Steps, change: &Change) -> Screened {
        self.row += 1;
        let mut screened = Screened::default();
        for id in steps.iter() {
            let tests = self.steps[id].tests.iter();
            let mut results = tests.map(|it| it.holds(&mut self.columns, self.row, change));
            let result = results.find(|holds| *holds != Some(true));
            screened.met |= Steps::of(id).only_if(result.is_none());
            screened.failed |= Steps::of(id).only_if(result == Some(Some(false)));
        }
        screened
    }

    /// How many of a step's conditions a row is known to meet, unless it fails one.
    #[inline]
    pub fn conditions_met(&self, screened: Screened, id: StepId) -> Option<usize> {
        let met = if screened.met.has(id) { self.steps[id].tests.len() } else { 0 };
        (!screened.failed.has(id)).then_some(met)
    }

    #[inline(always)]
    pub fn key(&mut self, id: StepId, change: &Change) -> Option<Key> {
        match self.steps[id].key.as_deref()? {
            [] => Some(Key::default()),
            [only] if self.columns[*only].kind.is_integer() => {
                Some(Key::of_integer(self.columns[*only].text(change)?.parse().ok()?))
            }
            parts => key_of(parts, &mut self.columns, change),
        }
    }
}

fn key_of(parts: &[usize], columns: &mut [Column], change: &Change) -> Option<Key> {
    let mut key = Key::default();
    for part in parts {
        let column = &mut columns[*part];
        let text = column.text(change)?;
        match &column.kind {
            kind if kind.is_integer() => key.push_integer(text.parse().ok()?),
            kind if is_text(kind) => key.push(&Value::Text(text.into()), kind),
            _ => return None,
        }
    }
    Some(key)
}

impl Route {
    fn new(plan: &Plan, watched: &Watched) -> Route {
        let statement = Rows::Statement { count: 0, old: Vec::new(), new: Vec::new() };
        let any = Change::of_row(watched.name.clone(), 0, None, None);
        let steps = [any.rows.clone(), statement].map(|rows| {
            [Op::Insert, Op::Update, Op::Delete, Op::Truncate]
                .map(|op| seeing(plan, &Change { op, rows: rows.clone(), ..any.clone() }))
        });
        Route { name: any.table, steps: watched.table.query.is_none().then_some(steps) }
    }
}

fn seeing(plan: &Plan, change: &Change) -> Steps {
    (0..plan.steps.len()).filter(|step| sees(plan, *step, change)).collect()
}

impl Test {
    #[inline]
    fn holds(&self, columns: &mut [Column], row: u64, change: &Change) -> Option<bool> {
        let column = &mut columns[self.column];
        Some(self.comparison.holds(match &self.constant {
            Constant::Number(constant) => column.number(row, change)?.cmp(constant),
            Constant::Text(constant) => column.text(change)?.cmp(constant),
        }))
    }
}

impl Column {
    #[inline(always)]
    fn text<'c>(&mut self, change: &'c Change) -> Option<&'c str> {
        let row = self.side.of(change)?;
        if !self.layout.as_ref().is_some_and(|known| Arc::ptr_eq(known, row.layout())) {
            self.find_in(row.layout());
        }
        row.field(self.place?)
    }

    #[cold]
    fn find_in(&mut self, layout: &Arc<Layout>) {
        let is_same =
            |at: &usize| discriminant(&layout.columns[*at].kind) == discriminant(&self.kind);
        self.place = layout.position(&self.name).filter(is_same);
        self.layout = Some(Arc::clone(layout));
    }

    #[inline]
    fn number(&mut self, row: u64, change: &Change) -> Option<i64> {
        if self.decoded.0 != row {
            let number = self.text(change).and_then(|text| match self.kind {
                Type::Numeric => millionths(text),
                _ => text.parse().ok(),
            });
            self.decoded = (row, number);
        }
        self.decoded.1
    }
}

/// Whether values of a type are equal exactly when their texts are.
#[inline]
fn is_text(kind: &Type) -> bool {
    matches!(kind, Type::Text | Type::Uuid | Type::Enum(_))
}

/// A `numeric` in millionths, if it is a whole number of those and not too large.
fn millionths(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let point = digits.bytes().position(|byte| byte == b'.').filter(|at| at + 1 < digits.len());
    let places = point.map_or(0, |at| digits.len() - at - 1);
    if !(1..=12).contains(&point.unwrap_or(digits.len())) || places > 6 {
        return None;
    }
    let mut digits = digits.bytes().enumerate().filter(|(at, _)| Some(*at) != point);
    let all = digits.try_fold(0, |all, (_, byte)| {
        byte.is_ascii_digit().then(|| 10 * all + i64::from(byte - b'0'))
    })?;
    Some(sign * all * 10_i64.pow(6 - places as u32))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;

    use super::*;
    use crate::compile::{Catalog, TableName, compile};
    use crate::detect::eval::Env;
    use crate::detect::event::Event;
    use crate::row::{Column, Layout, Row, Table, Type};

    const TEXTS: [&str; 20] = [
        "0",
        "-0.00",
        "7",
        "-7",
        "7.5",
        "7.500001",
        "7.5000001",
        "7.",
        ".5",
        "-",
        "",
        "NaN",
        "-Infinity",
        "999999999999.999999",
        "9999999999999",
        "99999999999",
        "1.2.3",
        "a",
        "é",
        "07",
    ];

    #[test]
    fn short_cuts_give_the_answers_of_the_evaluator() {
        let [int, numeric, text] =
            [(Type::Int8, "bigint"), (Type::Numeric, "numeric"), (Type::Text, "text")];
        let column = |(name, (kind, sql)): (&str, &(Type, &str))| Column {
            name: name.into(),
            kind: kind.clone(),
            sql_type: (*sql).into(),
            collation: None,
        };
        let layouts = [
            [("i", &int), ("n", &numeric), ("s", &text)],
            [("s", &text), ("n", &text), ("i", &int)],
        ];
        let layouts = layouts.map(|all| Arc::new(Layout { columns: all.map(column).into() }));
        let (schema, layout) = ("public".into(), (*layouts[0]).clone());
        let table = Table { schema, name: "t".into(), layout, ..Table::default() };
        let tables = [(TableName::parse("t").unwrap(), Ok(table))].into();
        let catalog = Catalog { tables, ..Catalog::default() };
        let (mut rng, mut answers) = (StdRng::seed_from_u64(1), [0; 3]);
        for (condition, key) in [
            ("i > 0 AND n <= 7.5", "(s, i)"),
            ("n = 7 AND s <> 'a'", "i"),
            ("s = 'é'", "s"),
            ("n > -7 AND i = 7", "(i, s)"),
        ] {
            let rule =
                format!("ON (INSERT ON t IF {condition}) FOLLOWED-BY (INSERT ON t) PER {key}");
            let plan = compile(&rule, &catalog).unwrap().plan;
            let (mut shortcuts, step) = (Shortcuts::new(&plan), &plan.steps[0]);
            assert_eq!(shortcuts.steps[0].tests.len(), step.conditions.len(), "{condition}");
            for round in 0..2000 {
                let fields =
                    [0, 1, 2].map(|at| TEXTS.choose(&mut rng).filter(|_| round % 11 != at));
                let row = Row::from_fields(layouts[round / 3 % 2].clone(), fields).unwrap();
                let change = Arc::new(Change::of_row("public.t".into(), 0, None, Some(row)));
                let event = Event::new(0, 1, 0, Some(change.clone()), Vec::new());
                let env = Env::of(&plan, &event);
                let steps = shortcuts.route(&plan, &change);
                let Screened { met, failed } = shortcuts.screen(steps, &change);
                if (met | failed).has(0) {
                    assert_eq!(
                        env.holds(&step.conditions),
                        Ok(met.has(0)),
                        "{condition}: {fields:?}"
                    );
                    answers[usize::from(met.has(0))] += 1;
                }
                if let Some(key) = shortcuts.key(0, &change) {
                    assert_eq!(env.key(step.key.iter().map(|(_, part)| part)), Ok(key));
                    answers[2] += 1;
                }
            }
        }
        assert!(answers.iter().all(|count| *count > 100), "{answers:?}");
    }
}
