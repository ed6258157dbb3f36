-- Every shard reads feeds. The home log is one of them.

ALTER TABLE watchword.shards
    ADD marks_by_time boolean NOT NULL DEFAULT false,
    ADD judged_until  bigint NOT NULL DEFAULT 0,
    ADD barrier       bigint NOT NULL DEFAULT 0,
    ADD unreachable   jsonb NOT NULL DEFAULT '{}',
    ADD part          jsonb,
    ADD sent          bigint NOT NULL DEFAULT 0,
    SET (fillfactor = 50);
COMMENT ON COLUMN watchword.shards.marks_by_time IS 'Whether its revisions start at times on the home clock, and not at sequence numbers of the home log.';
COMMENT ON COLUMN watchword.shards.judged_until IS 'All that its sources committed before this time, in microseconds, has been judged.';
COMMENT ON COLUMN watchword.shards.barrier IS 'The last of watchword.barriers that it has answered.';
COMMENT ON COLUMN watchword.shards.unreachable IS 'Why each source that it cannot read failed.';
COMMENT ON COLUMN watchword.shards.part IS 'At a site, the part of a parent''s rule that it runs.';
COMMENT ON COLUMN watchword.shards.sent IS 'The number of that part''s last dispatch.';

CREATE SEQUENCE watchword.barriers;
COMMENT ON SEQUENCE watchword.barriers IS 'Numbers the requests that shards catch up.';

UPDATE watchword.shards s
SET (marks_by_time, judged_until, unreachable, part, sent) = (true, m.judged_until, m.unreachable, m.part, m.sent)
FROM watchword.merges m WHERE m.shard = s.id;

ALTER TABLE watchword.feeds DROP CONSTRAINT feeds_shard_fkey,
    ADD FOREIGN KEY (shard) REFERENCES watchword.shards ON DELETE CASCADE;
ALTER TABLE watchword.dispatches DROP CONSTRAINT dispatches_shard_fkey,
    ADD FOREIGN KEY (shard) REFERENCES watchword.shards ON DELETE CASCADE;
COMMENT ON TABLE watchword.feeds IS 'How far each shard has read each log, polled table and site.';

INSERT INTO watchword.feeds
SELECT shard, jsonb_build_object('kind', 'log', 'source', source),
    jsonb_build_object('log', jsonb_build_object('reader', '', 'cursor', cursor))
FROM watchword.positions;

DROP TABLE watchword.positions, watchword.merges;
