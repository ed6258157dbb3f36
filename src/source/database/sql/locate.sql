-- Finds columns by where they stood ($4 to $6) and by name ($1 to $3). For each that exists: which was
-- asked for, its name and place, and which of the tables $7, $8 it is of. Those found by place come first.
WITH RECURSIVE sought AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::oid[], $5::text[], $6::int2[])
        WITH ORDINALITY s (schema_name, table_name, column_name, relation, stamp, number, place)
), found AS (
    SELECT s.place, s.stamp, a.attrelid, a.attnum, a.attname
    FROM sought s JOIN pg_attribute a ON a.attrelid = s.relation AND a.attnum = s.number AND NOT a.attisdropped
    UNION ALL
    SELECT s.place, NULL, a.attrelid, a.attnum, a.attname
    FROM sought s JOIN pg_namespace n ON n.nspname = s.schema_name::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = s.table_name::name
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = s.column_name::name AND a.attnum > 0
), asked AS (
    SELECT t.place, c.oid FROM unnest($7::text[], $8::text[]) WITH ORDINALITY t (schema_name, table_name, place)
    JOIN pg_namespace n ON n.nspname = t.schema_name::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.table_name::name
), above AS (
    TABLE asked UNION SELECT place, i.inhparent FROM pg_inherits i JOIN above ON i.inhrelid = above.oid
), below AS (
    TABLE asked UNION SELECT place, i.inhrelid FROM pg_inherits i JOIN below ON i.inhparent = below.oid
), families AS (
    SELECT oid, array_agg(place) AS tables FROM (TABLE above UNION TABLE below) family GROUP BY oid
)
SELECT f.place, n.nspname::text, c.relname::text, f.attname::text, c.oid, d.xmin::text, f.attnum, coalesce(families.tables, '{}')
FROM found f JOIN pg_class c ON c.oid = f.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
-- What ties a table to its row type is written once, when the table is made.
JOIN pg_depend d ON d.classid = 'pg_type'::regclass AND d.objid = c.reltype AND d.refclassid = 'pg_class'::regclass AND d.deptype = 'i'
LEFT JOIN families ON families.oid = c.oid
WHERE f.stamp IS NULL OR f.stamp = d.xmin::text
ORDER BY f.stamp IS NULL, f.place
