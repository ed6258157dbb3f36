-- How many entries lie between two snapshots, and the places of the tables that have to be arranged.
-- $1, $2: the cursor's epoch and snapshot. $3, $4: the tables. $5: the later snapshot.
WITH tables AS MATERIALIZED (
    SELECT array_agg(w.id) AS ids, array_agg(place) AS places
    FROM unnest($3::text[], $4::text[]) WITH ORDINALITY t (schema_name, table_name, place)
    JOIN watchword.watched w USING (schema_name, table_name)
    -- Any other table has neither marks nor moves.
    WHERE EXISTS (SELECT FROM watchword.capture_details d WHERE d.watched = w.id)
), entries AS MATERIALIZED (
    SELECT xid, watched, kind, op, reason FROM watchword.log_unread($1, $2::text::pg_snapshot)
    WHERE (SELECT ids FROM tables) IS NOT NULL AND watched = ANY ((SELECT ids FROM tables)::integer[])
        AND pg_visible_in_snapshot(xid, (SELECT $5::text::pg_snapshot))
)
SELECT (SELECT count(*) FROM entries), ARRAY(SELECT DISTINCT places[array_position(ids, watched)] FROM ({tangled}) tangled ORDER BY 1)
FROM tables
