//! Every `ww` block of the README and the docs compiles against `examples/schema.sql`, and every
//! `scenario` block passes.

use crate::{harness, scenarios};

/// The fenced blocks of one language, each with its page.
fn blocks(language: &str) -> Vec<(String, String)> {
    let mut pages = harness::files("docs", "md");
    pages.extend(Some(harness::path("README.md")).filter(|readme| readme.exists()));
    let mut found = Vec::new();
    for page in pages {
        let text = harness::read(&page);
        let mut lines = text.lines();
        while lines.any(|line| line.trim().strip_prefix("```") == Some(language)) {
            let block: Vec<_> = lines.by_ref().take_while(|line| line.trim() != "```").collect();
            found.push((page.display().to_string(), block.join("\n")));
        }
    }
    assert!(!found.is_empty(), "the docs have no {language} block");
    found
}

#[test]
fn every_printed_rule_compiles() {
    let mut failures = Vec::new();
    for (page, rule) in blocks("ww") {
        let faults = harness::compile(&mut harness::examples(), &rule).err().unwrap_or_default();
        failures.extend(faults.iter().map(|fault| fault.render(&rule, &page, false)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn every_printed_scenario_passes() {
    let beside_examples = harness::path("examples/printed");
    for (page, text) in blocks("scenario") {
        assert_eq!(scenarios::run(&text, &beside_examples), Vec::<String>::new(), "{page}");
    }
}
