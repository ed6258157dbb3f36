//! Any text is parsed, printed, parsed again and compiled, with no panic and no change of meaning.
#![no_main]

use std::sync::LazyLock;

use watchword_engine::compile::{Need, NotCompiled};
use watchword_engine::row::Type;
use watchword_engine::scenario::Schema;
use watchword_engine::syntax;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::default();
    schema.declare(include_str!("../../examples/schema.sql")).unwrap();
    schema.declare(include_str!("../../engine/tests/language/schema.sql")).unwrap();
    schema
});

libfuzzer_sys::fuzz_target!(|rule: &str| {
    assert!(syntax::survives_printing(rule), "prints as {:?}", syntax::format(rule));
    let mut schema = SCHEMA.clone();
    let mut result = schema.compile(rule);
    if let Err(NotCompiled::Needs(needs)) = result {
        for need in needs {
            if let Need::Type(sql) = need {
                schema.catalog.types.insert(sql, Ok((Type::Bool, "boolean".into())));
            }
        }
        result = schema.compile(rule);
    }
    match result {
        Ok(compiled) => {
            let again = schema.compile(&compiled.exact).map(|again| again.plan.shape());
            assert_eq!(again.ok(), Some(compiled.plan.shape()), "{}", compiled.exact);
        }
        Err(NotCompiled::Refused(faults)) => {
            assert!(faults.first().is_some_and(|fault| !fault.render(rule, "", false).is_empty()));
        }
        Err(NotCompiled::Needs(_)) => {}
    }
});
