-- Tokens, actions, firings and their deliveries.
--
-- JSON that may hold a row's values is kept as text: jsonb refuses \u0000 and huge exponents,
-- and json refuses deep nesting.

COMMENT ON TABLE watchword.migrations IS 'The Watchword migrations applied to this database.';

CREATE TABLE watchword.admin_token (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    hash   bytea NOT NULL CHECK (length(hash) = 32)
);
COMMENT ON TABLE watchword.admin_token IS 'The SHA-256 hash of the token of servers that are given none.';

CREATE TABLE watchword.tokens (
    name       text COLLATE "C" PRIMARY KEY,
    version    bigint NOT NULL DEFAULT 1,
    role       text NOT NULL CHECK (role IN ('viewer', 'operator', 'ingest', 'admin')),
    hash       bytea NOT NULL UNIQUE CHECK (length(hash) = 32),
    created_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE watchword.tokens IS 'API tokens, as SHA-256 hashes.';

CREATE TABLE watchword.uses (
    user_kind text NOT NULL,
    user_name text NOT NULL,
    kind      text NOT NULL,
    name      text NOT NULL,
    PRIMARY KEY (user_kind, user_name, kind, name)
);
CREATE INDEX uses_by_thing ON watchword.uses (kind, name);
COMMENT ON TABLE watchword.uses IS 'Which resource depends on which. What is used cannot be deleted.';

CREATE TABLE watchword.actions (
    name        text COLLATE "C" PRIMARY KEY,
    version     bigint NOT NULL DEFAULT 1,
    definition  text NOT NULL,
    concurrency integer NOT NULL CHECK (concurrency > 0),
    ordered     boolean NOT NULL,
    spacing     interval CHECK (spacing > '0'),
    created_at  timestamptz NOT NULL DEFAULT now(),
    updated_at  timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE watchword.actions IS 'What rules can do. A definition is JSON and may hold secrets.';
COMMENT ON COLUMN watchword.actions.spacing IS 'Under a rate limit, the time from one attempt''s start to the next.';

CREATE TABLE watchword.pauses (
    action text COLLATE "C" PRIMARY KEY,
    until  timestamptz NOT NULL
);
COMMENT ON TABLE watchword.pauses IS 'When each action may next start an attempt.';

CREATE TABLE watchword.firings (
    seq      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id       text COLLATE "C" NOT NULL UNIQUE,
    rule     text COLLATE "C" NOT NULL,
    key_hash bytea NOT NULL,
    fired_at timestamptz NOT NULL,
    depth    smallint NOT NULL CHECK (depth >= 0),
    body     text NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX firings_by_rule ON watchword.firings (rule, seq);
CREATE INDEX firings_by_key ON watchword.firings (key_hash, seq);
COMMENT ON TABLE watchword.firings IS 'Every firing, once. Rows become visible in the order of seq.';
COMMENT ON COLUMN watchword.firings.key_hash IS 'A hash of the key under which equal numbers are equal.';
COMMENT ON COLUMN watchword.firings.depth IS 'How many actions led to this firing, one causing the next.';

CREATE TABLE watchword.brakes (
    rule  text COLLATE "C" PRIMARY KEY,
    state text NOT NULL
) WITH (fillfactor = 50);
COMMENT ON TABLE watchword.brakes IS 'How fast each rule has fired lately, for its rate limit.';

CREATE TABLE watchword.holds (
    rule       text COLLATE "C" PRIMARY KEY REFERENCES watchword.brakes ON DELETE CASCADE,
    until      timestamptz NOT NULL,
    idle_since timestamptz
);
COMMENT ON TABLE watchword.holds IS 'Rules whose deliveries wait, to see whether they feed themselves.';
COMMENT ON COLUMN watchword.holds.idle_since IS 'When the attempts that were under way had all ended.';

-- The states and their diagram are in src/store/deliveries.rs.
CREATE TABLE watchword.deliveries (
    seq         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id          text COLLATE "C" NOT NULL UNIQUE,
    firing      bigint REFERENCES watchword.firings,
    action      text COLLATE "C" NOT NULL,
    args        text NOT NULL,
    queries     text,
    lane        bytea,
    state       text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'dead')),
    attempts    integer NOT NULL DEFAULT 0,
    failures    integer NOT NULL DEFAULT 0,
    due_at      timestamptz DEFAULT now(),
    lease       uuid,
    leased_at   timestamptz,
    error       text,
    created_at  timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    CONSTRAINT only_pending_is_due CHECK ((state = 'pending') = (due_at IS NOT NULL)),
    CONSTRAINT only_pending_is_unfinished CHECK ((state = 'pending') = (finished_at IS NULL)),
    CONSTRAINT only_pending_is_leased CHECK (state = 'pending' OR lease IS NULL),
    CONSTRAINT a_lease_has_a_start CHECK ((lease IS NULL) = (leased_at IS NULL)),
    CONSTRAINT dead_has_a_reason CHECK (state <> 'dead' OR error IS NOT NULL),
    CONSTRAINT failures_are_attempts CHECK (failures BETWEEN 0 AND attempts)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX deliveries_due ON watchword.deliveries (action, due_at, seq) WHERE state = 'pending';
CREATE INDEX deliveries_leased ON watchword.deliveries (action, due_at) WHERE lease IS NOT NULL;
CREATE INDEX deliveries_in_lane ON watchword.deliveries (action, lane, seq) WHERE state = 'pending' AND lane IS NOT NULL;
CREATE INDEX deliveries_leaving_lane ON watchword.deliveries (seq) WHERE state <> 'pending' AND lane IS NOT NULL;
CREATE INDEX deliveries_dead ON watchword.deliveries (seq) WHERE state = 'dead';
CREATE INDEX deliveries_by_firing ON watchword.deliveries (firing);
COMMENT ON TABLE watchword.deliveries IS 'One run of one action, for a firing or by hand.';
COMMENT ON COLUMN watchword.deliveries.queries IS 'Arguments that are still to be computed.';
COMMENT ON COLUMN watchword.deliveries.lane IS 'For an ordered action, the key''s hash. Cleared once the next in the lane is due.';
COMMENT ON COLUMN watchword.deliveries.failures IS 'Failed attempts since the last retry by hand.';
COMMENT ON COLUMN watchword.deliveries.due_at IS 'When it may be claimed. Under a lease, when that ends.';
COMMENT ON COLUMN watchword.deliveries.lease IS 'The token of the attempt under way.';

CREATE TABLE watchword.attempts (
    delivery    bigint NOT NULL REFERENCES watchword.deliveries ON DELETE CASCADE,
    number      integer NOT NULL,
    started_at  timestamptz NOT NULL,
    duration_ms bigint,
    status      integer,
    error       text,
    PRIMARY KEY (delivery, number)
);
COMMENT ON TABLE watchword.attempts IS 'How each attempt at a delivery ended.';

-- A function, so that the count of leases is read after the lock is taken, and so that an agent
-- that freezes between two statements holds no lock. A queue's statistics are always out of
-- date, so the planner is held to the indexes.
CREATE FUNCTION watchword.claim_deliveries(lock_key bigint, lease_for interval, channel text)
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
    held text[];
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

    SELECT array_agg(rule) INTO held FROM watchword.holds WHERE until > moment;
    IF held IS NOT NULL THEN
        UPDATE watchword.holds SET idle_since = moment
        WHERE rule = ANY (ARRAY(
            SELECT h.rule FROM watchword.holds h
            WHERE h.rule = ANY (held) AND h.idle_since IS NULL AND NOT EXISTS (
                SELECT FROM watchword.deliveries l
                WHERE l.lease IS NOT NULL
                  AND (SELECT f.rule FROM watchword.firings f WHERE f.seq = l.firing) = h.rule)
            FOR NO KEY UPDATE SKIP LOCKED));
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
          AND (held IS NULL OR d.firing IS NULL
               OR (SELECT f.rule FROM watchword.firings f WHERE f.seq = d.firing) <> ALL (held))
        ORDER BY d.due_at, d.seq
        LIMIT greatest(0, least(
            a.concurrency - (SELECT count(*) FROM watchword.deliveries l
                             WHERE l.action = a.name AND l.lease IS NOT NULL AND l.due_at > moment),
            1 + floor(extract(epoch FROM least(moment - p.until, '10 ms')) / extract(epoch FROM a.spacing))))
        FOR NO KEY UPDATE OF d SKIP LOCKED
    ) due
    WHERE p.until IS NULL OR p.until <= moment;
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
