//! Runs one scenario, driving a detector as the service does.

use std::sync::Arc;

use super::Mode;
use super::clock::Clock;
use super::expect::Ledger;
use super::file::{Failure, File, needs_database};
use super::host::{At, Host, Private, Session};
use super::rule::plan_of;
use super::script::{Scenario, Statement};
use super::tables::Tables;
use super::writing::Writing;
use crate::change::{Change, Writer};
use crate::detect::{Detector, Recent, Saved, Unseeded};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::plan::Plan;
use crate::row::Row;
use crate::time::{self, Time};

/// The most moments at which a rule may have work to do within one statement.
const WAKINGS: usize = 1_000_000;

pub(super) fn play(
    scenario: &Scenario,
    file: &File,
    host: &mut dyn Host,
    mode: Mode,
) -> Result<(), Vec<Failure>> {
    let here = |fault| vec![file.fault(fault)];
    let mut schema = scenario.schema.clone();
    schema.open(host, file, scenario.span).map_err(|failure| vec![*failure])?;
    let plan = plan_of(&scenario.rule, &schema)?;
    let clock = Clock::start(scenario.zone, scenario.start.as_ref()).map_err(here)?;
    let mut player = Player {
        detector: Detector::new(plan, clock.now),
        database: schema.database.clone(),
        tables: Tables::new(schema),
        ledger: Ledger::default(),
        saved: Saved::new(),
        backlog: Some(Vec::new()),
        session: [("session_user".into(), "postgres".into())].into(),
        read_until: clock.now,
        span: scenario.span,
        clock,
    };
    player.watch().map_err(here)?;
    for (statement, span) in &scenario.given {
        player.statement(statement, *span, file)?;
    }
    player.backlog = None;
    player.seed().map_err(here)?;
    let is_expect =
        |at: usize| matches!(scenario.statements.get(at), Some((Statement::Expect(_), _)));
    for (index, (statement, span)) in scenario.statements.iter().enumerate() {
        if is_expect(index) {
            player.end_moment().map_err(here)?;
        }
        player.statement(statement, *span, file)?;
        // Expectations that stand together account for all that has happened before them.
        if is_expect(index) && !is_expect(index + 1) {
            player.ledger.close(player.clock).map_err(here)?;
        }
        if mode == Mode::Restoring && player.backlog.is_none() {
            player.reload(player.detector.plan().clone(), index % 5 == 4).map_err(here)?;
        }
    }
    player.end_moment().and_then(|()| player.ledger.close(player.clock)).map_err(here)
}

struct Player {
    detector: Detector,
    /// Where the tables are, if they are not in memory.
    database: Option<Arc<dyn Private>>,
    tables: Tables,
    ledger: Ledger,
    saved: Saved,
    /// What has been written since the service stopped; `None` while it runs.
    backlog: Option<Vec<Arc<Change>>>,
    session: Session,
    clock: Clock,
    /// How far the detector has been advanced.
    read_until: Time,
    /// The statement being run.
    span: Span,
}

impl Player {
    fn statement(
        &mut self,
        statement: &Statement,
        span: Span,
        file: &File,
    ) -> Result<(), Vec<Failure>> {
        self.span = span;
        let result = match statement {
            Statement::At(moment) => self.clock.time(moment).and_then(|time| self.go_to(time)),
            Statement::Wait(length) => self.go_to(self.clock.now + length),
            Statement::Write(times, write) => (0..*times).try_for_each(|_| self.write(write)),
            Statement::Set(fact, value) => {
                self.session.insert(fact.clone(), value.clone());
                Ok(())
            }
            Statement::Stop => self.stop(),
            Statement::Start => self.start(),
            Statement::Restart(downtime) => self.restart(*downtime),
            Statement::Expect(expectation) => {
                let partial = self.detector.partial_matches();
                self.ledger.check(expectation, self.span, partial, self.clock)
            }
            Statement::Alter(rule) => self.alter(plan_of(rule, &self.tables.schema)?),
        };
        result.map_err(|fault| vec![file.fault(fault)])
    }

    fn fault(&self, message: impl ToString) -> Fault {
        Fault::new("scenario", self.span, message.to_string())
    }

    fn go_to(&mut self, time: Time) -> Fallible<()> {
        if time < self.clock.now {
            let message = format!("the clock is already at {}", self.clock.show(self.clock.now));
            return Err(self.fault(message).hint(
                "give a later time, with its date if it is on another day; a row's own time goes in a column",
            ));
        }
        if !time::RANGE.contains(&time) {
            return Err(self.fault("the clock cannot pass the year 9999"));
        }
        self.clock.now = time;
        if self.backlog.is_some() { Ok(()) } else { self.advance(time) }
    }

    /// Wakes the detector whenever it asks to be, and then at `time`.
    fn advance(&mut self, time: Time) -> Fallible<()> {
        for _ in 0..WAKINGS {
            let asked = self.detector.next_deadline().filter(|asked| *asked > self.read_until);
            self.read_until = asked.map_or(time, |asked| asked.min(time)).max(self.read_until);
            let database = &mut At(self.database.as_deref(), self.read_until);
            let advanced = self.detector.advance(self.read_until, database).and_then(|()| {
                let output = self.detector.take_output();
                self.ledger.record(output, self.detector.plan(), self.span, database)
            });
            advanced.map_err(|error| self.fault(error))?;
            if self.read_until >= time {
                return Ok(());
            }
        }
        Err(self
            .fault(format!("the rule has more than {WAKINGS} things to do in this time"))
            .hint("wait for a shorter time"))
    }

