//! The trigger function of one watched table.

use super::entry::ROW_BYTES;

/// `excluded` is an SQL literal of the names of the columns to leave out.
pub(super) fn body(id: i32, excluded: Option<&str>) -> String {
    let changed = match excluded {
        Some(_) => "EXECUTE 'SELECT ' || kept || ' FROM changed r'",
        None => "SELECT changed.* FROM changed",
    };
    include_str!("sql/trigger.sql")
        .replace("{id}", &id.to_string())
        .replace("{row_bytes}", &ROW_BYTES.to_string())
        .replace("{changed}", changed)
        .replace("{excludes}", &excluded.is_some().to_string())
        // Last, as it holds the application's names.
        .replace("{excluded}", excluded.unwrap_or("'{}'"))
}

/// `EXECUTE` stays public, as whoever adds a partition needs it.
pub(super) fn define_function(id: i32, body: &str) -> String {
    let body = body.replace('\'', "''");
    format!(
        "CREATE OR REPLACE FUNCTION watchword.capture_{id}() RETURNS trigger
         LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
         SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = 'UTC'
         SET extra_float_digits = 3 SET bytea_output = hex AS '{body}';
         GRANT EXECUTE ON FUNCTION watchword.capture_{id} TO PUBLIC;
         COMMENT ON FUNCTION watchword.capture_{id} IS
             'Watchword: logs changes to the table with id {id} in watchword.watched.'"
    )
}

/// Unlike `DROP TRIGGER`, this needs no ownership of the tables.
pub(super) fn drop_function(id: i32) -> String {
    format!("DROP FUNCTION IF EXISTS watchword.capture_{id} CASCADE")
}
