-- Loops are no longer found by holding a rule's deliveries. A hold changed nothing in them, so
-- they are due again once claims stop looking at it, which they do from 0022 on.

DROP TABLE watchword.holds;

ALTER TABLE watchword.brakes RENAME TO budgets;
ALTER INDEX watchword.brakes_pkey RENAME TO budgets_pkey;
COMMENT ON TABLE watchword.budgets IS 'How much each rule has spent of a fixed max_rate, and of the limit on a cascade''s size.';
