-- The running processes, when each rule last had trouble, and how shards wait for edits.

CREATE TABLE watchword.agents (
    id           text COLLATE "C" PRIMARY KEY,
    kinds        text[] NOT NULL,
    host         text NOT NULL,
    version      text NOT NULL,
    started_at   timestamptz NOT NULL,
    seen_at      timestamptz NOT NULL,
    backend_pid  integer NOT NULL,
    offers_until timestamptz,
    troubles     jsonb NOT NULL
) WITH (fillfactor = 50);
COMMENT ON TABLE watchword.agents IS 'Each running Watchword process, as it last reported.';
COMMENT ON COLUMN watchword.agents.backend_pid IS 'Its connection. When that is gone, so is the agent.';
COMMENT ON COLUMN watchword.agents.offers_until IS 'Until when other trigger agents leave it a share of the shards.';

ALTER TABLE watchword.rule_progress
    ADD late_at timestamptz,
    ADD error_at timestamptz,
    ADD dropped_at timestamptz;

-- A function, so that the count is read after the lock is had, in one round trip.
CREATE FUNCTION watchword.shard_changes(shard integer, of_epoch bigint, lock_key bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(lock_key);
    RETURN (SELECT changes FROM watchword.shards WHERE id = shard AND epoch = of_epoch);
END
$$;
REVOKE ALL ON FUNCTION watchword.shard_changes FROM PUBLIC;
COMMENT ON FUNCTION watchword.shard_changes IS 'How often a shard''s rules have changed, once an edit under way has ended.';
