ALTER TABLE watchword.rule_progress ADD waits_for text;
COMMENT ON COLUMN watchword.rule_progress.waits_for IS 'Watchword: the open transaction that holds up a deadline of the rule.';
