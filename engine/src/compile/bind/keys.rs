//! Compiles `PER`, and checks that the keys of a pattern pair up.

use crate::compile::Compiler;
use crate::compile::draft::{Branch, RowOf, Tree};
use crate::compile::scope::Scope;
use crate::compile::typing::describe;
use crate::compile::typing::{Operand, common};
use crate::diagnostic::{Fallible, Fault};
use crate::plan::{Expr as Plan, Source, StepId, Steps, Typed};
use crate::row::Type;
use crate::syntax::ast::Name;
use crate::syntax::expr::{Expr, ExprKind, Function};

impl<'a> Compiler<'a> {
    pub(super) fn bind_key(&mut self, step: StepId) -> Fallible<()> {
        let Some(per) = self.steps[step].per else { return Ok(()) };
        let key = per.iter().map(|part| self.key_part(part, self.scope_of(step, Steps::NONE)));
        let key = key.collect::<Fallible<_>>();
        let is_shared = self
            .steps
            .iter()
            .filter(|other| other.per.is_some_and(|other| std::ptr::eq(other, per)))
            .count()
            > 1;
        self.steps[step].step.key = key.map_err(|fault| {
            let is_slip = fault.hint.as_ref().is_some_and(|hint| hint.starts_with("did you mean"));
            match fault.code {
                "unknown_column" | "unreadable_step"
                    if is_shared && !is_slip && self.rule.alert.is_none() =>
                {
                    fault.hint(
                        "PER on a pattern is read from every step's row; where the columns differ, \
                     give each step its own: (a PER id) FOLLOWED-BY (b PER a_id)",
                    )
                }
                _ => fault,
            }
        })?;
        Ok(())
    }

    fn key_part(&mut self, part: &Expr, scope: Scope) -> Fallible<(String, Typed)> {
        let mut plain = self.of_one_row(part, scope, "PER")?;
        // Keys compare by value: `citext` in lower case, and `char(n)` without its padding.
        if let ExprKind::Column(names) = &plain.kind {
            let sql_type = &self.resolve(names, scope)?.column().sql_type;
            if sql_type.ends_with("citext") {
                let (name, args) = (vec![Name::new("lower", part.span)], vec![plain.clone()]);
                let lower =
                    Function { name, distinct: false, star: false, args, filter: None, over: None };
                plain.kind = ExprKind::Function(Box::new(lower));
            } else if sql_type == "bpchar" {
                plain.kind = ExprKind::Cast(Box::new(plain.clone()), "text".into());
            }
        }
        Ok((plain.to_string(), self.operand(&plain, scope)?.settle()))
    }

    /// A derived event keeps its own key, unless the pattern around it asks for another that its
    /// last row can give.
    pub(super) fn bind_derived_key(&mut self, step: StepId, inner: &Tree<'a>) -> Fallible<()> {
        let keyed = inner.inputs().iter().find(|step| !self.steps[*step].step.key.is_empty());
        let inner_key = keyed.map_or(Vec::new(), |step| self.steps[step].step.key.clone());
        let asked = self.steps[step].per.map(|per| self.rekey(per, self.readable(inner)));
        let (key, rekeyed) = match asked {
            Some(Ok(key)) => (key, true),
            Some(Err(fault)) if self.steps[step].per.map(<[_]>::len) != Some(inner_key.len()) => {
                return Err(fault);
            }
            _ => (inner_key, false),
        };
        self.steps[step].step.key = key;
        self.steps[step].step.source = Source::Derived { matcher: 0, rekeyed };
        Ok(())
    }

    fn rekey(&mut self, per: &[Expr], inner: Steps) -> Fallible<Vec<(String, Typed)>> {
        let rows: Vec<_> = inner
            .iter()
            .filter(|s| {
                self.steps[*s].is_computable() && matches!(self.steps[*s].row, RowOf::Table { .. })
            })
            .collect();
        let parts = per.iter().map(|part| {
            let mut found = Vec::new();
            let mut fault = None;
            for step in rows.iter().rev() {
                match self.key_part(part, self.scope_of(*step, Steps::NONE)) {
                    Ok((_, typed)) => found.push((*step, Operand::Typed(typed))),
                    Err(other) => fault = Some(other),
                }
            }
            let Some(kind) = found.first().and_then(|(_, value)| value.kind()).cloned() else {
                let none =
                    || Fault::new("no_row", part.span, "this event has no row to take a key from");
                return Err(fault.unwrap_or_else(|| none().hint("leave out its own PER")));
            };
            let values = found
                .into_iter()
                .filter_map(|(step, value)| Some((step, value.cast(&kind, self).ok()?)));
            let expr = Plan::OfLatest(values.collect());
            self.claim_zone(part.span, part, inner);
            Ok((part.to_string(), Typed { expr, kind }))
        });
        parts.collect()
    }

