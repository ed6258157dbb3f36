//! Shorthands for a statement with its arguments, and for the statements that named rows share.

/// [`sqlx::query`] with `$1`, `$2` and so on bound to the arguments that follow the text. Unlike
/// sqlx's own macros of these three names, they need no database to compile.
macro_rules! query {
    ($sql:expr $(, $argument:expr)* $(,)?) => { sqlx::query($sql)$(.bind($argument))* };
}

macro_rules! query_as {
    ($sql:expr $(, $argument:expr)* $(,)?) => { sqlx::query_as($sql)$(.bind($argument))* };
}

macro_rules! query_scalar {
    ($sql:expr $(, $argument:expr)* $(,)?) => { sqlx::query_scalar($sql)$(.bind($argument))* };
}

/// Has a struct that derives `Encode` stand for a composite type with the same fields in the same order.
macro_rules! composite {
    ($row:ty, $name:literal) => {
        impl sqlx::Type<sqlx::Postgres> for $row {
            fn type_info() -> sqlx::postgres::PgTypeInfo {
                sqlx::postgres::PgTypeInfo::with_name($name)
            }
        }

        impl sqlx::postgres::PgHasArrayType for $row {
            fn array_type_info() -> sqlx::postgres::PgTypeInfo {
                sqlx::postgres::PgTypeInfo::array_of($name)
            }
        }
    };
}

/// Makes the rows of a `SELECT` [`super::named::Named`], and gives their module `KIND`, `get` and
/// `list`.
macro_rules! named {
    ($row:ty, $kind:literal, $select:literal) => {
        named!($row, $kind, $select, "name");
    };
    ($row:ty, $kind:literal, $select:literal, $name:literal) => {
        /// Its kind in messages, in locks and in the record of uses.
        pub const KIND: &str = $kind;

        impl $crate::store::named::Named for $row {
            const KIND: &str = KIND;

            fn name(&self) -> &str {
                &self.name
            }

            fn version(&self) -> $crate::store::named::Version {
                let (number, created_at) = (self.version.into(), self.created_at);
                $crate::store::named::Version { number, created_at }
            }
        }

        pub async fn get(db: impl sqlx::PgExecutor<'_>, name: &str) -> sqlx::Result<Option<$row>> {
            query_as!(concat!($select, " WHERE ", $name, " = $1"), name).fetch_optional(db).await
        }

        /// By name, starting after `after`.
        pub async fn list(
            db: impl sqlx::PgExecutor<'_>,
            after: Option<&str>,
            limit: i64,
        ) -> sqlx::Result<Vec<$row>> {
            let sql = concat!(
                concat!($select, " WHERE $1::text IS NULL OR ", $name, " > $1"),
                concat!(" ORDER BY ", $name, " LIMIT $2")
            );
            query_as!(sql, after, limit).fetch_all(db).await
        }
    };
}

/// A condition that always holds, and has a scan of very many rows leave its core to others now and then.
macro_rules! with_breaks {
    () => {
        "(seq % 2003 <> 0 OR pg_sleep(0.002) IS NOT NULL)"
    };
}
