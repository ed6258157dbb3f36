-- A number that changes with anything that may alter what a query means or whether it may run, and
-- every five minutes besides. Our own log is emptied all the time, which must not count.
SELECT (floor(extract(epoch FROM now()) / 300) + hashtextextended(watchword.capture_path()::text, 0) + sum(part))::text FROM (
    SELECT hashtextextended(c.oid || ' ' || c.xmin, 1) FROM pg_class c
    WHERE c.oid >= 16384 AND c.relkind NOT IN ('i', 't') AND c.relpersistence <> 't' AND c.relnamespace <> 'watchword'::regnamespace
    UNION ALL SELECT hashtextextended(xmin::text, attrelid::int8) FROM pg_attribute WHERE attrelid >= 16384
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_type WHERE oid >= 16384
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_enum
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_cast WHERE oid >= 16384
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_collation WHERE oid >= 16384
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_policy
    UNION ALL SELECT hashtextextended(xmin::text, oid::int8) FROM pg_namespace
    UNION ALL SELECT hashtextextended(xmin::text, roleid::int8) FROM pg_auth_members
    UNION ALL SELECT hashtextextended(concat(rolname, rolsuper, rolinherit, rolbypassrls), oid::int8) FROM pg_roles
) parts (part)
