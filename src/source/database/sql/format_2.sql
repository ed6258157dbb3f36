-- What format 2 adds. It alters no table that writers use, so that it waits for none of them.

CREATE TABLE watchword.capture_origin (origin text PRIMARY KEY);
COMMENT ON TABLE watchword.capture_origin IS 'Watchword: names the copy of our schema that the present epoch belongs to.';

CREATE TABLE watchword.capture_details (
    watched integer PRIMARY KEY,
    is_ordered boolean NOT NULL,
    writer text[] NOT NULL
);
COMMENT ON TABLE watchword.capture_details IS
    'Watchword: whether a table''s entries name their statement, and what they say of their writer.';

CREATE SEQUENCE watchword.log_lastval MINVALUE -9223372036854775808 CYCLE;
COMMENT ON SEQUENCE watchword.log_lastval IS 'Watchword: gives lastval() back the value that it had before a change was logged.';
GRANT USAGE ON SEQUENCE watchword.log_lastval TO PUBLIC;

CREATE SEQUENCE watchword.log_opened MINVALUE -9223372036854775808;
COMMENT ON SEQUENCE watchword.log_opened IS
    'Watchword: its currval(), which no writer can set, names the statement whose rows are logged at its end.';

-- Only what a session remembers of these two counts, so they need no WAL.
DO $$BEGIN
    IF current_setting('server_version_num')::integer >= 150000 THEN
        EXECUTE 'ALTER SEQUENCE watchword.log_lastval SET UNLOGGED';
        EXECUTE 'ALTER SEQUENCE watchword.log_opened SET UNLOGGED';
    END IF;
END$$;

CREATE TABLE watchword.capture_updated (watched integer PRIMARY KEY, columns text[]);
COMMENT ON TABLE watchword.capture_updated IS 'Watchword: the columns of which an update must change one to be logged. Null means any update.';

ALTER TABLE watchword.capture_gaps ADD op text, ADD is_loss boolean NOT NULL DEFAULT false;
COMMENT ON COLUMN watchword.capture_gaps.op IS 'The one kind of change that was at risk, unless all were.';
COMMENT ON COLUMN watchword.capture_gaps.is_loss IS 'Whether the database itself went back, by a restore or a failover.';

CREATE SEQUENCE watchword.capture_resumed;
COMMENT ON SEQUENCE watchword.capture_resumed IS 'Watchword: when capture was last switched on again, in microseconds since 1970.';

CREATE SEQUENCE watchword.capture_edits;
COMMENT ON SEQUENCE watchword.capture_edits IS 'Watchword: counts edits of the rules, so that upkeep which is late undoes none.';

ALTER TABLE watchword.capture_readers DROP reads;

CREATE TABLE watchword.capture_cap (single boolean PRIMARY KEY DEFAULT true CHECK (single), bytes bigint NOT NULL);
COMMENT ON TABLE watchword.capture_cap IS 'Watchword: the size past which a log that nobody reads stops growing. --max-log sets it.';
INSERT INTO watchword.capture_cap VALUES (true, 10000000000);

-- A sequence, as the writer that sets it may roll back.
CREATE SEQUENCE watchword.capture_capped MINVALUE 0;
COMMENT ON SEQUENCE watchword.capture_capped IS 'Watchword: when the cap switched capture off, in microseconds since 1970, or 0.';

COMMENT ON TABLE watchword.capture IS 'Watchword: the format of the log, its epoch and the doorbell''s lock.';

-- No trigger of format 1 reads this table.
ALTER TABLE watchword.capture_excluded ADD relation oid, ADD stamp text, ADD number smallint, ADD is_former boolean NOT NULL DEFAULT false;
COMMENT ON COLUMN watchword.capture_excluded.stamp IS 'Tells the relation from one that a restore has given the same oid, and other numbers.';
COMMENT ON COLUMN watchword.capture_excluded.is_former IS 'The column has another name now. One that takes this name is left out too.';
