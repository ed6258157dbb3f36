-- $1, $2: schemas (null to search the path) and names. One row for each, in order.
WITH path AS MATERIALIZED (SELECT watchword.capture_path() AS schemas), found AS MATERIALIZED (
    SELECT c.*, wanted.place, wanted.schema_name IS NULL AS is_bare
    FROM path CROSS JOIN unnest($1::text[], $2::text[]) WITH ORDINALITY wanted (schema_name, table_name, place)
    LEFT JOIN LATERAL (
        SELECT t.oid, t.relkind, t.relpersistence, n.nspname::text AS schema_name
        FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace
        WHERE t.relname = wanted.table_name::name AND t.relname::text = wanted.table_name
            AND coalesce(n.nspname::text = wanted.schema_name, n.nspname = ANY (path.schemas || 'pg_catalog'::name))
        ORDER BY array_position(path.schemas, n.nspname) LIMIT 1
    ) c ON true
), layouts AS MATERIALIZED (
    SELECT array_agg(relation) AS relations, jsonb_agg(columns) AS columns
    FROM watchword.capture_layouts(ARRAY(SELECT oid FROM found WHERE oid IS NOT NULL))
)
SELECT c.schema_name, c.relkind::text AS kind, c.relpersistence = 't' AS temporary,
    layouts.columns ->> array_position(layouts.relations, c.oid) - 1 AS columns,
    ARRAY(
        SELECT a.attname::text
        FROM pg_constraint k, unnest(k.conkey) WITH ORDINALITY u (attnum, place), pg_attribute a
        WHERE k.conrelid = c.oid AND k.contype = 'p' AND a.attrelid = c.oid AND a.attnum = u.attnum
        ORDER BY u.place
    ) AS primary_key,
    CASE WHEN c.oid IS NULL THEN ARRAY(
        SELECT CASE WHEN c.is_bare AND n.nspname = ANY (path.schemas) THEN t.relname::text
            ELSE n.nspname || '.' || t.relname END
        FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace
        WHERE t.relkind IN ('r', 'p') AND n.nspname NOT IN ('watchword', 'information_schema')
            AND NOT starts_with(n.nspname, 'pg_')
        ORDER BY t.relispartition, 1 LIMIT 5000
    ) END AS existing
FROM path CROSS JOIN found c CROSS JOIN layouts
ORDER BY c.place
