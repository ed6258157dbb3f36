-- Alerts, as people list and acknowledge them. Their rule's detector decides what becomes of them.

CREATE TABLE watchword.alerts (
    id              text COLLATE "C" PRIMARY KEY,
    rule            text COLLATE "C" NOT NULL,
    key_hash        bytea NOT NULL,
    body            text NOT NULL,
    since           timestamptz NOT NULL,
    fired_at        timestamptz,
    resolved_at     timestamptz,
    reason          text,
    state           text NOT NULL GENERATED ALWAYS AS (
                        CASE WHEN resolved_at IS NOT NULL THEN 'resolved'
                             WHEN fired_at IS NOT NULL THEN 'firing' ELSE 'pending' END) STORED,
    closed_at       timestamptz,
    untold          text,
    told            text[] NOT NULL DEFAULT '{}',
    acknowledged_at timestamptz,
    acknowledged_by text,
    comment         text
) WITH (fillfactor = 80);
COMMENT ON TABLE watchword.alerts IS 'Open alerts, and those that fired and have resolved.';
COMMENT ON COLUMN watchword.alerts.body IS 'JSON of its key and its latest row, laid out as in a firing.';
COMMENT ON COLUMN watchword.alerts.closed_at IS 'When its end was stored. The other times are on its rule''s clock.';
COMMENT ON COLUMN watchword.alerts.untold IS 'Why nobody knows of it yet: the reason for which its first firing was withheld.';
COMMENT ON COLUMN watchword.alerts.told IS 'The actions that have been called for it.';
CREATE INDEX ON watchword.alerts (state, id);
CREATE INDEX ON watchword.alerts (rule, state, id);
CREATE INDEX ON watchword.alerts (key_hash, id);
CREATE INDEX ON watchword.alerts (closed_at) WHERE closed_at IS NOT NULL;

ALTER TABLE watchword.firings ADD alert text COLLATE "C";
CREATE INDEX ON watchword.firings (alert, seq) WHERE alert IS NOT NULL;

ALTER TABLE watchword.rules ADD is_alert boolean NOT NULL DEFAULT false;

CREATE FUNCTION watchword.lane(is_ordered boolean, key bytea, alert_of text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN is_ordered THEN key WHEN NOT is_ordered THEN key || pg_catalog.convert_to(alert_of, 'UTF8') END
$$;
REVOKE ALL ON FUNCTION watchword.lane FROM PUBLIC;
COMMENT ON FUNCTION watchword.lane IS 'What the deliveries to one action share that must go in order. An alert''s always must.';
