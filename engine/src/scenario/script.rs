//! Reads a scenario file into its scenarios, each with the declarations and the rule before it.

use super::clock::Moment;
use super::expect::Expectation;
use super::file::{Failure, File, needs_database};
use super::host::{Host, Loaded};
use super::schema::{Schema, end, skip_until};
use super::sql::Sql;
use super::writing::Writing;
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::{Kind, Parser, is_writers_setting, join};
use crate::zone::Zone;

/// The most rows that `n TIMES` writes, so that a typo does not fill the memory.
const TIMES: u32 = 1_000_000;

pub(super) struct Scenario {
    pub name: String,
    pub span: Span,
    pub zone: Zone,
    pub start: Option<Moment>,
    pub schema: Schema,
    pub rule: RuleText,
    /// The writes that come before the rule starts.
    pub given: Vec<(Statement, Span)>,
    pub statements: Vec<(Statement, Span)>,
}

/// A part of a file, or all of it.
#[derive(Clone)]
pub(super) struct RuleText {
    pub file: File,
    pub span: Span,
}

pub(super) enum Statement {
    At(Moment),
    Wait(i64),
    Write(u32, Writing),
    /// A fact about the writer of what follows, and its value.
    Set(String, String),
    Stop,
    Start,
    /// With the length of the downtime.
    Restart(i64),
    Alter(RuleText),
    Expect(Expectation),
}

const STARTS: [&str; 21] = [
    "CREATE",
    "DEFINE EVENT",
    "DEFINE INTERVAL",
    "DEFINE QUERY",
    "INCLUDE",
    "SET TIME ZONE",
    "SET SOURCE ZONE",
    "RULE",
    "SCENARIO",
    "GIVEN",
    "AT",
    "WAIT",
    "INSERT INTO",
    "UPDATE",
    "DELETE FROM",
    "TRUNCATE",
    "STOP",
    "START",
    "RESTART",
    "ALTER RULE",
    "EXPECT",
];

/// What begins SQL in a scenario's own file. In an included one, anything does.
const SQL_STARTS: [&str; 8] =
    ["CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE", "DO", "COPY"];

pub(super) fn read(
    file: &File,
    host: &mut dyn Host,
    schema: Schema,
) -> Result<Vec<Scenario>, Box<Failure>> {
    let here = |fault| Box::new(file.fault(fault));
    let parser = Parser::of_script(&file.text).map_err(here)?;
    let mut reader = Reader { parser, file, host, schema, zone: Zone::UTC, rule: None };
    let mut scenarios = Vec::new();
    while !reader.parser.is_done() {
        if reader.parser.eat("INCLUDE") {
            reader.include()?;
        } else if reader.parser.is("SCENARIO") {
            reader.schema.open(reader.host, file, reader.parser.span())?;
            scenarios.push(reader.scenario().map_err(here)?);
        } else if !declare(&mut reader.schema, reader.host, &mut reader.parser, file)? {
            reader.declaration().map_err(here)?;
        }
    }
    if scenarios.is_empty() {
        let fault = reader.parser.expected("SCENARIO");
        return Err(here(fault.hint("a file needs at least one, as in SCENARIO 'it fires';")));
    }
    Ok(scenarios)
}

/// Reads what an included file may hold, if that is next.
fn declare(
    schema: &mut Schema,
    host: &mut dyn Host,
    parser: &mut Parser<'_>,
    file: &File,
) -> Result<bool, Box<Failure>> {
    let is_any = |starts: &[&str]| starts.iter().any(|start| parser.is(start));
    let is_sql = !is_any(&["CREATE TAH", "DEFINE", "SET SOURCE ZONE"])
        && (file.name.is_some() || (is_any(&SQL_STARTS) && !parser.is("ALTER RULE")));
    if let Some(sql) = schema.sql.as_mut().filter(|_| is_sql) {
        sql.push(Sql::read(parser, file).into());
        return Ok(true);
    }
    let start = parser.span();
    if parser.is("CREATE TAH") {
        schema.open(host, file, start)?;
    }
    let is_read = match schema.declaration(parser, &file.text) {
        Ok(true) => end(parser).map(|()| true),
        Ok(false) if is_sql => Err(parser.expected("CREATE")),
        other => other,
    };
    is_read.map_err(|fault| {
        let is_beyond = is_sql && fault.code == "syntax";
        Box::new(file.fault(if is_beyond { needs_database(start, "run this") } else { fault }))
    })
}

struct Reader<'a, 'h> {
    parser: Parser<'a>,
    file: &'a File,
    host: &'a mut (dyn Host + 'h),
    schema: Schema,
    zone: Zone,
    rule: Option<RuleText>,
}

impl Reader<'_, '_> {
    fn declaration(&mut self) -> Fallible<()> {
        if self.parser.eat("RULE") {
            self.rule = Some(self.rule_text()?);
        } else if self.parser.eat("SET TIME ZONE") {
            self.zone = self.schema.read_zone(&mut self.parser)?;
        } else {
            if STARTS.iter().any(|start| self.parser.is(start)) {
                return Err(self.parser.expected("a declaration or SCENARIO").hint(
                    "this belongs in a scenario, and a declaration or RULE ends the one before it",
                ));
            }
            let fault = self.parser.expected_keyword("a statement", &STARTS);
            return Err(if self.parser.is("ON") || self.parser.is("ALERT") {
                fault.hint("write RULE ON … or RULE ALERT …")
            } else {
                fault
            });
        }
        end(&mut self.parser)
    }

