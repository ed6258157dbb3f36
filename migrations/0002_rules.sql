-- Rules, the shards that run them, and what those have made of the log so far.

CREATE TABLE watchword.events (
    name       text COLLATE "C" PRIMARY KEY,
    version    bigint NOT NULL DEFAULT 1,
    source     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE watchword.events IS 'Event definitions that rules share.';

CREATE TABLE watchword.shards (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    is_shared   boolean NOT NULL,
    changes     bigint NOT NULL DEFAULT 0,
    epoch       bigint NOT NULL DEFAULT 0,
    owner       text,
    owner_pid   integer,
    lease_until timestamptz
);
COMMENT ON TABLE watchword.shards IS 'Groups of rules that read and commit together, each under one lease.';
COMMENT ON COLUMN watchword.shards.changes IS 'Counts changes to the shard''s rules.';
COMMENT ON COLUMN watchword.shards.epoch IS 'Counts leases. Every commit checks it.';

CREATE TABLE watchword.positions (
    shard  integer NOT NULL REFERENCES watchword.shards ON DELETE CASCADE,
    source text NOT NULL DEFAULT 'default',
    cursor jsonb NOT NULL,
    PRIMARY KEY (shard, source)
);
COMMENT ON TABLE watchword.positions IS 'How far each shard has read each source''s log.';

CREATE TABLE watchword.rules (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       text COLLATE "C" NOT NULL UNIQUE,
    shard      integer NOT NULL REFERENCES watchword.shards,
    version    bigint NOT NULL,
    paused     boolean NOT NULL DEFAULT false,
    source     text NOT NULL,
    exact      text NOT NULL,
    shape      text NOT NULL,
    terms      jsonb NOT NULL,
    warnings   jsonb NOT NULL,
    steps      text[] NOT NULL,
    watches    jsonb NOT NULL,
    known      jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX rules_by_shard ON watchword.rules (shard);
COMMENT ON TABLE watchword.rules IS 'Rules as they were last put.';
COMMENT ON COLUMN watchword.rules.known IS 'The tables and types that it was checked against.';
COMMENT ON COLUMN watchword.rules.shape IS 'Equal for two versions if one can keep the other''s partial matches.';

CREATE TABLE watchword.rule_revisions (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rule         bigint NOT NULL REFERENCES watchword.rules ON DELETE CASCADE,
    version      bigint NOT NULL,
    paused       boolean NOT NULL,
    resets       boolean NOT NULL,
    exact        text NOT NULL,
    terms        jsonb NOT NULL,
    watches      jsonb NOT NULL,
    known        jsonb NOT NULL,
    starts_after bigint NOT NULL,
    starts_at    timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX rule_revisions_by_rule ON watchword.rule_revisions (rule, id);
COMMENT ON TABLE watchword.rule_revisions IS 'What each rule runs now, and the changes that its shard has yet to reach.';
COMMENT ON COLUMN watchword.rule_revisions.starts_after IS 'The sequence number in the log after which it applies.';

CREATE TABLE watchword.rule_progress (
    rule            bigint PRIMARY KEY REFERENCES watchword.rules ON DELETE CASCADE,
    born_after      bigint NOT NULL,
    revision        bigint NOT NULL DEFAULT 0,
    firings         bigint NOT NULL DEFAULT 0,
    late            bigint NOT NULL DEFAULT 0,
    errors          bigint NOT NULL DEFAULT 0,
    dropped         bigint NOT NULL DEFAULT 0,
    partial_matches bigint NOT NULL DEFAULT 0,
    waiting_events  bigint NOT NULL DEFAULT 0,
    steps           jsonb NOT NULL DEFAULT '[]',
    problem         text,
    capture_problem text
) WITH (fillfactor = 50);
COMMENT ON TABLE watchword.rule_progress IS 'Each rule''s counts, the revision that it runs, and what is wrong with it.';
COMMENT ON COLUMN watchword.rule_progress.born_after IS 'Log entries up to this number are older than the rule.';

CREATE TABLE watchword.rule_state (
    rule bigint NOT NULL REFERENCES watchword.rules ON DELETE CASCADE,
    n    bigint GENERATED ALWAYS AS IDENTITY,
    blob bytea NOT NULL,
    is_checkpoint boolean NOT NULL,
    PRIMARY KEY (rule, n)
);
-- Compressing a large checkpoint would hold its shard up for seconds.
ALTER TABLE watchword.rule_state ALTER blob SET STORAGE EXTERNAL;
COMMENT ON TABLE watchword.rule_state IS 'Each rule''s partial matches and timers: a checkpoint, then changes.';

CREATE TABLE watchword.rule_notices (
    rule    bigint NOT NULL REFERENCES watchword.rules ON DELETE CASCADE,
    kind    text NOT NULL CHECK (kind IN ('late', 'error')),
    n       bigint GENERATED ALWAYS AS IDENTITY,
    at      timestamptz NOT NULL DEFAULT now(),
    step    text,
    message text NOT NULL,
    event   text,
    PRIMARY KEY (rule, kind, n)
);
COMMENT ON TABLE watchword.rule_notices IS 'The latest events that each rule set aside or could not evaluate.';
