//! What a rule asks of the session that wrote a row. Left to the source, it would be told of ours.

use super::draft::RowOf;
use super::scope::Scope;
use super::{Compiler, is_in, zone};
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{self, Source, StepId, Steps, Typed};
use crate::row::Type;
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind, Fragment};
use crate::syntax::{is_writers_setting, print_fact};

/// What else PostgreSQL says of the session or the transaction that asks.
const FUNCTIONS: &str = "current_query current_schemas currval inet_client_addr inet_client_port \
    lastval pg_backend_pid pg_current_xact_id pg_current_xact_id_if_assigned pg_my_temp_schema \
    pg_trigger_depth txid_current txid_current_if_assigned";
const KEYWORDS: &str = "current_schema system_user user";
const SETTINGS: &str = "client_encoding datestyle intervalstyle is_superuser role search_path \
    session_authorization session_replication_role timezone transaction_isolation";

const INSTEAD: &str = "a rule is told the writer's session_user, current_user and settings such as \
    current_setting('app.user_id', true); keep anything else in a column, with a DEFAULT or a trigger";

/// Whose session a fact is read from.
pub(super) enum Whose {
    Writer(StepId),
    /// Watchword's own, with why that cannot be meant. It can where only time events are in reach.
    Ours(Option<Fault>),
}

impl Compiler<'_> {
    pub(super) fn whose(&self, expr: &Expr, path: &[Name], scope: Scope) -> Fallible<Whose> {
        let named = if path.is_empty() { None } else { Some(self.find_step(path, scope)?) };
        let on_tables = self.steps_on_tables(scope);
        let subject = scope.subject.filter(|subject| on_tables.has(*subject));
        let fault = match named.or(subject).or(on_tables.only()) {
            Some(step) => match self.lacks_writer(step) {
                None => return Ok(Whose::Writer(step)),
                Some(why) => Fault::new(
                    "no_writer",
                    expr.span,
                    format!("{expr} has no writer to ask: {why}"),
                )
                .hint("keep it in a column, with a DEFAULT or a trigger, and read that"),
            },
            None if on_tables.is_empty() => return Ok(Whose::Ours(None)),
            None => {
                let steps = on_tables.iter().filter(|step| self.lacks_writer(*step).is_none());
                let forms = steps.map(|step| format!("{}.{expr}", self.name_of(step)));
                let message = format!("{expr} does not say which step's writer is meant");
                Fault::new("bare_column", expr.span, message)
                    .hint(format!("write {}", Vec::from_iter(forms).join(" or ")))
            }
        };
        if named.is_some() { Err(fault) } else { Ok(Whose::Ours(Some(fault))) }
    }

    /// Reads a fact from the changes of a step, and has them captured with it.
    pub(super) fn of_writer(&mut self, step: StepId, fact: &str) -> Typed {
        if let Source::Rows { table, .. } = self.steps[step].step.source {
            self.tables[table].writer.insert(fact.into());
        }
        Typed { expr: plan::Expr::Writer { step, fact: fact.into() }, kind: Type::Text }
    }

    fn steps_on_tables(&self, scope: Scope) -> Steps {
        let is_on_table = |step: &StepId| {
            let draft = &self.steps[*step];
            !draft.is_composite()
                && matches!(draft.step.source, Source::Rows { .. } | Source::Due { .. })
        };
        scope.visible.iter().filter(is_on_table).collect()
    }

    fn lacks_writer(&self, step: StepId) -> Option<&'static str> {
        match (&self.steps[step].step.source, self.steps[step].row) {
            (Source::Due { .. }, _) => Some("a row falls due with nobody writing"),
            (_, RowOf::Table { table, .. }) if table.polled.is_some() => {
                Some("polling finds a row after its session has gone")
            }
            (_, RowOf::Table { table, .. }) if table.query.is_some() => {
                Some("nobody writes the rows of a query")
            }
            _ if self.readings.has(step) => Some("WHILE also reads the rows that a table holds"),
            (Source::Rows { .. }, _) => None,
            _ => Some("this event is no change to a table"),
        }
    }

    /// Objects to the parts of a query that would describe Watchword's session for the writer's.
    pub(super) fn check_session(&mut self, expr: &Expr, scope: Scope, source: Option<&str>) {
        if self.steps_on_tables(scope).is_empty() {
            return;
        }
        let text = expr.to_string();
        let facts = self.ask_source(source, zone::words(&text));
        let mut found = Vec::new();
        self.find_session(expr, scope, &mut found);
        for used in facts.into_iter().flat_map(|facts| facts.used_by(&text)) {
            if used.reads_session {
                found.push(not_the_writers(used, expr));
            } else if used.is_opaque && self.warnings.iter().all(|known| known.span != expr.span) {
                let message = format!(
                    "Watchword cannot see all that {used} runs, and any session that this reads is \
                     Watchword's and not the writer's"
                );
                self.warnings.push(Fault::new("opaque_function", expr.span, message).hint(INSTEAD));
            }
        }
        found.retain(|fault| self.objections.iter().all(|known| known.span != fault.span));
        self.objections.extend(found);
    }

    fn find_session(&self, expr: &Expr, scope: Scope, found: &mut Vec<Fault>) {
        let call = |names: &[Name], first: Option<&Expr>| {
            let (last, name) = (names.last()?, crate::syntax::join(names, "."));
            match first.map(|first| &first.kind) {
                Some(ExprKind::Text(setting)) if last.text == "current_setting" => {
                    let is_own = is_in(SETTINGS, setting);
                    (is_own || is_writers_setting(setting))
                        .then(|| format!("current_setting('{setting}')"))
                }
                _ if last.text == "current_setting" || is_in(FUNCTIONS, &last.text) => {
                    Some(format!("{name}()"))
                }
                _ => None,
            }
        };
        let what = match &expr.kind {
            ExprKind::Writer { step, .. } => {
                if let Ok(Whose::Ours(fault)) = self.whose(expr, step, scope) {
                    found.extend(fault);
                }
                None
            }
            ExprKind::Function(function) => call(&function.name, function.args.first()),
            ExprKind::Sql(_, fragments) => {
                let is_text =
                    |it: &Fragment, text: &str| matches!(it, Fragment::Text(own) if own == text);
                let pieces = Vec::from_iter(fragments.iter().filter(|it| !is_text(it, " ")));
                (0..pieces.len()).find_map(|at| match pieces[at..] {
                    [Fragment::Words(names, _), open, next, ..] if is_text(open, "(") => call(
                        names,
                        if let Fragment::Expr(first) = next { Some(first) } else { None },
                    ),
                    [Fragment::Words(_, word) | Fragment::Text(word), ..] => {
                        is_in(KEYWORDS, word).then(|| word.clone())
                    }
                    _ => None,
                })
            }
            _ => None,
        };
        found.extend(what.map(|what| not_the_writers(what, expr)));
        expr.children().into_iter().for_each(|child| self.find_session(child, scope, found));
    }
}

fn not_the_writers(what: impl std::fmt::Display, expr: &Expr) -> Fault {
    let message = format!("{what} would describe Watchword's session, and not the writer's");
    Fault::new("not_the_writers", expr.span, message).hint(INSTEAD)
}

/// A condition that no row meets, and that has a fact captured.
pub(super) fn asking(fact: &str) -> String {
    format!("{0} IS DISTINCT FROM {0}", print_fact(fact))
}
