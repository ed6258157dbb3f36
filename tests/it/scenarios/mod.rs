//! `watchword test` on schemas as people have them. Each test starts one private PostgreSQL.
//!
//! In `schemas/`, the dumps and the SQL of Rails 6.1, Django 5.2 and Prisma 6.16 are those tools' own
//! output. The Supabase project is written in its style.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

const SCHEMAS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/scenarios/schemas");

/// What `test --json` says of a folder.
fn test_with(folder: &Path, variables: &[(&str, &str)]) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
    command.args(["test", "--json", "."]).current_dir(folder).envs(variables.iter().copied());
    let output = command.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(output.status.code(), Some((report["failed"] != 0).into()));
    report
}

fn test<T: AsRef<[u8]>>(files: &[(&str, T)], variables: &[(&str, &str)]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    test_with(folder.path(), variables)
}

/// Each as `file:line message`, with its hint.
fn lines<'a>(items: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let show = |item: &Value| {
        let [file, message, hint] =
            ["file", "message", "hint"].map(|it| item[it].as_str().unwrap_or(""));
        format!("{}:{} {message} {hint}", file.trim_start_matches("./"), item["line"])
    };
    items.into_iter().map(show).collect()
}

fn failures(report: &Value) -> Vec<String> {
    let scenarios = report["scenarios"].as_array().unwrap();
    lines(scenarios.iter().flat_map(|scenario| scenario["failures"].as_array().unwrap()))
}

fn notes(report: &Value) -> Vec<String> {
    lines(report["notes"].as_array().unwrap())
}

/// Some line has all the parts of a pattern, between which `…` stands for anything.
#[track_caller]
fn assert_has(lines: &[String], patterns: &[&str]) {
    for pattern in patterns {
        let fits = |line: &String| pattern.split('…').all(|part| line.contains(part));
        assert!(lines.iter().any(fits), "nothing is like {pattern} in {lines:#?}");
    }
}

#[track_caller]
fn assert_passes(report: &Value, count: usize) {
    assert_eq!((failures(report), &report["passed"]), (Vec::new(), &count.into()));
}

#[track_caller]
fn assert_fails(report: &Value, patterns: &[&str]) {
    assert_has(&failures(report), patterns);
    assert_eq!(failures(report).len(), patterns.len(), "{:#?}", failures(report));
}

/// A scenario in which one insert into `t` has to fire.
fn including(name: &str) -> String {
    format!(
        "INCLUDE '{name}'; RULE ON INSERT ON t; SCENARIO 's';\nINSERT INTO t DEFAULT VALUES; EXPECT FIRING;"
    )
}

#[test]
fn rules_run_on_what_pg_dump_rails_django_prisma_and_supabase_write() {
    let report = test_with(Path::new(SCHEMAS), &[]);
    assert_passes(&report, 14);
    assert_has(
        &notes(&report),
        &[
            "pg_dump_18.sql:…more: owners and grants do not count",
            "pg_dump_14.sql:…the extension pg_stat_statements needs a superuser",
            "_start.sql:1 …the extension pg_graphql is not available",
            "_start.sql:5 the schema auth is the host's",
            "_start.sql:16 …type \"extensions.spot\" does not exist",
            "_sign_up.sql:10 …storage.buckets",
        ],
    );
}

#[test]
fn migrations_run_in_their_order_and_only_upwards() {
    let add = |column: &str| format!("ALTER TABLE t ADD {column} int;");
    let rename = |from: &str, to: &str| format!("ALTER TABLE t RENAME {from} TO {to};");
    let (create, drop) = ("CREATE TABLE t (a int);", "DROP TABLE t;");
    let files = [
        ("flyway.scenario", including("flyway")),
        ("flyway/V1__start.sql", create.into()),
        ("flyway/V1.1__next.sql", rename("a", "b")),
        ("flyway/later/V2__next.sql", rename("b", "c")),
        ("flyway/V10__last.sql", rename("c", "d")),
        ("flyway/R__again.sql", rename("d", "e")),
        ("flyway/U10__last.sql", drop.into()),
        ("flyway/._V1__start.sql", "\0".into()),
        ("pairs.scenario", including("pairs")),
        ("pairs/1_start.up.sql", create.into()),
        ("pairs/1_start.down.sql", drop.into()),
        ("pairs/2_next/up.sql", add("b")),
        ("pairs/2_next/down.sql", drop.into()),
        ("pairs/3_next_up.sql", add("c")),
        ("pairs/3_next_down.sql", drop.into()),
        ("pairs/4_drill_down.sql", add("d")),
        ("pairs/10 last.sql", rename("d", "e")),
        ("sections.scenario", including("sections")),
        ("sections/1.sql", format!("-- +goose Up\n{create}\n-- +goose Down\n{drop}")),
        (
            "sections/2.sql",
            format!(
                "-- migrate:up\n-- migrate:down transaction:false\n{drop}\n-- migrate:up\n{}",
                add("b")
            ),
        ),
        (
            "sections/3.sql",
            format!("BEGIN; GRANT ALL ON t TO ann; CREATE EXTENSION absent; {}", rename("b", "c")),
        ),
    ];
    assert_passes(&test(&files, &[]), 3);
}

