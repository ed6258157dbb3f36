//! Which TAH a term or a cooperative operator means.

use std::cmp::Reverse;

use watchword_tah as tah;

use crate::compile::draft::{RowOf, Vocabulary};
use crate::compile::scope::{Resolved, Scope};
use crate::compile::{Compiler, NamedTah, Need};
use crate::diagnostic::{Fallible, Fault, Span, nearest};
use crate::row::{Column, Table, Type};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{join, quote_name};

/// What a term is said of, or one part of it.
pub(super) struct Subject<'a> {
    pub expr: Expr,
    /// A column's name or an expression's text, as a TAH would have it.
    pub name: String,
    pub table: Option<&'a Table>,
    column: Option<Resolved<'a>>,
}

/// The groups that a term is cut for. By default, there are none.
#[derive(Default)]
pub(super) struct Per {
    pub names: Vec<String>,
    /// Set if they depend on a zone other than UTC.
    pub zone: Option<&'static str>,
}

impl Per {
    pub fn is_of(&self, tah: &NamedTah) -> bool {
        tah.per == self.names && tah.zone.as_deref() == self.zone
    }
}

impl std::fmt::Display for Per {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.names.join(", "))?;
        self.zone.map_or(Ok(()), |zone| write!(f, " in {zone}"))
    }
}

impl<'a> Subject<'a> {
    pub fn column(&self) -> Option<&'a Column> {
        self.column.map(|column| column.column())
    }

    pub fn kind(&self) -> Option<&'a Type> {
        self.column().map(|column| &column.kind)
    }

    /// Whether it is known to be a date, a timestamp or a time of day.
    pub fn is_time(&self) -> bool {
        self.column().is_some_and(|column| {
            column.kind.is_time()
                || column.sql_type.starts_with("time") && !column.sql_type.contains("with ")
        })
    }

    /// Whether it is known to hold values that are only told apart, and not measured.
    pub fn is_categorical(&self) -> bool {
        !self.is_time() && self.kind().is_some_and(|kind| !kind.is_number())
    }

    pub fn is_of(&self, tah: &NamedTah) -> bool {
        self.table.is_some_and(|table| tah.table == Some(table.full_name()))
    }

    /// The name of its default TAH.
    fn tah_name(&self, table: &Table) -> String {
        format!("{}.{}", table.short_name(), self.name)
    }
}

