CREATE UNLOGGED TABLE watchword.questions (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rule     text COLLATE "C" NOT NULL,
    asked_at timestamptz NOT NULL DEFAULT now(),
    question text NOT NULL,
    answer   text
);
COMMENT ON TABLE watchword.questions IS 'Requests for a rule''s trace, on their way to the agent that runs it and back.';
