-- The application's tables that may be read. It locks none of them, so their sizes are the statistics'.
SELECT n.nspname::text, c.relname::text,
    (WITH RECURSIVE tree (oid) AS (
         SELECT c.oid UNION SELECT i.inhrelid FROM pg_inherits i JOIN tree ON i.inhparent = tree.oid)
     SELECT coalesce(sum(greatest(r.reltuples, pg_stat_get_live_tuples(r.oid))), 0)::float8
     FROM tree JOIN pg_class r USING (oid) WHERE r.relkind = 'r'),
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    (SELECT coalesce(json_agg(json_build_object(
         'column', a.attname, 'schema', pn.nspname, 'table', p.relname, 'key', pa.attname) ORDER BY k.conname), '[]')
     FROM pg_constraint k
     JOIN pg_attribute a ON (a.attrelid, a.attnum) = (k.conrelid, k.conkey[1])
     JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (k.confrelid, k.confkey[1])
     JOIN pg_class p ON p.oid = k.confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
     WHERE k.conrelid = c.oid AND k.contype = 'f' AND cardinality(k.conkey) = 1 AND k.conparentid = 0)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
    AND n.nspname NOT IN ('watchword', 'information_schema') AND NOT starts_with(n.nspname, 'pg_')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
ORDER BY 1, 2