impl<'a> Compiler<'a> {
    /// The parts of `(a, b)`, or a lone subject.
    pub(super) fn subjects(&self, expr: &Expr, scope: Scope) -> Fallible<Vec<Subject<'a>>> {
        expr.parts().iter().map(|part| self.subject(part, scope)).collect()
    }

    pub(super) fn subject(&self, expr: &Expr, scope: Scope) -> Fallible<Subject<'a>> {
        match &expr.kind {
            ExprKind::Column(names) => {
                let column = self.resolve(names, scope)?;
                let name = column.column().name.clone();
                Ok(Subject {
                    expr: expr.clone(),
                    name,
                    table: Some(column.table),
                    column: Some(column),
                })
            }
            // These keep a column's unit, so its terms fit them.
            ExprKind::Function(function)
                if matches!(
                    function.plain_name(),
                    Some("prev" | "min" | "max" | "avg" | "first" | "last")
                ) && !function.args.is_empty() =>
            {
                Ok(Subject { expr: expr.clone(), ..self.subject(&function.args[0], scope)? })
            }
            _ => {
                let step = self.reads(expr, scope)?.steps.only();
                let table = step.and_then(|step| match self.steps[step].row {
                    RowOf::Table { table, .. } => Some(table),
                    _ => None,
                });
                let mut plain = expr.clone();
                unqualify(&mut plain);
                Ok(Subject { expr: expr.clone(), name: plain.to_string(), table, column: None })
            }
        }
    }

    /// The TAHs of the `USE-TAH` clauses around a condition, innermost first.
    pub(super) fn named_tahs(
        &mut self,
        vocabulary: &Vocabulary<'a>,
    ) -> Fallible<Vec<&'a NamedTah>> {
        vocabulary.tahs.iter().map(|(name, args, span)| self.named_tah(name, args, *span)).collect()
    }

    /// The `USE-TAH` for these columns; or a lone one, for a lone term or an expression; or else
    /// the most specific TAH of them under the rule's profile and context.
    pub(super) fn tah_of(
        &mut self,
        subjects: &[Subject<'a>],
        per: &Per,
        vocabulary: &Vocabulary<'a>,
        span: Span,
    ) -> Fallible<Option<&'a NamedTah>> {
        let is_of_subjects = |tah: &NamedTah| subjects.iter().all(|subject| subject.is_of(tah));
        let tahs = self.named_tahs(vocabulary)?;
        let of_columns = || tahs.iter().filter(|tah| is_over(tah, subjects));
        let by_column = of_columns().min_by_key(|tah| (!per.is_of(tah), !is_of_subjects(tah)));
        let is_lone = tahs.len() == 1
            && vocabulary.is_for_one_event
            && (vocabulary.is_alone || matches!(subjects, [Subject { column: None, .. }]));
        if let Some(chosen) = by_column.or(tahs.first().filter(|_| is_lone)) {
            return Ok(Some(chosen));
        }
        let implied = self
            .catalog
            .tahs
            .iter()
            .filter(|tah| is_of_subjects(tah) && is_over(tah, subjects) && per.is_of(tah));
        self.best_tah(implied, |_| (), &names(subjects), span)
    }

    /// The best by `merit`, and then by profile and context. A tie is a fault.
    pub(super) fn best_tah<M: Ord>(
        &self,
        tahs: impl Iterator<Item = &'a NamedTah>,
        merit: impl Fn(&NamedTah) -> M,
        what: &str,
        span: Span,
    ) -> Fallible<Option<&'a NamedTah>> {
        let rank = |tah: &&NamedTah| Some((merit(tah), self.fit(&tah.profile, &tah.context)?));
        best(tahs, rank).map_err(|[a, b]| {
            let message = format!("the TAHs {} and {} both fit {what}", a.name, b.name);
            Fault::new("ambiguous", span, message).hint(format!(
                "choose one with USE-TAH {}, or give them different profiles",
                a.name
            ))
        })
    }

    /// How specific something for this profile and context is, if it applies to the rule.
    pub(super) fn fit(
        &self,
        profile: &Option<String>,
        context: &Option<String>,
    ) -> Option<(bool, bool)> {
        let fits =
            |found: &Option<String>, wanted: &Option<String>| found.is_none() || found == wanted;
        (fits(profile, &self.options.profile) && fits(context, &self.options.context))
            .then_some((profile.is_some(), context.is_some()))
    }

    /// Asks for a default TAH, or says why there can be none.
    pub(super) fn default_tah(
        &mut self,
        subjects: &[Subject<'a>],
        per: &Per,
        word: &str,
        span: Span,
    ) -> Fault {
        let no_tah = |why: &str| {
            let message = format!("\"{word}\" has no meaning for {}: {why}", names(subjects));
            Fault::new("no_tah", span, message)
        };
        let [subject @ Subject { column: Some(column), .. }] = subjects else {
            return no_tah("it has no TAH").hint("name one with USE-TAH");
        };
        let by = if per.names.is_empty() { String::new() } else { format!(" by {per}") };
        let name = subject.tah_name(column.table) + &by;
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
                per: per.names.clone(),
                zone: per.zone.map(Into::into),
            }),
        }
    }

    /// The TAH that says how near two values of a subject are. A column of numbers or times gets
    /// one if it has none. The inner error says why there is none.
    pub(super) fn measure_of(
        &mut self,
        subject: &Subject<'a>,
        vocabulary: &Vocabulary<'a>,
        span: Span,
    ) -> Fallible<Result<&'a NamedTah, &'a str>> {
        if let Some(named) =
            self.tah_of(std::slice::from_ref(subject), &Per::default(), vocabulary, span)?
        {
            return Ok(Ok(named));
        }
        let Some(resolved) = subject.column.filter(|_| !subject.is_categorical()) else {
            return Ok(Err("it has no TAH"));
        };
        let (catalog, name) = (self.catalog, subject.tah_name(resolved.table));
        let called = |name: &str| catalog.tahs.iter().find(|tah| tah.name == name);
        let scale = format!("{name}.scale");
        let (table, column) = (resolved.table.clone(), subject.name.clone());
        let is_tried = called(&name).is_some() || catalog.failed_tahs.contains_key(&name);
        match (called(&scale), catalog.failed_tahs.get(&scale)) {
            (Some(named), _) => Ok(Ok(named)),
            (None, Some(why)) => Ok(Err(why)),
            _ if is_tried => Err(self.need(Need::ScaleTah { name: scale, table, column })),
            _ => Err(self.need(Need::DefaultTah {
                name,
                table,
                column,
                per: Vec::new(),
                zone: None,
            })),
        }
    }
}

/// The one of the highest rank among those that have one, or two that tie for it.
pub(super) fn best<T: Copy, R: Ord>(
    all: impl Iterator<Item = T>,
    rank: impl Fn(&T) -> Option<R>,
) -> Result<Option<T>, [T; 2]> {
    let mut found: Vec<_> = all.filter_map(|one| Some((Reverse(rank(&one)?), one))).collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    match found.as_slice() {
        [a, b, ..] if a.0 == b.0 => Err([a.1, b.1]),
        _ => Ok(found.first().map(|(_, one)| *one)),
    }
}

/// Whether the TAH's columns are these, in any order.
pub(super) fn is_over(tah: &NamedTah, subjects: &[Subject<'_>]) -> bool {
    tah.columns.len() == subjects.len()
        && tah.columns.iter().all(|column| subjects.iter().any(|subject| subject.name == *column))
}

pub(super) fn names(subjects: &[Subject<'_>]) -> String {
    match subjects {
        [one] => one.name.clone(),
        _ => format!("({})", join(subjects.iter().map(|subject| &subject.name), ", ")),
    }
}

pub(super) fn unknown_term(word: &str, of: &str, known: &[String], span: Span) -> Fault {
    let list = known.iter().map(|term| format!("\"{term}\"")).collect::<Vec<_>>().join(", ");
    let hint = match nearest(word, known) {
        _ if tah::fold(word).starts_with("extremely") && tah::is_default_term(word) => {
            format!(
                "the method centred makes that term: watchword tah generate '{of}' --method centred"
            )
        }
        _ if tah::fold(word).starts_with("unusual") => {
            format!("write IS {} with no quotes", word.to_uppercase())
        }
        Some(term) => format!("did you mean \"{term}\"? The terms are {list}"),
        None if known.is_empty() => "it has no terms yet; name one of its nodes".into(),
        None => format!("the terms are {list}"),
    };
    Fault::new("unknown_term", span, format!("\"{word}\" is no term of {of}")).hint(hint)
}

fn unqualify(expr: &mut Expr) {
    if let ExprKind::Column(names) = &mut expr.kind {
        names.drain(..names.len() - 1);
    }
    expr.children_mut().into_iter().for_each(unqualify);
}
