-- The names of those functions and operators that could read more than their arguments. A name is
-- judged with all its forms, as which one is meant depends on types. Objects below 16384 are built in.
WITH extensions AS (
    SELECT objid FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND deptype = 'e'
)
SELECT name FROM pg_catalog.unnest(ARRAY[{functions}]::text[]) name
WHERE (
    SELECT pg_catalog.bool_or(oid < 16384 AND provolatile = 'i') AND pg_catalog.bool_and(
        CASE WHEN oid < 16384 THEN provolatile <> 'v' ELSE provolatile = 'i' AND oid IN (TABLE extensions) END)
    FROM pg_catalog.pg_proc WHERE proname = name::pg_catalog.name AND pg_catalog.pg_function_is_visible(oid)
) IS NOT TRUE OR pg_catalog.starts_with(name, 'pg_')
UNION ALL
-- One that takes a type of the application's is that type's own, unless PostgreSQL has none of its name.
SELECT o.oprname::text FROM pg_catalog.pg_operator o
WHERE o.oprname = ANY (ARRAY[{operators}]::pg_catalog.name[]) AND o.oid >= 16384 AND o.oprcode::oid NOT IN (TABLE extensions)
    AND pg_catalog.pg_operator_is_visible(o.oid)
    AND (o.oprleft < 16384 AND o.oprright < 16384
        OR NOT EXISTS (SELECT FROM pg_catalog.pg_operator b WHERE b.oprname = o.oprname AND b.oid < 16384))
