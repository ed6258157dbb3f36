-- Backtests, kept here so that every process can answer for each.

CREATE TABLE watchword.backtests (
    id           text COLLATE "C" PRIMARY KEY,
    source       text NOT NULL,
    exact        text NOT NULL,
    warnings     text NOT NULL,
    from_time    timestamptz,
    to_time      timestamptz,
    state        text NOT NULL DEFAULT 'running' CHECK (state IN ('running', 'done', 'failed')),
    problem      text,
    summary      text NOT NULL DEFAULT '{}',
    stored_bytes bigint NOT NULL DEFAULT 0,
    created_at   timestamptz NOT NULL DEFAULT now(),
    updated_at   timestamptz NOT NULL DEFAULT now(),
    CHECK ((state = 'failed') = (problem IS NOT NULL))
);
COMMENT ON TABLE watchword.backtests IS 'Rules that were run over existing rows, with their counts.';
COMMENT ON COLUMN watchword.backtests.updated_at IS
    'The process that runs a backtest keeps this fresh, so an old one means that it died.';

CREATE TABLE watchword.backtest_firings (
    backtest text COLLATE "C" NOT NULL REFERENCES watchword.backtests ON DELETE CASCADE,
    number   bigint NOT NULL,
    body     text NOT NULL,
    PRIMARY KEY (backtest, number)
);
COMMENT ON TABLE watchword.backtest_firings IS 'The first firings of each backtest, in order.';
