-- What a source keeps for a Watchword whose home is another database.

CREATE TABLE watchword.capture_claim (single boolean PRIMARY KEY DEFAULT true CHECK (single), owner text NOT NULL);
COMMENT ON TABLE watchword.capture_claim IS 'Watchword: which installation watches this database from elsewhere, and under what name.';

CREATE TABLE watchword.capture_readers (name text PRIMARY KEY, reads bigint NOT NULL, cursor jsonb NOT NULL)
WITH (fillfactor = 10);
COMMENT ON TABLE watchword.capture_readers IS 'Watchword: a copy of each reader''s position, for after a failover.';
