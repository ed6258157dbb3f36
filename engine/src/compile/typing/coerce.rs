//! Brings operands to a common type by PostgreSQL's rules, where the engine knows them.

use crate::compile::Compiler;
use crate::compile::zone::{self, Stake};
use crate::diagnostic::Fault;
use crate::plan::{Expr, Typed};
use crate::row::Type;
use crate::value::{Value, cast};

/// A compiled expression, or a literal that takes its type from where it is used.
#[derive(Clone)]
pub(in crate::compile) enum Operand {
    Typed(Typed),
    /// A string, or NULL.
    Literal(Option<String>),
}

/// Why the engine does not evaluate an expression.
pub(in crate::compile) enum Stop {
    /// It is not in the listed set. The source may still compute it, or say what is wrong.
    Unlisted,
    Fault(Fault),
}

pub(in crate::compile) type Listed<T> = Result<T, Stop>;

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Stop {
        Stop::Fault(fault)
    }
}

pub(super) fn listed_if(condition: bool) -> Listed<()> {
    if condition { Ok(()) } else { Err(Stop::Unlisted) }
}

pub(super) fn typed(expr: Expr, kind: Type) -> Operand {
    Operand::Typed(Typed { expr, kind })
}

impl Operand {
    pub fn kind(&self) -> Option<&Type> {
        if let Operand::Typed(typed) = self { Some(&typed.kind) } else { None }
    }

    /// With nothing to say otherwise, a literal is text.
    pub fn settle(self) -> Typed {
        match self {
            Operand::Typed(typed) => typed,
            Operand::Literal(text) => {
                let value = text.map_or(Value::Null, |text| Value::Text(text.into()));
                Typed { expr: Expr::Const(value), kind: Type::Text }
            }
        }
    }

    /// As `::kind` converts it.
    pub fn cast(self, kind: &Type, rule: &Compiler<'_>) -> Listed<Expr> {
        let from = match self {
            Operand::Literal(None) => return Ok(Expr::Const(Value::Null)),
            Operand::Literal(Some(text)) => {
                let is_local = *kind == Type::Timestamptz && zone::lacks_offset(&text);
                let zone = rule.zone_for(is_local.then_some(Stake::Result));
                return Value::literal(kind, &text, zone).map(Expr::Const).ok_or(Stop::Unlisted);
            }
            Operand::Typed(from) if from.kind == *kind => return Ok(from.expr),
            Operand::Typed(from) => from,
        };
        listed_if(from.kind.casts_to(kind))?;
        if from.kind.is_integer() && kind.is_integer() && from.kind.rank() < kind.rank() {
            return Ok(from.expr);
        }
        let zone = rule.zone_for(zone::of_cast(&from.kind, kind));
        if let Expr::Const(value) = &from.expr
            && let Ok(value) = cast::cast(value.clone(), &from.kind, kind, zone)
        {
            return Ok(Expr::Const(value));
        }
        Ok(Expr::Cast(Box::new(from), kind.clone()))
    }

    /// For a place that takes one type and converts nothing to it.
    pub fn exactly(self, kind: &Type, rule: &Compiler<'_>) -> Listed<Expr> {
        listed_if(self.kind().is_none_or(|found| found == kind))?;
        self.cast(kind, rule)
    }
}

/// The type that `CASE`, `COALESCE` and the like give to these operands.
pub(in crate::compile) fn common<'o>(
    operands: impl IntoIterator<Item = &'o Operand>,
) -> Listed<Type> {
    let mut kinds = operands.into_iter().filter_map(Operand::kind);
    let first = kinds.next().unwrap_or(&Type::Text);
    let widest = kinds.try_fold(first, |a, b| {
        let related = (a.is_number() && b.is_number()) || (a.is_time() && b.is_time());
        listed_if(related || a == b).map(|()| if a.rank() < b.rank() { b } else { a })
    })?;
    listed_if(widest.name().is_some() || matches!(widest, Type::Enum(_)))?;
    Ok(widest.clone())
}

/// The type that an operator works in. `real` stays `real` only beside another.
pub(super) fn shared(left: &Operand, right: &Operand) -> Listed<Type> {
    let is_mixed = left.kind().zip(right.kind()).is_some_and(|(a, b)| a != b);
    Ok(match common([left, right])? {
        Type::Float4 if is_mixed => Type::Float8,
        kind => kind,
    })
}

/// Whether the engine knows the order of a type's values, and not only their equality.
pub(super) fn is_ordered(kind: &Type) -> bool {
    kind.name().is_some() && *kind != Type::Text
}
