-- Gives a key to the present layout of each table in $1.
INSERT INTO watchword.layouts
SELECT watchword.capture_key(l.columns), l.columns
FROM (
    SELECT DISTINCT watchword.capture_columns(r, watchword.capture_excluded_from(r))::text FROM unnest($1::oid[]) r
) l (columns)
ORDER BY 1
ON CONFLICT DO NOTHING
