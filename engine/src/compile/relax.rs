//! Relaxation: finds the TAH that each term means, and the exact condition that it stands for.

use watchword_tah as tah;

use super::draft::Vocabulary;
use super::scope::{Resolved, Scope};
use super::{Compiler, NamedTah, Need, Relaxed, exact, region};
use crate::change::qualified_name;
use crate::diagnostic::{Fallible, Fault, Span, nearest};
use crate::row::Table;
use crate::syntax::ast::Name;
use crate::syntax::expr::{Cooperative, Expr, ExprKind, Operator, Reach};
use crate::syntax::quote_name;

/// What a term is said of.
struct Subject<'a> {
    /// A column's name or an expression's text, as a TAH would have it.
    name: String,
    table: Option<&'a Table>,
    column: Option<Resolved<'a>>,
}

impl<'a> Compiler<'a> {
    /// A copy of `expr` with exact conditions for its terms. The original remembers them too.
    pub(super) fn relaxed(
        &mut self,
        expr: &Expr,
        vocabulary: &Vocabulary<'a>,
        scope: Scope,
    ) -> Fallible<Expr> {
        let mut found = Vec::new();
        cooperatives(expr, &mut found);
        let mut complete = true;
        for (cooperative, span) in &found {
            let result = self.relax(cooperative, *span, vocabulary, scope);
            complete &= self.record(result).is_some();
        }
        let mut copy = expr.clone();
        exact::settle(&mut copy);
        if complete { Ok(copy) } else { Err(super::follow_on()) }
    }

    fn relax(
        &mut self,
        cooperative: &Cooperative,
        span: Span,
        vocabulary: &Vocabulary<'a>,
        scope: Scope,
    ) -> Fallible<()> {
        let Operator::Is { negated, reach, term } = &cooperative.operator;
        let ExprKind::Term(word) = &term.kind else {
            return Err(Fault::new("type", term.span, format!("{term} is no term"))
                .hint("pass a term in double quotes, such as \"very high\""));
        };
        let mut value = cooperative.subject.clone();
        exact::settle(&mut value);
        let subject = self.subject(&value, scope)?;
        let named = match self.chosen_tah(&subject, vocabulary)? {
            Some(named) => named,
            None => match self.implied_tah(&subject, span)? {
                Some(named) => named,
                None => return Err(self.default_tah(&subject, word, term.span)),
            },
        };
        let reach = match reach {
            Reach::Exactly => tah::Reach::Exactly,
            Reach::AtLeast => tah::Reach::AtLeast,
            Reach::AtMost => tah::Reach::AtMost,
        };
        let (level, level_span) = vocabulary.level.unwrap_or((0, span));
        let found = named.tree.relax(word, reach, level as usize).map_err(|error| match error {
            tah::Error::UnknownTerm { known, .. } => {
                unknown_term(word, &named.name, &known, term.span)
            }
            other => Fault::new("relaxation_level", level_span, other.to_string())
                .hint("lower RELAXATION-LEVEL"),
        })?;
        let kind = subject.column.map(|column| column.column().kind.clone());
        let mut condition = region::condition(&found, &value, kind.as_ref(), &named.name)?;
        if *negated {
            condition = Expr::new(ExprKind::Not(Box::new(condition)), span);
        }
        if *cooperative.exact.get_or_init(|| condition.clone()) != condition {
            return Err(Fault::new(
                "ambiguous",
                span,
                format!("\"{word}\" has two meanings in this rule"),
            )
            .hint("put USE-TAH and RELAXATION-LEVEL in the event's own definition"));
        }
        let (tah, tah_version, exact) = (named.name.clone(), named.version, condition.to_string());
        self.terms.push(Relaxed { term: word.clone(), tah, tah_version, exact, step: scope.own });
        Ok(())
    }

