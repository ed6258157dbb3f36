//! Text to syntax trees and back. Knows nothing of tables, types or TAHs.

mod alert;
pub(crate) mod ast;
mod atom;
mod cooperative;
pub(crate) mod expr;
mod hints;
mod interval;
mod lexer;
mod name;
mod operator;
mod outline;
mod parser;
mod pattern;
mod print;
mod print_expr;
mod query;
mod rule;
mod template;
mod writer;

pub(crate) use lexer::{Kind, OPERATOR_CHARS, Token, sql_tokens, tokens};
pub use name::quote_name;
pub(crate) use name::{double_quoted, is_reserved};
pub use outline::{Outline, outline};
pub(crate) use parser::{Parser, too_deep, too_many_steps};
pub use print_expr::quote_text;
pub(crate) use print_expr::{argument, join};
pub(crate) use query::writes;
pub(crate) use rule::{parse_define, parse_expr, parse_rule, parse_table};
pub(crate) use writer::{is_writers_setting, print_fact};

use crate::diagnostic::{Diagnostic, locate_all};

/// Parses a rule and prints it in its standard form, without comments.
pub fn format(source: &str) -> Result<String, Vec<Diagnostic>> {
    parse_rule(source).map(|rule| rule.to_string()).map_err(|faults| locate_all(faults, source))
}

/// An expression in its standard form, by which a TAH of it is found.
pub fn format_expr(source: &str) -> Option<String> {
    parse_expr(source, None).ok().map(|expr| expr.to_string())
}

/// Whether a rule that parses is the same rule after it is printed and parsed again.
pub fn survives_printing(source: &str) -> bool {
    parse_rule(source).map_or(true, |rule| parse_rule(&rule.to_string()) == Ok(rule))
}
