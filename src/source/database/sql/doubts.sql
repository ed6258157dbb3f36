-- Whether anything has happened to capture that the last check did not see. $1, $2: the tables. $3: the
-- lock under which we change triggers ourselves.
-- It is cheap and errs on the side of doubt; a survey then says whether a suspect has a gap.
SELECT clock_timestamp(), s.checked_at,
    pg_sequence_last_value('watchword.capture_switch') IS DISTINCT FROM 1 OR watchword.capture_was_off(),
    (SELECT concat_ws(' ', max(id), count(*), count(ended_at)) FROM watchword.capture_gaps),
    coalesce(suspects.places, '{}'), coalesce(suspects.since, '{}'), coalesce(suspects.are_altered, '{}')
FROM watchword.capture_state s, pg_snapshot_xmin(pg_current_snapshot()) oldest, LATERAL (
    SELECT array_agg(place) AS places, array_agg(coalesce(w.broken_since, s.checked_at)) AS since,
        -- What such a transaction writes is not logged, so no deadline can wait for it.
        array_agg(CASE WHEN found.alterer IS NULL THEN false
            WHEN EXISTS (SELECT FROM pg_locks l WHERE l.locktype = 'advisory' AND l.granted AND (l.classid::int8 << 32 | l.objid::int8) = $3
                AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())) THEN false
            ELSE pg_xact_status((oldest::text::int8 + age(oldest::xid) - found.alterer)::text::xid8) = 'in progress' END) AS are_altered
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY wanted (schema_name, table_name, place)
    JOIN watchword.watched w USING (schema_name, table_name)
    CROSS JOIN LATERAL (
        SELECT coalesce(jsonb_object_agg(t.oid::text, t.xmin::text), '{}') AS stamps,
            bool_or(t.tgoldtable IS NOT NULL OR t.tgnewtable IS NOT NULL) AS logs_by_statement,
            -- The age of a transaction that has altered or dropped one, and that this snapshot does not see.
            min(age(t.xmax)) FILTER (WHERE t.tgrelid = w.relations[1] AND age(t.xmax) BETWEEN 1 AND age(oldest::xid)) AS alterer
        FROM pg_depend d JOIN pg_trigger t ON t.oid = d.objid
        WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = to_regproc('watchword.capture_' || w.id)
            AND d.classid = 'pg_trigger'::regclass) found
    WHERE w.broken_since IS NOT NULL OR w.stamps <> found.stamps OR found.alterer IS NOT NULL
        OR NOT EXISTS (
            SELECT FROM pg_proc f
            WHERE f.oid = to_regproc('watchword.capture_' || w.id) AND strpos(f.prosrc, 'watchword.log_write') > 0 OFFSET 0)
        OR NOT EXISTS (
            SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.oid = w.relations[1] AND c.relname = w.table_name::name AND n.nspname = w.schema_name::name OFFSET 0)
        OR EXISTS (
            SELECT FROM pg_inherits i WHERE i.inhrelid = w.relations[1] AND i.inhparent <> ALL (w.relations::oid[]) OFFSET 0)
        OR EXISTS (
            SELECT FROM pg_class root JOIN pg_inherits i ON i.inhparent = root.oid
            WHERE root.oid = ANY (w.relations::oid[]) AND root.relkind = 'r' AND i.inhrelid <> ALL (w.relations::oid[]) OFFSET 0)
        OR found.logs_by_statement AND EXISTS (SELECT FROM pg_subscription_rel r WHERE r.srrelid = w.relations[1] OFFSET 0)
) suspects
