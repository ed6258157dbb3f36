//! Prints the exact form of a compiled rule.

use std::convert::Infallible;

use crate::diagnostic::{Fallible, Fault};
use crate::syntax::ast::{Clause, Part, Rule};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::parse_rule;

/// The rule with each term replaced, and without what only served to choose a TAH.
pub(super) fn print(mut rule: Rule) -> Fallible<String> {
    let defined = rule.defines.iter_mut().map(|define| &mut define.event);
    for event in defined.chain([&mut rule.event]) {
        let Ok(()) = event.visit::<Infallible>(&mut |part| {
            match part {
                Part::Expr(expr) => settle(expr),
                Part::Clauses(clauses) => clauses.retain(|(clause, _)| {
                    !matches!(clause, Clause::UseTah { .. } | Clause::RelaxationLevel(_))
                }),
                Part::Use(_) | Part::Operand(_) | Part::Table(_) => {}
            }
            Ok(())
        });
    }
    for arg in rule.calls.iter_mut().flat_map(|call| &mut call.args) {
        settle_argument(arg);
    }
    rule.options.retain(|option| !matches!(option.name.text.as_str(), "profile" | "context"));
    let exact = rule.to_string();
    // The exact text is what is stored and run, so it too has to be within the limits.
    match parse_rule(&exact) {
        Ok(_) => Ok(exact),
        Err(mut faults) => {
            let fault = faults.swap_remove(0);
            let message = format!("with its definitions and terms filled in, {}", fault.message);
            Err(Fault { message, span: rule.event.pattern.span, ..fault })
        }
    }
}

/// A term that a parameter brings into `DO` is just its text there.
pub(super) fn settle_argument(arg: &mut Expr) {
    settle(arg);
    if let ExprKind::Term(term) = &arg.kind {
        arg.kind = ExprKind::Text(term.clone());
    }
    arg.children_mut().into_iter().for_each(settle_argument);
}

/// Puts the exact conditions that relaxation found in place of the words.
pub(super) fn settle(expr: &mut Expr) {
    if let ExprKind::Cooperative(cooperative) = &mut expr.kind
        && let Some(exact) = cooperative.exact.take()
    {
        *expr = exact;
    }
    expr.children_mut().into_iter().for_each(settle);
    if let ExprKind::And(_) = expr.kind {
        expr.kind = ExprKind::And(expr.conjuncts().into_iter().cloned().collect());
    }
}
