-- Secrets are stored encrypted. The database never sees the key, so the program seals those that
-- are here already when it starts. An agent claims only what it has the keys and variables for.

ALTER TABLE watchword.installation ADD salt text NOT NULL DEFAULT gen_random_uuid();
COMMENT ON COLUMN watchword.installation.salt IS 'Goes into the keys for secrets, which are lost if it changes.';

ALTER TABLE watchword.actions ADD needs text[] NOT NULL DEFAULT '{}';
COMMENT ON TABLE watchword.actions IS 'What rules can do. A definition is JSON, with its URL and secrets encrypted.';
COMMENT ON COLUMN watchword.actions.needs IS 'The ids of the keys and the names of the variables that it takes to run it.';

ALTER TABLE watchword.sources ADD needs text[] NOT NULL DEFAULT '{}';
COMMENT ON TABLE watchword.sources IS 'The databases and sites that rules can watch. A definition is JSON, with its URL and secrets encrypted.';
COMMENT ON COLUMN watchword.sources.needs IS 'The ids of the keys and the names of the variables that it takes to reach it.';

ALTER TABLE watchword.agents ADD holdings text[] NOT NULL DEFAULT '{}';
COMMENT ON COLUMN watchword.agents.holdings IS 'The ids of its keys, and the names of its variables for secrets.';

DROP FUNCTION watchword.claim_deliveries;

-- A function, so that the count of leases is read after the lock is taken, and so that an agent
-- that freezes between two statements holds no lock. A queue's statistics are always out of
-- date, so the planner is held to the indexes.
CREATE FUNCTION watchword.claim_deliveries(lock_key bigint, lease_for interval, channel text, holdings text[], is_copy boolean)
RETURNS TABLE (seq bigint, token text, id text, action text, definition text, args text,
               queries text, failures integer, firing text, "time" timestamptz, depth integer)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    claimed bigint[];
    parked bigint[];
    cut_off text[];
    moment timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock(lock_key);
    moment := clock_timestamp();
    -- A claim lost in a crash only repeats an attempt, so it need not wait for the disk.
    PERFORM set_config('synchronous_commit', 'off', true);

    -- Lanes are parked and woken only here, under the lock, so no wake-up is missed.
    WITH finished AS (
        UPDATE watchword.deliveries d SET lane = NULL
        FROM (SELECT seq, lane FROM watchword.deliveries WHERE state <> 'pending' AND lane IS NOT NULL
              FOR NO KEY UPDATE SKIP LOCKED) was
        WHERE d.seq = was.seq
        RETURNING d.action, was.lane)
    UPDATE watchword.deliveries SET due_at = created_at
    WHERE due_at = 'infinity' AND seq = ANY (ARRAY(
        SELECT (SELECT n.seq FROM watchword.deliveries n
                WHERE n.action = f.action AND n.lane = f.lane AND n.state = 'pending' ORDER BY n.seq LIMIT 1)
        FROM finished f));

    cut_off := ARRAY(
        SELECT u.user_name FROM watchword.sources s JOIN watchword.uses u
            ON (u.kind, u.name, u.user_kind) = ('source', s.name COLLATE "default", 'action')
        WHERE NOT s.needs <@ holdings OR is_copy AND s.name <> 'default');
    IF is_copy THEN
        cut_off := cut_off || ARRAY(SELECT a.name FROM watchword.actions a WHERE a.definition !~ '^[{]"kind":"(sql|query)"');
    END IF;

    -- A rate limit may catch up on the last 10 ms, as agents do not wake more exactly.
    SELECT array_agg(due.seq) FILTER (WHERE NOT due.behind), array_agg(due.seq) FILTER (WHERE due.behind)
    INTO claimed, parked
    FROM watchword.actions a LEFT JOIN watchword.pauses p ON p.action = a.name, LATERAL (
        SELECT d.seq, d.lane IS NOT NULL AND d.lease IS NULL AND d.seq > (
                   SELECT e.seq FROM watchword.deliveries e
                   WHERE e.action = d.action AND e.lane = d.lane AND e.state = 'pending'
                   ORDER BY e.seq LIMIT 1) AS behind
        FROM watchword.deliveries d
        WHERE d.action = a.name AND d.state = 'pending' AND d.due_at <= moment
        ORDER BY d.due_at, d.seq
        LIMIT greatest(0, least(
            a.concurrency - (SELECT count(*) FROM watchword.deliveries l
                             WHERE l.action = a.name AND l.lease IS NOT NULL AND l.due_at > moment),
            1 + floor(extract(epoch FROM least(moment - p.until, '10 ms')) / extract(epoch FROM a.spacing))))
        FOR NO KEY UPDATE OF d SKIP LOCKED
    ) due
    WHERE (p.until IS NULL OR p.until <= moment) AND a.needs <@ holdings AND a.name <> ALL (cut_off);
    IF parked IS NOT NULL THEN
        UPDATE watchword.deliveries SET due_at = 'infinity' WHERE seq = ANY (parked);
        PERFORM pg_notify(channel, '');
    END IF;
    IF claimed IS NULL THEN
        RETURN;
    END IF;

    INSERT INTO watchword.pauses AS p (action, until)
    SELECT a.name, greatest(moment - interval '10 ms', (SELECT until FROM watchword.pauses WHERE action = a.name))
                   + a.spacing * count(*)
    FROM watchword.deliveries d JOIN watchword.actions a ON a.name = d.action
    WHERE d.seq = ANY (claimed) AND a.spacing IS NOT NULL
    GROUP BY a.name ORDER BY a.name
    ON CONFLICT (action) DO UPDATE SET until = greatest(p.until, excluded.until);
    INSERT INTO watchword.attempts (delivery, number, started_at, error)
    SELECT seq, attempts, leased_at, 'interrupted: its agent stopped or lost the database'
    FROM watchword.deliveries WHERE seq = ANY (claimed) AND leased_at IS NOT NULL;
    RETURN QUERY
    UPDATE watchword.deliveries d
    SET lease = gen_random_uuid(), leased_at = moment, due_at = moment + lease_for,
        attempts = attempts + 1
    FROM watchword.actions a
    WHERE d.seq = ANY (claimed) AND a.name = d.action
    RETURNING d.seq, d.lease::text, d.id, d.action, a.definition, d.args, d.queries, d.failures,
        (SELECT f.body FROM watchword.firings f WHERE f.seq = d.firing),
        coalesce((SELECT f.fired_at FROM watchword.firings f WHERE f.seq = d.firing), d.created_at),
        coalesce((SELECT f.depth FROM watchword.firings f WHERE f.seq = d.firing), 0);
END
$$;
REVOKE ALL ON FUNCTION watchword.claim_deliveries FROM PUBLIC;
COMMENT ON FUNCTION watchword.claim_deliveries IS 'Leases due deliveries, up to each action''s limits.';
