//! The files of `cases/`. A case is a rule, a line of `----`, what compiling it gives, and a blank
//! line. `UPDATE_EXPECT=1` rewrites the files with what was given.

use watchword_engine::compile::{NotCompiled, check_event};
use watchword_engine::scenario::Schema;
use watchword_engine::{Diagnostic, syntax};

use crate::harness::{self, compile, schema};

const RULE_END: &str = "\n----";

#[test]
fn syntax_errors() {
    check("syntax", outcome);
}

#[test]
fn refusals() {
    check("refusals", outcome);
}

#[test]
fn warnings() {
    check("warnings", outcome);
}

#[test]
fn exact_forms() {
    check("exact", outcome);
}

#[test]
fn the_cosent_papers_constructs() {
    check("cosent", outcome);
}

#[test]
fn cooperative_operators() {
    check("cooperative", outcome);
}

#[test]
fn groups_and_unusual() {
    check("words", outcome);
}

#[test]
fn intervals() {
    check("intervals", outcome);
}

#[test]
fn alerts() {
    check("alerts", |rule| {
        let objections =
            compile(&mut schema(), rule).ok().and_then(|_| objections(&mut schema(), rule));
        objections.unwrap_or_else(|| outcome(rule))
    });
}

#[test]
fn rules_that_can_never_fire() {
    check("never", |rule| {
        let mut schema = schema();
        // The start of 2026.
        schema.catalog.now = Some(1_767_225_600_000_000);
        objections(&mut schema, rule).unwrap_or(vec!["can fire".into()])
    });
}

#[test]
fn zones_in_a_berlin_database() {
    check("zones", |rule| {
        let mut schema = schema();
        schema.zone.database = Some("Europe/Berlin".into());
        let columns = [("paid_at", "timestamp without time zone"), ("seen_at", "timestamptz")];
        schema.zone.columns = columns.map(|(name, kind)| (name.into(), kind.into())).into();
        let found = objections(&mut schema, rule);
        schema.zone.given = Some("Asia/Tokyo".into());
        let given = compile(&mut schema, rule).unwrap();
        assert_eq!(given.objections, [], "{rule}");
        assert!(found.is_none() || given.exact.contains("zone = 'Asia/Tokyo'"), "{rule}");
        // The hint is the same for all.
        found.map_or(vec!["needs no zone".into()], |lines| lines[..1].into())
    });
}

#[test]
fn the_writers_session() {
    check("writers", |rule| {
        let mut schema = schema();
        objections(&mut schema, rule).unwrap_or_else(|| {
            let compiled = compile(&mut schema, rule).unwrap();
            let facts =
                compiled.plan.tables().iter().map(|it| format!("{}: {:?}", it.name, it.writer));
            [compiled.exact.clone()].into_iter().chain(facts).collect()
        })
    });
}

fn objections(schema: &mut Schema, rule: &str) -> Option<Vec<String>> {
    let found = compile(schema, rule).unwrap_or_else(|why| panic!("{rule}\n{why:?}")).objections;
    (!found.is_empty()).then(|| show("error", &found, rule))
}

#[test]
fn splitting_among_sites() {
    check("sites", |rule| {
        let mut schema = schema();
        let tables = ["east:o", "east:p", "\"east/plant\":m", "west:q"];
        let create = tables.map(|name| {
            format!("CREATE TABLE {name} (id int PRIMARY KEY, n int, at timestamptz);")
        });
        schema.declare(&create.concat()).unwrap();
        let exact = compile(&mut schema, rule).unwrap().exact;
        let part = watchword_engine::compile::part(
            &exact,
            &schema.catalog,
            "east",
            watchword_engine::compile::Sends::Firings,
        )
        .unwrap();
        syntax::format(&part.text).unwrap();
        vec![format!("{}: {}", format!("{:?}", part.sends).to_lowercase(), part.text)]
    });
}

#[test]
fn generated_sql() {
    check("sql", |rule| {
        let mut schema = schema();
        assert!(compile(&mut schema, rule).is_ok(), "{:?}", outcome(rule));
        let queries = schema.catalog.types.into_keys();
        queries.map(|sql| sql.replace(" FROM (SELECT set_", "\n  FROM (SELECT set_")).collect()
    });
}

#[test]
fn shared_events() {
    check("events", |text| {
        let mut schema = schema();
        for table in ["t", "u", "weather", "nowhere"] {
            drop(schema.compile(&format!("ON INSERT ON {table}")));
        }
        match check_event("e", text, &schema.catalog) {
            Ok(used) => vec![format!("uses {used:?}")],
            Err(NotCompiled::Refused(faults)) => show("error", &faults, text),
            Err(NotCompiled::Needs(needs)) => vec![format!("needs {needs:?}")],
        }
    });
}

