-- The tables of capture as format 1 has them. docs/capture.md explains them.

CREATE TABLE watchword.capture (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    format integer NOT NULL,
    epoch integer NOT NULL,
    xid xid8 NOT NULL,
    bell bigint NOT NULL
);
COMMENT ON TABLE watchword.capture IS
    'Watchword: the format of the log, its epoch and the doorbell''s lock. Do not update: a changed xmin means a restore.';
INSERT INTO watchword.capture VALUES (true, 1, 1, pg_current_xact_id(), {bell});

CREATE TABLE watchword.watched (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    ops text NOT NULL DEFAULT '',
    statement_ends text NOT NULL DEFAULT '',
    relations regclass[] NOT NULL DEFAULT '{}',
    always boolean NOT NULL DEFAULT false,
    -- The xmin of each trigger's row in pg_trigger, by its oid, as last seen.
    stamps jsonb NOT NULL DEFAULT '{}',
    broken_since timestamptz,
    UNIQUE (schema_name, table_name)
);
COMMENT ON TABLE watchword.watched IS
    'Watchword: every table name that was ever watched, and what is captured from it now.';

CREATE TABLE watchword.capture_state (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    checked_at timestamptz NOT NULL DEFAULT now(),
    timeline text
);
COMMENT ON TABLE watchword.capture_state IS
    'Watchword: when the triggers were last checked, and on which timeline of the cluster.';
INSERT INTO watchword.capture_state DEFAULT VALUES;

-- Unlogged, so that it is empty after a crash and on a promoted standby.
CREATE UNLOGGED TABLE watchword.capture_run (id bigint PRIMARY KEY);
COMMENT ON TABLE watchword.capture_run IS
    'Watchword: names the time since the last recovery, within which no transaction id comes twice.';

CREATE TABLE watchword.capture_gaps (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    schema_name text,
    table_name text,
    began_at timestamptz NOT NULL,
    ended_at timestamptz,
    cause text NOT NULL,
    reported boolean NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX capture_gaps_open ON watchword.capture_gaps ((true)) WHERE ended_at IS NULL;
COMMENT ON TABLE watchword.capture_gaps IS
    'Watchword: times in which changes may have been missed. No table means all, and no end that capture is off.';

CREATE TABLE watchword.capture_excluded (
    schema_name text,
    table_name text,
    column_name text,
    PRIMARY KEY (schema_name, table_name, column_name)
);
COMMENT ON TABLE watchword.capture_excluded IS 'Watchword: the columns that are left out of capture.';

CREATE TABLE watchword.capture_filters (
    watched integer,
    op "char",
    rule bigint,
    test text,
    columns jsonb,
    PRIMARY KEY (watched, op, rule)
);
CREATE INDEX capture_filters_by_rule ON watchword.capture_filters (rule);
COMMENT ON TABLE watchword.capture_filters IS
    'Watchword: the rows that each rule needs, as SQL, with the columns that it reads. No test means all.';

-- A sequence, so that the switch also reaches a transaction that is under way.
CREATE SEQUENCE watchword.capture_switch MINVALUE 0 MAXVALUE 1;
COMMENT ON SEQUENCE watchword.capture_switch IS 'Watchword: 1 while capture is on. A copy of the schema alone is off.';
SELECT setval('watchword.capture_switch', 1);

CREATE TABLE watchword.layouts (
    key text PRIMARY KEY,
    columns text NOT NULL
);
COMMENT ON TABLE watchword.layouts IS 'Watchword: the column layouts that log rows name by key.';

CREATE SEQUENCE watchword.log_seq CACHE 1;
COMMENT ON SEQUENCE watchword.log_seq IS 'Watchword: the order of the log. A cache would break it.';

-- A sequence, because every writer must see its latest value whatever its snapshot.
CREATE SEQUENCE watchword.log_slot MINVALUE 0 MAXVALUE 2;
COMMENT ON SEQUENCE watchword.log_slot IS 'Watchword: the partition of the log that is written now.';
SELECT setval('watchword.log_slot', 0);

CREATE TABLE watchword.log (
    xid xid8 NOT NULL,
    seq bigint NOT NULL,
    written_at timestamptz NOT NULL,
    epoch integer NOT NULL,
    watched integer,
    depth integer NOT NULL,
    nesting integer NOT NULL,
    slot smallint NOT NULL,
    kind "char" NOT NULL,
    op "char",
    layout text,
    old_rows text,
    new_rows text,
    reason text,
    PRIMARY KEY (xid, seq, slot)
) PARTITION BY LIST (slot);
COMMENT ON TABLE watchword.log IS 'Watchword: changes to watched tables, kept until every reader has seen them.';
-- Rows live for seconds, so compressing them would only slow the writer.
ALTER TABLE watchword.log ALTER old_rows SET STORAGE EXTERNAL, ALTER new_rows SET STORAGE EXTERNAL;

-- Vacuum would find nothing to remove, and its lock would hold up TRUNCATE.
CREATE TABLE watchword.log_0 PARTITION OF watchword.log FOR VALUES IN (0) WITH (autovacuum_enabled = off);
CREATE TABLE watchword.log_1 PARTITION OF watchword.log FOR VALUES IN (1) WITH (autovacuum_enabled = off);
CREATE TABLE watchword.log_2 PARTITION OF watchword.log FOR VALUES IN (2) WITH (autovacuum_enabled = off);
COMMENT ON TABLE watchword.log_0 IS 'Watchword: a slot in the ring of the log.';
COMMENT ON TABLE watchword.log_1 IS 'Watchword: a slot in the ring of the log.';
COMMENT ON TABLE watchword.log_2 IS 'Watchword: a slot in the ring of the log.';
