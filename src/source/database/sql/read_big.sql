-- The entries between two snapshots, streamed. Long texts are fetched only after the sort.
-- $1, $2: the cursor's epoch and snapshot. $3, $4: the tables. $5: the later snapshot. $6: the last seq read.
WITH tables AS MATERIALIZED (
    SELECT ARRAY(
        SELECT (SELECT w.id FROM watchword.watched w WHERE (w.schema_name, w.table_name) = (t.schema_name, t.table_name))
        FROM unnest($3::text[], $4::text[]) t (schema_name, table_name)
    ) AS ids, ARRAY(SELECT generate_subscripts($4::text[], 1)) AS places
)
SELECT {entry}
FROM (
    SELECT u.* FROM watchword.log_unread($1, $2::text::pg_snapshot) u
    WHERE pg_visible_in_snapshot(u.xid, (SELECT $5::text::pg_snapshot)) AND u.seq > $6
        AND u.watched = ANY ((SELECT ids FROM tables)::integer[])
    ORDER BY u.seq OFFSET 0
) l, LATERAL (SELECT (SELECT ids FROM tables), (SELECT places FROM tables)) t
ORDER BY l.seq
