-- Writing, reading and pruning the log. A function with no search_path of its own is called only
-- under ours.

-- A restore writes this row of the catalog anew, and no maintenance of a table does.
CREATE OR REPLACE FUNCTION watchword.capture_here() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT objid || '/' || xmin FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND objid = 'watchword.log_seq'::regclass AND refclassid = 'pg_namespace'::regclass
$$;
COMMENT ON FUNCTION watchword.capture_here IS 'Watchword: names this copy of our schema.';

-- pg_upgrade writes the catalog anew and pg_repack the table. Only a restore does both.
CREATE OR REPLACE FUNCTION watchword.capture_signs(OUT is_same_row boolean, OUT is_same_catalog boolean) LANGUAGE sql STABLE AS $$
    SELECT c.xmin = c.xid::xid, EXISTS (SELECT FROM watchword.capture_origin WHERE origin = watchword.capture_here())
    FROM watchword.capture c
$$;
COMMENT ON FUNCTION watchword.capture_signs IS 'Watchword: two signs that the database is no restored copy. Either will do.';

-- Immutable so that it is folded into the writer's plan. Its value holds for the life of a cluster:
-- renewing the signs after a restore stores the number that writers already use.
CREATE OR REPLACE FUNCTION watchword.capture_epoch() RETURNS integer LANGUAGE plpgsql IMMUTABLE SET jit = off AS $$
DECLARE
    epoch integer;
BEGIN
    -- Every new session asks, and the first sign is much the cheaper.
    SELECT c.epoch INTO epoch FROM watchword.capture c WHERE c.xmin = c.xid::xid;
    IF FOUND THEN
        RETURN epoch;
    END IF;
    RETURN coalesce((SELECT c.epoch + (NOT is_same_catalog)::integer FROM watchword.capture c, watchword.capture_signs()), 1);
END $$;
COMMENT ON FUNCTION watchword.capture_epoch IS 'Watchword: the epoch that this cluster''s transaction ids belong to.';

CREATE OR REPLACE FUNCTION watchword.log_depth() RETURNS integer LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(substring(current_setting('watchword.depth', true) FROM '^[0123456789]{1,9}$')::integer, 0);
END $$;
COMMENT ON FUNCTION watchword.log_depth IS 'Watchword: how many actions in a row led to this write.';

CREATE OR REPLACE FUNCTION watchword.log_size() RETURNS bigint LANGUAGE sql AS $$
    SELECT sum(pg_total_relation_size('watchword.log_' || slot))::bigint FROM generate_series(0, 2) slot
$$;
COMMENT ON FUNCTION watchword.log_size IS 'Watchword: the bytes that the log takes on disk.';

-- A trigger agent checks the triggers every few seconds. An old snapshot knows of that only up to its own time.
CREATE OR REPLACE FUNCTION watchword.log_cap() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF greatest((SELECT checked_at FROM watchword.capture_state), to_timestamp(pg_sequence_last_value('watchword.capture_resumed') / 1e6))
        < (CASE current_setting('transaction_isolation') WHEN 'read committed' THEN clock_timestamp() ELSE now() END) - interval '1 hour' THEN
        IF watchword.log_size() > (SELECT bytes FROM watchword.capture_cap) AND pg_sequence_last_value('watchword.capture_switch') = 1 THEN
            PERFORM setval('watchword.capture_capped', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint);
            PERFORM setval('watchword.capture_switch', 0);
        END IF;
    END IF;
END $$;
COMMENT ON FUNCTION watchword.log_cap IS 'Watchword: switches capture off if the log is past its cap and has had no reader for an hour.';

