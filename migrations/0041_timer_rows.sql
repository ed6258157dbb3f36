-- It has no foreign key, as checking that for each row would cost more than storing the row.
CREATE TABLE watchword.timer_rows (
    rule   bigint NOT NULL,
    number bigint NOT NULL,
    change bytea NOT NULL,
    PRIMARY KEY (rule, number)
);
COMMENT ON TABLE watchword.timer_rows IS 'The rows that wait to fall due. A rule''s state names them by their numbers.';

CREATE SEQUENCE watchword.timer_rows_first INCREMENT 1048576 OWNED BY watchword.timer_rows.number;
COMMENT ON SEQUENCE watchword.timer_rows_first IS 'The first number of the rows that are stored at once.';
