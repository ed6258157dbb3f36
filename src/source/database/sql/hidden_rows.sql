-- Says which rows a policy may have hidden from the statement that this transaction has just run or
-- prepared, and the cure; or gives no row. Its locks show what it used, also through views and functions.
-- $1: the statement. $2: what it is known to write, as a JSON list of {schema, table, op}.
WITH locked AS MATERIALIZED (
    SELECT relation, mode FROM pg_locks
    WHERE (SELECT EXISTS (SELECT FROM pg_class WHERE relrowsecurity)) AND pid = pg_backend_pid()
), guarded AS (
    SELECT c.oid, c.relname, c.relowner, c.relforcerowsecurity, n.nspname, l.mode,
        c.relname !~ '^\w+$' OR lower(c.relname) = ANY (regexp_split_to_array(lower($1::text COLLATE "default"), '\W+')) AS is_named
    FROM locked l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relrowsecurity
), used AS (
    SELECT g.*, u.command, r.role
    FROM guarded g, LATERAL (
        SELECT array_agg(CASE w.op WHEN 'insert' THEN 'a' WHEN 'update' THEN 'rw' ELSE 'rd' END) AS ops
        FROM json_to_recordset($2::text::json) w (schema text, "table" text, op text)
        WHERE w.schema = g.nspname AND w."table" = g.relname
    ) known, regexp_split_to_table(CASE
        WHEN g.mode = 'AccessShareLock' THEN 'r'
        WHEN g.mode = 'RowShareLock' THEN 'rw'
        WHEN known.ops IS NOT NULL THEN array_to_string(known.ops, '')
        WHEN pg_stat_get_xact_tuples_inserted(g.oid) > 0 THEN 'a'
        ELSE 'rwd' END, '') u (command),
    LATERAL (
        -- A view reads as its owner, unless it says otherwise.
        WITH views AS (
            SELECT CASE WHEN NOT EXISTS (
                SELECT FROM pg_options_to_table(v.reloptions) WHERE CASE option_name WHEN 'security_invoker' THEN option_value::bool END
            ) THEN v.relowner END AS role
            FROM pg_depend d JOIN pg_rewrite w ON w.oid = d.objid JOIN pg_class v ON v.oid = w.ev_class
            WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = g.oid
                AND v.relkind = 'v' AND v.oid IN (SELECT relation FROM locked))
        SELECT role FROM views UNION SELECT NULL WHERE g.is_named OR NOT EXISTS (TABLE views)
    ) r
    -- No policy applies to a partition that is reached through its parent, or to the check of a foreign key.
    WHERE g.is_named OR NOT EXISTS (
        SELECT FROM pg_inherits i WHERE i.inhrelid = g.oid AND i.inhparent IN (SELECT relation FROM locked)
        UNION ALL
        SELECT FROM pg_constraint k JOIN locked l ON l.mode = 'RowExclusiveLock'
        WHERE g.mode = 'RowShareLock' AND (g.oid, l.relation) IN ((k.conrelid, k.confrelid), (k.confrelid, k.conrelid)))
), faults AS (
    SELECT format('%I.%I', u.nspname, u.relname) AS relation, r.rolname, verb, p.is_open, p.restrictive
    FROM used u JOIN pg_roles r ON r.oid = coalesce(u.role, quote_ident(current_user)::regrole),
    LATERAL (SELECT (ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE'])[strpos('rawd', u.command)]) v (verb), LATERAL (
        -- An insert that a policy turns down is an error, so any policy will do.
        SELECT coalesce(bool_or(p.polpermissive AND (u.command = 'a' OR test = 'true')), false) AS is_open,
            min(p.polname::text) FILTER (WHERE NOT p.polpermissive AND u.command <> 'a' AND test <> 'true') AS restrictive
        FROM pg_policy p, pg_get_expr(p.polqual, p.polrelid) test
        WHERE p.polrelid = u.oid AND p.polcmd::text IN (u.command, '*')
            AND EXISTS (SELECT FROM unnest(p.polroles) of_role WHERE of_role = 0 OR pg_has_role(r.oid, of_role, 'USAGE'))
    ) p
    -- No lock keeps a role from being freed of policies just after the statement has run under them.
    WHERE (NOT (r.rolsuper OR r.rolbypassrls) OR u.role IS NULL AND current_setting('watchword.was_bound', true) = 'true')
        AND (u.relforcerowsecurity OR NOT pg_has_role(r.oid, u.relowner, 'USAGE'))
        AND (NOT p.is_open OR p.restrictive IS NOT NULL)
)
SELECT format('row-level security hides rows of %s from the role %s; %s, or else run: ALTER ROLE %2$s BYPASSRLS',
    string_agg(DISTINCT relation, ' and '), quote_ident(rolname), concat_ws(', and ',
        'run: ' || string_agg(DISTINCT format('CREATE POLICY %I ON %s FOR %s TO %I %s (true)',
            rolname || '_' || lower(verb) || 's_all', relation, verb, rolname,
            CASE verb WHEN 'INSERT' THEN 'WITH CHECK' ELSE 'USING' END), '; ') FILTER (WHERE NOT is_open),
        string_agg(DISTINCT format('limit the restrictive policy %I on %s to other roles with ALTER POLICY', restrictive, relation), ', and ')
            FILTER (WHERE restrictive IS NOT NULL)))
FROM faults GROUP BY rolname ORDER BY rolname LIMIT 1
