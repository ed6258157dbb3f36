ALTER TABLE watchword.rule_progress ADD waits_for text;
COMMENT ON COLUMN watchword.rule_progress.waits_for IS 'The open transaction that holds up a deadline of the rule.';

CREATE TABLE watchword.home (
    single       boolean PRIMARY KEY DEFAULT true CHECK (single),
    epoch        integer NOT NULL DEFAULT 1,
    database     oid,
    started_at   timestamptz,
    addresses    text[] NOT NULL DEFAULT '{}',
    held_because text
);
COMMENT ON TABLE watchword.home IS 'Where this database was last known not to be a copy. While it is held as one, nothing leaves it.';
COMMENT ON COLUMN watchword.home.epoch IS 'That of the log, which a restore from a dump raises.';
COMMENT ON COLUMN watchword.home.started_at IS 'When its server started. Every address that leads to that very process is one of its own.';
INSERT INTO watchword.home DEFAULT VALUES;

-- The log learns of a restore after the migrations, so this is the epoch of the dump, if there was one.
DO $$
BEGIN
    IF to_regclass('watchword.capture') IS NOT NULL THEN
        UPDATE watchword.home SET epoch = c.epoch FROM watchword.capture c;
    END IF;
END $$;
