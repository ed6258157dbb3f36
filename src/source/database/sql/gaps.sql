-- The off switch, and the gaps that concern every table.

-- A sequence is not rolled back, so every check of the triggers calls this too.
CREATE FUNCTION watchword.capture_note_switch(since timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_sequence_last_value('watchword.capture_switch') = 1 THEN
        UPDATE watchword.capture_gaps SET ended_at = clock_timestamp() WHERE ended_at IS NULL;
        RETURN true;
    END IF;
    INSERT INTO watchword.capture_gaps (began_at, cause) VALUES (since, 'capture was switched off') ON CONFLICT DO NOTHING;
    RETURN false;
END $$;
COMMENT ON FUNCTION watchword.capture_note_switch IS 'Watchword: opens or closes the gap of the switch, and gives whether capture is on.';

CREATE FUNCTION watchword.switch_off() RETURNS text LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT setval('watchword.capture_switch', 0);
    SELECT watchword.capture_note_switch(statement_timestamp());
    SELECT 'capture is off until SELECT watchword.switch_on()'
$$;
COMMENT ON FUNCTION watchword.switch_off IS 'Watchword: makes every trigger return at once. It locks no table of the application.';

CREATE FUNCTION watchword.switch_on() RETURNS text LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT setval('watchword.capture_switch', 1);
    SELECT watchword.capture_note_switch(statement_timestamp());
    SELECT 'capture is on'
$$;
COMMENT ON FUNCTION watchword.switch_on IS 'Watchword: starts capture again. The time that it was off is reported as a gap.';

CREATE FUNCTION watchword.capture_timeline() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8);
EXCEPTION WHEN OTHERS THEN
    -- A managed service may withhold these functions.
    RETURN NULL;
END $$;
COMMENT ON FUNCTION watchword.capture_timeline IS 'Watchword: the cluster''s timeline, which a promotion changes.';

-- A crash on one timeline loses a change only together with its row of the log, so it leaves no gap.
CREATE FUNCTION watchword.capture_begin_run(restored boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO watchword.capture_gaps (began_at, ended_at, cause)
    SELECT s.checked_at, clock_timestamp(), CASE WHEN restored
        THEN 'the database was restored from a dump, which lacks what was written after it'
        ELSE 'the database failed over or was recovered from a backup, and lacks what had not reached this copy' END
    FROM watchword.capture_state s WHERE restored OR s.timeline <> watchword.capture_timeline();
    UPDATE watchword.capture_state SET timeline = watchword.capture_timeline();
    DELETE FROM watchword.capture_run;
    INSERT INTO watchword.capture_run VALUES (uuid_hash_extended(gen_random_uuid(), 0));
END $$;
COMMENT ON FUNCTION watchword.capture_begin_run IS 'Watchword: starts a run, and records the gap of a restore or a failover.';

REVOKE ALL ON FUNCTION watchword.capture_note_switch, watchword.switch_off, watchword.switch_on,
    watchword.capture_timeline, watchword.capture_begin_run
FROM PUBLIC;
