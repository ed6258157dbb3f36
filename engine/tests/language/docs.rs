//! The README and the docs: every `ww` block compiles, every `scenario` block passes, and every link
//! leads somewhere. `docs/contributing.md` says how a page marks its examples.

use std::path::{Path, PathBuf};

use crate::markdown::{self, Block};
use crate::{harness, scenarios};

fn pages() -> Vec<PathBuf> {
    let top = ["README.md", "CHANGELOG.md"].map(harness::path).to_vec();
    [top, harness::files("docs", "md"), harness::files("docs/guide", "md")].concat()
}

/// Calls `check` with each block of one language, its page, and all blocks of that page.
fn check_blocks(language: &str, check: impl Fn(&Block, &Path, &[Block]) -> Vec<String>) {
    let (mut count, mut failures) = (0, Vec::new());
    for page in pages() {
        let blocks = markdown::blocks(&harness::read(&page));
        for block in blocks.iter().filter(|block| block.language == language) {
            count += 1;
            failures.extend(check(block, &page, &blocks));
        }
    }
    assert!(count > 0, "the docs have no {language} block");
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// Whether one of `blocks` is a scenario of this rule.
fn has_scenario(rule: &Block, blocks: &[Block]) -> bool {
    let Some(file) = &rule.file else { return false };
    let named = format!("RULE '{file}'");
    blocks.iter().any(|block| block.language == "scenario" && block.text.contains(&named))
}

#[test]
fn every_printed_rule_compiles() {
    check_blocks("ww", |rule, page, blocks| {
        if has_scenario(rule, blocks) {
            // That compiles it, against tables of its own.
            return Vec::new();
        }
        let faults = harness::compile(&mut harness::examples(), &rule.text).err();
        let page = page.display().to_string();
        faults.iter().flatten().map(|fault| fault.render(&rule.text, &page, false)).collect()
    });
}

#[test]
fn every_printed_scenario_passes() {
    check_blocks("scenario", |scenario, page, blocks| {
        scenarios::run(&scenario.text, page, |name| {
            match blocks.iter().find(|block| block.file.as_deref() == Some(name)) {
                Some(printed) => printed.text.clone(),
                None => harness::read(&harness::path("examples").join(name)),
            }
        })
    });
}

#[test]
fn every_recipe_has_a_rule_and_its_scenario() {
    let cookbook = harness::read(&harness::path("docs/guide/cookbook.md"));
    let recipes: Vec<_> = cookbook.split("\n## ").skip(1).collect();
    assert!(!recipes.is_empty());
    for recipe in recipes {
        let blocks = markdown::blocks(recipe);
        let rules: Vec<_> = blocks.iter().filter(|block| block.language == "ww").collect();
        let is_tested = !rules.is_empty() && rules.iter().all(|rule| has_scenario(rule, &blocks));
        assert!(is_tested && recipe.contains("\nEXPECT FIR"), "{recipe}");
    }
}

/// A page without its fenced blocks.
fn prose(page: &Path) -> String {
    harness::read(page).split("```").step_by(2).collect()
}

/// The anchors of a page's headings, as GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// What a page links to in the repository, each as a file and an anchor that may be empty.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let prose = prose(page);
    let targets = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    let resolve = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let file = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        (file, anchor.to_owned())
    };
    targets.filter(|target| !target.contains("://")).map(resolve).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        for (file, anchor) in links(&page) {
            if !file.exists() || !(anchor.is_empty() || anchors(&file).contains(&anchor)) {
                broken.push(format!("{} links to {}#{anchor}", page.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn the_index_lists_every_page() {
    let listed = links(&harness::path("docs/README.md"));
    let mut missing = [harness::files("docs", "md"), harness::files("docs/guide", "md")].concat();
    missing.retain(|page| !page.ends_with("README.md") && listed.iter().all(|it| it.0 != *page));
    assert_eq!(missing, Vec::<PathBuf>::new());
}
