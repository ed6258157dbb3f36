ALTER TABLE watchword.shards ADD deletions bigint NOT NULL DEFAULT 0;
COMMENT ON COLUMN watchword.shards.deletions IS 'How many of its rules have been deleted, so that its agent knows when to look for them.';
