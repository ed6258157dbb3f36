//! Random expressions. Some are ill typed or not listed, and the engine has to pass those on.
//!
//! PostgreSQL folds constants while it plans, and promises no order for the errors that it meets
//! there. So every part that could fail reads a column, and NULL stands only beside bare columns.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::values::{literal, one_of};

/// A letter for a family of types, the stems of its columns, and the forms that give one.
/// In a form, `@n` is an expression of family `n`, and `#n` may be a constant too. `x` is one
/// family throughout the form, and `c` is a bare column.
const FAMILIES: [(char, &str, &[&str]); 7] = [
    (
        'b',
        "flag",
        &[
            "@x = #x",
            "@x <> #x",
            "@x != #x",
            "@x < #x",
            "@x <= #x",
            "@x > #x",
            "#x >= @x",
            "@n = #n",
            "@n < #n",
            "@t < #t",
            "@b AND @b",
            "@b OR @b",
            "NOT @b",
            "@x IS NULL",
            "@x IS NOT NULL",
            "@b IS TRUE",
            "@b IS NOT FALSE",
            "@b IS UNKNOWN",
            "@x IS DISTINCT FROM #x",
            "@x IS NOT DISTINCT FROM #x",
            "@x BETWEEN #x AND #x",
            "@x NOT BETWEEN SYMMETRIC #x AND #x",
            "@x IN (#k, #k, #k)",
            "@x NOT IN (#x, #k)",
            "@c IN (NULL, #k)",
            "@s LIKE #p",
            "@s NOT LIKE #p",
        ],
    ),
    (
        'n',
        "i2|i4|i8|num|num|f4|f8",
        &[
            "@n + #n",
            "@n - #n",
            "#n * @n",
            "@n / #n",
            "@n / @n",
            "@n % #n",
            "- @n",
            "abs(@n)",
            "round(@n)",
            "round(@n::numeric, 2)",
            "floor(@n)",
            "ceil(@n)",
            "ceiling(@n)",
            "@n::smallint",
            "@n::int",
            "CAST(@n AS bigint)",
            "@n::numeric",
            "@n::real",
            "@n::float8",
            "length(@s)",
            "char_length(@s)",
            "@t::date - @t::date",
            "extract(epoch FROM @t)",
            "extract(epoch FROM @v)",
            "extract(year FROM @t)",
            "extract(month FROM @t)",
            "extract(day FROM @t)",
            "extract(hour FROM @t)",
            "extract(minute FROM @t)",
            "extract(dow FROM @t)",
            "extract(isodow FROM @t)",
        ],
    ),
    ('s', "word|name", &["@s || #s", "@s || @x", "@x || #s", "@x::text", "@x::varchar"]),
    (
        't',
        "day|ts|tz",
        &[
            "@t + #v",
            "@t - #v",
            "@v + @t",
            "@t::date + #n",
            "@t::date - @n::int",
            "@t::date",
            "@t::timestamp",
            "@t::timestamptz",
        ],
    ),
    ('v', "span", &["@t - @t", "@v + #v", "@v - #v", "- @v", "@v * #n", "#n * @v", "@v / #n"]),
    ('u', "uid", &[]),
    ('e', "mood", &[]),
];

/// Forms that give whatever family `x` is.
const CHOICES: [&str; 8] = [
    "coalesce(@x, #x)",
    "nullif(@x, #x)",
    "greatest(@x, #x)",
    "least(@x, #x, @x)",
    "CASE WHEN @b THEN #x END",
    "CASE WHEN @b THEN @x WHEN @b THEN #x ELSE #x END",
    "CASE @n WHEN #n THEN @x ELSE #x END",
    "coalesce(NULL, @c)",
];

pub fn forms() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|(.., forms)| *forms).copied().chain(CHOICES)
}

pub fn any(rng: &mut StdRng) -> String {
    let (family, depth) = (letter("bbbbnnnnsttvv", rng), rng.gen_range(1..=3));
    expression(family, depth, rng)
}

/// A condition on bare columns and constants, many of which a trigger can apply.
pub fn simple(rng: &mut StdRng) -> String {
    let family = letter("bnnnnsttvue", rng);
    let column = expression(family, 0, rng);
    match rng.gen_range(0..10) {
        0 => format!("NOT ({})", simple(rng)),
        1 | 2 => format!("({}) {} ({})", simple(rng), one_of("AND|OR", rng), simple(rng)),
        3 => format!("{column} {}", one_of("IS NULL|IS NOT NULL", rng)),
        _ if family == 'b' => column,
        4 => format!("{column} IN ({}, {})", constant(family, rng), constant(family, rng)),
        5 => format!("{} >= {column}", constant(family, rng)),
        _ => format!("{column} {} {}", one_of("=|<>|<|<=|>|>=", rng), constant(family, rng)),
    }
}

fn letter(letters: &str, rng: &mut StdRng) -> char {
    char::from(*letters.as_bytes().choose(rng).unwrap())
}

fn of(family: char) -> (&'static str, &'static [&'static str]) {
    let (_, stems, forms) = FAMILIES.iter().find(|(letter, ..)| *letter == family).unwrap();
    (stems, forms)
}

fn expression(family: char, depth: u32, rng: &mut StdRng) -> String {
    let (stems, forms) = of(family);
    if depth == 0 {
        return format!("{}_{}", one_of(stems, rng), letter("ab", rng));
    }
    let (form, x) = match forms.choose(rng).filter(|_| rng.gen_bool(0.85)) {
        Some(form) => (*form, letter("bnnnsttvue", rng)),
        None => (*CHOICES.choose(rng).unwrap(), family),
    };
    let (mut text, mut chars) = (String::from("("), form.chars());
    while let Some(sign) = chars.next() {
        let wanted = if "@#".contains(sign) { chars.next() } else { None };
        let family = wanted.map_or(x, |wanted| if "xkc".contains(wanted) { x } else { wanted });
        text += &match wanted {
            None => sign.to_string(),
            Some('p') => format!("'{}'", one_of(r"a%|%b|_|%|a_b|%a%b%|a\%|%\\|__%||%é", rng)),
            Some('c') => expression(x, 0, rng),
            Some(wanted) if wanted == 'k' || (sign == '#' && rng.gen_bool(0.45)) => {
                constant(family, rng)
            }
            Some(_) => expression(family, rng.gen_range(0..depth), rng),
        };
    }
    text + ")"
}

fn constant(family: char, rng: &mut StdRng) -> String {
    let stem = one_of(of(family).0, rng);
    let name = match stem {
        _ if family == 'n' && rng.gen_bool(0.8) => {
            let numbers = "0|1|2|3|7|(-1)|100|32768|2147483647|2147483648|(-2147483648)|16777217|\
                           9223372036854775808|0.1|0.5|1.50|(-2.5)|1e3|1e-7|.25|5.";
            return one_of(numbers, rng).into();
        }
        _ if family == 'n' => {
            return one_of("'2'|'0'|'NaN'::numeric|0.1::real|0.1::float8", rng).into();
        }
        // Beside a boolean constant, PostgreSQL may drop the other operand unread.
        "flag" => return expression(family, 0, rng),
        "day" => "date ",
        "ts" => "timestamp ",
        "tz" => "timestamptz ",
        "span" => "interval ",
        _ => "",
    };
    format!("{}{}", if rng.gen_bool(0.7) { name } else { "" }, literal(stem, rng))
}
