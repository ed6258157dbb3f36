//! `CREATE TAH`, which stands in for what a server would generate.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use watchword_tah::{Bound, Groups, Tah, generate};

use super::schema::Schema;
use crate::compile::{Grouped, NamedTah};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::syntax::expr::{Expr, ExprKind};
use crate::syntax::{Kind, Parser};

impl Schema {
    /// `CREATE TAH [name] ON t (column) [PER (key) [ZONE 'z']] [PROFILE 'p'] [CONTEXT 'c'] tree [GROUP (values) tree]…`.
    pub(super) fn create_tah(&mut self, parser: &mut Parser<'_>) -> Fallible<()> {
        let names = if parser.is("ON") { Vec::new() } else { parser.dotted("a TAH's name")? };
        parser.expect("ON")?;
        let declared = self.table(parser)?;
        let list = |parser: &mut Parser<'_>| {
            parser.expect("(")?;
            parser.list_until(")", |parser| match parser.expr()? {
                Expr { kind: ExprKind::Column(names), .. } if names.len() == 1 => {
                    declared.position(&names[0]).map(|_| names[0].text.clone())
                }
                expression => Ok(expression.to_string()),
            })
        };
        let columns = list(parser)?;
        let per = if parser.eat("PER") { list(parser)? } else { Vec::new() };
        let mut label = |keyword| parser.eat(keyword).then(|| parser.text("a string")).transpose();
        let (zone, profile, context) = (label("ZONE")?, label("PROFILE")?, label("CONTEXT")?);
        let (all, mut groups) = (tree(parser)?, Groups::default());
        while !per.is_empty() && parser.eat("GROUP (") {
            let key = parser.list_until(")", |parser| {
                Ok(match parser.expr()? {
                    Expr { kind: ExprKind::Null, .. } => None,
                    Expr { kind: ExprKind::Text(text), .. } => Some(text),
                    other => Some(other.to_string().to_lowercase()),
                })
            })?;
            groups.edited.push((json!(key).to_string(), tree(parser)?));
        }
        let by = if per.is_empty() { String::new() } else { format!(" by {}", per.join(", ")) };
        let name = match names.is_empty() {
            true => format!("{}.{}{by}", declared.table.short_name(), columns.join(".")),
            false => names.into_iter().map(|name| name.text).collect::<Vec<_>>().join("."),
        };
        let tahs = &mut self.catalog.tahs;
        let earlier = tahs.iter().position(|tah| tah.name == name).map(|at| tahs.remove(at));
        let version = earlier.map_or(1, |tah| tah.version + 1);
        let (table, tree) = (Some(declared.name.to_string()), Arc::new(all.clone()));
        let grouped = (!per.is_empty())
            .then(|| ((name.clone(), version), Ok(Arc::new(Grouped { all, groups }))));
        self.catalog.groups.get_or_insert_default().extend(grouped);
        tahs.push(NamedTah { name, version, table, columns, per, zone, profile, context, tree });
        Ok(())
    }
}

/// `CUTS (…) [TERMS (…)]` or `AS 'json'`.
fn tree(parser: &mut Parser<'_>) -> Fallible<Tah> {
    let start = parser.span();
    let text = if parser.eat("AS") {
        parser.text("the tree as JSON, in quotes")?
    } else if parser.eat("CUTS (") {
        tree_of_cuts(parser, start)?.to_string()
    } else {
        return Err(parser.expected_keyword("CUTS (…) or AS", &["CUTS", "AS"]));
    };
    serde_json::from_str(&text).map_err(no_tah(parser.since(start)))
}

fn no_tah(span: Span) -> impl Fn(serde_json::Error) -> Fault {
    move |error| Fault::new("bad_tah", span, format!("this is no TAH: {error}"))
}

/// One class more than there are cuts: those of `TERMS`, or else the default ones.
fn tree_of_cuts(parser: &mut Parser<'_>, start: Span) -> Fallible<Json> {
    let cuts = parser.list_until(")", |parser| {
        let cut = parser.expr()?;
        match cut.kind {
            ExprKind::Text(text) => Ok(Json::String(text)),
            _ => cut.to_string().parse().map(Json::Number).map_err(|_| {
                Fault::new("bad_tah", cut.span, "a cut is a number, or a time in single quotes")
            }),
        }
    })?;
    let node = |term: &str, from: usize, to: usize, children: &[Json]| {
        let min = from.checked_sub(1).and_then(|at| cuts.get(at));
        json!({"term": term, "min": min, "max": cuts.get(to), "children": children})
    };
    let class = |term: &str, at: usize| node(term, at, at, &[]);
    let (wanted, classes) = if parser.eat("TERMS (") {
        let terms = parser.list_until(")", |parser| match parser.peek(0).clone() {
            Kind::Quoted(term) | Kind::Text(term) => Ok((parser.advance(), term).1),
            _ => Err(parser.expected("a term in quotes")),
        })?;
        (terms.len(), terms.iter().enumerate().map(|(at, term)| class(term, at)).collect())
    } else if cuts.len() == 6 {
        let cuts = serde_json::from_value::<Vec<Bound>>(cuts.into());
        return Ok(json!(generate::centred_tree(
            &cuts.map_err(no_tah(parser.since(start)))?,
            |_| Vec::new()
        )));
    } else {
        let low = node("low", 0, 1, &[class("very low", 0), class("fairly low", 1)]);
        let high = node("high", 3, 4, &[class("fairly high", 3), class("very high", 4)]);
        (5, vec![low, class("medium", 2), high])
    };
    if wanted != cuts.len() + 1 {
        let message = format!("these cuts make {} classes for {wanted} terms", cuts.len() + 1);
        return Err(Fault::new("bad_tah", parser.since(start), message).hint(
            "give four cuts for the default terms, six to have the \"extremely\" ones too, or TERMS (…) with one more than the cuts",
        ));
    }
    Ok(json!({"children": classes}))
}
