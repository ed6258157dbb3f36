-- The zone that those who write to the database get, unless it is UTC; our own sessions set theirs.
-- Then the columns among the words of $1 that hold times, in the tables among them.
WITH settings AS (
    SELECT s.setrole, s.setdatabase, substr(setting, length('timezone=') + 1) AS zone
    FROM pg_db_role_setting s, unnest(s.setconfig) setting
    WHERE s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        AND lower(setting) LIKE 'timezone=%'
), zones (rank, zone) AS (
    SELECT 1, coalesce(
        (SELECT zone FROM settings WHERE setrole = 0 ORDER BY setdatabase DESC LIMIT 1),
        (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone'))
    UNION ALL
    SELECT 2, zone FROM settings JOIN pg_roles r ON r.oid = setrole
    WHERE r.rolcanlogin AND EXISTS (
        SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND n.nspname NOT IN ('watchword', 'pg_catalog', 'information_schema')
            AND has_table_privilege(r.oid, c.oid, 'INSERT, UPDATE'))
), columns AS (
    SELECT DISTINCT a.attname::text AS name, format_type(base.oid, -1) AS sql_type
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type base ON base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    WHERE c.relname = ANY ($1::text[]::name[]) AND a.attname = ANY ($1::text[]::name[]) AND base.typcategory IN ('D', 'R', 'A')
)
SELECT (
    SELECT zone FROM zones
    WHERE CASE WHEN zone ILIKE 'interval%' THEN true ELSE EXISTS (
        SELECT FROM unnest(ARRAY[now(), now() + interval '4 months', now() + interval '8 months']) moment
        WHERE moment AT TIME ZONE zone <> moment AT TIME ZONE 'UTC') END
    ORDER BY rank, zone LIMIT 1
), ARRAY(SELECT name FROM columns ORDER BY name, sql_type), ARRAY(SELECT sql_type FROM columns ORDER BY name, sql_type)
