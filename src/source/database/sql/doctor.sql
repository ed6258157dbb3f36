-- What works, but may surprise: a subject, a message and a hint for each.
WITH tables AS (
    SELECT c.oid, c.relowner FROM watchword.watched w JOIN pg_class c ON c.oid = w.relations[1] WHERE w.ops <> ''
), log AS (
    SELECT c.oid, c.relowner, c.relnamespace FROM pg_class c WHERE c.oid = 'watchword.log'::regclass
)
SELECT 'grants', format('role %s may not read %s, which DUE, subqueries, backtests and generated TAHs need',
        log.relowner::regrole, t.oid::regclass),
    format('run: GRANT SELECT ON %s TO %s', t.oid::regclass, log.relowner::regrole)
FROM tables t, log WHERE NOT has_any_column_privilege(log.relowner, t.oid, 'SELECT')
UNION ALL
SELECT 'grants', format('writes to %s under session_replication_role = replica are not captured', g.tgrelid::regclass),
    'if anything writes so, as the table''s owner run: '
        || string_agg(format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', g.tgrelid::regclass, g.tgname), '; ' ORDER BY g.tgname)
FROM tables t JOIN pg_trigger g ON g.tgrelid = t.oid AND starts_with(g.tgname, '!watchword_') AND g.tgenabled = 'O' GROUP BY g.tgrelid
UNION ALL
SELECT 'role', format('the triggers and the conditions of rules run as %s, a superuser', r.oid::regrole),
    'give Watchword a role of its own; docs/operations.md has the grants'
FROM log JOIN pg_roles r ON r.oid = log.relowner WHERE r.rolsuper
UNION ALL
SELECT 'grants', format('role %s can write to the log, and so make rules fire', r.oid::regrole),
    format('run: REVOKE ALL ON ALL TABLES IN SCHEMA watchword FROM PUBLIC, %s', r.oid::regrole)
FROM log, pg_roles r
WHERE r.rolcanlogin AND NOT pg_has_role(r.oid, log.relowner, 'MEMBER')
    AND has_schema_privilege(r.oid, log.relnamespace, 'USAGE') AND has_table_privilege(r.oid, log.oid, 'INSERT')
UNION ALL
SELECT DISTINCT 'dumps', format('pg_dump as %s fails, as that role may not read the schema watchword', t.relowner::regrole),
    format('if that role makes dumps, run: GRANT pg_read_all_data TO %s; docs/operations.md has other ways', t.relowner::regrole)
FROM tables t, log
WHERE NOT (has_schema_privilege(t.relowner, log.relnamespace, 'USAGE') AND has_table_privilege(t.relowner, log.oid, 'SELECT'))
UNION ALL
SELECT 'transactions', format('the prepared transaction %L has been open since %s; its changes are not seen until it commits', gid, prepared),
    format('run COMMIT PREPARED %L or ROLLBACK PREPARED %1$L', gid)
FROM pg_prepared_xacts WHERE database = current_database() AND prepared < now() - interval '5 minutes'
UNION ALL
SELECT 'notifications', format('the NOTIFY queue is %s%% full, and commits that notify fail once it is full', round(usage * 100)),
    'end the session that runs LISTEN and sits in a transaction; the server''s log names it'
FROM pg_notification_queue_usage() usage WHERE usage > 0.1
