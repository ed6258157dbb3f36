//! Resolves a definition against the source: which rows, which columns, and what they hold.

use std::time::Duration;

use tokio_postgres::types::Type;
use watchword_engine::compile::{check_zone, no_such_column};
use watchword_engine::qualified_name;
use watchword_engine::row::{Table, may_read_hidden};
use watchword_engine::syntax::{format_expr, quote_name};
use watchword_tah::{BoundKind, Method, Points, Shape, Tah};

use super::definition::{Definition, Generate};
use super::{Error, names};
use crate::source::{Reading, Sources};

/// The longest that the source may take to give a TAH's rows.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// A column or an expression.
#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    pub sql: String,
    /// `None` for what can only be told apart, and not measured.
    pub kind: Option<BoundKind>,
    pub is_text: bool,
    /// Whether it is `numeric`, whose equal values may differ in their zeros.
    pub is_decimal: bool,
    /// Whether it is a hidden column, or made of one.
    pub is_hidden: bool,
    /// Whether it is listed as a column to show whole.
    pub is_revealed: bool,
}

/// The values that a TAH is a hierarchy of.
pub(super) struct Subject {
    /// What follows `FROM`.
    pub from: String,
    /// The condition of the rows that count.
    pub filter: String,
    pub fields: Vec<Field>,
    /// What its rows are grouped by.
    pub per: Vec<Field>,
    /// What names each place, or describes each category.
    pub beside: Vec<Field>,
    /// The table whose terms the TAH explains without `USE-TAH`.
    pub of_table: Option<String>,
    all: Vec<Field>,
    /// The table that the definition names, or else one that lists nothing.
    pub table: Table,
    has_query: bool,
}

impl Subject {
    pub async fn open(
        sources: &Sources,
        definition: &Definition,
    ) -> Result<(Reading, Subject), Error> {
        let table = match &definition.table {
            Some(name) => {
                Some(match names::of_query(name).filter(|_| definition.query.is_some()) {
                    Some(table) => table,
                    None => names::table(sources, name).await?,
                })
            }
            None => None,
        };
        // What a query calls its results says nothing of the table's own columns.
        let names_columns = definition.column.is_some() || definition.columns.is_some();
        let of_table = table.as_ref().filter(|_| names_columns).map(Table::full_name);
        let source = table.as_ref().and_then(|table| table.source.as_deref());
        let mut reading = sources.reading(source, TIME_LIMIT).await?;
        let from = match (&definition.query, &table) {
            (Some(query), _) => format!("({}\n) AS q", query.trim_end().trim_end_matches(';')),
            (None, Some(table)) => qualified_name(&table.schema, &table.name),
            (None, None) => return invalid("give `table` with `column` or `columns`, or `query`"),
        };
        let all = reading.columns(&format!("SELECT * FROM {from}")).await.map_err(at("query"))?;
        let (table, has_query) = (table.unwrap_or_default(), definition.query.is_some());
        let all = all.iter().filter(|(name, _)| has_query || !table.listed.excluded.contains(name));
        let all = all.map(|(name, of)| Field::new(name, quote_name(name), *of, &table)).collect();
        let filter = definition.generate.as_ref().and_then(|generate| generate.filter.as_ref());
        let filter = filter.map_or("true".into(), |filter| format!("({filter}\n)"));
        let filtered = format!("SELECT FROM {from} WHERE {filter}");
        reading.columns(&filtered).await.map_err(at("where"))?;
        let mut subject = Subject {
            from,
            filter,
            fields: vec![],
            beside: vec![],
            per: vec![],
            of_table,
            all,
            table,
            has_query,
        };
        subject.fields = match (&definition.column, &definition.columns) {
            (Some(_), Some(_)) => return invalid("give `column` or `columns`, not both"),
            (Some(column), None) => subject.find(&reading, std::slice::from_ref(column)).await?,
            (None, Some(columns)) => subject.find(&reading, columns).await?,
            (None, None) if definition.query.is_some() => subject.all.clone(),
            (None, None) => return invalid("give `column`, `columns` or `query`"),
        };
        if !(1..=Points::MAX_COLUMNS).contains(&subject.fields.len()) {
            return invalid(format!("give from 1 to {} columns", Points::MAX_COLUMNS));
        }
        subject.per = subject.find(&reading, definition.per.as_deref().unwrap_or_default()).await?;
        subject.check_groups(definition)?;
        if let Some(zone) = &definition.zone {
            check_zone(crate::zones::MACHINE, zone)
                .or_else(|why| invalid(format!("zone: {why}")))?;
            reading.set_zone(zone).await?;
        }
        Ok((reading, subject))
    }

