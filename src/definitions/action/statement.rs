//! A user's statement, with JSON arguments bound to parameters of any type.
//!
//! The driver binds only binary values. So PostgreSQL first turns the JSON into values of the
//! parameters' types, the reverse of `to_json`, and their bytes are bound as they come.

use serde_json::Value;
use serde_json::value::RawValue;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo};
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, Encode, Executor, PgConnection, Postgres, Row, SqlSafeStr, Statement as _, Type,
};

pub struct Statement<'a> {
    sql: &'a str,
    types: Vec<PgTypeInfo>,
    pub type_names: Vec<String>,
}

impl<'a> Statement<'a> {
    pub async fn prepare(conn: &mut PgConnection, sql: &'a str) -> sqlx::Result<Self> {
        let prepared = conn.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
        let types =
            prepared.parameters().and_then(|types| types.left()).unwrap_or_default().to_vec();
        let type_names = sqlx::query_scalar(
            "SELECT pg_catalog.format_type(t, -1) FROM pg_catalog.unnest($1::oid[]) t",
        )
        .bind(types.iter().map(PgTypeInfo::oid).collect::<Vec<_>>())
        .fetch_all(conn)
        .await?;
        Ok(Self { sql, types, type_names })
    }

    /// Runs it with as many arguments as it has parameters.
    pub async fn execute(&self, conn: &mut PgConnection, args: &[&RawValue]) -> sqlx::Result<()> {
        let values = self.convert(conn, args).await?;
        conn.execute(self.bind(self.sql.to_owned(), values)).await.map(drop)
    }

    /// Its plan as JSON, with nulls for arguments. Nothing is run.
    pub async fn explain(&self, conn: &mut PgConnection) -> sqlx::Result<serde_json::Value> {
        let sql = format!("EXPLAIN (VERBOSE, FORMAT JSON) {}", self.sql);
        conn.fetch_one(self.bind(sql, vec![None; self.types.len()]).persistent(false))
            .await?
            .try_get(0)
    }

    async fn convert(
        &self,
        conn: &mut PgConnection,
        args: &[&RawValue],
    ) -> sqlx::Result<Vec<Option<Vec<u8>>>> {
        if args.is_empty() {
            return Ok(Vec::new());
        }
        let columns = Vec::from_iter(
            self.type_names.iter().zip(1..).map(|(name, n)| format!("\"${n}\" {name}")),
        );
        let members = args.iter().zip(&self.type_names).zip(1..).map(|((arg, name), n)| {
            let is_hstore = name.trim_end_matches("[]").rsplit('.').next() == Some("hstore");
            match is_hstore.then(|| serde_json::from_str(arg.get())) {
                Some(Ok(pairs)) => format!("\"${n}\":{}", hstore(pairs)),
                _ => format!("\"${n}\":{arg}"),
            }
        });
        let members = Vec::from_iter(members);
        let sql = format!(
            "SELECT * FROM pg_catalog.json_to_record($1::text::json) AS t ({})",
            columns.join(", ")
        );
        let row = sqlx::query(AssertSqlSafe(sql))
            .bind(format!("{{{}}}", members.join(",")))
            .fetch_one(conn)
            .await?;
        (0..args.len()).map(|index| row.try_get_unchecked(index)).collect()
    }

    fn bind(
        &self,
        sql: String,
        values: Vec<Option<Vec<u8>>>,
    ) -> Query<'static, Postgres, PgArguments> {
        let values = self.types.iter().cloned().zip(values);
        values.fold(sqlx::query(AssertSqlSafe(sql)), |query, (kind, bytes)| {
            query.bind(Binary { kind, bytes })
        })
    }
}

/// PostgreSQL makes an object of an `hstore`, but reads one only from its text.
fn hstore(value: Value) -> Value {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let pair = |(key, value): (String, Value)| match value {
        Value::Null => format!("{}=>NULL", quote(&key)),
        Value::String(text) => format!("{}=>{}", quote(&key), quote(&text)),
        other => format!("{}=>{}", quote(&key), quote(&other.to_string())),
    };
    match value {
        Value::Object(pairs) => Vec::from_iter(pairs.into_iter().map(pair)).join(",").into(),
        Value::Array(items) => items.into_iter().map(hstore).collect(),
        other => other,
    }
}

/// A value in PostgreSQL's binary form.
struct Binary {
    kind: PgTypeInfo,
    bytes: Option<Vec<u8>>,
}

impl Type<Postgres> for Binary {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_name("unknown")
    }
}

impl Encode<'_, Postgres> for Binary {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        buffer.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(self.kind.clone())
    }
}
