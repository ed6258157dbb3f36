-- Why a firing's actions did not run, what replaying it needs, and each rule's gaps.

ALTER TABLE watchword.firings
    ADD withheld text,
    ADD kept text,
    ADD pending text,
    ADD replayed_at timestamptz,
    ADD dismissed_at timestamptz,
    ADD lacks_withheld boolean NOT NULL DEFAULT true;
ALTER TABLE watchword.firings ALTER lacks_withheld SET DEFAULT false;
COMMENT ON COLUMN watchword.firings.withheld IS 'Why its actions did not run when it fired.';
COMMENT ON COLUMN watchword.firings.kept IS 'Arguments of DO by their text, for a replay.';
COMMENT ON COLUMN watchword.firings.pending IS 'Its other arguments, while it is withheld. They may be credentials.';
COMMENT ON COLUMN watchword.firings.lacks_withheld IS 'Its body is older than the member withheld, which is added as it is read.';

UPDATE watchword.firings SET withheld = 'loop'
WHERE seq IN (SELECT firing FROM watchword.deliveries WHERE state = 'dead' AND starts_with(error, 'stopped '));
UPDATE watchword.firings
SET withheld = CASE WHEN strpos(body, '"paused":true,"fired_at":') > 0 THEN 'paused' ELSE 'throttled' END
WHERE strpos(body, '"paused":true,"fired_at":') > 0 OR strpos(body, '"throttled":true,"paused":false,"fired_at":') > 0;

CREATE INDEX firings_withheld ON watchword.firings (withheld, seq) WHERE withheld IS NOT NULL;
CREATE INDEX firings_in_gaps ON watchword.firings (rule) WHERE withheld = 'gap' AND replayed_at IS NULL AND dismissed_at IS NULL;

ALTER TABLE watchword.rule_progress
    ADD withheld jsonb NOT NULL DEFAULT '{}',
    ADD gaps jsonb NOT NULL DEFAULT '{}';
COMMENT ON COLUMN watchword.rule_progress.withheld IS 'How many firings were withheld for each reason.';
COMMENT ON COLUMN watchword.rule_progress.gaps IS 'The times in which the rule may have missed what it waits for.';
