-- Columns that stay hidden or left out when they are renamed, and hiding in what was stored before.

CREATE TABLE watchword.pins (
    source text COLLATE "C" PRIMARY KEY REFERENCES watchword.sources ON DELETE CASCADE,
    pins   text NOT NULL
);
COMMENT ON TABLE watchword.pins IS 'Each source''s listed columns and guessed credentials, with where they stand in its catalog, as JSON.';

CREATE TABLE watchword.sweep (
    single   boolean PRIMARY KEY DEFAULT true CHECK (single),
    asked_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    after    bigint NOT NULL DEFAULT 0,
    through  bigint NOT NULL
);
COMMENT ON TABLE watchword.sweep IS 'Has a row while stored firings may hold values that are now hidden: those numbered past after, up to through.';

INSERT INTO watchword.sweep (through) SELECT coalesce(max(seq), 0) FROM watchword.firings;
