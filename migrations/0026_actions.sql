-- Silences, digests, what deliveries sent, and all that holds an action's deliveries back.

CREATE TABLE watchword.silences (
    name       text COLLATE "C" PRIMARY KEY,
    version    bigint NOT NULL DEFAULT 1,
    rule       text,
    key        text,
    starts_at  timestamptz NOT NULL,
    ends_at    timestamptz NOT NULL CHECK (ends_at > starts_at),
    comment    text,
    author     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT names_a_rule_or_a_key CHECK (rule IS NOT NULL OR key IS NOT NULL)
);
COMMENT ON TABLE watchword.silences IS 'Times in which some firings do not act. A key is a JSON array.';

ALTER TABLE watchword.actions
    ADD kind text GENERATED ALWAYS AS (substring(definition FROM '^[{]"kind":"([a-z]+)"')) STORED,
    ADD digest_window interval,
    ADD digest_by text CHECK (digest_by IN ('rule', 'key', 'all')),
    ADD digest_max integer,
    ADD paused_by text CHECK (paused_by IN ('operator', 'receiver'));
COMMENT ON COLUMN watchword.actions.digest_window IS 'Zero if a digest takes firings until it is sent.';

CREATE TABLE watchword.troubles (
    action      text COLLATE "C" PRIMARY KEY REFERENCES watchword.actions ON DELETE CASCADE,
    since       timestamptz NOT NULL DEFAULT now(),
    failed      bigint[] NOT NULL,
    is_down     boolean NOT NULL GENERATED ALWAYS AS (cardinality(failed) >= 5) STORED,
    asked_until timestamptz,
    probe_at    timestamptz NOT NULL,
    probe_every interval NOT NULL,
    probes      bigint NOT NULL DEFAULT 0,
    patience    interval NOT NULL
);
COMMENT ON TABLE watchword.troubles IS 'The actions whose receivers have failed every attempt since some time.';
COMMENT ON COLUMN watchword.troubles.failed IS 'Up to five different deliveries that failed. One that fails again says nothing new.';
COMMENT ON COLUMN watchword.troubles.asked_until IS 'By Retry-After.';
COMMENT ON COLUMN watchword.troubles.patience IS 'How long all retries of one delivery would last.';

ALTER TABLE watchword.deliveries
    ADD signature text,
    ADD sent text,
    ADD reached text,
    ADD held_by text COLLATE "C",
    ADD interruptions smallint NOT NULL DEFAULT 0,
    ADD asked_at timestamptz,
    ADD digest_size bigint,
    ADD open_for bytea;
COMMENT ON COLUMN watchword.deliveries.signature IS 'JSON of the names of its arguments, and of which are hidden. Without it, all are.';
COMMENT ON COLUMN watchword.deliveries.sent IS 'The body of its last attempt, less secrets. Empty for the default body, which its firing gives.';
COMMENT ON COLUMN watchword.deliveries.reached IS 'Hashes of the recipients that have its mail already.';
COMMENT ON COLUMN watchword.deliveries.held_by IS 'Its rule, from soon after that is paused until soon after it is resumed.';
COMMENT ON COLUMN watchword.deliveries.interruptions IS 'How many of its attempts in a row have ended with their agent.';
COMMENT ON COLUMN watchword.deliveries.asked_at IS 'When a person last asked for it. A pause of its rule from before then does not hold it.';
COMMENT ON COLUMN watchword.deliveries.open_for IS 'The group whose firings a digest takes, until its first attempt.';
COMMENT ON COLUMN watchword.deliveries.firing IS 'Of a digest, the first, or none if it has those of several rules.';
DROP INDEX watchword.deliveries_due;
CREATE INDEX deliveries_due ON watchword.deliveries (action, due_at, seq) WHERE state = 'pending' AND held_by IS NULL;
CREATE INDEX deliveries_held ON watchword.deliveries (held_by, seq) WHERE held_by IS NOT NULL;
CREATE INDEX deliveries_open ON watchword.deliveries (action, open_for, seq) WHERE open_for IS NOT NULL;
CREATE INDEX deliveries_suspect ON watchword.deliveries (due_at) WHERE interruptions >= 2 AND lease IS NOT NULL;

ALTER TABLE watchword.rules ADD paused_at timestamptz NOT NULL DEFAULT '-infinity';
CREATE INDEX rules_paused ON watchword.rules (name) WHERE paused;

CREATE FUNCTION watchword.holder(of_firing bigint, asked_at timestamptz) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT name FROM watchword.rules
    WHERE paused AND name = (SELECT rule FROM watchword.firings WHERE seq = of_firing) AND (asked_at IS NULL OR asked_at < paused_at)
$$;
REVOKE ALL ON FUNCTION watchword.holder FROM PUBLIC;
COMMENT ON FUNCTION watchword.holder IS 'The rule of a delivery, if a pause of that holds it.';

