//! What the engine evaluates for most rows, and leaves to the source for those that it is unsure of.

use std::sync::Arc;

use super::Context;
use super::coerce::{Listed, Operand, Stop, listed_if};
use crate::compile::Compiler;
use crate::compile::scope::Scope;
use crate::plan::{Expr as Plan, Native};
use crate::row::Type;
use crate::syntax::expr::{Expr, ExprKind, Fragment};
use crate::value::casing::Casing;
use crate::value::like::Like;

impl Compiler<'_> {
    /// The engine's own form of a part that the source has taken, and found to be of type `kind`.
    pub(super) fn native(&mut self, expr: &Expr, scope: Scope, kind: &Type) -> Option<Native> {
        fn casings(expr: &Plan) -> Vec<Arc<Casing>> {
            let own = if let Plan::Recase(_, casing) = expr { Some(casing.clone()) } else { None };
            expr.parts().into_iter().flat_map(casings).chain(own).collect()
        }
        // Its text has said already whether the zone matters.
        let zoned = self.zoned.len();
        let listed = self.listed(expr, Context { may_be_unsure: true, ..Context::whole(scope) });
        self.zoned.truncate(zoned);
        let expr = Some(listed.ok()?.settle()).filter(|it| it.kind == *kind)?.expr;
        Some(Native { casings: casings(&expr), expr })
    }

    /// `lower` or `upper` of `subject`, which has been compiled to `text`.
    pub(super) fn recase(
        &self,
        (subject, text): (&Expr, Operand),
        is_upper: bool,
        pattern: Option<[String; 2]>,
        context: Context,
    ) -> Listed<Plan> {
        listed_if(context.may_be_unsure)?;
        let collation = self.collation(subject, context.scope)?;
        let casing = Casing { is_upper, collation, pattern, letters: Default::default() };
        Ok(Plan::Recase(Box::new(text.exactly(&Type::Text, self)?), Arc::new(casing)))
    }

    /// That of a column. What is made of one that has a collation of its own is left to the source.
    fn collation(&self, expr: &Expr, scope: Scope) -> Listed<Option<String>> {
        if let ExprKind::Column(names) = &expr.kind {
            return Ok(self.resolve(names, scope)?.column().collation.clone());
        }
        for child in expr.children() {
            listed_if(self.collation(child, scope)?.is_none())?;
        }
        Ok(None)
    }

    /// `ILIKE` is `LIKE` with both sides in lower case.
    pub(super) fn ilike(&mut self, fragments: &[Fragment], context: Context) -> Listed<Plan> {
        let [Fragment::Expr(subject), Fragment::Text(operator), Fragment::Expr(pattern)] =
            fragments
        else {
            return Err(Stop::Unlisted);
        };
        let ExprKind::Text(pattern) = &pattern.kind else { return Err(Stop::Unlisted) };
        listed_if(context.may_be_unsure && matches!(operator.trim(), "ILIKE" | "NOT ILIKE"))?;
        let (lower, text) = (pattern.to_lowercase(), self.part(subject, context)?);
        let like = Like::new(&lower).ok_or(Stop::Unlisted)?;
        let text = self.recase((subject, text), false, Some([pattern.clone(), lower]), context)?;
        let test = Plan::Like(Box::new(text), like);
        Ok(if operator.contains("NOT") { Plan::Not(Box::new(test)) } else { test })
    }
}