    /// A deadline fires once its moment has passed, and looking at the firings lets it pass.
    fn end_moment(&mut self) -> Fallible<()> {
        let next = self.clock.now + 1;
        let is_due = self.detector.next_deadline().is_some_and(|deadline| deadline <= next);
        if is_due && self.backlog.is_none() { self.advance(next) } else { Ok(()) }
    }

    fn write(&mut self, write: &Writing) -> Fallible<()> {
        self.clock.now = self.clock.now.max(self.read_until);
        let (mut changes, writer) = (Vec::new(), self.writer());
        let written = match (&self.database, &write.plain) {
            (Some(database), _) => write.run(&**database, &self.session, self.clock)?,
            (None, Some(plain)) => self.tables.apply(plain, self.clock, self.span)?,
            (None, None) => return Err(needs_database(self.span, "run this")),
        };
        for (label, mut change) in written {
            change.writer = change.writer.take().or_else(|| writer.clone());
            let change = Arc::new(change);
            label.into_iter().for_each(|label| self.ledger.label(label, &change));
            changes.push(change);
        }
        match &mut self.backlog {
            Some(backlog) => backlog.extend(changes),
            None => self.read(&changes)?,
        }
        Ok(())
    }

    fn writer(&self) -> Option<Arc<Writer>> {
        let role = self.session.get("session_user");
        let value =
            |fact: &String| self.session.get(fact).or(role.filter(|_| fact == "current_user"));
        let asked = self.detector.plan().tables().iter().flat_map(|watched| &watched.writer);
        let writer = Writer::from_iter(asked.map(|fact| (fact.clone(), value(fact).cloned())));
        (!writer.is_empty()).then(|| writer.into())
    }

    fn read(&mut self, changes: &[Arc<Change>]) -> Fallible<()> {
        let database = &mut At(self.database.as_deref(), self.clock.now);
        self.detector.push(changes, database).map_err(|error| self.fault(error))?;
        self.advance(self.clock.now)
    }

    fn watch(&self) -> Fallible<()> {
        let watch = |database: &Arc<dyn Private>| database.watch(self.detector.plan());
        self.database.iter().try_for_each(watch).map_err(|why| self.fault(why))
    }

    fn seed(&mut self) -> Fallible<()> {
        while let Some(unseeded) = self.detector.unseeded() {
            let rows = self.rows(unseeded).map_err(|why| self.fault(why))?;
            let database = &mut At(self.database.as_deref(), self.clock.now);
            self.detector.seed(rows, self.clock.now, database).map_err(|e| self.fault(e))?;
            self.detector.seeded();
        }
        self.advance(self.clock.now)
    }

    fn rows(&self, Unseeded { table, recent }: Unseeded<'_>) -> Result<Vec<Row>, String> {
        if let Some(database) = &self.database {
            database.set_clock(self.clock.now)?;
            return database.rows(&table.table, recent);
        }
        let mut rows = self.tables.rows(&table.name);
        if let Some(Recent { column, is_in_order: true, .. }) = &recent {
            // Times are printed in UTC, so their texts sort as they do.
            rows.sort_by_cached_key(|row| {
                row.field(row.layout().position(column)?).map(String::from)
            });
        }
        Ok(rows)
    }

    fn stop(&mut self) -> Fallible<()> {
        match self.backlog.replace(Vec::new()) {
            Some(_) => Err(self.fault("the service is stopped already").hint("START it first")),
            None => self.reload(self.detector.plan().clone(), false),
        }
    }

    fn start(&mut self) -> Fallible<()> {
        let backlog = self.backlog.take();
        let backlog =
            backlog.ok_or_else(|| self.fault("the service is running").hint("STOP it first"))?;
        self.detector.resume(self.clock.now);
        self.read_until = self.read_until.max(self.clock.now);
        self.read(&backlog)
    }

    fn restart(&mut self, downtime: i64) -> Fallible<()> {
        self.stop()?;
        self.go_to(self.clock.now + downtime)?;
        self.start()
    }

    fn alter(&mut self, plan: Arc<Plan>) -> Fallible<()> {
        if self.backlog.is_some() {
            return Err(self.fault("the service is stopped").hint("START it first"));
        }
        if plan.shape() != self.detector.plan().shape() {
            return Err(self
                .fault("this edit changes the steps, keys or operators, so it would lose the partial matches")
                .hint("give the new rule a scenario of its own"));
        }
        self.reload(plan, false)?;
        self.watch()?;
        self.seed()
    }

    /// Stores the detector's state, and goes on from what was stored.
    fn reload(&mut self, plan: Arc<Plan>, as_checkpoint: bool) -> Fallible<()> {
        if as_checkpoint {
            self.saved = self.detector.checkpoint();
        } else {
            self.saved.extend(self.detector.take_changes());
        }
        let restored = Detector::restore(plan.clone(), &self.saved).map_err(|e| self.fault(e))?;
        self.detector = restored.unwrap_or_else(|| Detector::new(plan, self.clock.now));
        Ok(())
    }
}