CREATE FUNCTION watchword.is_resolved(firing text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT firing OPERATOR(pg_catalog.~) '"alert":[{]"id":"[0-9A-Z]+","event":"resolved"'
$$;
REVOKE ALL ON FUNCTION watchword.is_resolved FROM PUBLIC;
COMMENT ON FUNCTION watchword.is_resolved IS 'Whether the body of an alert''s firing is that of its end.';

-- A cascade costs a statement for each row, which is most of the time of calling off a flood.
ALTER TABLE watchword.attempts ADD reply text, DROP CONSTRAINT attempts_delivery_fkey;

CREATE TABLE watchword.digested (
    delivery  bigint NOT NULL,
    number    bigint NOT NULL,
    firing    bigint NOT NULL REFERENCES watchword.firings,
    args      text,
    queries   text,
    signature text,
    PRIMARY KEY (delivery, number)
);
CREATE INDEX ON watchword.digested (firing);
COMMENT ON TABLE watchword.digested IS 'The firings of each digest. Those that its body lists have arguments until it is delivered.';

CREATE TABLE watchword.announced (
    action text COLLATE "C" NOT NULL REFERENCES watchword.actions ON DELETE CASCADE,
    alert  text COLLATE "C" NOT NULL,
    body   text NOT NULL,
    PRIMARY KEY (action, alert)
);
COMMENT ON TABLE watchword.announced IS 'The open alerts that an Alertmanager has, and has to be sent again.';

DROP FUNCTION watchword.claim_deliveries;

-- Ends the attempts among the claimed whose agents are gone, and gives the deliveries that may go on.
-- Those that were under way beside a fatal one are innocent, so each gets its third attempt alone.
CREATE FUNCTION watchword.clear_interrupted(claimed bigint[], moment timestamptz) RETURNS bigint[]
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    INSERT INTO watchword.attempts (delivery, number, started_at, error)
    SELECT seq, attempts, leased_at, 'interrupted: its agent stopped or lost the database'
    FROM watchword.deliveries WHERE seq = ANY (claimed) AND leased_at IS NOT NULL;
    UPDATE watchword.deliveries SET interruptions = interruptions + 1, lease = NULL, leased_at = NULL
    WHERE seq = ANY (claimed) AND leased_at IS NOT NULL;
    UPDATE watchword.deliveries
    SET state = 'dead', due_at = NULL, finished_at = moment, interruptions = 0,
        error = 'its agent went down during each of three attempts in a row'
    WHERE seq = ANY (claimed) AND interruptions >= 3;
    UPDATE watchword.deliveries SET due_at = moment + interval '200 ms'
    WHERE seq = ANY (claimed) AND interruptions = 2 AND (
        seq > (SELECT min(seq) FROM watchword.deliveries WHERE seq = ANY (claimed) AND interruptions = 2)
        OR EXISTS (SELECT FROM watchword.deliveries WHERE interruptions >= 2 AND lease IS NOT NULL AND due_at > moment));
    RETURN ARRAY(SELECT seq FROM watchword.deliveries WHERE seq = ANY (claimed) AND interruptions < 2
                                                         AND state = 'pending'
                 UNION ALL
                 SELECT seq FROM watchword.deliveries WHERE seq = ANY (claimed) AND interruptions = 2 AND due_at <= moment);
END
$$;
REVOKE ALL ON FUNCTION watchword.clear_interrupted FROM PUBLIC;
COMMENT ON FUNCTION watchword.clear_interrupted IS 'A step of claim_deliveries.';

-- A function, so that the count of leases is read after the lock is taken, and so that an agent
-- that freezes between two statements holds no lock. A queue's statistics are always out of
-- date, so the planner is held to the indexes.
CREATE FUNCTION watchword.claim_deliveries(lock_key bigint, lease_for interval, channel text, holdings text[], is_copy boolean)
RETURNS TABLE (seq bigint, token text, id text, action text, definition text, args text, queries text, signature text,
               failures integer, firing text, "time" timestamptz, depth integer, digest_size bigint, reached text,
               age double precision, is_down boolean)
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
    has_paused_rules boolean;
    down text[];
    was_interrupted boolean;
    seals boolean;
    moment timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock(lock_key);
    moment := clock_timestamp();

    -- Lanes are parked and woken only under the lock, so no wake-up is missed.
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

    SELECT ARRAY(SELECT u.user_name FROM watchword.sources s JOIN watchword.uses u
                     ON (u.kind, u.name, u.user_kind) = ('source', s.name COLLATE "default", 'action')
                 WHERE NOT s.needs <@ holdings OR is_copy AND s.name <> 'default'),
           EXISTS (SELECT FROM watchword.rules r WHERE r.paused),
           ARRAY(SELECT t.action FROM watchword.troubles t WHERE t.is_down)
    INTO cut_off, has_paused_rules, down;

    -- A rate limit may catch up on the last 10 ms, as agents do not wake more exactly. While a
    -- receiver is down, it gets a probe now and then, and a last attempt at what has waited long enough.
    -- Every other probe is the newest, or a run of deliveries that it refuses would hide that it is up.
    SELECT array_agg(due.seq) FILTER (WHERE NOT due.behind), array_agg(due.seq) FILTER (WHERE due.behind),
           bool_or(due.was_interrupted), bool_or(due.is_open AND NOT due.behind)
    INTO claimed, parked, was_interrupted, seals
    FROM watchword.actions a
    LEFT JOIN watchword.pauses p ON p.action = a.name
    LEFT JOIN watchword.troubles t ON t.action = a.name,
    LATERAL (
        SELECT greatest(0, least(
            a.concurrency - (SELECT count(*) FROM watchword.deliveries l
                             WHERE l.action = a.name AND l.lease IS NOT NULL AND l.due_at > moment),
            1 + floor(extract(epoch FROM least(moment - p.until, '10 ms')) / extract(epoch FROM a.spacing)))) AS room,
            t.is_down AND t.probe_at <= moment AS probes
        WHERE (p.until IS NULL OR p.until <= moment) AND (t.asked_until IS NULL OR t.asked_until <= moment)
          AND a.paused_by IS NULL AND a.needs <@ holdings AND a.name <> ALL (cut_off)
          AND (NOT is_copy OR a.kind IN ('sql', 'query'))
        OFFSET 0) may,
    LATERAL (
        SELECT d.seq, d.firing, d.asked_at, d.lease IS NOT NULL OR d.interruptions >= 2 AS was_interrupted, d.open_for IS NOT NULL AS is_open,
               d.lane IS NOT NULL AND d.lease IS NULL AND d.seq > (
                   SELECT e.seq FROM watchword.deliveries e
                   WHERE e.action = d.action AND e.lane = d.lane AND e.state = 'pending'
                   ORDER BY e.seq LIMIT 1) AS behind
        FROM watchword.deliveries d
        WHERE d.action = a.name AND d.state = 'pending' AND d.held_by IS NULL
          AND d.due_at <= CASE WHEN t.is_down AND NOT may.probes THEN moment - t.patience ELSE moment END
          AND d.due_at >= CASE WHEN may.probes AND t.probes % 2 = 1 THEN (
                  SELECT n.due_at FROM watchword.deliveries n
                  WHERE n.action = a.name AND n.state = 'pending' AND n.held_by IS NULL AND n.due_at <= moment
                  ORDER BY n.due_at DESC LIMIT 1) ELSE '-infinity' END
        ORDER BY d.due_at, d.seq
        LIMIT least(may.room, CASE WHEN may.probes THEN 1 END)
        FOR NO KEY UPDATE OF d SKIP LOCKED
    ) due
    WHERE NOT has_paused_rules OR watchword.holder(due.firing, due.asked_at) IS NULL;

    -- A claim lost in a crash only repeats an attempt, so it need not wait for the disk. But a
    -- digest that has been sent must never take more.
    IF seals IS NOT TRUE THEN
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    IF parked IS NOT NULL THEN
        UPDATE watchword.deliveries SET due_at = 'infinity' WHERE seq = ANY (parked);
        PERFORM pg_notify(channel, '');
    END IF;
    IF claimed IS NULL THEN
        RETURN;
    END IF;
    IF was_interrupted THEN
        claimed := watchword.clear_interrupted(claimed, moment);
    END IF;
    IF down <> '{}' THEN
        UPDATE watchword.troubles t
        SET probes = t.probes + 1, probe_at = moment + greatest(t.probe_every, least(moment - t.since, '15 seconds'))
        WHERE t.is_down AND t.probe_at <= moment
          AND t.action = ANY (ARRAY(SELECT d.action FROM watchword.deliveries d WHERE d.seq = ANY (claimed)));
    END IF;

    INSERT INTO watchword.pauses AS p (action, until)
    SELECT a.name, greatest(moment - interval '10 ms', (SELECT until FROM watchword.pauses WHERE action = a.name))
                   + a.spacing * count(*)
    FROM watchword.deliveries d JOIN watchword.actions a ON a.name = d.action
    WHERE d.seq = ANY (claimed) AND a.spacing IS NOT NULL
    GROUP BY a.name ORDER BY a.name
    ON CONFLICT (action) DO UPDATE SET until = greatest(p.until, excluded.until);
    RETURN QUERY
    UPDATE watchword.deliveries d
    SET lease = gen_random_uuid(), leased_at = moment, due_at = moment + lease_for,
        attempts = attempts + 1, open_for = NULL
    FROM watchword.actions a
    WHERE d.seq = ANY (claimed) AND a.name = d.action
    RETURNING d.seq, d.lease::text, d.id, d.action, a.definition, d.args, d.queries, d.signature, d.failures,
        (SELECT f.body FROM watchword.firings f WHERE f.seq = d.firing AND d.digest_size IS NULL),
        coalesce((SELECT f.fired_at FROM watchword.firings f WHERE f.seq = d.firing), d.created_at),
        coalesce((SELECT f.depth FROM watchword.firings f WHERE f.seq = d.firing), 0),
        d.digest_size, d.reached, extract(epoch FROM moment - coalesce(d.asked_at, d.created_at))::float8,
        d.action = ANY (down);
END
$$;
REVOKE ALL ON FUNCTION watchword.claim_deliveries FROM PUBLIC;
COMMENT ON FUNCTION watchword.claim_deliveries IS 'Leases due deliveries, up to each action''s limits.';
