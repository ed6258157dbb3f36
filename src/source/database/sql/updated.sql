-- What tells one table's trigger whether an update has changed a column that some rule names. A WHEN that
-- named the columns itself would keep migrations from dropping or altering them. PostgreSQL works out the
-- first function once for a statement, and only if it is false inlines the second. Both run with the writer's
-- rights and search path.
CREATE OR REPLACE FUNCTION watchword.capture_{id}_lacks(sample anyelement) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS '
BEGIN
    RETURN {lacks};
EXCEPTION WHEN OTHERS THEN
    RETURN true;
END';
COMMENT ON FUNCTION watchword.capture_{id}_lacks IS 'Watchword: whether a null row lacks one of the columns that rules name in UPDATE OF.';

CREATE OR REPLACE FUNCTION watchword.capture_{id}_changed(anyelement, anyelement) RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT {changed}';
COMMENT ON FUNCTION watchword.capture_{id}_changed IS 'Watchword: whether two rows differ in one of those columns.';

GRANT EXECUTE ON FUNCTION watchword.capture_{id}_lacks, watchword.capture_{id}_changed TO PUBLIC
