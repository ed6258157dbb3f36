CREATE TABLE watchword.staged (
    rule       bigint NOT NULL REFERENCES watchword.rules ON DELETE CASCADE,
    n          bigint GENERATED ALWAYS AS IDENTITY,
    firings    watchword.new_firing[] NOT NULL,
    deliveries watchword.new_delivery[] NOT NULL,
    settled    text[] NOT NULL,
    PRIMARY KEY (rule, n)
);
COMMENT ON TABLE watchword.staged IS 'A burst of firings that are committed and decided, and wait to be appended a piece at a time.';
COMMENT ON COLUMN watchword.staged.settled IS 'The alerts whose withheld firings are dismissed once the piece is appended.';
