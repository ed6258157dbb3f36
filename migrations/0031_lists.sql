-- Firings are listed in the order of seq, which their times follow only roughly. With the time
-- beside seq, a list that is narrowed to a time passes over the others without reading their rows.
-- An index of its own would make each append dearer by a tenth or more.

DROP INDEX watchword.firings_by_rule;
CREATE INDEX firings_by_rule ON watchword.firings (rule, seq, fired_at);