#[test]
fn a_dump_is_read_as_windows_saves_it_and_with_watchword_in_it() {
    let read = |name: &str| std::fs::read_to_string(Path::new(SCHEMAS).join(name)).unwrap();
    let dump = format!("\u{feff}{}", read("pg_dump_14.sql").replace('\n', "\r\n"));
    let watched = include_str!("../../fixtures/0.1.0/home.sql");
    let files: [(_, Vec<u8>); 5] = [
        ("pg_dump_14.sql", dump.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("pg_dump_14.scenario", read("pg_dump_14.scenario").into()),
        ("shop.ww", read("shop.ww").into()),
        ("watched.sql", format!("{watched}\nCREATE TABLE public.t ();").into()),
        ("watched.scenario", including("watched.sql").into()),
    ];
    let report = test(&files, &[]);
    assert_passes(&report, 3);
    assert_has(&notes(&report), &["watched.sql:…Watchword installs its own objects anew"]);
}

#[test]
fn a_fault_is_shown_with_its_file_its_line_and_its_cause() {
    let absent = "CREATE EXTENSION absent_geo;\n";
    let inline = |sql: &str, rule: &str, write: &str| {
        format!(
            "CREATE TABLE t (n int CHECK (n > 0), at timestamptz); {sql}\nRULE ON INSERT ON t {rule};\nSCENARIO 's';\n{write};"
        )
    };
    let function = |body: &str| {
        format!(
            "CREATE FUNCTION f() RETURNS timestamptz LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;"
        )
    };
    let files = [
        ("a.scenario", including("typo.sql")),
        (
            "typo.sql",
            "CREATE DOMAIN d int;\nCREATE TABLE t (\n  a date DEFAULT CURRENT_DATE,\n  b txet\n);"
                .into(),
        ),
        ("b.scenario", including("table.sql")),
        ("table.sql", format!("{absent}CREATE TABLE t (at spot);")),
        ("l.scenario", including("rows.sql")),
        (
            "rows.sql",
            format!(
                "{absent}COPY spots (id, at) FROM stdin;\n1\t2\n\\.\nCREATE TABLE t (n int);\nCOPY t FROM stdin;\n1\nx\n\\."
            ),
        ),
        ("c.scenario", including("column.sql")),
        ("column.sql", format!("{absent}CREATE TABLE t ();\nALTER TABLE t ADD COLUMN at spot;")),
        ("d.scenario", including("short.sql")),
        ("short.sql", "CREATE TABLE t (n int);\nCOPY t FROM stdin;\n1\n".into()),
        ("e.scenario", inline("", "IF n::text ~ '1'", "INSERT INTO t VALUES (0)")),
        ("f.scenario", inline("", "IF nothing(n)", "WAIT 1 hour")),
        (
            "g.scenario",
            inline(&function("RETURN 'now'"), "IF at < f() USING (zone = 'UTC')", "WAIT 1 hour"),
        ),
        (
            "h.scenario",
            inline(&function("RETURN concat('n', 'ow')"), "", "INSERT INTO t VALUES (1, f())"),
        ),
        ("k.scenario", inline("", "", "INSERT INTO t SELECT 1\nEXPECT FIRING")),
        ("i.scenario", inline("CREATE EXTENSION absent_geo;", "", "WAIT 1 hour")),
        (
            "j.scenario",
            format!(
                "INCLUDE '{SCHEMAS}/supabase'; RULE ON INSERT ON notes IF owner = auth.uid(); SCENARIO 's';"
            ),
        ),
    ];
    assert_fails(
        &test(&files, &[]),
        &[
            "typo.sql:4 type \"txet\" does not exist",
            "b.scenario:…table.sql:2…type \"spot\" does not exist…without absent_geo",
            "c.scenario:1 …column.sql:3…type \"spot\" does not exist",
            "rows.sql:6 invalid input syntax for type integer…line 2",
            "short.sql:2 the rows of this COPY never end",
            "e.scenario:4 …violates check constraint",
            "f.scenario:2 function nothing(integer) does not exist",
            "g.scenario:2 'now' in public.f() may read the machine's clock…'now'::timestamptz",
            "h.scenario:4 public.t.at was given the machine's time",
            "k.scenario:5 syntax error…end the statement before this line with ;",
            "i.scenario:1 …absent_geo",
            "j.scenario:1 auth.uid() would describe Watchword's session",
        ],
    );
}

#[test]
fn a_schema_runs_no_program_and_writes_no_file() {
    let target = tempfile::tempdir().unwrap();
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    std::fs::set_permissions(target.path(), open).unwrap();
    let file = target.path().join("made").display().to_string();
    let schema = format!(
        "CREATE TABLE t ();
         RESET SESSION AUTHORIZATION;
         DO $$ BEGIN SET SESSION AUTHORIZATION watchword_superuser; END $$;
         DO $$ BEGIN ALTER ROLE postgres SUPERUSER; END $$;
         CREATE EXTENSION dblink;
         COPY t TO PROGRAM 'touch {file}';
         COPY t TO '{file}';
         SELECT lo_export(lo_create(0), '{file}');"
    );
    let writing_as = |fact: &str, role: &str| {
        format!(
            "INCLUDE 'a.sql'; RULE ON INSERT ON t; SCENARIO 's'; SET {fact} = '{role}'; SELECT lo_export(lo_create(0), '{file}');"
        )
    };
    let files = [
        ("a.scenario", including("a.sql")),
        ("a.sql", schema),
        ("b.scenario", writing_as("session_user", "watchword_superuser")),
        ("c.scenario", writing_as("current_user", "pg_write_server_files")),
        ("d.scenario", writing_as("session_user", "postgres")),
        ("e.scenario", including("e.sql")),
        ("e.sql", format!("\\! touch {file}")),
    ];
    let report = test(&files, &[]);
    assert_fails(
        &report,
        &[
            "b.scenario:1 nobody can write as watchword_superuser",
            "c.scenario:1 nobody can write as pg_write_server_files",
            "d.scenario:1 permission denied",
            "e.sql:1 \\! is a command of psql",
        ],
    );
    assert_has(
        &notes(&report),
        &["a.sql:3 ", "a.sql:4 ", "a.sql:5 ", "a.sql:6 ", "a.sql:7 ", "a.sql:8 "],
    );
    assert_eq!(std::fs::read_dir(target.path()).unwrap().count(), 0);
}

#[test]
fn what_is_simple_or_is_no_sql_needs_no_postgresql() {
    let files = [
        ("simple.scenario", including("simple.sql")),
        ("simple.sql", "CREATE TABLE t (id serial PRIMARY KEY);".into()),
        ("real.scenario", including("real.sql")),
        ("real.sql", "CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a + 1) STORED);".into()),
        ("a.scenario", including("shop.dump")),
        ("shop.dump", "PGDMP\u{1}\0".into()),
        ("b.scenario", including("db/schema.rb")),
        ("c.scenario", including("db")),
        ("db/schema.rb", "ActiveRecord::Schema.define {}".into()),
        ("d.scenario", including("schema.prisma")),
        ("schema.prisma", "model T {}".into()),
        ("e.scenario", including("app")),
        ("app/migrations/0001_initial.py", String::new()),
        ("f.scenario", including("none.sql")),
        ("g.scenario", including("mixed")),
        ("mixed/1_start.sql", "CREATE TABLE t ();".into()),
        ("mixed/2_fill.go", String::new()),
    ];
    assert_fails(
        &test(&files, &[("WATCHWORD_PG_BIN", SCHEMAS)]),
        &[
            "real.scenario:1 this needs the private PostgreSQL…holds no postgres",
            "a.scenario:1 …pg_restore --schema-only",
            "b.scenario:1 …db:schema:dump",
            "c.scenario:1 …db:schema:dump",
            "d.scenario:1 …prisma migrate diff",
            "e.scenario:1 …pg_dump --schema-only",
            "g.scenario:1 …2_fill.go is not SQL",
            "f.scenario:1 cannot read…relative to the scenario's folder",
        ],
    );
}

#[test]
fn the_printed_scenario_that_needs_a_database_passes() {
    let blocks = crate::markdown::blocks(include_str!("../../../docs/scenarios.md"));
    let block = blocks.iter().find(|block| block.language == "scenario database").unwrap();
    assert_passes(&test(&[("printed.scenario", &block.text)], &[]), 1);
}
