-- Streams without clocks. Each also has the tables "message:NAME" and "slot:NAME", which are made
-- with it and which rules watch.

CREATE TABLE watchword.streams (
    name       text COLLATE "C" PRIMARY KEY,
    version    bigint NOT NULL DEFAULT 1,
    settings   text NOT NULL,
    aligner    text NOT NULL DEFAULT '{}',
    due_at     timestamptz,
    delivered  bigint NOT NULL DEFAULT 0,
    gaps       bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);
COMMENT ON TABLE watchword.streams IS 'Streams of messages from devices, and how far each is in order.';
COMMENT ON COLUMN watchword.streams.due_at IS 'When the message that has waited longest has waited enough.';

CREATE TABLE watchword.stream_waiting (
    stream     text COLLATE "C" NOT NULL REFERENCES watchword.streams ON DELETE CASCADE,
    source     text COLLATE "C" NOT NULL,
    seq        bigint NOT NULL,
    message    jsonb NOT NULL,
    arrived_at timestamptz NOT NULL,
    PRIMARY KEY (stream, source, seq)
);
COMMENT ON TABLE watchword.stream_waiting IS 'Messages that were acknowledged and wait for earlier ones.';

CREATE TABLE watchword.stream_gaps (
    stream  text COLLATE "C" NOT NULL REFERENCES watchword.streams ON DELETE CASCADE,
    n       bigint GENERATED ALWAYS AS IDENTITY,
    at      timestamptz NOT NULL DEFAULT now(),
    kind    text NOT NULL CHECK (kind IN ('missing', 'history', 'late')),
    source  text NOT NULL,
    first   bigint NOT NULL,
    last    bigint NOT NULL,
    message text NOT NULL,
    PRIMARY KEY (stream, n)
);
COMMENT ON TABLE watchword.stream_gaps IS 'The latest messages that each stream went on without.';