    fn subject(&self, expr: &Expr, scope: Scope) -> Fallible<Subject<'a>> {
        match &expr.kind {
            ExprKind::Column(names) => {
                let column = self.resolve(names, scope)?;
                let name = column.column().name.clone();
                Ok(Subject { name, table: Some(column.table), column: Some(column) })
            }
            // These keep a column's unit, so its terms fit them.
            ExprKind::Function(function)
                if matches!(
                    function.plain_name(),
                    Some("prev" | "min" | "max" | "avg" | "first" | "last")
                ) && !function.args.is_empty() =>
            {
                self.subject(&function.args[0], scope)
            }
            _ => {
                let step = self.reads(expr, scope)?.steps.only();
                let table = step.and_then(|step| match self.steps[step].row {
                    super::draft::RowOf::Table { table, .. } => Some(table),
                    _ => None,
                });
                let mut plain = expr.clone();
                unqualify(&mut plain);
                Ok(Subject { name: plain.to_string(), table, column: None })
            }
        }
    }

    pub(super) fn named_tah(
        &self,
        name: &[Name],
        args: &[Expr],
        span: Span,
    ) -> Fallible<&'a NamedTah> {
        let name = name.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join(".");
        let tahs = &self.catalog.tahs;
        let found = tahs.iter().find(|tah| tah.name == name).ok_or_else(|| {
            Fault::new("unknown_tah", span, format!("no TAH is called {name}"))
                .hint(format!("create it with PUT /v1/tahs/{name}"))
                .suggest(&name, "TAHs", tahs.iter().map(|tah| &tah.name))
        })?;
        if !args.is_empty() {
            return Err(Fault::new(
                "arguments",
                span,
                format!("the TAH {name} takes no arguments"),
            )
            .hint(format!("write USE-TAH {name}")));
        }
        Ok(found)
    }

    /// The `USE-TAH` for the subject's column; failing that, a lone one for a lone term or an expression.
    fn chosen_tah(
        &self,
        subject: &Subject<'a>,
        vocabulary: &Vocabulary<'a>,
    ) -> Fallible<Option<&'a NamedTah>> {
        let tahs =
            vocabulary.tahs.iter().map(|(name, args, span)| self.named_tah(name, args, *span));
        let tahs = tahs.collect::<Fallible<Vec<_>>>()?;
        let of_column = || tahs.iter().filter(|tah| tah.columns == [subject.name.as_str()]);
        let by_column = of_column().find(|tah| is_of(tah, subject)).or(of_column().next());
        let is_lone = tahs.len() == 1
            && vocabulary.is_own
            && (vocabulary.is_alone || subject.column.is_none());
        Ok(by_column.or(tahs.first().filter(|_| is_lone)).copied())
    }

    /// The most specific TAH of the subject under the rule's profile and context.
    fn implied_tah(&self, subject: &Subject<'a>, span: Span) -> Fallible<Option<&'a NamedTah>> {
        let fits = |own: &Option<String>, wanted: &Option<String>| own.is_none() || own == wanted;
        let rank = |tah: &NamedTah| (tah.profile.is_some(), tah.context.is_some());
        let mut found: Vec<_> = (self.catalog.tahs.iter())
            .filter(|tah| is_of(tah, subject) && tah.columns == [subject.name.as_str()])
            .filter(|tah| {
                fits(&tah.profile, &self.options.profile)
                    && fits(&tah.context, &self.options.context)
            })
            .collect();
        found.sort_by_key(|tah| std::cmp::Reverse(rank(tah)));
        match found.as_slice() {
            [a, b, ..] if rank(a) == rank(b) => {
                let message =
                    format!("the TAHs {} and {} both fit {}", a.name, b.name, subject.name);
                Err(Fault::new("ambiguous", span, message).hint(format!(
                    "choose one with USE-TAH {}, or give them different profiles",
                    a.name
                )))
            }
            _ => Ok(found.first().copied()),
        }
    }

    /// Asks for a default TAH, or says why there can be none.
    fn default_tah(&mut self, subject: &Subject<'a>, word: &str, span: Span) -> Fault {
        let no_tah = |why: &str| {
            Fault::new(
                "no_tah",
                span,
                format!("\"{word}\" has no meaning for {}: {why}", subject.name),
            )
        };
        let Some(column) = subject.column else {
            return no_tah("it has no TAH").hint("name one with USE-TAH");
        };
        let Table { schema, name: table, .. } = column.table;
        let prefix = if schema == "public" { String::new() } else { format!("{schema}.") };
        let name = format!("{prefix}{table}.{}", subject.name);
        let create = format!("write a TAH with PUT /v1/tahs/{name}");
        if !column.column().kind.is_number() {
            return no_tah("it has no TAH, and only numbers get one by themselves").hint(format!(
                "{create}, or compare with {} = '{word}'",
                quote_name(&subject.name)
            ));
        }
        if !tah::is_default_term(word) {
            return unknown_term(word, &subject.name, &tah::DEFAULT_TERMS.map(String::from), span);
        }
        if self.catalog.tahs.iter().any(|tah| tah.name == name) {
            return no_tah(&format!("the TAH {name} is for another column, profile or context"))
                .hint("set USING (profile = …, context = …) to match, or name a TAH with USE-TAH");
        }
        match self.catalog.failed_tahs.get(&name) {
            Some(why) => no_tah(why).hint(create),
            None => self.need(Need::DefaultTah {
                name,
                table: column.table.clone(),
                column: subject.name.clone(),
            }),
        }
    }
}

fn is_of(tah: &NamedTah, subject: &Subject<'_>) -> bool {
    subject.table.is_some_and(|table| tah.table == Some(qualified_name(&table.schema, &table.name)))
}

fn unknown_term(word: &str, of: &str, known: &[String], span: Span) -> Fault {
    let list = known.iter().map(|term| format!("\"{term}\"")).collect::<Vec<_>>().join(", ");
    let hint = match nearest(word, known) {
        Some(term) => format!("did you mean \"{term}\"? The terms are {list}"),
        None if known.is_empty() => "it has no terms yet; name one of its nodes".into(),
        None => format!("the terms are {list}"),
    };
    Fault::new("unknown_term", span, format!("\"{word}\" is no term of {of}")).hint(hint)
}

pub(super) fn count_terms(expr: &Expr) -> usize {
    let mut found = Vec::new();
    cooperatives(expr, &mut found);
    found.len()
}

/// Inner ones first, so that a subject is exact before it is used.
fn cooperatives<'e>(expr: &'e Expr, found: &mut Vec<(&'e Cooperative, Span)>) {
    expr.children().into_iter().for_each(|child| cooperatives(child, found));
    if let ExprKind::Cooperative(cooperative) = &expr.kind {
        found.push((cooperative, expr.span));
    }
}

fn unqualify(expr: &mut Expr) {
    if let ExprKind::Column(names) = &mut expr.kind {
        names.drain(..names.len() - 1);
    }
    expr.children_mut().into_iter().for_each(unqualify);
}
