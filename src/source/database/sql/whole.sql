-- Logging the rows of one insert into a partitioned table as a whole, at its end. The row triggers have to
-- stay, as only they reach a new partition. So a trigger opens such a statement, and they pass over its rows.

CREATE OR REPLACE FUNCTION watchword.log_token(watched_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT hashfloat8extended(date_part('epoch', statement_timestamp()), watched_id)
$$;
COMMENT ON FUNCTION watchword.log_token IS 'Watchword: names the client''s present statement, for one table.';

CREATE OR REPLACE FUNCTION watchword.log_open(watched_id integer, relation oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    query text := lower(current_query() COLLATE "C");
BEGIN
    PERFORM set_config('watchword.opened', '', true), setval('watchword.log_opened', CASE
        -- A later statement of the message could be of any kind, and the filter of a COPY could write.
        WHEN strpos(rtrim(query, E'; \t\r\n'), ';') > 0 OR starts_with(ltrim(query, E' \t\r\n'), 'copy') AND strpos(query, 'where') > 0 THEN 0
        -- Rows that were deleted may be coming back, which readers can tell only one by one.
        WHEN current_setting('watchword.deleted_' || watched_id, true) = 'on' THEN 0
        -- A transition table may lack their values.
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attgenerated <> '') THEN 0
        ELSE watchword.log_token(watched_id) END);
END $$;
COMMENT ON FUNCTION watchword.log_open IS 'Watchword: decides whether the rows of the client''s statement are logged at its end.';

-- Immutable so that a row trigger asks once for each statement and partition. Whatever a writer does to its
-- session, a row that this has passed over is logged at the end.
CREATE OR REPLACE FUNCTION watchword.log_is_open(watched_id integer, is_end boolean) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stack text;
BEGIN
    -- A setting that has once been made is never null again.
    IF current_setting('watchword.opened', true) IS NULL THEN
        RETURN false;
    END IF;
    -- A statement that a function runs meanwhile has that function in its stack. COPY has a line of its own there.
    GET DIAGNOSTICS stack = PG_CONTEXT;
    IF strpos(stack, chr(10)) > 0 AND (pg_trigger_depth() > 0 OR lower(left(ltrim(current_query(), E' \t\r\n'), 4) COLLATE "C") <> 'copy') IS NOT FALSE THEN
        RETURN false;
    END IF;
    BEGIN
        RETURN currval('watchword.log_opened') = watchword.log_token(watched_id);
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
        RETURN is_end AND {inserts_many};
    END;
END $$;
COMMENT ON FUNCTION watchword.log_is_open IS 'Watchword: whether the rows of the statement that is running are logged at its end.';

REVOKE ALL ON FUNCTION watchword.log_token, watchword.log_open FROM PUBLIC;
GRANT EXECUTE ON FUNCTION watchword.log_is_open TO PUBLIC;
