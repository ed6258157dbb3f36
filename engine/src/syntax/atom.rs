//! The operands of expressions: literals, names, calls, and subqueries kept as written.

use super::ast::Name;
use super::expr::{Expr, ExprKind, Fragment, Function, Level};
use super::lexer::Kind;
use super::name::is_reserved;
use super::parser::Parser;
use crate::diagnostic::{Fallible, Fault, Span};

/// Functions whose arguments have keywords between them.
const OWN_SYNTAX: [&str; 14] = [
    "exists",
    "array",
    "substring",
    "position",
    "trim",
    "overlay",
    "normalize",
    "make_interval",
    "xmlexists",
    "xmlparse",
    "json_object",
    "json_exists",
    "json_value",
    "json_query",
];

/// Types whose names have several words, longest first.
const LONG_TYPES: [&str; 3] = ["double precision", "character varying", "bit varying"];
const ZONES: [&str; 2] = ["with time zone", "without time zone"];

impl Parser<'_> {
    pub(super) fn atom(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let bracketed = self.is("(");
        let mut atom = Expr::new(self.atom_kind()?, self.since(start));
        let mut fragments = Vec::new();
        loop {
            if self.is("[") && (bracketed || matches!(atom.kind, ExprKind::Column(_))) {
                fragments.extend(self.verbatim()?);
            } else if bracketed && self.is(".") && self.is_name(1) {
                self.advance();
                fragments.push(Fragment::Text(format!(".{}", self.name("a field")?)));
            } else {
                break;
            }
        }
        if !fragments.is_empty() {
            let inner =
                [Fragment::Text("(".into()), Fragment::Expr(atom), Fragment::Text(")".into())];
            let kind = ExprKind::Sql(Level::Atom, [inner.into(), fragments].concat());
            atom = Expr::new(kind, self.since(start));
        }
        Ok(atom)
    }

    fn atom_kind(&mut self) -> Fallible<ExprKind> {
        if let Some(writer) = self.writer()? {
            return Ok(writer.kind);
        }
        let literal = match self.peek(0).clone() {
            Kind::Number(digits) => ExprKind::Number(digits),
            Kind::Text(text) => ExprKind::Text(text),
            Kind::Param(name) => ExprKind::Param(name),
            Kind::Verbatim => {
                ExprKind::Sql(Level::Atom, vec![Fragment::Text(self.spelling().into())])
            }
            Kind::Word(word) if !self.is_at(1, ".") => return self.word(&word),
            Kind::Word(_) | Kind::Quoted(_) => return self.column_or_call(),
            _ if self.is_subquery() => return Ok(ExprKind::Sql(Level::Atom, self.verbatim()?)),
            _ if self.is("(") => return self.bracketed(),
            _ => return Err(self.expected("a value")),
        };
        self.advance();
        Ok(literal)
    }

    fn word(&mut self, word: &str) -> Fallible<ExprKind> {
        let keywords = [
            ("NULL", ExprKind::Null),
            ("TRUE", ExprKind::Bool(true)),
            ("FALSE", ExprKind::Bool(false)),
        ];
        if let Some((_, kind)) = keywords.into_iter().find(|(keyword, _)| self.eat(keyword)) {
            return Ok(kind);
        }
        if let Some(now) = self.now() {
            return Ok(now.kind);
        }
        if self.eat("CASE") {
            return self.case();
        }
        if self.eat("CAST (") {
            let inner = self.expr()?;
            self.expect("AS")?;
            let kind = ExprKind::Cast(Box::new(inner), self.type_name()?);
            return self.expect(")").map(|()| kind);
        }
        if self.eat("EXTRACT (") {
            let field = self.name("a field such as hour")?;
            self.expect("FROM")?;
            let kind = ExprKind::Extract(field.to_string(), Box::new(self.expr()?));
            return self.expect(")").map(|()| kind);
        }
        if (OWN_SYNTAX.contains(&word) && self.is_at(1, "(")) || self.is("ARRAY [") {
            self.advance();
            let fragments = [vec![Fragment::Text(word.to_ascii_uppercase())], self.verbatim()?];
            return Ok(ExprKind::Sql(Level::Atom, fragments.concat()));
        }
        if self.eat("current_schema") {
            return Ok(ExprKind::Sql(Level::Atom, vec![Fragment::Text(word.into())]));
        }
        if is_reserved(word) && !(matches!(word, "left" | "right") && self.is_at(1, "(")) {
            let hint = match word {
                "select" => "a subquery goes in brackets".into(),
                "do" | "on" | "using" | "and" | "or" => "something is missing before it".into(),
                _ => format!("write a column of that name as \"{word}\""),
            };
            return Err(self.expected("a value").hint(hint));
        }
        if self.is_typed_literal() {
            return self.typed_literal();
        }
        self.column_or_call()
    }

    /// Every way to ask for the time becomes `now()`, which is the event's time.
    fn now(&mut self) -> Option<Expr> {
        let start = self.span();
        let forms = [
            ("now ( )", None),
            ("current_timestamp", None),
            ("current_date", Some("date")),
            ("current_time", Some("timetz")),
            ("localtimestamp", Some("timestamp")),
            ("localtime", Some("time")),
        ];
        let (_, cast) = forms.into_iter().find(|(form, _)| self.eat(form))?;
        let span = self.since(start);
        let now = Expr::new(ExprKind::Function(Box::new(call(vec![Name::new("now", span)]))), span);
        Some(match cast {
            Some(name) => Expr::new(ExprKind::Cast(Box::new(now), name.into()), span),
            None => now,
        })
    }

    fn is_typed_literal(&self) -> bool {
        let is_string = |ahead| matches!(self.peek(ahead), Kind::Text(_) | Kind::Param(_));
        let zoned = self.is_at(2, "TIME") && self.is_at(3, "ZONE") && is_string(4);
        (is_string(1) || LONG_TYPES.iter().any(|name| self.is(name)))
            || (zoned && (self.is_at(1, "WITH") || self.is_at(1, "WITHOUT")))
    }

    /// `interval '3 days'` is `'3 days'::interval`.
    fn typed_literal(&mut self) -> Fallible<ExprKind> {
        let mut name = self.type_name()?;
        let span = self.span();
        let value = match self.peek(0).clone() {
            Kind::Text(text) => ExprKind::Text(text),
            Kind::Param(param) => ExprKind::Param(param),
            _ => return Err(self.expected("a string")),
        };
        self.advance();
        self.interval_field(&mut name);
        Ok(ExprKind::Cast(Box::new(Expr::new(value, span)), name))
    }

    fn interval_field(&mut self, name: &mut String) {
        let fields = ["year", "month", "day", "hour", "minute", "second"];
        if name == "interval"
            && let Some(field) = fields.into_iter().find(|field| self.eat(field))
        {
            *name = format!("interval {field}");
        }
    }

    pub fn type_name(&mut self) -> Fallible<String> {
        let mut name = match LONG_TYPES.into_iter().find(|name| self.eat(name)) {
            Some(name) => name.to_owned(),
            None => {
                self.dotted("a type")?.iter().map(Name::to_string).collect::<Vec<_>>().join(".")
            }
        };
        self.interval_field(&mut name);
        if self.eat("(") {
            let sizes = self.list_until(")", |parser| Ok(parser.count("a size")?.to_string()))?;
            name += &format!("({})", sizes.join(","));
        }
        if let Some(zone) = ZONES.into_iter().find(|zone| self.eat(zone)) {
            name += &format!(" {zone}");
        }
        while self.eat("[ ]") {
            name += "[]";
        }
        Ok(name)
    }

    fn case(&mut self) -> Fallible<ExprKind> {
        let subject = if self.is("WHEN") { None } else { Some(Box::new(self.expr()?)) };
        let mut arms = Vec::new();
        while arms.is_empty() || self.is("WHEN") {
            self.expect("WHEN")?;
            let when = self.expr()?;
            self.expect("THEN")?;
            arms.push((when, self.expr()?));
        }
        let otherwise = if self.eat("ELSE") { Some(Box::new(self.expr()?)) } else { None };
        self.expect("END")?;
        Ok(ExprKind::Case { subject, arms, otherwise })
    }

    fn column_or_call(&mut self) -> Fallible<ExprKind> {
        let name = self.dotted("a value")?;
        if !self.eat("(") {
            return Ok(ExprKind::Column(name));
        }
        let mut function = call(name);
        function.star = self.eat("* )");
        if !function.star {
            function.distinct = self.eat("DISTINCT");
            function.args = self.list_until(")", Self::expr)?;
        }
        if self.eat("FILTER (") {
            self.expect("WHERE")?;
            function.filter = Some(self.expr()?);
            self.expect(")")?;
        }
        if self.is("WITHIN GROUP") {
            return Err(Fault::new("syntax", self.span(), "WITHIN GROUP needs rows to group")
                .hint("use it in a subquery: (SELECT … WITHIN GROUP (…) FROM t)"));
        }
        if self.eat("OVER") {
            if self.is("(") {
                return Err(self
                    .expected("a duration")
                    .hint("write OVER 10 minutes; PER gives the partition"));
            }
            function.over = Some(self.duration()?);
        }
        Ok(ExprKind::Function(Box::new(function)))
    }

    pub(super) fn is_subquery(&self) -> bool {
        let starts = ["SELECT", "WITH", "VALUES", "TABLE"];
        self.is("(") && starts.iter().any(|word| self.is_at(1, word)) && !self.is_at(2, ".")
    }

    /// A bracketed run of tokens for PostgreSQL to parse. It is balanced and holds no `;`, so it
    /// cannot reach outside the expression that it is put in.
    pub(super) fn verbatim(&mut self) -> Fallible<Vec<Fragment>> {
        let mut open: Vec<(&str, Span)> = Vec::new();
        let mut fragments = Vec::new();
        let (mut was_value, mut was_mark) = (false, true);
        loop {
            // Values are printed anew, and beside a word one could read as a part of it.
            let is_value = matches!(self.peek(0), Kind::Text(_) | Kind::Param(_))
                || self.is_now()
                || self.writer_ahead().is_some();
            let is_mark = matches!(self.peek(0), Kind::Symbol(mark) if mark != "&" && mark != ".");
            let would_touch = (is_value && !was_mark) || (was_value && !is_mark);
            if !fragments.is_empty() && (self.is_spaced() || would_touch) {
                fragments.push(Fragment::Text(" ".into()));
            }
            (was_value, was_mark) = (is_value, is_mark);
            if self.is("(") || self.is("[") {
                open.push((if self.is("(") { ")" } else { "]" }, self.span()));
            } else if open.last().is_some_and(|(close, _)| self.is(close)) {
                open.pop();
            } else if let Some((close, span)) = open.last()
                && (self.is_done() || [")", "]", ";"].iter().any(|end| self.is(end)))
            {
                return Err(Fault::new("syntax", *span, "this bracket is never closed")
                    .hint(format!("close it with {close}")));
            }
            fragments.extend(self.fragment()?);
            if open.is_empty() {
                return Ok(fragments);
            }
        }
    }

    fn is_now(&self) -> bool {
        ["now ( )", "current_timestamp", "current_date"].iter().any(|form| self.is(form))
            && !self.is_at(1, ".")
    }

    fn fragment(&mut self) -> Fallible<Vec<Fragment>> {
        let (span, spelling) = (self.span(), self.spelling());
        if let Some(now) = self.is_now().then(|| self.now()).flatten() {
            let now_alone = now.children().first().map(|inner| Fragment::Expr((*inner).clone()));
            return Ok(match now_alone {
                Some(inner) => vec![inner, Fragment::Text("::".into()), date(span)],
                None => vec![Fragment::Expr(now)],
            });
        }
        if let Some(writer) = self.writer()? {
            return Ok(vec![Fragment::Expr(writer)]);
        }
        if self.is_name(0) {
            let mut words = spelling.to_owned();
            let mut names = vec![self.name("a name")?];
            while self.is(".") && self.is_name(1) {
                self.advance();
                words = format!("{words}.{}", self.spelling());
                names.push(self.name("a name")?);
            }
            return Ok(vec![Fragment::Words(names, words)]);
        }
        Ok(vec![match self.advance() {
            Kind::Text(text) => Fragment::Expr(Expr::new(ExprKind::Text(text), span)),
            Kind::Param(name) => Fragment::Expr(Expr::new(ExprKind::Param(name), span)),
            _ => Fragment::Text(spelling.into()),
        }])
    }
}

fn date(span: Span) -> Fragment {
    Fragment::Words(vec![Name::new("date", span)], "date".into())
}

fn call(name: Vec<Name>) -> Function {
    Function { name, distinct: false, star: false, args: Vec::new(), filter: None, over: None }
}