CREATE OR REPLACE FUNCTION watchword.log_write(
    watched integer, kind "char", op "char", layout text, old_rows text, new_rows text, reason text
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    last bigint;
BEGIN
    -- Our nextval() would change what lastval() says, which is how PHP learns a new row's id.
    BEGIN
        last := lastval();
    EXCEPTION WHEN OTHERS THEN
        IF current_setting('watchword.lastval', true) IS NOT NULL THEN
            last := substring(current_setting('watchword.lastval') FROM '^-?[0123456789]{1,18}$');
        END IF;
    END;
    -- Naming the partition saves setting up tuple routing for each row.
    CASE pg_sequence_last_value('watchword.log_slot')
    WHEN 0 THEN
        INSERT INTO watchword.log_0 VALUES (pg_current_xact_id(), nextval('watchword.log_seq'), clock_timestamp(), watchword.capture_epoch(),
            watched, CASE WHEN current_setting('watchword.depth', true) <> '' THEN watchword.log_depth() ELSE 0 END, pg_trigger_depth(),
            0, kind, op, layout, old_rows, new_rows, reason);
    WHEN 1 THEN
        INSERT INTO watchword.log_1 VALUES (pg_current_xact_id(), nextval('watchword.log_seq'), clock_timestamp(), watchword.capture_epoch(),
            watched, CASE WHEN current_setting('watchword.depth', true) <> '' THEN watchword.log_depth() ELSE 0 END, pg_trigger_depth(),
            1, kind, op, layout, old_rows, new_rows, reason);
    ELSE
        INSERT INTO watchword.log_2 VALUES (pg_current_xact_id(), nextval('watchword.log_seq'), clock_timestamp(), watchword.capture_epoch(),
            watched, CASE WHEN current_setting('watchword.depth', true) <> '' THEN watchword.log_depth() ELSE 0 END, pg_trigger_depth(),
            2, kind, op, layout, old_rows, new_rows, reason);
    END CASE;
    -- lastval() is this session's last value of the sequence that nextval() was last called on.
    last := setval('watchword.log_lastval', CASE WHEN nextval('watchword.log_lastval') IS NOT NULL THEN last END);
    -- NOTIFY serialises commits, so ring only a sleeping reader. It also forbids PREPARE TRANSACTION.
    IF NOT pg_try_advisory_xact_lock_shared({bell}) THEN
        PERFORM pg_notify('watchword_log', '') WHERE current_setting('max_prepared_transactions') = '0';
    END IF;
    -- Only now and then, so that a single row pays next to nothing for it.
    IF currval('watchword.log_seq') & 63 = 0 OR greatest(octet_length(old_rows), octet_length(new_rows)) > 8192 THEN
        PERFORM watchword.log_cap();
    END IF;
    RETURN watched;
END $$;
COMMENT ON FUNCTION watchword.log_write IS 'Watchword: appends to the log and rings the doorbell.';

-- It runs with the writer's rights, where our role may not read the table's sequence.
CREATE OR REPLACE FUNCTION watchword.log_keep_lastval() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('watchword.lastval', lastval()::text, true);
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;
COMMENT ON FUNCTION watchword.log_keep_lastval IS 'Watchword: notes lastval() for the trigger that comes next.';
GRANT EXECUTE ON FUNCTION watchword.log_keep_lastval TO PUBLIC;

CREATE OR REPLACE FUNCTION watchword.log_writer() RETURNS name LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('role'), 'none')::name, session_user)
$$;
COMMENT ON FUNCTION watchword.log_writer IS 'Watchword: the role that the session acts as, whichever function it is in.';

-- Anyone can make the setting, so it counts only for a role that could disable the trigger.
CREATE OR REPLACE FUNCTION watchword.log_skip(watched_id integer, relation oid, op "char") RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    noted text := 'watchword.skipped_' || watched_id;
BEGIN
    IF lower(current_setting('watchword.capture', true)) IN ('off', 'false', 'no', '0') AND EXISTS (
        SELECT FROM pg_class c, pg_roles r
        WHERE c.oid = relation AND r.rolname = watchword.log_writer() AND pg_has_role(r.oid, c.relowner, 'USAGE')
    ) THEN
        IF current_setting(noted, true) IS DISTINCT FROM pg_current_xact_id()::text THEN
            PERFORM set_config(noted, pg_current_xact_id()::text, true), watchword.log_write(watched_id, 's', op, NULL, NULL, NULL, NULL);
        END IF;
        RETURN true;
    END IF;
    RETURN false;
END $$;
COMMENT ON FUNCTION watchword.log_skip IS
    'Watchword: whether the table''s owner has set watchword.capture off. The log says so once in a transaction.';

