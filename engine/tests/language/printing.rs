//! A rule that is printed and parsed again is the same rule, and no text makes the compiler panic.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use watchword_engine::compile::NotCompiled;
use watchword_engine::scenario::Schema;
use watchword_engine::syntax;

use crate::{cases, harness};

/// Each capital letter after `<` is replaced by one of its forms; the first form ends the recursion.
const GRAMMAR: [(char, &[&str]); 7] = [
    (
        'R',
        &[
            "ON <P<C",
            "DEFINE EVENT e[$p$] AS <P<C; ON e[<X] DO act[<X]",
            "ON <P USING (report = each, zone = 'UTC') DO act[<X, <X], act",
        ],
    ),
    (
        'P',
        &[
            "<S",
            "<P OR <P",
            "<P AND <P",
            "<P FOLLOWED-BY <P",
            "<P IMMEDIATE-FOLLOWED-BY <P",
            "<P FOLLOWED-BY NOT <S FOR 1.5h",
            "<P FOLLOWED-BY NOT <S FOLLOWED-BY <P",
            "3 TIMES <S",
            "1 day 2 ms AFTER <S",
        ],
    ),
    (
        'S',
        &[
            "a",
            "b AS x",
            "ON on",
            "ON insert",
            "ON DELETE ON t",
            "c+",
            "ON a{1, 3-4, 6-}?",
            "(<P<C)",
            "(<P<C)* AS \"Y\"",
            "INSERT OR UPDATE OF v, k ON t",
            "DELETE ON public.u",
            "(t DUE <X)",
            "EVERY 90 s",
            "EVERY DAY AT '09:00' IN 'Asia/Kolkata'",
            "CRON '0 9 * * *'",
            "AT '2026-01-01'",
            "(INSERT ON t IF <X)",
        ],
    ),
    (
        'C',
        &[
            "",
            " IF <X<C",
            " WITHIN 2 weeks<C",
            " PER <X, k<C",
            " PER ()",
            " OCCURS AT <X<C",
            " VALID FROM <S TO <S<C",
            " VALID TO <S",
            " USE-TAH t.r",
            " RELAXATION-LEVEL 1",
            " FOR EACH STATEMENT",
        ],
    ),
    (
        'X',
        &[
            "<V",
            "<V",
            "(<X)",
            "<X + <X",
            "<X - <X",
            "<X * <X",
            "<X ^ <X",
            "<X || <X",
            "(<X = <X)",
            "(<X >= <X)",
            "- <X",
            "~ <X",
            "NOT <X",
            "<X AND <X",
            "<X OR <X",
            "<X IS NOT NULL",
            "<X IS DISTINCT FROM <X",
            "<X IS AT LEAST \"big\"",
            "<X NOT BETWEEN <V AND <V",
            "<X IN (<X, <X)",
            "<X LIKE <X",
            "<X NOT ILIKE <X ESCAPE '!'",
            "<X::numeric(4,1)",
            "CAST(<X AS text[])",
            "<X AT TIME ZONE <X",
            "<X COLLATE \"C\"",
            "(<X = ANY (<X))",
            "(<X)[1]",
            "(<X, <X)",
            "CASE <X WHEN <X THEN <X ELSE <X END",
            "coalesce(<X, <X)",
            "extract(hour FROM <X)",
            "count(DISTINCT <X) FILTER (WHERE <X) OVER 5 min",
            "PREV(<X, 2)",
            "(SELECT<Q<Q<Q)",
            "<X IN (SELECT <Q<Q)",
            "ARRAY[<Q]",
        ],
    ),
    (
        'V',
        &[
            "v",
            "x.v",
            "OLD.k",
            "1",
            ".5e3",
            "'it''s'",
            "E'a\\\\b\\n'",
            "$$:(v):::($$",
            "'$p$'",
            "$p$",
            "NULL",
            "true",
            "now()",
            "current_date",
            "interval '1' day",
            "x'1f'",
            "\"v\"",
        ],
    ),
    ('Q', &[" 1", "<V", "<V", " e", " u&", " é", ".", "-", "::", " /**/", "(<Q)", " FROM u d"]),
];

fn generate(symbol: char, depth: usize, random: &mut StdRng) -> String {
    let (_, forms) = GRAMMAR.iter().find(|(name, _)| *name == symbol).expect("a known symbol");
    let is_leaf = depth == 0 || ("PCX".contains(symbol) && random.gen_bool(0.25));
    let mut parts = forms[if is_leaf { 0 } else { random.gen_range(0..forms.len()) }].split('<');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let symbol = char::from(part.as_bytes()[0]);
        text += &generate(symbol, depth.saturating_sub(1).max(usize::from(symbol == 'V')), random);
        text += &part[1..];
    }
    text
}

/// Drops, repeats or replaces a few words, or joins two.
fn mutate(rule: &str, donor: &str, random: &mut StdRng) -> String {
    let split = |text| str::split_inclusive(text, |c: char| !c.is_alphanumeric());
    let (mut words, others): (Vec<_>, Vec<_>) = (split(rule).collect(), split(donor).collect());
    for _ in 0..random.gen_range(1..3) {
        let at = random.gen_range(0..words.len());
        let other = others.choose(random).copied().unwrap_or_default();
        match random.gen_range(0..4) {
            0 => words[at] = "",
            1 => words[at] = words[at].trim_end(),
            2 => words[at] = other,
            _ => words.insert(at, other),
        }
    }
    words.concat()
}

/// Gives whether the rule parses.
fn check(rule: &str, schema: &mut Schema) -> bool {
    let printed = syntax::format(rule);
    assert!(syntax::survives_printing(rule), "{rule}\nprints as\n{printed:?}");
    match schema.compile(rule) {
        Ok(compiled) => {
            let again = schema.compile(&compiled.exact).map(|again| again.plan.shape());
            assert_eq!(again.ok(), Some(compiled.plan.shape()), "{rule}\n{}", compiled.exact);
        }
        Err(NotCompiled::Refused(faults)) => assert!(!faults.is_empty(), "no reason: {rule}"),
        Err(NotCompiled::Needs(_)) => {}
    }
    printed.is_ok()
}

#[test]
fn generated_rules() {
    let (mut random, mut schema) = (StdRng::seed_from_u64(1), harness::schema());
    let parsed = (0..5000).filter(|_| check(&generate('R', 6, &mut random), &mut schema)).count();
    assert!(parsed > 4000, "only {parsed} rules parse");
}

#[test]
fn mutated_rules() {
    let (mut random, mut schema) = (StdRng::seed_from_u64(2), harness::schema());
    let rules = cases::rules();
    let mut parsed = 0;
    for rule in rules.iter().cycle().take(10_000) {
        let donor = generate('R', 4, &mut random);
        let (rule, donor) = if random.gen_bool(0.7) { (rule, &donor) } else { (&donor, rule) };
        parsed += usize::from(check(&mutate(rule, donor, &mut random), &mut schema));
    }
    assert!(parsed > 1000, "only {parsed} rules parse");
}
