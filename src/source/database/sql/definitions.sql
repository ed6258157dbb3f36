-- The views and functions among the words of $1, each with the text of all that it uses. One reads the
-- session as Supabase's auth.uid() does. A setting that our own session has is the database's.
WITH RECURSIVE defined AS NOT MATERIALIZED (
    SELECT p.pronamespace AS schema, p.proname AS name, false AS is_view, coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) AS body,
        EXISTS (SELECT FROM pg_type t WHERE t.oid = ANY (p.proargtypes::oid[] || p.prorettype) AND t.typcategory = 'D') AS passes_times,
        (p.prosrc ~* '\mexecute\M' OR p.prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('internal', 'sql', 'plpgsql')))
            AND p.provolatile <> 'i'
            AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_proc'::regclass, p.oid, 'e')) AS is_opaque
    FROM pg_proc p WHERE p.pronamespace <> 'pg_catalog'::regnamespace
    UNION ALL
    SELECT relnamespace, relname, true, pg_get_viewdef(oid), false, false
    FROM pg_class WHERE relkind = 'v' AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
), reached AS (
    SELECT * FROM defined WHERE name = ANY ($1::text[]::name[])
    UNION
    SELECT r.schema, r.name, r.is_view, used.body, used.passes_times, used.is_opaque
    FROM reached r, regexp_matches(r.body, '(\w+)"?\s*(\()?', 'g') word, LATERAL (
        SELECT * FROM defined d WHERE d.name IN (word[1]::name, lower(word[1])::name) AND d.is_view = (word[2] IS NULL) OFFSET 0) used
)
SELECT json_build_object(
    'schema', n.nspname, 'name', r.name, 'is_view', is_view, 'bodies', array_agg(coalesce(body, '') ORDER BY body),
    'passes_times', bool_or(passes_times), 'is_opaque', bool_or(is_opaque),
    'reads_session', bool_or(EXISTS (
        SELECT FROM regexp_matches(body,
            '\m(?:session_user|current_user|current_role|inet_client_addr)\M|\mcurrent_setting\s*\(\s*(?:''+(\w*\.[\w.]*)|[^''\s])', 'gi') found
        WHERE CASE WHEN found[1] IS NULL THEN true
            WHEN EXISTS (SELECT FROM pg_extension WHERE found[1] LIKE extname || '.%') THEN false
            ELSE coalesce(current_setting(found[1], true), '') = '' END)))
FROM reached r JOIN pg_namespace n ON n.oid = r.schema GROUP BY n.nspname, r.name, is_view ORDER BY n.nspname, r.name, is_view
