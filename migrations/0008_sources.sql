-- Other databases and sites, and the shards that read them.

CREATE TABLE watchword.installation (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    id     text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 16)
);
INSERT INTO watchword.installation DEFAULT VALUES;
COMMENT ON TABLE watchword.installation IS 'What sources and sites know this Watchword by.';

CREATE TABLE watchword.sources (
    name       text COLLATE "C" PRIMARY KEY,
    version    bigint NOT NULL DEFAULT 1,
    definition text NOT NULL,
    standing   jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);
INSERT INTO watchword.sources (name, definition) VALUES ('default', '{}');
COMMENT ON TABLE watchword.sources IS 'The databases and sites that rules can watch. A definition is JSON and may hold secrets.';
COMMENT ON COLUMN watchword.sources.standing IS 'What the last look at it found.';

CREATE TABLE watchword.merges (
    shard        integer PRIMARY KEY REFERENCES watchword.shards ON DELETE CASCADE,
    judged_until bigint NOT NULL DEFAULT 0,
    unreachable  jsonb NOT NULL DEFAULT '{}',
    tried_at     bigint NOT NULL DEFAULT 0,
    part         jsonb,
    sent         bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
COMMENT ON TABLE watchword.merges IS 'The shards that merge feeds in place of reading the home log alone. Times are microseconds on the home clock.';
COMMENT ON COLUMN watchword.merges.judged_until IS 'All that its sources committed before this has been judged.';
COMMENT ON COLUMN watchword.merges.unreachable IS 'Why each source that it cannot read failed, at tried_at or later.';
COMMENT ON COLUMN watchword.merges.part IS 'At a site, the part of a parent''s rule that it runs.';
COMMENT ON COLUMN watchword.merges.sent IS 'The number of that part''s last dispatch.';

CREATE TABLE watchword.feeds (
    shard    integer NOT NULL REFERENCES watchword.merges ON DELETE CASCADE,
    feed     jsonb NOT NULL,
    position jsonb NOT NULL,
    PRIMARY KEY (shard, feed)
) WITH (fillfactor = 50);
COMMENT ON TABLE watchword.feeds IS 'How far each merging shard has read each log, polled table and site.';

CREATE TABLE watchword.dispatches (
    shard integer NOT NULL REFERENCES watchword.merges ON DELETE CASCADE,
    n     bigint NOT NULL,
    first bigint NOT NULL,
    more  boolean NOT NULL,
    body  bytea NOT NULL,
    PRIMARY KEY (shard, n)
);
COMMENT ON TABLE watchword.dispatches IS 'At a site, results for the parent that the broker has yet to store.';
COMMENT ON COLUMN watchword.dispatches.first IS 'The n of the row in which the body starts.';
COMMENT ON COLUMN watchword.dispatches.more IS 'Whether the body goes on in the next row.';
