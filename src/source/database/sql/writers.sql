-- The open transactions that have written to the log, each with the watched tables that it writes to.
-- A snapshot does not list those with the newest ids, but each holds a lock on the log's sequence.
WITH locks AS MATERIALIZED (
    SELECT virtualtransaction, pid, relation, transactionid FROM pg_locks
    WHERE granted AND CASE locktype
        WHEN 'transactionid' THEN mode = 'ExclusiveLock'
        WHEN 'relation' THEN mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) END
), writers AS MATERIALIZED (
    -- Subtransactions have younger ids. The id stays when a transaction is prepared.
    SELECT max(pid) AS pid, array_agg(relation) AS relations,
        (array_agg(transactionid ORDER BY age(transactionid) DESC) FILTER (WHERE transactionid IS NOT NULL))[1] AS xid
    FROM locks GROUP BY virtualtransaction HAVING bool_or(relation = 'watchword.log_seq'::regclass)
), written AS MATERIALIZED (
    SELECT xid, (SELECT a.xact_start FROM pg_stat_get_activity(writers.pid) a WHERE a.backend_xid = writers.xid) AS began,
        relations || ARRAY(SELECT pg_partition_root(one)::oid FROM unnest(relations) one) AS relations
    FROM writers
)
SELECT statement_timestamp() AS clock, found.*
FROM (SELECT) once LEFT JOIN (
    SELECT xid::text::bigint, w.schema_name, w.table_name, began
    FROM written JOIN watchword.watched w ON w.relations::oid[] && written.relations
) found ON true
