-- The watched tables whose changes replication may give us otherwise than they were made, each with a
-- warning for its rules.
WITH tables AS (
    SELECT w.schema_name, w.table_name, c.oid, c.relkind FROM watchword.watched w JOIN pg_class c ON c.oid = w.relations[1] WHERE w.ops <> ''
)
SELECT schema_name, table_name, 'replicated_moves',
    format('logical replication writes to %s, and sends an update that moves a row to another partition as a delete and an insert', oid::regclass),
    'if such updates matter to the rule, add the publisher as a source and watch the table there'
FROM tables t
WHERE relkind = 'p' AND EXISTS (SELECT FROM pg_subscription_rel s WHERE t.oid IN (SELECT relid FROM pg_partition_ancestors(s.srrelid)))
UNION ALL
SELECT schema_name, table_name, 'unseen_writes',
    format('writes to %s under session_replication_role = replica, as data imports and replication make them, are not captured', oid::regclass),
    '`watchword doctor` gives the statements for the table''s owner to run'
FROM tables t
WHERE EXISTS (SELECT FROM pg_trigger g WHERE g.tgrelid = t.oid AND starts_with(g.tgname, '!watchword_') AND g.tgenabled = 'O')