    fn check_groups(
        &self,
        Definition { per, zone, edited_groups, .. }: &Definition,
    ) -> Result<(), Error> {
        let edited = edited_groups.as_deref().unwrap_or_default();
        if per.is_none() {
            let has_stray = zone.is_some() || !edited.is_empty();
            return if has_stray {
                invalid("`zone` and `edited_groups` go with `per`")
            } else {
                Ok(())
            };
        }
        if self.per.is_empty()
            || !matches!(self.fields[..], [Field { kind: Some(BoundKind::Number), .. }])
        {
            return invalid("per: it lists what to group by, for a TAH of one numeric column");
        }
        if let Some(Field { name, .. }) = self.per.iter().find(|field| field.is_hidden) {
            return invalid(format!(
                "per: {name} is hidden, and the groups would show its values; group by another \
                 column, or list this one in its source's reveal_columns"
            ));
        }
        match edited.iter().find(|it| it.key.len() != self.per.len() || !it.root.is_of_numbers()) {
            Some(group) => invalid(format!(
                "the group {} needs a value for each of `per`, and a tree with ranges of numbers",
                group.key_text()
            )),
            None => Ok(()),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.name.clone()).collect()
    }

    /// Chooses the method, and the shape that it makes of these columns. The default terms of one
    /// column get `of_default_terms`.
    pub async fn plan(
        &mut self,
        reading: &Reading,
        generate: &Generate,
        of_default_terms: Method,
    ) -> Result<(Method, Shape), Error> {
        let measures: Vec<_> = self.fields.iter().filter(|field| field.kind.is_some()).collect();
        let named_so = |names| measures.iter().any(|field| field.is_called(names));
        let are_places = generate.places.unwrap_or(
            measures.len() == 2
                && generate.weights.is_none()
                && (generate.label.is_some() || named_so(LATITUDE) && named_so(LONGITUDE)),
        );
        let method = generate.method.unwrap_or(match self.fields.as_slice() {
            _ if are_places => Method::Kmeans,
            [first, ..] if first.kind.is_none() || generate.by.is_some() => Method::Pattern,
            [_] if generate.terms.is_none() => of_default_terms,
            [_] => Method::Optimal,
            _ => Method::Kmeans,
        });
        let shape = match (method, self.fields.len()) {
            (Method::Centred | Method::Optimal, 1) => Shape::Ranges,
            _ if !self.per.is_empty() => {
                return invalid("per: it goes with the methods centred and optimal");
            }
            (Method::Pattern, _) => Shape::Categories,
            (Method::Disc, 1) => Shape::Ranges,
            (Method::Centred | Method::Optimal, _) => {
                return invalid(
                    "centred and optimal take one column; for several, use kmeans or disc",
                );
            }
            (Method::Disc, _) => Shape::Boxes,
            _ if are_places => Shape::Places,
            _ => Shape::Clusters,
        };
        let has_axes = matches!(shape, Shape::Boxes | Shape::Clusters);
        let options = [
            ("weights", generate.weights.is_some(), has_axes),
            ("label", generate.label.is_some(), shape == Shape::Places),
            ("by", generate.by.is_some(), method == Method::Pattern),
            ("radius", generate.radius.is_some(), method == Method::Dbscan),
            (
                "min_rows",
                generate.min_rows.is_some(),
                method == Method::Dbscan || !self.per.is_empty(),
            ),
        ];
        if let Some((name, ..)) = options.iter().find(|(_, given, fits)| *given && !fits) {
            return invalid(format!("`{name}` has no meaning for this method on {shape}"));
        }
        self.arrange(shape)?;
        let chosen = generate.by.clone().or(generate.label.clone().map(|label| vec![label]));
        let others = self
            .all
            .iter()
            .filter(|other| other.name != self.fields[0].name && !other.is_hidden)
            .cloned();
        self.beside = match (chosen, shape) {
            (Some(chosen), _) => self.find(reading, &chosen).await?,
            _ if !self.beside.is_empty() => std::mem::take(&mut self.beside),
            (_, Shape::Places) => others.filter(|other| other.is_text).take(1).collect(),
            (_, Shape::Categories) => others.take(Points::MAX_COLUMNS).collect(),
            _ => Vec::new(),
        };
        let kept = match shape {
            Shape::Categories => &self.fields[..],
            Shape::Places => &[&self.fields[..], &self.beside[..]].concat(),
            _ => &[],
        };
        if let Some(Field { name, .. }) = kept.iter().find(|field| field.is_hidden) {
            return invalid(format!(
                "{name} is hidden, and a tree of {shape} would hold its values; write the tree by \
                 hand, or list the column in its source's reveal_columns"
            ));
        }
        Ok((method, shape))
    }

    /// Checks that a tree is one of these columns, and puts them in its order.
    pub fn fit(&mut self, tree: &Tah) -> Result<(), Error> {
        self.arrange(tree.shape())?;
        self.beside.clear();
        let axes = &tree.root().axes;
        if matches!(tree.shape(), Shape::Boxes | Shape::Clusters) {
            let place = |field: &Field| axes.iter().position(|axis| axis.column == field.name);
            self.fields.sort_by_key(place);
            if !axes.iter().map(|axis| &axis.column).eq(&self.names()) {
                return invalid(format!("the root's `axes` must be {}", self.names().join(", ")));
            }
        }
        let samples = tree.any_bound().into_iter().chain(axes.iter().map(|axis| &axis.min));
        let mut pairs = self.fields.iter().zip(samples);
        match pairs.find(|(field, bound)| family(field.kind) != family(Some(bound.kind()))) {
            Some((Field { name, kind, .. }, bound)) => {
                invalid(format!("{name} holds {}, and the tree has {bound}", family(*kind)))
            }
            None => Ok(()),
        }
    }