    fn include(&mut self) -> Result<(), Box<Failure>> {
        let (own, span) = (self.file, self.parser.span());
        let files = match self.loaded().map_err(|fault| own.fault(fault))? {
            (name, Loaded::File(text)) => vec![(name, text)],
            (_, Loaded::Folder(files)) if self.schema.sql.is_some() => files,
            _ => return Err(own.fault(needs_database(span, "run migrations")).into()),
        };
        for (name, text) in files {
            let file = File { name: Some(name), text: text.into() };
            let mut parser = Parser::of_script(&file.text).map_err(|fault| file.fault(fault))?;
            while !parser.is_done() {
                if !parser.eat(";") {
                    declare(&mut self.schema, self.host, &mut parser, &file)?;
                }
            }
        }
        end(&mut self.parser).map_err(|fault| own.fault(fault).into())
    }

    fn loaded(&mut self) -> Fallible<(String, Loaded)> {
        let span = self.parser.span();
        let name = self.parser.text("a file's name in single quotes")?;
        let loaded = self.host.load(&name).map_err(|why| Fault::new("no_file", span, why))?;
        Ok((name, loaded))
    }

    /// A file's name, or a rule whose definitions each end in `;`.
    fn rule_text(&mut self) -> Fallible<RuleText> {
        if let Kind::Text(_) = self.parser.peek(0) {
            let span = self.parser.span();
            let (name, Loaded::File(text)) = self.loaded()? else {
                return Err(Fault::new(
                    "no_file",
                    span,
                    "this is a folder, and a rule is one file",
                ));
            };
            let file = File { name: Some(name), text: text.into() };
            return Ok(RuleText { span: Span { start: 0, end: file.text.len() }, file });
        }
        let start = self.parser.span();
        loop {
            let is_definition = self.parser.is("DEFINE");
            skip_until(&mut self.parser, &[]);
            if !is_definition
                || !["; DEFINE", "; ON", "; ALERT"].iter().any(|it| self.parser.is(it))
            {
                return Ok(RuleText { file: self.file.clone(), span: self.parser.since(start) });
            }
            self.parser.advance();
        }
    }

    fn scenario(&mut self) -> Fallible<Scenario> {
        let span = self.parser.span();
        self.parser.advance();
        let name = self.parser.text("the scenario's name in single quotes")?;
        let start = self.parser.eat("AT").then(|| Moment::parse(&mut self.parser)).transpose()?;
        let span = self.parser.since(span);
        end(&mut self.parser)?;
        let rule = self.rule.clone().ok_or_else(|| {
            Fault::new("no_rule", span, "this scenario has no rule")
                .hint("write RULE 'file.ww'; or RULE ON …; before it")
        })?;
        let (mut given, mut statements) = (Vec::new(), Vec::new());
        loop {
            let at = self.parser.span();
            let is_given = self.parser.eat("GIVEN");
            let statement = self.statement()?;
            if is_given
                && !(statements.is_empty() && matches!(statement, Some(Statement::Write(..))))
            {
                return Err(Fault::new("syntax", at, "GIVEN writes rows before the rule starts")
                    .hint("put GIVEN INSERT … first in its scenario"));
            }
            let Some(statement) = statement else { break };
            let list = if is_given { &mut given } else { &mut statements };
            list.push((statement, self.parser.since(at)));
            end(&mut self.parser)?;
        }
        self.schema.database = None;
        let (zone, schema) = (self.zone, self.schema.clone());
        Ok(Scenario { name, span, zone, start, schema, rule, given, statements })
    }

    fn statement(&mut self) -> Fallible<Option<Statement>> {
        let parser = &mut self.parser;
        Ok(Some(if parser.eat("AT") {
            Statement::At(Moment::parse(parser)?)
        } else if parser.eat("WAIT") {
            Statement::Wait(parser.duration()?.0)
        } else if parser.is("SET") && !parser.is("SET TIME ZONE") && !parser.is("SET SOURCE ZONE") {
            set(parser)?
        } else if parser.eat("STOP") {
            Statement::Stop
        } else if parser.eat("START") {
            Statement::Start
        } else if parser.eat("RESTART") {
            Statement::Restart(if parser.eat("AFTER") { parser.duration()?.0 } else { 0 })
        } else if parser.eat("EXPECT") {
            Statement::Expect(Expectation::parse(parser)?)
        } else if parser.eat("ALTER RULE") {
            Statement::Alter(self.rule_text()?)
        } else if parser.is_at(1, "TIMES") {
            let (span, count) = (parser.span(), parser.count("a whole number")?);
            if !(1..=TIMES).contains(&count) {
                return Err(Fault::new(
                    "limit",
                    span,
                    format!("TIMES takes a count from 1 to {TIMES}"),
                ));
            }
            parser.advance();
            let write = Writing::parse(parser, &self.schema, &self.file.text)?;
            Statement::Write(
                count,
                write.ok_or_else(|| parser.expected("INSERT, UPDATE or DELETE"))?,
            )
        } else {
            let write = Writing::parse(parser, &self.schema, &self.file.text)?;
            return Ok(write.map(|write| Statement::Write(1, write)));
        }))
    }
}

fn set(parser: &mut Parser<'_>) -> Fallible<Statement> {
    let span = parser.span();
    parser.advance();
    let names = parser.dotted("session_user, current_user or a setting")?;
    let fact = join(names.iter().map(|name| name.text.to_ascii_lowercase()), ".");
    if !matches!(&*fact, "session_user" | "current_user") && !is_writers_setting(&fact) {
        return Err(Fault::new("syntax", parser.since(span), format!("no rule is told {fact}"))
            .hint(
                "set session_user, current_user, application_name, or a name such as app.user_id",
            ));
    }
    parser.expect("=")?;
    Ok(Statement::Set(fact, parser.text("its value in single quotes")?))
}
