-- Writing, reading and pruning the log. A function with no search_path of its own is called only
-- under ours.

-- Immutable so that it is folded into the writer's plan. Its value holds for the life of a cluster:
-- renewing the marker after a restore stores the number that writers already use.
CREATE FUNCTION watchword.capture_epoch() RETURNS integer LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN coalesce((SELECT c.epoch + (NOT c.xmin = c.xid::xid)::integer FROM watchword.capture c), 1);
END $$;
COMMENT ON FUNCTION watchword.capture_epoch IS 'Watchword: the epoch that this cluster''s transaction ids belong to.';

CREATE FUNCTION watchword.log_depth() RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN current_setting('watchword.depth', true) ~ '^[0123456789]{1,9}$'
        THEN current_setting('watchword.depth', true)::integer ELSE 0 END
$$;
COMMENT ON FUNCTION watchword.log_depth IS 'Watchword: how many actions in a row led to this write.';

CREATE FUNCTION watchword.log_write(
    watched integer, kind "char", op "char", layout text, old_rows text, new_rows text, reason text
) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    -- Naming the partition saves setting up tuple routing for each row.
    CASE pg_sequence_last_value('watchword.log_slot')
    WHEN 0 THEN
        INSERT INTO watchword.log_0 VALUES (pg_current_xact_id(), nextval('watchword.log_seq'), clock_timestamp(),
            watchword.capture_epoch(), watched, watchword.log_depth(), pg_trigger_depth(), 0,
            kind, op, layout, old_rows, new_rows, reason);
    WHEN 1 THEN
        INSERT INTO watchword.log_1 VALUES (pg_current_xact_id(), nextval('watchword.log_seq'), clock_timestamp(),
            watchword.capture_epoch(), watched, watchword.log_depth(), pg_trigger_depth(), 1,
            kind, op, layout, old_rows, new_rows, reason);
    ELSE
        INSERT INTO watchword.log_2 VALUES (pg_current_xact_id(), nextval('watchword.log_seq'), clock_timestamp(),
            watchword.capture_epoch(), watched, watchword.log_depth(), pg_trigger_depth(), 2,
            kind, op, layout, old_rows, new_rows, reason);
    END CASE;
    -- NOTIFY serialises commits, so ring only a sleeping reader. It also forbids PREPARE TRANSACTION.
    IF (CASE WHEN current_setting('max_prepared_transactions') = '0' THEN NOT pg_try_advisory_xact_lock_shared({bell}) END) THEN
        PERFORM pg_notify('watchword_log', '');
    END IF;
    RETURN watchword.capture_epoch();
END $$;
COMMENT ON FUNCTION watchword.log_write IS 'Watchword: appends to the log, rings the doorbell and gives the epoch.';

-- Two index scans, so that a transaction left open does not widen the range.
CREATE FUNCTION watchword.log_unread(of_epoch integer, done pg_snapshot)
RETURNS SETOF watchword.log LANGUAGE sql STABLE AS $$
    SELECT * FROM watchword.log l WHERE l.xid >= pg_snapshot_xmax(done) AND l.epoch = of_epoch
    UNION ALL
    SELECT * FROM watchword.log l WHERE l.xid = ANY (ARRAY(SELECT pg_snapshot_xip(done))) AND l.epoch = of_epoch
$$;
COMMENT ON FUNCTION watchword.log_unread IS 'Watchword: the log rows that a snapshot could not see.';

-- One call, so that a frozen client can never sit on the lock.
CREATE FUNCTION watchword.log_prune(old_slot integer, epochs integer[], snapshots pg_snapshot[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part regclass := 'watchword.log_' || old_slot;
    locked boolean := false;
BEGIN
    IF old_slot = pg_sequence_last_value('watchword.log_slot') OR pg_relation_size(part) = 0
        OR (SELECT c.epoch FROM watchword.capture c) <> ANY (epochs) THEN
        RETURN;
    END IF;
    -- Only the check made under the lock counts; the earlier ones spare readers a useless lock.
    FOR attempt IN 1..50 LOOP
        FOR reader IN 1..cardinality(epochs) LOOP
            PERFORM FROM watchword.log_unread(epochs[reader], snapshots[reader]) l WHERE l.slot = old_slot LIMIT 1;
            IF FOUND THEN
                RETURN;
            END IF;
        END LOOP;
        IF locked THEN
            EXECUTE format('TRUNCATE %s', part);
            RETURN;
        END IF;
        BEGIN
            EXECUTE format('LOCK %s NOWAIT', part);
            locked := true;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.002);
        END;
    END LOOP;
END $$;
COMMENT ON FUNCTION watchword.log_prune IS 'Watchword: empties a retired slot if every reader has seen all of it.';

REVOKE ALL ON FUNCTION watchword.capture_epoch, watchword.log_depth, watchword.log_write, watchword.log_unread,
    watchword.log_prune
FROM PUBLIC;
