-- The off switch, and times in which changes were not logged.

-- A transaction that switches capture off and on, and is still open or rolled back, has stored no gap.
CREATE OR REPLACE FUNCTION watchword.capture_was_off() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    resumed timestamptz := to_timestamp(pg_sequence_last_value('watchword.capture_resumed') / 1e6);
BEGIN
    RETURN EXISTS (SELECT FROM watchword.capture_state WHERE checked_at < resumed) AND NOT EXISTS (
        SELECT FROM watchword.capture_gaps WHERE table_name IS NULL AND coalesce(ended_at, 'infinity') >= resumed);
END $$;
COMMENT ON FUNCTION watchword.capture_was_off IS 'Watchword: whether capture was off since the last check, with no gap to show it.';

CREATE OR REPLACE FUNCTION watchword.capture_capped_at() RETURNS timestamptz LANGUAGE sql AS $$
    SELECT to_timestamp(nullif(pg_sequence_last_value('watchword.capture_capped'), 0) / 1e6)
$$;
COMMENT ON FUNCTION watchword.capture_capped_at IS 'Watchword: when the cap on the log switched capture off, if it is still off for that.';

-- A sequence is not rolled back, so every check of the triggers calls this too.
CREATE OR REPLACE FUNCTION watchword.capture_note_switch(since timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_sequence_last_value('watchword.capture_switch') = 1 THEN
        UPDATE watchword.capture_gaps SET ended_at = clock_timestamp() WHERE ended_at IS NULL;
        INSERT INTO watchword.capture_gaps (began_at, ended_at, cause)
        SELECT checked_at, clock_timestamp(), 'capture was switched off' FROM watchword.capture_state WHERE watchword.capture_was_off();
        RETURN true;
    END IF;
    INSERT INTO watchword.capture_gaps (began_at, cause)
    SELECT coalesce(capped, since),
        CASE WHEN capped IS NULL THEN 'capture was switched off' ELSE 'the log passed --max-log while no trigger agent ran' END
    FROM watchword.capture_capped_at() capped ON CONFLICT DO NOTHING;
    RETURN false;
END $$;
COMMENT ON FUNCTION watchword.capture_note_switch IS 'Watchword: opens or closes the gap of the switch, and gives whether capture is on.';

CREATE OR REPLACE FUNCTION watchword.switch_off() RETURNS text LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT setval('watchword.capture_switch', 0);
    SELECT watchword.capture_note_switch(statement_timestamp());
    SELECT setval('watchword.capture_capped', 0);
    SELECT 'capture is off until SELECT watchword.switch_on()'
$$;
COMMENT ON FUNCTION watchword.switch_off IS 'Watchword: makes every trigger return at once. It locks no table of the application.';

CREATE OR REPLACE FUNCTION watchword.switch_on() RETURNS text LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT watchword.capture_note_switch(capped) FROM watchword.capture_capped_at() capped WHERE capped IS NOT NULL;
    SELECT setval('watchword.capture_resumed', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint)
    WHERE pg_sequence_last_value('watchword.capture_switch') = 0;
    SELECT setval('watchword.capture_switch', 1);
    SELECT watchword.capture_note_switch(statement_timestamp());
    SELECT setval('watchword.capture_capped', 0);
    SELECT 'capture is on'
$$;
COMMENT ON FUNCTION watchword.switch_on IS 'Watchword: starts capture again. The time that it was off is reported as a gap.';

CREATE OR REPLACE FUNCTION watchword.capture_timeline() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8);
EXCEPTION WHEN OTHERS THEN
    -- A managed service may withhold these functions.
    RETURN NULL;
END $$;
COMMENT ON FUNCTION watchword.capture_timeline IS 'Watchword: the cluster''s timeline, which a promotion changes.';

-- A crash on one timeline loses a change only together with its row of the log, so it leaves no gap.
CREATE OR REPLACE FUNCTION watchword.capture_begin_run(restored boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO watchword.capture_gaps (began_at, ended_at, is_loss, cause)
    SELECT s.checked_at, clock_timestamp(), true, CASE WHEN restored
        THEN 'the database was restored from a dump, which lacks what was written after it'
        ELSE 'the database failed over or was recovered from a backup, and lacks what had not reached this copy' END
    FROM watchword.capture_state s WHERE restored OR s.timeline <> watchword.capture_timeline();
    UPDATE watchword.capture_state SET timeline = watchword.capture_timeline();
    DELETE FROM watchword.capture_run;
    INSERT INTO watchword.capture_run VALUES (uuid_hash_extended(gen_random_uuid(), 0));
END $$;
COMMENT ON FUNCTION watchword.capture_begin_run IS 'Watchword: starts a run, and records the gap of a restore or a failover.';

-- PostgreSQL gives a new child no triggers, so its first rows are read from the table. The caller has
-- just locked it, and its writers wait: hence the limit on its size. The rows are dated at the last
-- check, before which the child was not there.
CREATE OR REPLACE FUNCTION watchword.capture_catch_up(watched_id integer, root regclass, child regclass)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = on SET row_security = off AS $$
DECLARE
    readable regclass := CASE WHEN has_table_privilege(child, 'SELECT') THEN child ELSE root END;
    layout text := (SELECT columns FROM watchword.capture_layouts(ARRAY[readable::oid]));
    -- What a table held before it became a child was not inserted into its parent.
    oldest integer := (
        SELECT CASE WHEN bool_or(i.xmin = t.xmin) THEN 2147483647 ELSE max(age(i.xmin)) END
        FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid JOIN pg_type t ON t.oid = c.reltype WHERE i.inhrelid = child);
BEGIN
    IF pg_table_size(child) > 32 << 20 OR pg_sequence_last_value('watchword.capture_switch') = 0 THEN
        RETURN false;
    END IF;
    EXECUTE format($sql$
        INSERT INTO watchword.log (xid, seq, written_at, epoch, watched, depth, nesting, slot, kind, op, layout, new_rows)
        SELECT pg_current_xact_id(), nextval('watchword.log_seq'), (SELECT checked_at FROM watchword.capture_state),
            watchword.capture_epoch(), $1, 0, 1, pg_sequence_last_value('watchword.log_slot'), 'r', 'I', $2, chunk
        FROM (
            SELECT string_agg(literal, '' ORDER BY ctid) AS chunk FROM (
                SELECT ctid, literal, sum(octet_length(literal)) OVER (ORDER BY ctid) / 65536 AS place
                FROM (SELECT t.ctid, format('%%s', ROW(%s)) AS literal FROM %s t WHERE t.tableoid = $3 AND age(t.xmin) <= $4) rows
            ) placed GROUP BY place ORDER BY place OFFSET 0
        ) chunks$sql$,
        (SELECT string_agg(format('t.%I', c ->> 'name'), ', ') FROM jsonb_array_elements(layout::jsonb) c), readable
    ) USING watched_id, layout, child, oldest;
    PERFORM pg_notify('watchword_log', '');
    RETURN true;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;
COMMENT ON FUNCTION watchword.capture_catch_up IS 'Watchword: logs the rows of a new child as inserts, and gives whether it could.';

REVOKE ALL ON FUNCTION watchword.capture_note_switch, watchword.switch_off, watchword.switch_on,
    watchword.capture_was_off, watchword.capture_timeline, watchword.capture_begin_run, watchword.capture_catch_up, watchword.capture_capped_at
FROM PUBLIC;
