//! The operators of expressions, with PostgreSQL's precedence.

use super::expr::{Expr, ExprKind, Fragment, Level, Qualifier, Test, Unusual};
use super::lexer::{Kind, OPERATOR_CHARS};
use super::parser::{Nest, Parser, too_deep};
use crate::diagnostic::{Fallible, Fault, Span};
use crate::limits;

impl Parser<'_> {
    pub fn expr(&mut self) -> Fallible<Expr> {
        self.tighter_than(Level::Lowest)
    }

    /// An expression whose operators all bind more tightly than `floor`.
    pub(super) fn tighter_than(&mut self, floor: Level) -> Fallible<Expr> {
        self.nested(Nest::Operator, |parser| {
            let start = parser.span();
            let mut left = parser.prefixed()?;
            let mut last = None;
            while let Some(level) = parser.next_level().filter(|level| *level > floor) {
                if last == Some(Level::Compare) && level == Level::Compare {
                    return Err(Fault::new("syntax", parser.span(), "comparisons do not chain")
                        .hint("write a < b AND b < c, or use BETWEEN"));
                }
                left = Expr::new(parser.infix(left, level)?, parser.since(start));
                last = Some(level);
                if left.height() > limits::NESTING {
                    break;
                }
            }
            if left.height() > limits::NESTING {
                Err(too_deep(start, limits::NESTING))
            } else {
                Ok(left)
            }
        })
    }

    fn operator(&self) -> Option<String> {
        match self.peek(0) {
            Kind::Symbol(symbol)
                if symbol.starts_with(|c| OPERATOR_CHARS.contains(c)) && symbol != "+-" =>
            {
                Some(symbol.clone())
            }
            _ => None,
        }
    }

    fn prefixed(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let kind = if !self.is("NOT .") && self.eat("NOT") {
            ExprKind::Not(Box::new(self.tighter_than(Level::Not)?))
        } else if let Some(symbol) = self.operator() {
            let floor = match Level::of_operator(&symbol) {
                Level::Add => Level::Sign,
                Level::Other => Level::Other,
                _ => return Err(self.expected("a value")),
            };
            self.advance();
            ExprKind::Prefix(symbol, Box::new(self.tighter_than(floor)?))
        } else {
            return self.nested(Nest::Operand, Self::atom);
        };
        Ok(Expr::new(kind, self.since(start)))
    }

    fn next_level(&self) -> Option<Level> {
        if let Some(symbol) = self.operator() {
            return Some(Level::of_operator(&symbol));
        }
        let after_not = usize::from(self.is("NOT"));
        let ranges = ["BETWEEN", "IN", "LIKE", "ILIKE", "SIMILAR"];
        if ranges.iter().any(|keyword| self.is_at(after_not, keyword)) {
            return Some(Level::Range);
        }
        let keywords = [
            ("OR", Level::Or),
            ("AND", Level::And),
            ("IS", Level::Is),
            ("ISNULL", Level::Is),
            ("NOTNULL", Level::Is),
            ("APPROXIMATELY", Level::Is),
            ("NEAR-TO", Level::Is),
            ("SIMILAR-TO", Level::Is),
            ("OVERLAPS", Level::Other),
            ("AT TIME ZONE", Level::Zone),
            ("COLLATE", Level::Collate),
            ("::", Level::Cast),
        ];
        keywords.into_iter().find(|(keyword, _)| self.is(keyword)).map(|(_, level)| level)
    }

    fn infix(&mut self, left: Expr, level: Level) -> Fallible<ExprKind> {
        if let Some(symbol) = self.operator() {
            return self.binary(left, symbol, level);
        }
        match level {
            Level::Or => self.connective(left, "OR", level).map(ExprKind::Or),
            Level::And => self.connective(left, "AND", level).map(ExprKind::And),
            Level::Is => self.is_test(left),
            Level::Range => self.range_test(left),
            Level::Cast => {
                self.advance();
                Ok(ExprKind::Cast(Box::new(left), self.type_name()?))
            }
            Level::Collate => {
                self.advance();
                let names: Vec<_> =
                    self.dotted("a collation")?.iter().map(ToString::to_string).collect();
                Ok(sql(level, left, format!(" COLLATE {}", names.join(".")), None))
            }
            _ => {
                let keyword = if level == Level::Zone { "AT TIME ZONE" } else { "OVERLAPS" };
                self.eat(keyword);
                Ok(sql(level, left, format!(" {keyword} "), Some(self.tighter_than(level)?)))
            }
        }
    }

    fn connective(&mut self, first: Expr, keyword: &str, level: Level) -> Fallible<Vec<Expr>> {
        let mut parts = vec![first];
        while self.eat(keyword) {
            parts.push(self.tighter_than(level)?);
        }
        Ok(parts)
    }

    fn binary(&mut self, left: Expr, symbol: String, level: Level) -> Fallible<ExprKind> {
        if symbol == "==" {
            return Err(
                Fault::new("syntax", self.span(), "there is no == operator").hint("write =")
            );
        }
        self.advance();
        if self.is_quantifier() {
            return self.quantified(left, &symbol, level);
        }
        Ok(ExprKind::Binary(Box::new(left), symbol, Box::new(self.tighter_than(level)?)))
    }

    fn is_quantifier(&self) -> bool {
        self.is("ANY (") || self.is("ALL (") || self.is("SOME (")
    }

    /// `left = ANY (…)`.
    fn quantified(&mut self, left: Expr, operator: &str, level: Level) -> Fallible<ExprKind> {
        let text = format!(" {operator} {} ", self.spelling().to_ascii_uppercase());
        self.advance();
        let mut fragments = vec![Fragment::Expr(left), Fragment::Text(text)];
        if self.is_subquery() {
            fragments.extend(self.verbatim()?);
        } else {
            self.expect("(")?;
            fragments.extend([Fragment::Text("(".into()), Fragment::Expr(self.expr()?)]);
            self.expect(")")?;
            fragments.push(Fragment::Text(")".into()));
        }
        Ok(ExprKind::Sql(level, fragments))
    }

    fn is_test(&mut self, subject: Expr) -> Fallible<ExprKind> {
        if self.is("ISNULL") || self.is("NOTNULL") {
            let negated = self.is("NOTNULL");
            self.advance();
            return Ok(test(subject, negated, Test::Null));
        }
        if !self.eat("IS") {
            return self.cooperative(subject);
        }
        let negated = self.eat("NOT");
        let fixed = [
            ("NULL", Test::Null),
            ("TRUE", Test::Truth(Some(true))),
            ("FALSE", Test::Truth(Some(false))),
            ("UNKNOWN", Test::Truth(None)),
            ("UNUSUAL", Test::Unusual(Unusual::Either)),
            ("UNUSUALLY HIGH", Test::Unusual(Unusual::High)),
            ("UNUSUALLY LOW", Test::Unusual(Unusual::Low)),
        ];
        if let Some((_, found)) = fixed.into_iter().find(|(keyword, _)| self.eat(keyword)) {
            if matches!(found, Test::Unusual(_)) && self.is("FOR ITS") {
                return Err(Fault::new("syntax", self.span(), "UNUSUAL goes by the step's own key")
                    .hint("write PER in place of FOR ITS, as in INSERT ON metrics PER host IF cpu IS UNUSUAL"));
            }
            return Ok(test(subject, negated, found));
        }
        if self.eat("UNUSUALLY") {
            return Err(self.expected("HIGH or LOW").hint("or write IS UNUSUAL, for either side"));
        }
        if self.eat("DISTINCT FROM") {
            return Ok(test(subject, negated, Test::DistinctFrom(self.tighter_than(Level::Is)?)));
        }
        let theirs = ["JSON OBJECT", "JSON ARRAY", "JSON SCALAR", "JSON", "NORMALIZED", "DOCUMENT"];
        if let Some(keyword) = theirs.into_iter().find(|keyword| self.eat(keyword)) {
            return Ok(sql(Level::Is, subject, format!(" IS {}{keyword}", not(negated)), None));
        }
        let qualifiers = [("AT LEAST", Qualifier::AtLeast), ("AT MOST", Qualifier::AtMost)];
        let qualifier = qualifiers.into_iter().find(|(keyword, _)| self.eat(keyword));
        let qualifier = qualifier.map_or(Qualifier::Exactly, |(_, qualifier)| qualifier);
        let term = self.term()?;
        if self.eat("FOR ITS") {
            return self.for_its(subject, (negated, qualifier), term);
        }
        let is_clause = self.is("FOR EACH ROW") || self.is("FOR EACH STATEMENT");
        if self.is("FOR EACH") && !is_clause && self.is_name(2) {
            return Err(Fault::new("syntax", self.span(), "FOR EACH takes ROW or STATEMENT")
                .hint("for a term with a cut for each group, write FOR ITS"));
        }
        Ok(Expr::is_term(subject, negated, qualifier, term).kind)
    }

    fn term(&mut self) -> Fallible<Expr> {
        let span: Span = self.span();
        let kind = match self.peek(0).clone() {
            Kind::Quoted(term) | Kind::Text(term) => ExprKind::Term(term),
            Kind::Param(name) => ExprKind::Param(name),
            _ => {
                return Err(self
                    .expected("a term, UNUSUAL, NULL, TRUE, FALSE or DISTINCT FROM")
                    .hint("a term is quoted, as in IS \"very high\"; compare a value with ="));
            }
        };
        self.advance();
        Ok(Expr::new(kind, span))
    }

    fn range_test(&mut self, subject: Expr) -> Fallible<ExprKind> {
        let negated = self.eat("NOT");
        if self.eat("BETWEEN") {
            let symmetric = !self.eat("ASYMMETRIC") && self.eat("SYMMETRIC");
            let low = self.tighter_than(Level::Range)?;
            self.expect("AND")?;
            let high = self.tighter_than(Level::Range)?;
            return Ok(test(subject, negated, Test::Between { symmetric, low, high }));
        }
        if self.eat("IN") {
            if self.is_subquery() {
                let start =
                    [Fragment::Expr(subject), Fragment::Text(format!(" {}IN ", not(negated)))];
                return Ok(ExprKind::Sql(Level::Range, [start.into(), self.verbatim()?].concat()));
            }
            self.expect("(")?;
            let list = self.list(Self::expr)?;
            self.expect(")")?;
            return Ok(test(subject, negated, Test::In(list)));
        }
        let keyword = ["LIKE", "ILIKE", "SIMILAR TO"].into_iter().find(|word| self.eat(word));
        let keyword = keyword.ok_or_else(|| self.expected("SIMILAR TO or SIMILAR-TO"))?;
        let operator = format!("{}{keyword}", not(negated));
        if self.is_quantifier() {
            return self.quantified(subject, &operator, Level::Range);
        }
        let pattern = self.tighter_than(Level::Range)?;
        if keyword == "LIKE" && !self.is("ESCAPE") {
            return Ok(test(subject, negated, Test::Like(pattern)));
        }
        let operator = Fragment::Text(format!(" {operator} "));
        let mut fragments = vec![Fragment::Expr(subject), operator, Fragment::Expr(pattern)];
        if self.eat("ESCAPE") {
            let escape = self.tighter_than(Level::Range)?;
            fragments.extend([Fragment::Text(" ESCAPE ".into()), Fragment::Expr(escape)]);
        }
        Ok(ExprKind::Sql(Level::Range, fragments))
    }
}

fn not(negated: bool) -> &'static str {
    if negated { "NOT " } else { "" }
}

pub(super) fn test(subject: Expr, negated: bool, test: Test) -> ExprKind {
    ExprKind::Test { subject: Box::new(subject), negated, test: Box::new(test) }
}

fn sql(level: Level, left: Expr, text: String, right: Option<Expr>) -> ExprKind {
    let fragments = [Fragment::Expr(left), Fragment::Text(text)];
    ExprKind::Sql(level, fragments.into_iter().chain(right.map(Fragment::Expr)).collect())
}
