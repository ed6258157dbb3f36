-- Gives keys to the present layout of each table in $1.
INSERT INTO watchword.layouts
SELECT DISTINCT key, l.columns
FROM watchword.capture_layouts($1) l
CROSS JOIN LATERAL coalesce(pg_partition_root(l.relation)::oid, l.relation) root
LEFT JOIN watchword.watched w ON w.relations[1]::oid = root
CROSS JOIN unnest(ARRAY[
    watchword.capture_key(l.columns),
    CASE WHEN w.id IS NOT NULL AND watchword.capture_excluded_from(l.relation) = '{}'
        THEN watchword.capture_shape(w.id, root, l.relation) END]) key
WHERE key IS NOT NULL
ORDER BY 1
ON CONFLICT DO NOTHING
