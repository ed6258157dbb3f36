-- A whole read in one round trip: a head, repeated beside each entry. A big batch gives the head alone.
-- $1, $2: the cursor's epoch and snapshot. $3, $4: the tables. $5, $6: the most entries and bytes. $7: a shard.
-- The clock is now(), as PostgreSQL sets statement_timestamp() again after it has taken the snapshot.
WITH found AS MATERIALIZED (
    SELECT * FROM watchword.log_unread($1, $2::text::pg_snapshot) LIMIT $5::bigint + 1
), tables AS MATERIALIZED (
    -- Only those that were written are looked up, as a reader may have hundreds.
    SELECT array_agg(w.id) AS ids, array_agg(place) AS places
    FROM watchword.watched w, unnest(array_positions($4::text[], w.table_name)) place
    WHERE w.id = ANY (ARRAY(SELECT DISTINCT watched FROM found)) AND ($3::text[])[place] = w.schema_name
), entries AS (
    SELECT * FROM found WHERE watched = ANY ((SELECT ids FROM tables)::integer[]) AND (SELECT count(*) FROM found) > 1
), head AS MATERIALIZED (
    SELECT count(*) > 0 AS new, EXISTS ({tangled}) AS tangled, pg_current_snapshot()::text AS snapshot,
        (SELECT c.epoch FROM watchword.capture c) AS epoch, (SELECT r.id FROM watchword.capture_run r) AS run, {changes} AS changes,
        count(*) > $5 OR coalesce(sum(
            coalesce(octet_length(old_rows), 0) + coalesce(octet_length(new_rows), 0)
        ) FILTER (WHERE watched = ANY (tables.ids)), 0) > $6::bigint AS big
    FROM found, tables
)
SELECT {entry}, NULL::text, NULL::integer, head.new, head.big, head.tangled, head.snapshot, head.epoch, head.run, head.changes, now() AS clock
FROM head CROSS JOIN tables
LEFT JOIN found l ON NOT head.big AND l.watched = ANY (tables.ids)
ORDER BY l.seq
