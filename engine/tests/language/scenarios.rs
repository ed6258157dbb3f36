//! Runs the scenarios of `scenarios/` and of the examples, and checks how a wrong one fails.

use std::path::Path;

use watchword_engine::Diagnostic;
use watchword_engine::scenario::{self, Failure, Mode};

use crate::{cases, harness};

#[test]
fn the_detectors_cases() {
    check_folder("engine/tests/language/scenarios");
}

#[test]
fn the_examples() {
    check_folder("examples");
    for rule in harness::files("examples", "ww") {
        assert!(rule.with_extension("scenario").exists(), "{} has no scenario", rule.display());
        let compiled = harness::compile(&mut harness::examples(), &harness::read(&rule));
        let codes = |all: Vec<Diagnostic>| Vec::from_iter(all.into_iter().map(|it| it.code));
        // It blocks at once, so it does not wait for late rows as OCCURS AT would.
        let starts_empty = rule.ends_with("card-testing.ww").then(|| "empty_history".to_owned());
        assert_eq!(
            compiled.map(|compiled| codes(compiled.warnings)),
            Ok(Vec::from_iter(starts_empty)),
            "{}",
            rule.display()
        );
    }
}

#[test]
fn failures() {
    let mut tables =
        String::from("CREATE TABLE t (id serial PRIMARY KEY, k text, v int, at timestamptz);");
    tables += "CREATE TABLE u (id text DEFAULT md5('x'));";
    cases::check("scenarios", |text| {
        let mut load = |name: &str| match name {
            "t.sql" => Ok(tables.clone()),
            "wrong.ww" => Ok("-- A slip.\nON INSERT ON t IF vv > 1".into()),
            _ => Err(format!("cannot read {name}")),
        };
        let failures = match scenario::run(text, &mut load, Default::default(), Mode::Plain) {
            Ok(outcomes) => outcomes.into_iter().flat_map(|outcome| outcome.failures).collect(),
            Err(failure) => vec![*failure],
        };
        assert!(!failures.is_empty(), "this passes: {text}");
        let shown = |Failure { file, source, diagnostic }| {
            let place = file.map(|name| format!("in {name}:"));
            place.into_iter().chain(cases::show("error", &[diagnostic], &source))
        };
        failures.into_iter().flat_map(shown).collect()
    });
}

fn check_folder(folder: &str) {
    let files = harness::files(folder, "scenario");
    let failures = files.iter().flat_map(|path| {
        run(&harness::read(path), path, |name| harness::read(&path.with_file_name(name)))
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// What fails in either mode. `read` gives the files that the scenarios name.
pub fn run(source: &str, path: &Path, read: impl Fn(&str) -> String) -> Vec<String> {
    let mut load = |name: &str| Ok(read(name));
    let render = |failure: &Failure| {
        let file = failure.file.clone().unwrap_or_else(|| path.display().to_string());
        failure.diagnostic.render(&failure.source, &file, false)
    };
    let mut failures = Vec::new();
    for mode in [Mode::Plain, Mode::Restoring] {
        match scenario::run(source, &mut load, Default::default(), mode) {
            Err(failure) => return vec![render(&failure)],
            Ok(outcomes) => failures.extend(outcomes.iter().flat_map(|outcome| {
                outcome
                    .failures
                    .iter()
                    .map(|f| format!("{} ({mode:?})\n{}", outcome.name, render(f)))
            })),
        }
    }
    failures
}
