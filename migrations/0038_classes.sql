ALTER TABLE watchword.shards ADD class text NOT NULL DEFAULT 'quick' CHECK (class IN ('quick', 'busy', 'costly', 'alone'));
COMMENT ON COLUMN watchword.shards.class IS 'For a shared shard, what its rules were last measured to cost.';
