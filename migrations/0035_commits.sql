-- The commits on the way from a row to its action. A shard's is in steps that one statement can take together.
--
-- Planning would be most of a small commit's time, so these keep their plans. Our tables go from
-- empty to large in a moment, so those are held to the indexes.

COMMENT ON COLUMN watchword.shards.changes IS 'Counts changes to the shard''s rules, and the times that it was loaded.';

ALTER TABLE watchword.deliveries ADD of_rule text COLLATE "C";
COMMENT ON COLUMN watchword.deliveries.of_rule IS
    'The rule of its firing, so that a flood is called off without reading those. Digests and older deliveries lack it.';

CREATE TABLE watchword.tallies (
    id        bigint PRIMARY KEY,
    rows      bigint NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);
COMMENT ON TABLE watchword.tallies IS 'Counts the rows that the guards of many rules have turned away, once for them all.';
ALTER TABLE watchword.rule_progress ADD tally bigint, ADD tallied bigint;
COMMENT ON COLUMN watchword.rule_progress.tallied IS 'The rows of its tally that steps includes. Its first step has seen the rest too.';

CREATE FUNCTION watchword.step_counts(p watchword.rule_progress) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT jsonb_set(p.steps, '{0,0}', to_jsonb((p.steps #>> '{0,0}')::bigint + t.rows - p.tallied))
         FROM watchword.tallies t WHERE t.id = p.tally),
        p.steps)
$$;

CREATE TYPE watchword.advance AS (
    shard integer, epoch bigint, lease_seconds double precision, run bigint, judged_until bigint, barrier bigint,
    unreachable jsonb, moved jsonb);
CREATE TYPE watchword.rule_update AS (
    rule bigint, firings bigint, late bigint, errors bigint, dropped bigint, revision bigint, has_switched boolean,
    partial_matches bigint, waiting_events bigint, learning_keys bigint, remembered_keys bigint,
    steps jsonb, gaps jsonb, problem text, waits_for text, tally bigint, tallied bigint);
CREATE TYPE watchword.state_change AS (rule bigint, removes bigint, blob bytea, is_checkpoint boolean);
CREATE TYPE watchword.new_firing AS (
    id text, rule text, key_hash bytea, fired_at timestamptz, depth smallint, body text, withheld text, kept text,
    pending text, alert text);
CREATE TYPE watchword.new_delivery AS (
    id text, firing bigint, new_firing integer, action text, args text, queries text, signature text, key bytea,
    rule text, is_of_alert boolean, stopped text, delay double precision);

CREATE FUNCTION watchword.advance_shard(step watchword.advance, updates watchword.rule_update[], known_changes bigint)
RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    counted bigint;
BEGIN
    UPDATE watchword.shards s
    SET lease_until = now() + make_interval(secs => step.lease_seconds), judged_until = greatest(s.judged_until, step.judged_until),
        barrier = greatest(s.barrier, step.barrier), unreachable = step.unreachable
    WHERE s.id = step.shard AND s.epoch = step.epoch AND s.changes = coalesce(known_changes, s.changes)
      AND (step.run IS NULL OR step.run IN (SELECT r.id FROM watchword.capture_run r))
    RETURNING s.changes INTO counted;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    UPDATE watchword.feeds f SET position = m->1 FROM jsonb_array_elements(step.moved) m WHERE f.shard = step.shard AND f.feed = m->0;
    IF cardinality(updates) = 0 THEN
        RETURN counted;
    END IF;

    -- Unlike =, these leave the planner only a look-up for each rule, which is good for one and for thousands.
    WITH outdated AS (
        DELETE FROM watchword.rule_revisions v USING unnest(updates) u
        WHERE u.has_switched AND v.rule = ANY (ARRAY[u.rule]) AND v.id < u.revision),
    raised AS (
        INSERT INTO watchword.tallies (id, rows) SELECT DISTINCT u.tally, u.tallied FROM unnest(updates) u WHERE u.tally IS NOT NULL
        ON CONFLICT (id) DO UPDATE SET rows = excluded.rows, stored_at = now())
    UPDATE watchword.rule_progress p
    SET firings = p.firings + u.firings, late = p.late + u.late, errors = p.errors + u.errors, dropped = p.dropped + u.dropped,
        revision = u.revision, steps = u.steps, gaps = coalesce(u.gaps, p.gaps), problem = u.problem, waits_for = u.waits_for,
        tally = u.tally, tallied = u.tallied,
        late_at = CASE WHEN u.late > 0 THEN now() ELSE p.late_at END,
        error_at = CASE WHEN u.errors > 0 THEN now() ELSE p.error_at END,
        dropped_at = CASE WHEN u.dropped > 0 THEN now() ELSE p.dropped_at END,
        partial_matches = coalesce(u.partial_matches, p.partial_matches),
        waiting_events = coalesce(u.waiting_events, p.waiting_events),
        learning_keys = coalesce(u.learning_keys, p.learning_keys),
        remembered_keys = coalesce(u.remembered_keys, p.remembered_keys)
    FROM unnest(updates) u
    WHERE p.rule = ANY (ARRAY[u.rule]);
    RETURN counted;
END
$$;
COMMENT ON FUNCTION watchword.advance_shard IS
    'Renews a shard''s lease, moves its positions and adds to its rules'' counts. Gives its count of changes, or null if it did nothing.';

CREATE FUNCTION watchword.save_state(changes watchword.state_change[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
BEGIN
    IF (changes[1]).removes IS NOT NULL THEN
        DELETE FROM watchword.rule_state WHERE ctid = ANY (ARRAY(
            SELECT oldest.ctid FROM unnest(changes) c,
                 LATERAL (SELECT s.ctid FROM watchword.rule_state s WHERE s.rule = c.rule ORDER BY s.n LIMIT c.removes) oldest
            WHERE c.removes IS NOT NULL));
    END IF;
    INSERT INTO watchword.rule_state (rule, blob, is_checkpoint)
    SELECT c.rule, c.blob, c.is_checkpoint FROM unnest(changes) WITH ORDINALITY c WHERE c.blob IS NOT NULL ORDER BY c.ordinality;
END
$$;
COMMENT ON FUNCTION watchword.save_state IS 'Removes rules'' oldest blobs, and adds new ones. The removals come first in the list.';

-- Gives the deliveries that it has leased, and those that it has left for the caller to put into digests.
-- It leases only what claim_deliveries would at this moment, and leaves to that every action that has any
-- hold or limit but its concurrency.
CREATE FUNCTION watchword.append(firings watchword.new_firing[], deliveries watchword.new_delivery[], append_lock bigint,
                                 may_digest boolean, claim_lock bigint, holdings text[], lease_for interval)
RETURNS TABLE (place bigint, firing bigint, digest_by text, seq bigint, token text, definition text)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
#variable_conflict use_column
DECLARE
    seqs bigint[];
    new_lease uuid;
    moment timestamptz;
    given bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(append_lock), CASE WHEN cardinality(firings) > 0 THEN pg_notify('watchword_firings', '') END;
    IF cardinality(firings) > 0 THEN
        WITH new AS (
            INSERT INTO watchword.firings (id, rule, key_hash, fired_at, depth, body, withheld, kept, pending, alert)
            SELECT id, rule, key_hash, fired_at, depth, body, withheld, kept, pending, alert
            FROM unnest(firings) WITH ORDINALITY ORDER BY ordinality
            RETURNING seq)
        SELECT array_agg(seq ORDER BY seq) INTO seqs FROM new;
    END IF;
    IF cardinality(deliveries) = 0 THEN
        RETURN;
    END IF;
    IF holdings IS NOT NULL THEN
        SELECT gen_random_uuid() INTO new_lease
        WHERE NOT EXISTS (SELECT FROM watchword.sources s WHERE NOT s.needs <@ holdings) AND pg_try_advisory_xact_lock(claim_lock);
    END IF;
    moment := clock_timestamp();

    -- A parked delivery is due as soon as it is woken, so it is parked only behind an equal delay.
    -- A service that follows alerts needs each by itself, and so gets none in a digest.
    RETURN QUERY
    WITH asked AS (
        SELECT t.ordinality AS n, t.id, coalesce(t.firing, seqs[t.new_firing]) AS firing, t.action, t.args, t.queries, t.signature,
               t.rule, t.stopped, t.delay, a.name, a.digest_by, a.definition,
               watchword.lane(a.ordered, t.key, CASE WHEN t.is_of_alert THEN t.rule END) AS lane,
               may_digest AND a.digest_by IS NOT NULL AND coalesce(t.firing, t.new_firing) IS NOT NULL
                   AND (NOT t.is_of_alert OR a.kind NOT IN ('pagerduty', 'alertmanager')) AS is_digested,
               CASE WHEN new_lease IS NOT NULL AND t.delay = 0 AND NOT t.is_of_alert AND NOT a.ordered
                         AND a.spacing IS NULL AND a.paused_by IS NULL AND a.needs <@ holdings
                         AND (SELECT true FROM watchword.troubles WHERE action = a.name) IS NULL
                         AND (SELECT until > moment FROM watchword.pauses WHERE action = a.name) IS NOT TRUE
                         AND NOT (SELECT paused FROM watchword.rules WHERE name = t.rule)
                         AND (SELECT min(due_at) > moment FROM watchword.deliveries
                              WHERE action = a.name AND state = 'pending' AND held_by IS NULL) IS NOT FALSE
                    THEN row_number() OVER (PARTITION BY a.name ORDER BY t.ordinality) <= a.concurrency - (
                             SELECT count(*) FROM watchword.deliveries WHERE action = a.name AND lease IS NOT NULL AND due_at > moment)
                    ELSE false END AS is_leased
        FROM unnest(deliveries) WITH ORDINALITY t
        LEFT JOIN watchword.actions a ON a.name = t.action AND t.stopped IS NULL),
    new AS (
        INSERT INTO watchword.deliveries
            (id, firing, of_rule, action, args, queries, signature, lane, state, due_at, finished_at, error, lease, leased_at, attempts)
        SELECT id, firing, rule, action, args, queries, signature, lane,
               CASE WHEN name IS NULL THEN 'dead' ELSE 'pending' END,
               CASE WHEN is_leased THEN moment + lease_for
                    WHEN lane IS NOT NULL AND n > min(n) OVER (PARTITION BY name, lane, delay) THEN 'infinity'
                    WHEN name IS NOT NULL THEN moment + make_interval(secs => delay) END,
               CASE WHEN name IS NULL THEN now() END,
               CASE WHEN name IS NULL THEN coalesce(stopped, 'the action was deleted') END,
               CASE WHEN is_leased THEN new_lease END, CASE WHEN is_leased THEN moment END, is_leased::integer
        FROM asked WHERE NOT is_digested ORDER BY n
        RETURNING id, seq, lease)
    SELECT n, firing, digest_by, (SELECT seq FROM new WHERE is_leased AND new.id = asked.id), new_lease::text,
           CASE WHEN is_leased THEN definition END
    FROM asked WHERE is_digested OR is_leased ORDER BY n;

    GET DIAGNOSTICS given = ROW_COUNT;
    IF new_lease IS NULL OR given < cardinality(deliveries) THEN
        PERFORM pg_notify('watchword_deliveries', '');
    END IF;
END
$$;
COMMENT ON FUNCTION watchword.append IS 'Stores firings and deliveries, and leases what an agent with these holdings can send at once.';

-- Gives no row if it has done nothing. Else it gives one of nulls, and then what it has leased, as claim_deliveries does.
CREATE FUNCTION watchword.commit_shard(step watchword.advance, updates watchword.rule_update[], known_changes bigint,
                                       state watchword.state_change[], firings watchword.new_firing[], deliveries watchword.new_delivery[],
                                       append_lock bigint, claim_lock bigint, holdings text[], lease_for interval)
RETURNS TABLE (seq bigint, token text, id text, action text, definition text, args text, queries text, signature text,
               failures integer, firing text, "time" timestamptz, depth integer, digest_size bigint, reached text,
               age double precision, is_down boolean)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    leased record;
    delivery watchword.new_delivery;
    its_firing watchword.new_firing;
BEGIN
    -- An action that gets a digest after this look has these from before its edit.
    IF cardinality(deliveries) > 0 THEN
        PERFORM FROM watchword.actions a WHERE a.digest_by IS NOT NULL AND a.name = ANY (ARRAY(SELECT d.action FROM unnest(deliveries) d));
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    IF watchword.advance_shard(step, updates, known_changes) IS NULL THEN
        RETURN;
    END IF;
    RETURN NEXT;
    IF cardinality(state) > 0 THEN
        PERFORM watchword.save_state(state);
    END IF;
    IF cardinality(firings) = 0 THEN
        RETURN;
    END IF;
    FOR leased IN SELECT * FROM watchword.append(firings, deliveries, append_lock, false, claim_lock, holdings, lease_for) LOOP
        delivery := deliveries[leased.place];
        its_firing := firings[delivery.new_firing];
        seq := leased.seq;
        token := leased.token;
        definition := leased.definition;
        id := delivery.id;
        action := delivery.action;
        args := delivery.args;
        queries := delivery.queries;
        signature := delivery.signature;
        firing := its_firing.body;
        "time" := its_firing.fired_at;
        depth := its_firing.depth;
        failures := 0;
        age := 0;
        is_down := false;
        RETURN NEXT;
    END LOOP;
END
$$;
COMMENT ON FUNCTION watchword.commit_shard IS 'The whole of a usual commit, unless the shard''s rules have changed or an action has digests.';

CREATE TYPE watchword.outcome AS (
    seq bigint, token text, state text, delay double precision, duration double precision, status integer, is_failure boolean,
    error text, reply text, sent text, reached text, args text);

CREATE FUNCTION watchword.end_attempts(outcomes watchword.outcome[]) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    ended bigint;
    digests bigint[];
BEGIN
    -- Fenced, so that each is looked up by its number, and not among the leases.
    WITH leased AS (
        SELECT o.*, d.attempts, d.leased_at FROM unnest(outcomes) o,
             LATERAL (SELECT attempts, leased_at, lease FROM watchword.deliveries WHERE seq = o.seq OFFSET 0 FOR NO KEY UPDATE) d
        WHERE d.lease::text = o.token),
    history AS (
        INSERT INTO watchword.attempts (delivery, number, started_at, duration_ms, status, error, reply)
        SELECT seq, attempts, leased_at, duration * 1000, status, error, reply FROM leased),
    changed AS (
        UPDATE watchword.deliveries d
        SET state = e.state, error = e.error, lease = NULL, leased_at = NULL, interruptions = 0, held_by = NULL,
            args = coalesce(e.args, d.args), sent = coalesce(e.sent, d.sent), reached = coalesce(e.reached, d.reached),
            failures = d.failures + e.is_failure::int,
            due_at = CASE WHEN e.state = 'pending' THEN now() + make_interval(secs => e.delay) END,
            finished_at = CASE WHEN e.state <> 'pending' THEN now() END
        FROM leased e WHERE d.seq = ANY (ARRAY[e.seq])
        RETURNING d.seq, d.digest_size IS NOT NULL AND d.state = 'delivered' AS is_sent_digest)
    SELECT count(*), array_agg(seq) FILTER (WHERE is_sent_digest) INTO ended, digests FROM changed;
    IF digests IS NOT NULL THEN
        UPDATE watchword.digested SET args = NULL, queries = NULL, signature = NULL WHERE args IS NOT NULL AND delivery = ANY (digests);
    END IF;
    RETURN ended;
END
$$;
COMMENT ON FUNCTION watchword.end_attempts IS 'Records the attempts whose leases still stand, and counts them.';

REVOKE ALL ON FUNCTION watchword.advance_shard, watchword.save_state, watchword.append, watchword.commit_shard, watchword.end_attempts
FROM PUBLIC;
