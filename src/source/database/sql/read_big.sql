-- The entries between two snapshots, streamed. Long texts are fetched only after the sort.
-- $1, $2: the cursor's epoch and snapshot. $3, $4: the tables. $5: the later snapshot. $6: the last seq read.
-- $7: the tables that are to be arranged, in each order that a rule needs.
WITH tables AS MATERIALIZED (
    SELECT ARRAY(
        SELECT (SELECT w.id FROM watchword.watched w WHERE (w.schema_name, w.table_name) = (t.schema_name, t.table_name))
        FROM unnest($3::text[], $4::text[]) t (schema_name, table_name)
    ) AS ids, ARRAY(SELECT generate_subscripts($4::text[], 1)) AS places
), orders AS MATERIALIZED (
    SELECT number::integer - 1 AS number, ARRAY(
        SELECT w.id FROM jsonb_array_elements(names) WITH ORDINALITY t (name, place)
        JOIN watchword.watched w ON (w.schema_name, w.table_name) = (name ->> 0, name ->> 1) ORDER BY place
    ) AS ids
    FROM jsonb_array_elements($7) WITH ORDINALITY o (names, number)
), batch AS NOT MATERIALIZED (
    SELECT * FROM watchword.log_unread($1, $2::text::pg_snapshot) WHERE pg_visible_in_snapshot(xid, (SELECT $5::text::pg_snapshot))
)
SELECT {entry}, l.old_layout, l.audience
FROM (
    SELECT * FROM (
        SELECT xid, seq, written_at, watched, depth, nesting, kind, op, layout, old_rows, new_rows, reason,
            NULL::text AS old_layout, NULL::integer AS audience
        FROM batch WHERE seq > $6 AND watched <> ALL (coalesce((SELECT ids FROM orders LIMIT 1), '{}'))
        UNION ALL ({arranged} OFFSET 0)
    ) u WHERE u.watched = ANY ((SELECT ids FROM tables)::integer[])
    ORDER BY u.seq, u.audience OFFSET 0
) l, LATERAL (SELECT (SELECT ids FROM tables), (SELECT places FROM tables)) t
ORDER BY l.seq, l.audience
