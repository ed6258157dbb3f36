-- TAHs with a tree for each group, and what UNUSUAL shows.

ALTER TABLE watchword.tah_versions
    ADD COLUMN of_groups text[] NOT NULL DEFAULT '{}',
    ADD COLUMN cuts text,
    ADD COLUMN last_firing bigint;
COMMENT ON COLUMN watchword.tah_versions.cuts IS 'Names its rows of tah_groups. Versions that only edit a tree share them.';
COMMENT ON COLUMN watchword.tah_versions.last_firing IS 'Once no rule uses it, the number of the last firing that names it, or 0.';

CREATE TABLE watchword.tah_groups (
    cuts     text COLLATE "C" NOT NULL,
    key      text COLLATE "C" NOT NULL,
    bounds   double precision[] NOT NULL,
    rows     bigint[] NOT NULL,
    observed double precision[] NOT NULL,
    PRIMARY KEY (cuts, key)
);
COMMENT ON TABLE watchword.tah_groups IS 'The generated tree of each group, as its cuts and the rows between them.';

ALTER TABLE watchword.rule_progress ADD COLUMN learning_keys bigint NOT NULL DEFAULT 0,
    ADD COLUMN remembered_keys bigint NOT NULL DEFAULT 0;

CREATE TABLE watchword.backtest_bands (
    backtest text COLLATE "C" NOT NULL REFERENCES watchword.backtests ON DELETE CASCADE,
    number   integer NOT NULL,
    key      text NOT NULL,
    body     text NOT NULL,
    PRIMARY KEY (backtest, number)
);
COMMENT ON TABLE watchword.backtest_bands IS 'What UNUSUAL saw and expected of a key over time.';