-- `mark` is what the trigger `begin` left: a time, a bar, and the role. A partition that has no such
-- trigger yet may find the mark of an earlier statement.
CREATE OR REPLACE FUNCTION watchword.log_detail(watched_id integer, is_marked boolean, writer text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    mark text := nullif(current_setting('watchword.statement_' || watched_id || '_' || pg_trigger_depth() - 1, true), '');
    detail text := hashtextextended(concat(statement_timestamp(), current_setting('watchword.statement', true)), 0)
        || ' ' || coalesce(CASE WHEN is_marked THEN hashtextextended(mark, 0)::text END, '-');
    fact text;
    facts text[] := '{}';
BEGIN
    IF writer = '{}' THEN
        RETURN detail;
    END IF;
    FOREACH fact IN ARRAY writer LOOP
        -- A setting that our role may not read is left out, and costs only the rules that ask for it.
        BEGIN
            facts := facts || ARRAY[fact, CASE fact
                WHEN 'session_user' THEN session_user::text
                WHEN 'current_user' THEN
                    coalesce(CASE WHEN is_marked THEN substr(mark, strpos(mark, '|') + 1) END, watchword.log_writer()::text)
                ELSE current_setting(fact, true) END];
        EXCEPTION WHEN OTHERS THEN
        END;
    END LOOP;
    RETURN detail || ' ' || json_object(facts);
END $$;
COMMENT ON FUNCTION watchword.log_detail IS
    'Watchword: names an entry''s outermost statement and its own, and gives what rules ask of its writer.';

-- A server's encoding may hold characters that Unicode lacks.
CREATE OR REPLACE FUNCTION watchword.log_utf8(rows text) RETURNS bytea LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    letter text;
    lacking text := '';
BEGIN
    RETURN convert_to(rows, 'UTF8');
EXCEPTION WHEN untranslatable_character THEN
    FOR letter IN SELECT DISTINCT string_to_table(regexp_replace(rows, '[[:ascii:]]+', '', 'g'), NULL) LOOP
        BEGIN
            PERFORM convert_to(letter, 'UTF8');
        EXCEPTION WHEN untranslatable_character THEN
            lacking := lacking || letter;
        END;
    END LOOP;
    RETURN (SELECT string_agg(convert_to(part, 'UTF8'), '\xefbfbd') FROM regexp_split_to_table(rows, '[' || lacking || ']') part);
END $$;
COMMENT ON FUNCTION watchword.log_utf8 IS 'Watchword: text as UTF-8, with a replacement character for each that has no place there.';

-- In bytes, as one bad byte in an SQL_ASCII database would otherwise fail a whole read.
CREATE OR REPLACE FUNCTION watchword.log_bytes(rows text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') THEN convert_to(rows, getdatabaseencoding())
        ELSE watchword.log_utf8(rows) END
$$;
COMMENT ON FUNCTION watchword.log_bytes IS 'Watchword: text as a reader takes it.';

CREATE OR REPLACE FUNCTION watchword.log_sorted(literal text, layout text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT string_agg(field[1], ',' ORDER BY (columns -> (place::integer - 1) ->> 'name') COLLATE "C")
    FROM regexp_matches(literal, '[(,]((?:"[^"]*")+|[^,)]*)', 'g') WITH ORDINALITY fields (field, place),
        CAST(coalesce((SELECT l.columns FROM watchword.layouts l WHERE l.key = layout), layout) AS jsonb) columns
$$;
COMMENT ON FUNCTION watchword.log_sorted IS 'Watchword: a row''s fields in the order of their names, which all partitions share.';

-- The index is entered only at transactions that have ended, so one that is open costs nothing however
-- much it has written: first those that were open before, then the ranges between those that are now.
-- An earlier epoch's ids are another cluster's, and have all ended.
CREATE OR REPLACE FUNCTION watchword.log_unread_in(of_epoch integer, done pg_snapshot, first_slot integer, last_slot integer)
RETURNS SETOF watchword.log LANGUAGE sql STABLE AS $$
    SELECT * FROM watchword.log l WHERE l.epoch = of_epoch AND l.slot BETWEEN first_slot AND last_slot AND l.xid = ANY (ARRAY(
        SELECT x FROM pg_snapshot_xip(done) x
        WHERE CASE WHEN of_epoch <> (SELECT c.epoch FROM watchword.capture c) THEN true
            WHEN pg_visible_in_snapshot(x, pg_current_snapshot()) THEN pg_xact_status(x) IS DISTINCT FROM 'aborted' END))
    UNION ALL
    SELECT l.* FROM (
        SELECT CASE WHEN of_epoch <> (SELECT c.epoch FROM watchword.capture c) THEN ARRAY['9223372036854775807'::xid8]
            ELSE ARRAY(SELECT x FROM pg_snapshot_xip(pg_current_snapshot()) x WHERE x >= pg_snapshot_xmax(done))
                || pg_snapshot_xmax(pg_current_snapshot()) END AS stops OFFSET 0
    ) now, unnest((pg_snapshot_xmax(done)::text::bigint - 1)::text::xid8 || stops, stops) ended (above, below), LATERAL (
        SELECT * FROM watchword.log l
        WHERE l.xid > above AND l.xid < below AND l.epoch = of_epoch AND l.slot BETWEEN first_slot AND last_slot OFFSET 0
    ) l
$$;
COMMENT ON FUNCTION watchword.log_unread_in IS 'Watchword: the rows of some slots of the log that a snapshot could not see.';

CREATE OR REPLACE FUNCTION watchword.log_unread(of_epoch integer, done pg_snapshot)
RETURNS SETOF watchword.log LANGUAGE sql STABLE AS $$
    SELECT * FROM watchword.log_unread_in(of_epoch, done, 0, 2)
$$;
COMMENT ON FUNCTION watchword.log_unread IS 'Watchword: the log rows that a snapshot could not see.';

-- A partition is split off a default one by filling it before it is attached, which shows only deletes.
-- Or the default one is detached while its rows are copied, which shows only inserts.
CREATE OR REPLACE FUNCTION watchword.log_attaching(done pg_snapshot, ids integer[], OUT xid xid8, OUT watched integer, OUT op "char")
RETURNS SETOF record LANGUAGE plpgsql STABLE AS $$
DECLARE
    recent oid[] := ARRAY(
        SELECT i.inhrelid FROM pg_inherits i
        WHERE age(i.xmin) BETWEEN 0 AND age(pg_snapshot_xmin(done)::xid)
            AND EXISTS (SELECT FROM watchword.capture_details d WHERE d.watched = ANY (ids)));
BEGIN
    IF recent = '{}' THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT DISTINCT e.xid, e.watched, e.op::"char"
    FROM (
        -- A subtransaction's id is only in the rows that it wrote.
        SELECT l.xid, l.watched, min(l.op::text) AS op, array_agg(DISTINCT l.xmin::text) || l.xid::xid::text AS writers
        FROM watchword.log l
        WHERE (l.xid >= pg_snapshot_xmax(done) OR l.xid = ANY (ARRAY(SELECT pg_snapshot_xip(done))))
            AND l.watched = ANY (ids) AND (l.kind = 'd' OR l.kind = 'r' AND l.op = 'I')
        GROUP BY l.xid, l.watched HAVING min(l.op::text) = max(l.op::text)
    ) e
    JOIN watchword.watched w ON w.id = e.watched
    JOIN pg_inherits i ON i.inhrelid = ANY (recent) AND i.xmin::text = ANY (e.writers)
    WHERE w.relations[1] IN (SELECT relid FROM pg_partition_ancestors(i.inhrelid))
        AND CASE e.op WHEN 'D' THEN pg_relation_size(i.inhrelid) > 0 ELSE EXISTS (
            SELECT FROM pg_partitioned_table p JOIN pg_type t ON t.typrelid = p.partdefid
            WHERE p.partdefid = i.inhrelid AND t.xmin <> i.xmin) END;
END $$;
COMMENT ON FUNCTION watchword.log_attaching IS
    'Watchword: the transactions whose deletes or inserts may have moved rows by way of a table that they attached.';

-- One call, so that a frozen client can never sit on the lock.
CREATE OR REPLACE FUNCTION watchword.log_prune(old_slot integer, epochs integer[], snapshots pg_snapshot[])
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
            PERFORM FROM watchword.log_unread_in(epochs[reader], snapshots[reader], old_slot, old_slot) LIMIT 1;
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

CREATE OR REPLACE FUNCTION watchword.capture_is_unedited(edits bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock_shared('watchword.capture_edits'::regclass::integer, 0);
    SELECT coalesce(pg_sequence_last_value('watchword.capture_edits'), 0) = edits;
$$;
COMMENT ON FUNCTION watchword.capture_is_unedited IS
    'Watchword: whether no further edit has begun. The next waits until the transaction ends.';

REVOKE ALL ON FUNCTION watchword.capture_epoch, watchword.log_depth, watchword.log_write, watchword.log_unread,
    watchword.log_prune, watchword.capture_here, watchword.capture_signs, watchword.log_writer, watchword.log_skip,
    watchword.log_detail, watchword.log_utf8, watchword.log_bytes, watchword.log_sorted, watchword.log_size, watchword.log_cap,
    watchword.log_attaching, watchword.log_unread_in, watchword.capture_is_unedited
FROM PUBLIC;
