-- What doctor says of the way to a database and of its dumps: whether it is fine, a subject, a message
-- and a hint for each. $1: the most connections that a process opens.
(
    SELECT most >= $1, 'connections',
        format('%s allows %s connections, and each Watchword process may open %s', what, most, $1::integer)
            || CASE WHEN most < 4 THEN ', and needs 4 to work at all' WHEN most < $1 THEN ', so work under load is slower' ELSE '' END,
        CASE WHEN most < $1 THEN format('lower --max-connections, or run: %s %s', cure, $1 + 5) ELSE '' END
    FROM pg_roles r, pg_database d, LATERAL (VALUES
        (r.rolconnlimit, format('the CONNECTION LIMIT of role %I', r.rolname), format('ALTER ROLE %I CONNECTION LIMIT', r.rolname), r.rolsuper),
        (d.datconnlimit, format('the CONNECTION LIMIT of database %I', d.datname), format('ALTER DATABASE %I CONNECTION LIMIT', d.datname), r.rolsuper),
        (current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer,
            'the server', 'ALTER SYSTEM SET max_connections =', false)
    ) limits (most, what, cure, is_waived)
    WHERE r.rolname = session_user AND d.datname = current_database() AND most >= 0 AND NOT is_waived
    ORDER BY most LIMIT 1
)
UNION ALL
SELECT false, 'schema', format('the URL names the schema %I, which does not exist', $2::text),
    'correct the parameter schema, as no table is found by its bare name'
WHERE $2 IS NOT NULL AND NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = $2)
UNION ALL
SELECT true, 'dumps',
    format('a dump that leaves our schema out, as pg_dump --schema=%s does, still holds our triggers on %s, and fails to load at them',
        c.relnamespace::regnamespace, array_to_string((array_agg(DISTINCT c.oid::regclass::text))[:10], ', ')),
    'pass such a dump through: grep -v ''!watchword_'''
FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid
WHERE starts_with(t.tgname, '!watchword_') AND NOT c.relispartition
GROUP BY c.relnamespace
