-- $1, $2: a polled table in SQL, and its column. What is wrong with them, and the cure.
WITH cursor AS (
    SELECT c.oid, c.relkind, a.attnum, a.attnotnull, quote_ident(a.attname) AS name
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.oid = to_regclass($1) AND a.attname::text = $2
)
SELECT format('%s is polled by %s, which may be NULL, and such a row is not judged', $1, name),
    format('run: ALTER TABLE %s ALTER %s SET NOT NULL', $1, name)
FROM cursor WHERE relkind IN ('r', 'p') AND NOT attnotnull
UNION ALL
SELECT format('%s is polled by %s, which has no index, so all of it is read every second', $1, name),
    format('run: CREATE INDEX ON %s (%s)', $1, name)
FROM cursor WHERE relkind IN ('r', 'p', 'm')
    AND NOT EXISTS (SELECT FROM pg_index i WHERE i.indrelid = cursor.oid AND i.indkey[0] = attnum)