    /// Checks the keys of one matcher, and gives times in them a common type.
    pub(super) fn pair_keys(&mut self, tree: &Tree<'a>) -> Fallible<()> {
        let inputs = tree.inputs();
        let is_unknown = |step: StepId| {
            let draft = &self.steps[step];
            matches!(draft.row, RowOf::Unknown)
                || draft.per.is_some_and(|per| per.len() != draft.step.key.len())
        };
        let keyed: Steps =
            inputs.iter().filter(|step| !self.steps[*step].step.key.is_empty()).collect();
        let Some(model) = keyed.iter().next().filter(|_| !inputs.iter().any(is_unknown)) else {
            return Ok(());
        };
        let width = self.steps[model].step.key.len();
        for step in inputs.iter() {
            let (name, other) = (self.name_of(step), self.name_of(model));
            let draft = &self.steps[step];
            let fault = |message| Fault::new("key_mismatch", draft.span, message);
            match draft.step.key.len() {
                0 if self.lacks_key(step) => {
                    return Err(fault(format!("{other} has a key, but {name} has none")).hint(
                        format!("give {name} a PER too, or PER () if it counts for every key"),
                    ));
                }
                parts if parts != 0 && parts != width => {
                    return Err(fault(format!(
                        "the key of {name} has {parts} parts, and that of {other} has {width}"
                    ))
                    .hint("keys pair up by position, so give each PER the same number of parts"));
                }
                _ => {}
            }
        }
        (0..width).try_for_each(|position| self.pair_part(keyed, model, position))?;
        self.check_absent(tree, keyed, false)
    }

    /// Whether a step has rows, and says nothing of their key.
    fn lacks_key(&self, step: StepId) -> bool {
        let draft = &self.steps[step];
        match (&draft.step.source, &draft.inner) {
            _ if draft.per.is_some() => false,
            (_, Some(inner)) => inner.inputs().iter().any(|inner| self.lacks_key(inner)),
            _ if let Some(operands) = &draft.operands => {
                operands.inputs().iter().any(|input| self.lacks_key(input))
            }
            (source, None) => !matches!(source, Source::Ticks(_)),
        }
    }

    fn pair_part(&mut self, keyed: Steps, model: StepId, position: usize) -> Fallible<()> {
        let part = |step: StepId| self.steps[step].step.key[position].clone();
        let family = |kind: &Type| {
            (kind.is_number(), kind.is_time(), *kind == Type::Bool, *kind == Type::Interval)
        };
        let (model_text, Typed { kind: model_kind, .. }) = part(model);
        for step in keyed.iter() {
            let (text, Typed { kind, .. }) = part(step);
            if family(&kind) != family(&model_kind) {
                let message = format!(
                    "the key {text} is {}, so it cannot pair with {model_text}, which is {}",
                    describe(&kind),
                    describe(&model_kind)
                );
                let fault = Fault::new("key_mismatch", self.steps[step].span, message);
                return Err(fault.hint("cast one of them, as in PER id::text"));
            }
        }
        let parts: Vec<_> = keyed.iter().map(|step| Operand::Typed(part(step).1)).collect();
        if let (true, Ok(kind)) = (model_kind.is_time(), common(&parts)) {
            for (step, part) in keyed.iter().zip(parts) {
                if let Ok(expr) = part.cast(&kind, self) {
                    self.steps[step].step.key[position].1 = Typed { expr, kind: kind.clone() };
                }
                let text = format!("the key {}", self.steps[step].step.key[position].0);
                self.claim_zone(self.steps[step].span, text, Steps::of(step));
            }
        }
        Ok(())
    }

    /// An absence is that of one key, so something before it has to say which.
    fn check_absent(&self, tree: &Tree<'a>, keyed: Steps, has_key: bool) -> Fallible<()> {
        let children = tree.children();
        let has_key_after =
            has_key || children.first().is_some_and(|first| !first.can_avoid(keyed));
        if tree.absent().meets(keyed) && !has_key_after {
            return Err(Fault::new(
                "keyed_not",
                tree.span,
                "this NOT has a key, but nothing before it says which",
            )
            .hint("start with a step that has the key, or give the step under NOT PER ()"));
        }
        children.iter().enumerate().try_for_each(|(index, child)| {
            let is_later = index > 0 && matches!(tree.branch, Branch::Then(..));
            self.check_absent(child, keyed, if is_later { has_key_after } else { has_key })
        })
    }
}
