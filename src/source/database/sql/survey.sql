-- $1, $2: schemas and names. One JSON `Survey` for each, in order: the table's family as it is, and
-- what we have installed for it.
SELECT json_build_object(
    'id', w.id, 'ops', coalesce(w.ops, ''), 'statement_ends', coalesce(w.statement_ends, ''),
    'recorded', coalesce(w.relations::oid[]::bigint[], '{}'), 'always', coalesce(w.always, false),
    -- A restore makes every trigger anew.
    'stamps', coalesce(CASE WHEN (SELECT is_same_catalog FROM watchword.capture_signs()) THEN w.stamps END, '{}'),
    'details', json_build_object('is_ordered', coalesce(d.is_ordered, false), 'writer', coalesce(d.writer, '{}'), 'updated', u.columns),
    'bars_writers', EXISTS (
        SELECT FROM unnest(ARRAY['log_is_open', 'capture_' || w.id || '_lacks', 'capture_' || w.id || '_changed']) name
        WHERE NOT has_function_privilege('public', to_regproc('watchword.' || name), 'EXECUTE')),
    'has_hypertables', (SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb')),
    'may_mark', (SELECT has_function_privilege('public', 'set_config(text, text, boolean)', 'EXECUTE')),
    'digest', encode(sha256(watchword.log_bytes(f.prosrc)), 'base64'),
    'logs', coalesce(strpos(f.prosrc, 'watchword.log_write') > 0, false), 'role', quote_ident(current_user),
    'excluded', quote_nullable(nullif(watchword.capture_excluded_from(root.oid), '{}')),
    'triggers', ARRAY(
        SELECT json_build_object('relation', t.tgrelid::bigint, 'name', t.tgname, 'kind', t.tgtype,
            'enabled', t.tgenabled, 'cloned', t.tgparentid <> 0, 'has_condition', t.tgqual IS NOT NULL,
            'oid', t.oid::text, 'stamp', t.xmin::text)
        FROM pg_depend d JOIN pg_trigger t ON t.oid = d.objid
        WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = f.oid AND d.classid = 'pg_trigger'::regclass
    ),
    'family', ARRAY(
        WITH RECURSIVE below (oid) AS (
            SELECT root.oid UNION SELECT i.inhrelid FROM pg_inherits i JOIN below ON i.inhparent = below.oid
        ), above (oid) AS (
            SELECT root.oid UNION SELECT i.inhparent FROM pg_inherits i JOIN above ON i.inhrelid = above.oid
        )
        SELECT json_build_object(
            'oid', c.oid::bigint, 'sql', c.oid::regclass::text, 'schema_sql', c.relnamespace::regnamespace::text,
            'kind', c.relkind, 'partition', c.relispartition, 'ancestor', m.ancestor,
            'owned', pg_has_role(c.relowner, 'USAGE'), 'may_trigger', has_table_privilege(c.oid, 'TRIGGER'),
            'may_name', has_schema_privilege(c.relnamespace, 'USAGE'),
            'columnar', EXISTS (SELECT FROM pg_am a WHERE a.oid = c.relam AND a.amname = 'columnar'),
            'distributed', watchword.capture_is_distributed(c.oid),
            'hides_sequence', EXISTS (
                SELECT FROM pg_sequence s WHERE NOT has_sequence_privilege(s.seqrelid, 'SELECT, USAGE') AND s.seqrelid = ANY (ARRAY(
                    SELECT d.objid FROM pg_depend d
                    WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid AND d.classid = 'pg_class'::regclass
                    UNION ALL
                    SELECT d.refobjid FROM pg_attrdef a JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid
                    WHERE a.adrelid = c.oid))),
            'generates', EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attgenerated <> ''),
            'bars_foreign_parts', CASE WHEN c.relkind = 'p' THEN
                EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid) ELSE false END,
            'subscribed', EXISTS (SELECT FROM pg_subscription_rel s WHERE s.srrelid = c.oid),
            'other_triggers', EXISTS (
                SELECT FROM pg_trigger t
                WHERE t.tgrelid = c.oid AND NOT t.tgisinternal AND t.tgtype & 3 = 1
                    AND NOT starts_with(t.tgname, '!watchword_') AND t.tgname <> 'repack_trigger'))
        FROM (SELECT oid, false FROM below UNION ALL SELECT oid, true FROM above WHERE oid <> root.oid) m (oid, ancestor)
        -- Fenced, as a join may be planned as a scan of all pg_class for each table.
        CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE oid = m.oid OFFSET 0) c
        WHERE c.relpersistence <> 't'
        ORDER BY c.oid <> root.oid, c.oid
    )
)::text
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY wanted (schema_name, table_name, place)
LEFT JOIN watchword.watched w USING (schema_name, table_name)
LEFT JOIN watchword.capture_details d ON d.watched = w.id
LEFT JOIN watchword.capture_updated u ON u.watched = w.id
LEFT JOIN pg_proc f ON f.oid = to_regproc('watchword.capture_' || w.id)
LEFT JOIN LATERAL (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = wanted.table_name::name AND n.nspname = wanted.schema_name::name AND c.relkind IN ('r', 'p')
) root ON true
ORDER BY wanted.place