#[test]
fn marks_line_ends_and_kinds_of_space_change_nothing() {
    let seen = |rule: &str| {
        let result = compile(&mut schema(), rule).map(|found| (found.exact, found.warnings));
        format!("{result:?}")
    };
    for rule in rules() {
        let plain = seen(&rule);
        assert_eq!(seen(&format!("\u{feff}{}", rule.replace('\n', "\r\n"))), plain, "{rule}");
        // Within quotes, a space is the user's text.
        if !rule.contains(['\'', '"']) && !rule.contains("$$") {
            assert_eq!(seen(&rule.replace(' ', "\t")), plain, "{rule}");
            assert_eq!(seen(&rule.replace(' ', "\u{a0}")), plain, "{rule}");
        }
    }
}

#[test]
fn a_nul_is_taken_for_the_wrong_encoding() {
    let expected =
        ["error[syntax] at 1:2 `\0`: the text holds a NUL", "  hint: save the file as UTF-8"];
    assert_eq!(outcome("O\0N\0"), expected);
}

#[test]
fn a_diagnostic_is_drawn_under_its_place() {
    let rule = "\u{feff}-- é\r\nON INSERT ON t IF 'é' = kk";
    let faults = compile(&mut schema(), rule).unwrap_err();
    let expected = "error[unknown_column]: t has no column kk\n --> r.ww:2:25\n  |\n\
                    2 | ON INSERT ON t IF 'é' = kk\n  |                         ^^\n  |\n  \
                    = help: did you mean k?";
    assert_eq!(faults[0].render(rule, "r.ww", false), expected);
}

/// The rule of every case.
pub fn rules() -> Vec<String> {
    let files = harness::files("engine/tests/language/cases", "txt");
    let cases =
        |text: String| text.split("\n\n").map(|case| rule_of(case).into()).collect::<Vec<_>>();
    files.iter().flat_map(|path| cases(harness::read(path))).collect()
}

fn rule_of(case: &str) -> &str {
    case.split_once(RULE_END).map_or(case.trim_end(), |(rule, _)| rule)
}

pub fn check(name: &str, run: impl Fn(&str) -> Vec<String>) {
    let path = harness::path(&format!("engine/tests/language/cases/{name}.txt"));
    let text = harness::read(&path);
    let given = |case| format!("{}{RULE_END}\n{}", rule_of(case), run(rule_of(case)).join("\n"));
    let cases: Vec<_> = text.trim_end().split("\n\n").map(|case| (case, given(case))).collect();
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        let all: Vec<_> = cases.into_iter().map(|(_, given)| given).collect();
        return std::fs::write(path, all.join("\n\n") + "\n").expect("a writable file");
    }
    let wrong = cases.iter().filter(|(expected, given)| expected != given);
    let wrong: Vec<_> =
        wrong.map(|(case, given)| format!("{case}\n\nbut got\n\n{given}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n========\n\n"));
}

/// A rule's errors, or else its exact form, terms and warnings.
fn outcome(rule: &str) -> Vec<String> {
    assert!(syntax::survives_printing(rule), "{rule}");
    let mut schema = schema();
    let compiled = match compile(&mut schema, rule) {
        Ok(compiled) => compiled,
        Err(faults) => return show("error", &faults, rule),
    };
    (schema.catalog.tahs, schema.catalog.events) = Default::default();
    let again = compile(&mut schema, &compiled.exact);
    let again = again.map(|again| (again.exact, again.plan.shape()));
    assert_eq!(again, Ok((compiled.exact.clone(), compiled.plan.shape())), "{rule}");
    let terms =
        compiled.terms.iter().map(|t| format!("term \"{}\" of {}: {}", t.term, t.tah, t.exact));
    let warnings = show("warning", &compiled.warnings, rule);
    std::iter::once(compiled.exact.clone()).chain(terms).chain(warnings).collect()
}

pub fn show(level: &str, faults: &[Diagnostic], rule: &str) -> Vec<String> {
    assert!(level != "error" || !faults.is_empty(), "refused with no reason: {rule}");
    let lines =
        faults.iter().flat_map(|Diagnostic { code, message, hint, line, column, length }| {
            let from_line = rule.split_inclusive('\n').skip(line - 1).flat_map(str::chars);
            let place: String = from_line.skip(column - 1).take(*length).collect();
            let first = format!("{level}[{code}] at {line}:{column} `{place}`: {message}");
            std::iter::once(first).chain(hint.iter().map(|hint| format!("  hint: {hint}")))
        });
    lines.collect()
}
