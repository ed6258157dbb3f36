//! What a database is given before a schema runs in it: the virtual clock, and what hosts provide.

use std::sync::Arc;

use watchword_engine::scenario::{START, Sql};

use super::server::{OWNER, SUPERUSER, Server};
use super::statement::{self, Extension, Purpose};
use crate::postgres::{Error, Lease};

/// Only a superuser may install these, though they reach no file, program or other server.
const HARMLESS: [&str; 6] =
    ["autoinc", "bloom", "earthdistance", "insert_username", "postgis", "vector"];
/// Supabase's schema `extensions` has these from the start.
const PREINSTALLED: [&str; 2] = ["pgcrypto", "uuid-ossp"];

/// Common extensions, each with names that it defines.
const DEFINING: [(&str, &str); 7] = [
    ("citext", "citext"),
    ("hstore", "hstore"),
    ("ltree", "ltree"),
    ("pg_trgm", "gin_trgm_ops gist_trgm_ops"),
    ("pgcrypto", "crypt digest gen_random_bytes gen_random_uuid gen_salt"),
    ("unaccent", "unaccent"),
    ("uuid-ossp", "uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 uuid_generate_v5"),
];

/// That extension's function would read the machine's clock.
const MODDATETIME: &str = "moddatetime() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN RETURN jsonb_populate_record(NEW, jsonb_build_object(TG_ARGV[0], now())); END'";

/// Nobody has signed up in a scenario.
pub const RELEASE_USERS: &str = "DO $$ DECLARE found record; BEGIN
    FOR found IN SELECT conrelid::regclass AS owner, conname FROM pg_constraint
        WHERE confrelid = to_regclass('auth.users') AND conparentid = 0
    LOOP EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', found.owner, found.conname); END LOOP;
END $$";

/// Gives the first statement that needs Supabase's `auth`, if a stand-in has been made for that.
pub async fn provide<'a>(
    server: &Server,
    (database, owner): (&str, &Lease),
    schema: &'a [Arc<Sql>],
) -> Result<Option<&'a Arc<Sql>>, Error> {
    let (admin, owner) = (server.connect(SUPERUSER, database).await?, owner.client());
    let admin = admin.client();
    admin.batch_execute(&include_str!("clock.sql").replace("{start}", START)).await?;
    admin.batch_execute(&format!("ALTER SCHEMA public OWNER TO {OWNER}")).await?;
    // Whoever writes in a scenario may do so anywhere.
    for kind in ["SCHEMAS", "TABLES", "SEQUENCES"] {
        owner
            .batch_execute(&format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO PUBLIC"))
            .await?;
    }
    let needs_auth = schema.iter().find(|sql| names_auth(sql)).filter(|_| !makes(schema, "auth"));
    if needs_auth.is_some() {
        owner.batch_execute(include_str!("auth.sql")).await?;
    }
    let is_hosted = needs_auth.is_some()
        || (!makes(schema, "extensions")
            && schema.iter().any(|sql| sql.text.contains("extensions.")));
    let given = PREINSTALLED.map(|name| Extension { name, schema: Some("extensions") });
    let asked = schema.iter().filter_map(|sql| match statement::purpose(sql) {
        Purpose::Extension(extension) => Some(extension),
        _ => None,
    });
    let given = given.into_iter().filter(|_| is_hosted).map(|extension| (extension, true));
    for (extension, is_given) in given.chain(asked.map(|it| (it, false))) {
        let (name, schema, install) =
            (extension.name, extension.quoted_schema(), extension.installation());
        // What cannot be had shows when the schema's own statement for it is run.
        let _ = owner.batch_execute(&format!("CREATE SCHEMA IF NOT EXISTS {schema}")).await;
        let _ = match name {
            "moddatetime" => {
                owner.batch_execute(&format!("CREATE FUNCTION {schema}.{MODDATETIME}")).await
            }
            _ if is_given => owner.batch_execute(&install).await,
            _ if HARMLESS.contains(&name) => admin.batch_execute(&install).await,
            _ => Ok(()),
        };
    }
    Ok(needs_auth)
}

/// The extension for what an error calls `type "public.hstore"` or `function crypt(text, text)`.
/// A dump of one schema, as Rails may make, uses extensions and does not install them.
pub fn extension_with(missing: &str) -> Option<Extension<'_>> {
    let kinds = ["type ", "function ", "operator class "];
    let rest = kinds.into_iter().find_map(|kind| missing.strip_prefix(kind))?;
    let full = rest.trim_start_matches('"').split(['"', '(', '[']).next()?;
    let (schema, wanted) = full.split_once('.').map_or((None, full), |(at, it)| (Some(at), it));
    let (name, _) = DEFINING.iter().find(|(_, names)| names.split(' ').any(|it| it == wanted))?;
    Some(Extension { name, schema })
}

pub fn makes(schema: &[Arc<Sql>], name: &str) -> bool {
    schema
        .iter()
        .any(|sql| matches!(statement::purpose(sql), Purpose::Schema(made) if made == name))
}

fn names_auth(sql: &Sql) -> bool {
    let is_known =
        |it: &[&str]| matches!(it, ["auth", ".", "users" | "uid" | "jwt" | "role" | "email"]);
    // The words do not reach into a function's body.
    statement::words(sql).windows(3).any(is_known)
        || ["auth.uid()", "auth.jwt()", "auth.users"].iter().any(|name| sql.text.contains(name))
}
