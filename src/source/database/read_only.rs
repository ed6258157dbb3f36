//! Describes tables and types in a database where nothing of ours is installed.

use tokio_postgres::types::{Kind, Type as PgType};
use watchword_engine::qualified_name;
use watchword_engine::row::{Column, Layout, Table, Type};
use watchword_engine::syntax::quote_name;

use super::{Database, Described, Error};
use crate::postgres::Lease;

const RELATION: &str = "SELECT n.nspname::text, c.relname::text, ARRAY(
        SELECT a.attname::text FROM pg_index i, unnest(i.indkey) k (attnum), pg_attribute a
        WHERE i.indrelid = c.oid AND i.indisprimary AND a.attrelid = c.oid AND a.attnum = k.attnum), c.oid
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass($1) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')";

const COLLATIONS: &str = r#"SELECT nullif(nullif(a.attcollation::regcollation::text, '"default"'), '-'),
        coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = a.attcollation), true)
    FROM pg_attribute a WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"#;

impl Database {
    pub(super) async fn describe_read_only(
        &self,
        (schema, name): (Option<&str>, &str),
    ) -> Result<Described, Error> {
        let written =
            schema.map_or_else(|| quote_name(name), |schema| qualified_name(schema, name));
        let mut lease = self.0.computing.get().await?;
        lease.begin(self.begin_reading()).await?;
        let found = lease.query(RELATION, &[&written.replace('\0', "")]).await?.pop();
        lease.end("ROLLBACK").await?;
        let Some(row) = found else { return Ok(Described::Missing { existing: Vec::new() }) };
        let (schema, name): (String, String) = (row.get(0), row.get(1));
        let written = qualified_name(&schema, &name);
        let select = lease.client().prepare(&format!("SELECT * FROM {written}")).await?;
        let collations = lease.query(COLLATIONS, &[&row.get::<_, u32>(3)]).await?;
        let mut columns = Vec::new();
        for (column, collation) in select.columns().iter().zip(collations) {
            let (kind, sql_type) = of_type(&lease, column.type_()).await?;
            let kind = if collation.get(1) { kind } else { Type::Other };
            let (name, collation) = (column.name().into(), collation.get(0));
            columns.push(Column { name, kind, sql_type, collation });
        }
        let (layout, primary_key) = (Layout { columns }, row.get(2));
        let table = Table { schema, name, layout, primary_key, ..Table::default() };
        Ok(Described::Pollable(table, format!("{written} is in a source that is only read")))
    }
}

/// A type for the engine, and its name in SQL. The driver has resolved a domain to its base.
pub(super) async fn of_type(lease: &Lease, of: &PgType) -> Result<(Type, String), Error> {
    let name = lease.query_one("SELECT format_type($1, -1)", &[&of.oid()]).await?;
    Ok((kind(of), name.get(0)))
}

fn kind(of: &PgType) -> Type {
    match (of.kind(), of) {
        (Kind::Enum(labels), _) => Type::Enum(labels.clone()),
        (Kind::Array(element), _) if *element != PgType::BOX => Type::Array(kind(element).into()),
        (Kind::Domain(base), _) => kind(base),
        (_, &PgType::BOOL) => Type::Bool,
        (_, &PgType::INT2) => Type::Int2,
        (_, &PgType::INT4) => Type::Int4,
        (_, &PgType::INT8) => Type::Int8,
        (_, &PgType::NUMERIC) => Type::Numeric,
        (_, &PgType::FLOAT4) => Type::Float4,
        (_, &PgType::FLOAT8) => Type::Float8,
        (_, &PgType::TEXT | &PgType::VARCHAR) => Type::Text,
        (_, &PgType::UUID) => Type::Uuid,
        (_, &PgType::DATE) => Type::Date,
        (_, &PgType::TIMESTAMP) => Type::Timestamp,
        (_, &PgType::TIMESTAMPTZ) => Type::Timestamptz,
        (_, &PgType::INTERVAL) => Type::Interval,
        (_, &PgType::JSON | &PgType::JSONB) => Type::Json,
        _ => Type::Other,
    }
}
