-- Gives a key to the present layout of each table in $1.
INSERT INTO watchword.layouts
SELECT watchword.capture_key(l.columns), l.columns
FROM (SELECT DISTINCT columns FROM watchword.capture_layouts($1)) l
ORDER BY 1
ON CONFLICT DO NOTHING
