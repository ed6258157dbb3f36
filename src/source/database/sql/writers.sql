-- The open transactions that have written to the log, and to one of the tables $1, $2. A snapshot
-- does not list those with the newest ids, but each holds a lock on the log's sequence.
WITH locks AS MATERIALIZED (
    SELECT virtualtransaction, relation FROM pg_locks
    WHERE mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND locktype = 'relation'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
), wanted AS MATERIALIZED (
    SELECT unnest(w.relations)::oid AS relation
    FROM unnest($1::text[], $2::text[]) t (schema_name, table_name) JOIN watchword.watched w USING (schema_name, table_name)
)
SELECT DISTINCT virtualtransaction FROM locks
WHERE CASE WHEN virtualtransaction IN (SELECT virtualtransaction FROM locks WHERE relation = 'watchword.log_seq'::regclass)
    THEN relation IN (TABLE wanted) OR pg_partition_root(relation)::oid IN (TABLE wanted) END