    /// Keeps the fields that a tree of this shape is over, and sets the others beside them.
    fn arrange(&mut self, shape: Shape) -> Result<(), Error> {
        match shape {
            Shape::Categories => {
                self.beside = self.fields.split_off(1);
                return Ok(());
            }
            Shape::Places => {
                self.beside = self.fields.extract_if(.., |field| field.kind.is_none()).collect();
                self.fields.sort_by_key(|field| field.is_called(LONGITUDE));
                if !self.fields.iter().map(|field| field.kind).eq([Some(BoundKind::Number); 2]) {
                    return invalid("places take two numeric columns: latitude, then longitude");
                }
            }
            Shape::Ranges if self.fields.len() > 1 => {
                return invalid("a tree of ranges is over one column; for boxes, give `axes`");
            }
            Shape::Ranges | Shape::Boxes | Shape::Clusters => {}
        }
        match self.fields.iter().find(|field| field.kind.is_none()) {
            Some(Field { name, .. }) => invalid(format!(
                "{name} holds neither numbers nor times, so it can have no {shape}; \
                 use the method pattern, or nodes with `values`"
            )),
            None => Ok(()),
        }
    }

    async fn find(&self, reading: &Reading, written: &[String]) -> Result<Vec<Field>, Error> {
        let mut found: Vec<Field> = Vec::new();
        for text in written {
            let called = |name: &str| self.all.iter().find(|f| f.name == name || f.sql == name);
            let is_word = text.chars().all(|c| c.is_alphanumeric() || c == '_');
            let field = match called(text).or(called(&text.to_lowercase())) {
                Some(field) => field.clone(),
                None if is_word && !self.has_query => {
                    return invalid(format!("column: {}", no_such_column(&self.table, text)));
                }
                None => {
                    let sql = format!("({text}\n)");
                    let select = format!("SELECT {sql} FROM {}", self.from);
                    let types = reading.columns(&select).await.map_err(at("column"))?;
                    let of = types.first().map_or(Type::TEXT.oid(), |(_, of)| *of);
                    Field::new(&format_expr(text).unwrap_or(text.clone()), sql, of, &self.table)
                }
            };
            if found.iter().any(|other| other.name == field.name) {
                return invalid(format!("the column {text} is given twice"));
            }
            found.push(field);
        }
        Ok(found)
    }
}

const LATITUDE: &[&str] = &["lat", "latitude"];
const LONGITUDE: &[&str] = &["lon", "lng", "long", "longitude"];

impl Field {
    fn new(name: &str, sql: String, oid: u32, table: &Table) -> Field {
        // Any other type is only told apart by its text.
        let of = Type::from_oid(oid).unwrap_or(Type::UNKNOWN);
        let kind = match of {
            Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 => {
                Some(BoundKind::Number)
            }
            Type::DATE => Some(BoundKind::Date),
            Type::TIMESTAMP => Some(BoundKind::Timestamp),
            Type::TIMESTAMPTZ => Some(BoundKind::Instant),
            Type::TIME => Some(BoundKind::TimeOfDay),
            _ => None,
        };
        let is_text = matches!(of, Type::TEXT | Type::VARCHAR | Type::BPCHAR);
        let is_revealed = table.reveals(name);
        let is_hidden = match table.column(name) {
            Some(column) => table.hides(column),
            None if of == Type::BOOL => false,
            // A name alone makes no number or time a credential.
            None if kind.is_some() => {
                sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| table.withholds(it))
            }
            None => may_read_hidden(&sql, &[table]),
        };
        Field {
            name: name.into(),
            sql,
            kind,
            is_text,
            is_decimal: of == Type::NUMERIC,
            is_hidden,
            is_revealed,
        }
    }

    fn is_called(&self, words: &[&str]) -> bool {
        self.name.to_lowercase().split(['_', ' ']).any(|word| words.contains(&word))
    }
}

fn family(kind: Option<BoundKind>) -> &'static str {
    match kind {
        None => "categories",
        Some(BoundKind::Number) => "numbers",
        Some(BoundKind::TimeOfDay) => "times of day",
        Some(_) => "dates or timestamps",
    }
}

fn invalid<T>(why: impl Into<String>) -> Result<T, Error> {
    Err(Error::Invalid(why.into()))
}

/// Names the field of the request whose SQL was refused.
pub(super) fn at(field: &str) -> impl Fn(crate::postgres::Error) -> Error {
    move |error| match error.into() {
        Error::Invalid(why) => Error::Invalid(format!("{field}: {why}")),
        other => other,
    }
}
