//! Each limit lets the largest rule through and refuses the next, on a thread with a small stack.

use watchword_engine::{limits, syntax};

use crate::harness::{compile, schema};

const DEEP: &str = "this is nested more than 64 levels deep";
const DEEP_PATTERN: &str = "this is nested more than 32 levels deep";
const STEPS: &str = "a rule has at most 64 steps once its definitions are expanded";
const LARGE: &str = "this rule grows too large when its definitions are filled in";
const PARTS: &str = "a rule's expressions have at most 50000 parts";

/// The first refusal, if there is one.
fn refusal(rule: String) -> Option<String> {
    let run = move || {
        assert!(syntax::survives_printing(&rule));
        let fault = compile(&mut schema(), &rule).err()?.remove(0);
        assert!(fault.code == "limit" && fault.hint.is_some(), "{fault:?}");
        Some(fault.message)
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(run);
    thread.expect("a thread").join().expect("no panic")
}

#[track_caller]
fn check(most: usize, message: &str, rule: impl Fn(usize) -> String) {
    assert_eq!(refusal(rule(most)), None);
    assert_eq!(refusal(rule(most + 1)).as_deref(), Some(message));
    assert!(refusal(rule(most + 5000)).is_some());
}

fn wrapped(before: &str, inner: &str, after: &str, levels: usize) -> String {
    format!("{}{inner}{}", before.repeat(levels), after.repeat(levels))
}

/// `e0` is `first`, and each further definition is `next` with `#` for the one before it.
fn tower(params: &str, first: &str, next: &str, levels: usize) -> String {
    let define = |n: usize| {
        let body = if n == 0 { first.into() } else { next.replace('#', &format!("e{}", n - 1)) };
        format!("DEFINE EVENT e{n}{params} AS {body};\n")
    };
    (0..=levels).map(define).collect::<String>() + &format!("ON e{levels}")
}

#[test]
fn text() {
    let rule = |bytes: usize| format!("ON a{}", " ".repeat(bytes - 4));
    check(limits::RULE_BYTES, "a rule is at most 256 KiB of text", rule);
}

#[test]
fn text_once_filled_in() {
    let rule = format!(
        "DEFINE EVENT e[p] AS INSERT ON t IF k = $p$ OR k = $p$; ON e['{}']",
        "x".repeat(140_000)
    );
    let message = "with its definitions and terms filled in, a rule is at most 256 KiB of text";
    assert_eq!(refusal(rule).as_deref(), Some(message));
}

#[test]
fn times() {
    check(10_000, "TIMES takes a count from 1 to 10000", |n| format!("ON {n} TIMES a"));
}

#[test]
fn durations() {
    check(36_500, "a duration is at most 36500 days", |n| format!("ON {n} days AFTER a"));
}

#[test]
fn steps() {
    for operator in ["OR", "AND", "FOLLOWED-BY", "IMMEDIATE-FOLLOWED-BY"] {
        check(64, STEPS, |n| format!("ON {}", vec!["a"; n].join(&format!(" {operator} "))));
    }
    check(6, STEPS, |n| tower("", "INSERT ON t", "# AND #", n));
}

#[test]
fn nested_patterns() {
    check(31, DEEP_PATTERN, |n| format!("ON {}", wrapped("(", "INSERT ON t", ")", n)));
    check(31, DEEP_PATTERN, |n| format!("ON {}", wrapped("2 TIMES (", "INSERT ON t", ")", n)));
    check(31, DEEP_PATTERN, |n| format!("ON {}", wrapped("EVERY 1h AND (", "EVERY 1h", ")+", n)));
    check(30, DEEP_PATTERN, |n| tower("", "INSERT ON t", "#", n));
    check(30, DEEP_PATTERN, |n| tower("", "INSERT ON t", "#{2}", n));
}

#[test]
fn nested_expressions() {
    let rule = |condition: String| format!("ON INSERT ON t IF {condition}");
    check(63, DEEP, |n| rule(wrapped("NOT ", "ok", "", n)));
    check(62, DEEP, |n| rule(wrapped("abs(", "v", ")", n) + " > 0"));
    check(62, DEEP, |n| rule(wrapped("", "v", " + 1", n) + " > 0"));
    check(62, DEEP, |n| rule(wrapped("lower(", "k", ")", n) + " = 'a'"));
    check(63, DEEP, |n| rule(wrapped("CASE WHEN ok THEN ", "ok", " END", n)));
    assert_eq!(refusal(rule(wrapped("(", "ok", ")", 50_000))).as_deref(), Some(DEEP));
    assert_eq!(refusal(rule(wrapped("+", "v", "", 200_000))).as_deref(), Some(DEEP));
}

#[test]
fn the_deepest_expression_in_the_deepest_pattern() {
    let condition = wrapped("abs(", "x.v + y.v", ")", 61);
    let inner = format!("(INSERT ON t AS x) FOLLOWED-BY (INSERT ON t AS y IF {condition} > 0)");
    let steps = " FOLLOWED-BY EVERY 1h".repeat(62);
    assert_eq!(refusal(format!("ON {inner}{steps}")), None);
    let step = format!("INSERT ON t IF {} > 0", wrapped("abs(", "v", ")", 62));
    let bracketed = wrapped("(", &step, " FOLLOWED-BY EVERY 1h AND EVERY 1h)", 30);
    assert_eq!(refusal(format!("ON {}", bracketed.replacen(&step, &format!("({step})"), 1))), None);
    assert_eq!(refusal(tower("", &step, "# FOLLOWED-BY EVERY 1h AND EVERY 1h", 30)), None);
}

#[test]
fn depth_that_only_adds_up() {
    let chain = format!("{})", " FOLLOWED-BY a".repeat(60));
    assert_eq!(refusal(format!("ON {}", wrapped("(", "a", &chain, 30))).as_deref(), Some(STEPS));
    let bracketed = wrapped("(", "#", ")", 30);
    assert_eq!(refusal(tower("", "a", &bracketed, 60)).as_deref(), Some(LARGE));
    let long = format!("#{}", " FOLLOWED-BY a".repeat(60));
    assert_eq!(refusal(tower("", "a", &long, 60)).as_deref(), Some(LARGE));
}

#[test]
fn growth_that_doubles() {
    let rule = tower("[p]", "INSERT ON t IF v = $p$", "#[$p$ + $p$]", 30) + "[1]";
    assert!(matches!(refusal(rule).as_deref(), Some(LARGE | PARTS)));
    let rule = tower("[p]", "INSERT ON t IF k = $p$", "#['$p$$p$']", 30) + "['x']";
    assert_eq!(refusal(rule).as_deref(), Some(LARGE));
    for test in [" IN (true, false))", " BETWEEN SYMMETRIC true AND ok)"] {
        let rule = format!("ON INSERT ON t IF {}", wrapped("(", "ok", test, 50));
        assert_eq!(refusal(rule).as_deref(), Some(PARTS));
    }
}

#[test]
fn long_lists() {
    check(24_999, PARTS, |n| format!("ON INSERT ON t IF v IN ({})", vec!["1"; n].join(",")));
}
