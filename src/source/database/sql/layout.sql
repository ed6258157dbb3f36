-- Describing tables and types. A layout is the JSON form of the engine's `Vec<Column>`.

CREATE OR REPLACE FUNCTION watchword.capture_column(column_name text, type_id oid, collation_name text)
RETURNS jsonb LANGUAGE plpgsql STABLE SET quote_all_identifiers = off AS $$
DECLARE
    t pg_type;
    kind jsonb;
BEGIN
    LOOP
        SELECT * INTO t FROM pg_type WHERE oid = type_id;
        EXIT WHEN t.typtype IS DISTINCT FROM 'd';
        type_id := t.typbasetype;
    END LOOP;
    collation_name := nullif(nullif(collation_name, '"default"'), '-');
    IF t.typtype = 'e' THEN
        kind := jsonb_build_object('Enum',
            ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type_id ORDER BY enumsortorder));
    ELSIF t.typtype = 'c' THEN
        kind := jsonb_build_object('Composite', watchword.capture_columns(t.typrelid));
    ELSIF t.typelem <> 0 THEN
        SELECT jsonb_build_object('Array', watchword.capture_column('', e.oid, collation_name) -> 'kind') INTO kind
        FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = type_id AND e.typdelim = ',';
    ELSIF collation_name IS NOT NULL AND collation_name IN (
        SELECT oid::regcollation::text FROM pg_collation WHERE NOT collisdeterministic
    ) THEN
        kind := NULL;
    ELSIF t.typnamespace = 'pg_catalog'::regnamespace THEN
        kind := '{"bool": "Bool", "int2": "Int2", "int4": "Int4", "int8": "Int8", "numeric": "Numeric",
            "float4": "Float4", "float8": "Float8", "text": "Text", "varchar": "Text", "uuid": "Uuid",
            "date": "Date", "timestamp": "Timestamp", "timestamptz": "Timestamptz", "interval": "Interval",
            "json": "Json", "jsonb": "Json"}'::jsonb -> t.typname::text;
    END IF;
    RETURN jsonb_build_object('name', column_name, 'kind', coalesce(kind, '"Other"'),
        'sql_type', format_type(type_id, -1), 'collation', collation_name);
END $$;
COMMENT ON FUNCTION watchword.capture_column IS 'Watchword: describes a column.';

CREATE OR REPLACE FUNCTION watchword.capture_columns(relation oid)
RETURNS jsonb LANGUAGE plpgsql STABLE SET quote_all_identifiers = off AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT watchword.capture_column(attname::text COLLATE "default", atttypid, attcollation::regcollation::text)
        FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum));
END $$;
COMMENT ON FUNCTION watchword.capture_columns IS 'Watchword: the layout of a composite type.';

-- The name is not read from pg_attribute, which is out of date under REPEATABLE READ.
CREATE OR REPLACE FUNCTION watchword.capture_renamed(relation oid) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT present.object_names[3]
        FROM watchword.capture_excluded e, pg_identify_object_as_address('pg_class'::regclass, e.relation, e.number) present
        WHERE present.object_names[3] NOT LIKE '........pg.dropped.%' AND present.object_names <> ARRAY[e.schema_name, e.table_name, e.column_name]
            AND (watchword.capture_descends(e.relation, capture_renamed.relation)
                OR watchword.capture_descends(capture_renamed.relation, e.relation))
            AND EXISTS (
                SELECT FROM pg_depend d
                WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = e.relation AND d.classid = 'pg_type'::regclass
                    AND d.deptype = 'i' AND d.xmin::text = e.stamp));
END $$;
COMMENT ON FUNCTION watchword.capture_renamed IS 'Watchword: the new names of the columns that are left out of a table''s family.';

CREATE OR REPLACE FUNCTION watchword.capture_excluded_from(relation oid) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- A trigger sees null in these, and a rule that read them would be wrong without a word.
    virtual text[] := ARRAY(
        SELECT attname FROM pg_attribute WHERE attrelid = relation AND attgenerated = 'v' AND NOT attisdropped ORDER BY 1);
BEGIN
    IF NOT EXISTS (SELECT FROM watchword.capture_excluded) THEN
        RETURN virtual;
    END IF;
    RETURN virtual || ARRAY(
        WITH RECURSIVE above (oid) AS (
            SELECT relation UNION SELECT i.inhparent FROM pg_inherits i JOIN above ON i.inhrelid = above.oid
        ), below (oid) AS (
            SELECT relation UNION SELECT i.inhrelid FROM pg_inherits i JOIN below ON i.inhparent = below.oid
        )
        SELECT e.column_name
        FROM (TABLE above UNION TABLE below) family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN watchword.capture_excluded e ON e.schema_name = n.nspname AND e.table_name = c.relname
        UNION SELECT unnest(watchword.capture_renamed(capture_excluded_from.relation))
        ORDER BY 1);
END $$;
COMMENT ON FUNCTION watchword.capture_excluded_from IS 'Watchword: the columns left out of a table or of one above or below it, and its virtual ones.';

-- Describing a type is the costly part, and tables share few, so each is described once.
CREATE OR REPLACE FUNCTION watchword.capture_layouts(relations oid[]) RETURNS TABLE (relation oid, columns text)
LANGUAGE plpgsql STABLE SET quote_all_identifiers = off AS $$
BEGIN
    RETURN QUERY
    WITH tables AS MATERIALIZED (
        SELECT r, watchword.capture_excluded_from(r) AS excluded FROM (SELECT DISTINCT unnest(relations)) given (r)
    ), own AS MATERIALIZED (
        SELECT attrelid, attnum, attname, atttypid, attcollation FROM pg_attribute
        WHERE attrelid = ANY (relations) AND attnum > 0 AND NOT attisdropped
    ), types AS MATERIALIZED (
        SELECT *, watchword.capture_column('', atttypid, attcollation::regcollation::text) AS described
        FROM (SELECT DISTINCT atttypid, attcollation FROM own) used
    )
    SELECT r, coalesce(jsonb_agg(described || jsonb_build_object('name', attname) ORDER BY attnum)
        FILTER (WHERE attname IS NOT NULL AND attname <> ALL (excluded)), '[]')::text
    FROM tables LEFT JOIN (own JOIN types USING (atttypid, attcollation)) ON attrelid = r
    GROUP BY r;
END $$;
COMMENT ON FUNCTION watchword.capture_layouts IS 'Watchword: the layouts of tables, less the columns that are left out.';

CREATE OR REPLACE FUNCTION watchword.capture_key(layout text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT left(encode(sha256(convert_to(layout, getdatabaseencoding())), 'base64'), 16)
$$;
COMMENT ON FUNCTION watchword.capture_key IS 'Watchword: the key of a layout.';

-- A layout is slow to work out in a new session, so each is also kept under a hash of what it follows
-- from, and of the watched table that it is of. Even sha256() would take a millisecond there. Types and collations with small ids are built in.
CREATE OR REPLACE FUNCTION watchword.capture_shape(watched_id integer, root oid, relation oid) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns text[] := ARRAY(
        SELECT CASE WHEN xmax = '0'::xid THEN concat(ROW(attnum, attname), CASE WHEN atttypid < '10000'::oid AND attcollation < '1000'::oid
            THEN concat(ROW(atttypid, attcollation)) ELSE concat(watchword.capture_column('', atttypid, attcollation::regcollation::text)) END) END
        FROM pg_attribute WHERE attrelid = relation AND attnum > '0'::int2);
BEGIN
    -- A row with an xmax, or a column past the last, shows that the snapshot is older than a migration.
    RETURN CASE WHEN num_nulls(VARIADIC columns) = 0 AND pg_describe_object('1259'::oid, relation, cardinality(columns) + 1) IS NULL
        THEN to_hex(hashtextextended(concat(ROW(watched_id, root), columns), '0')) END;
END $$;
COMMENT ON FUNCTION watchword.capture_shape IS 'Watchword: a key of the layout of all of a table''s columns, or null if this snapshot cannot tell.';

CREATE OR REPLACE FUNCTION watchword.capture_descends(relation oid, ancestor oid) RETURNS boolean LANGUAGE sql STABLE AS $$
    WITH RECURSIVE above (oid) AS (
        SELECT relation UNION SELECT i.inhparent FROM pg_inherits i JOIN above ON i.inhrelid = above.oid
    )
    -- This function also sees a partition that is newer than the snapshot.
    SELECT EXISTS (SELECT FROM above WHERE oid = ancestor UNION ALL SELECT FROM pg_partition_ancestors(relation) WHERE relid = ancestor)
$$;
COMMENT ON FUNCTION watchword.capture_descends IS 'Watchword: whether a table is another, or one of its partitions or children.';

CREATE OR REPLACE FUNCTION watchword.capture_is_distributed(relation oid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Citus keeps this catalog. The statement is not planned until it is reached.
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = relation);
END $$;
COMMENT ON FUNCTION watchword.capture_is_distributed IS 'Watchword: whether a table''s rows are written in shards.';

-- A strict function of a null is never called. So this is a null constant of a row's type, which a dump prints on one line.
CREATE OR REPLACE FUNCTION watchword.capture_null(sample anyelement, nothing boolean) RETURNS anyelement LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT sample
$$;
COMMENT ON FUNCTION watchword.capture_null IS 'Watchword: with a null for its second argument, a null of the first one''s type.';

-- The next six are marked immutable so that a trigger's plan holds their results as constants. A plan
-- with a table's oid in it is made again whenever that table changes, and the layout with it.
CREATE OR REPLACE FUNCTION watchword.capture_relation(sample anyelement) RETURNS oid LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    -- By name, as an old snapshot does not see a new partition in pg_type.
    RETURN to_regclass(concat(pg_typeof(sample)));
EXCEPTION WHEN insufficient_privilege THEN
    RETURN (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(sample));
END $$;
COMMENT ON FUNCTION watchword.capture_relation IS 'Watchword: the table that a row belongs to.';

CREATE OR REPLACE FUNCTION watchword.capture_is_marked(relation oid, watched_id integer) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgname = ('!watchword_' || watched_id || '_begin')::name);
END $$;
COMMENT ON FUNCTION watchword.capture_is_marked IS 'Watchword: whether a statement that names this table marks its beginning.';

CREATE OR REPLACE FUNCTION watchword.capture_names(sample anyelement, excluded text[]) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    names json;
BEGIN
    -- Ask the parser, as pg_attribute is out of date under REPEATABLE READ. Every field is null, so
    -- no cast runs.
    EXECUTE 'SELECT row_to_json(r.*) FROM (SELECT (CASE WHEN false THEN $1 END).*) r' INTO names USING sample;
    IF excluded <> '{}' THEN
        excluded := excluded || watchword.capture_renamed(watchword.capture_relation(sample));
    END IF;
    RETURN ARRAY(SELECT name FROM json_object_keys(names) name WHERE name <> ALL (excluded));
END $$;
COMMENT ON FUNCTION watchword.capture_names IS 'Watchword: the names of the columns of a row that are captured.';

CREATE OR REPLACE FUNCTION watchword.capture_kept(sample anyelement, excluded text[]) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN array_to_string(ARRAY(SELECT format('r.%I', name) FROM unnest(watchword.capture_names(sample, excluded)) name), ', ');
END $$;
COMMENT ON FUNCTION watchword.capture_kept IS 'Watchword: those columns as a select list over a row called r.';

-- Either form of a field is right for any column, so an old snapshot of pg_attribute does no harm.
CREATE OR REPLACE FUNCTION watchword.capture_difference(sample anyelement, excluded text[]) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (
        SELECT 'SELECT ''~'' || array_to_string(ARRAY[' || string_agg(format(
            CASE WHEN a.attstorage IN ('x', 'e')
                THEN 'CASE WHEN record_image_eq(ROW((o).%1$I), ROW((n).%1$I)) THEN ''='' ELSE ROW((o).%1$I)::text END'
                ELSE 'ROW((o).%1$I)::text' END, name), ', ' ORDER BY place) || '], '','') FROM (SELECT $1 AS o, $2 AS n OFFSET 0) r'
        FROM unnest(watchword.capture_names(sample, excluded)) WITH ORDINALITY names (name, place)
        LEFT JOIN pg_attribute a ON a.attrelid = watchword.capture_relation(sample) AND a.attname = name::name);
END $$;
COMMENT ON FUNCTION watchword.capture_difference IS 'Watchword: a query that prints an old row less the long values that the new one has too.';

CREATE OR REPLACE FUNCTION watchword.capture_layout(sample anyelement, relation oid, watched_id integer, excluded text[])
RETURNS text LANGUAGE plpgsql IMMUTABLE SET quote_all_identifiers = off AS $$
DECLARE
    shape text := CASE WHEN cardinality(excluded) = 0
        THEN watchword.capture_shape(watched_id, coalesce(pg_partition_root(relation)::oid, relation), relation) END;
BEGIN
    PERFORM FROM watchword.layouts l WHERE l.key = shape;
    IF FOUND THEN
        RETURN shape;
    END IF;
    RETURN watchword.capture_parsed(sample, relation, watched_id, excluded);
END $$;
COMMENT ON FUNCTION watchword.capture_layout IS
    'Watchword: the key of a row''s layout, the layout itself if it has no key yet, or null for a table that is not watched.';

CREATE OR REPLACE FUNCTION watchword.capture_parsed(sample anyelement, relation oid, watched_id integer, excluded text[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    column_name text;
    type_id oid;
    collation_name text;
    layout jsonb := '[]';
BEGIN
    -- A table keeps its triggers when it leaves the family, and whoever can name our function could hang
    -- it on their own. A row that is unseen or has an xmax is newer than this snapshot, and proves nothing.
    IF EXISTS (
        SELECT FROM watchword.watched w, pg_class c
        WHERE w.id = watched_id AND w.xmax = '0'::xid AND c.oid = relation
            AND NOT watchword.capture_descends(relation, w.relations[1]) AND NOT watchword.capture_descends(w.relations[1], relation)
    ) THEN
        RETURN NULL;
    END IF;
    FOREACH column_name IN ARRAY watchword.capture_names(sample, excluded) LOOP
        EXECUTE format('SELECT pg_typeof(($1).%I)', column_name) INTO type_id USING sample;
        collation_name := NULL;
        IF EXISTS (SELECT FROM pg_type WHERE oid = type_id AND typcollation <> 0) THEN
            EXECUTE format('SELECT pg_collation_for(($1).%I)', column_name) INTO collation_name USING sample;
        END IF;
        layout := layout || watchword.capture_column(column_name, type_id, collation_name);
    END LOOP;
    RETURN coalesce(
        (SELECT l.key FROM watchword.layouts l WHERE l.key = watchword.capture_key(layout::text)), layout::text);
END $$;
COMMENT ON FUNCTION watchword.capture_parsed IS 'Watchword: the same, by asking the parser about each column.';

CREATE OR REPLACE FUNCTION watchword.capture_filter(watched_id integer, kind "char", layout_key text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    -- An older snapshot could miss a rule.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN NULL;
    END IF;
    -- What is left out is gone for good, so the rules must stay as they are until the commit. Only a
    -- statement that is a transaction by itself ends soon enough for an edit to wait on its lock.
    IF statement_timestamp() <> transaction_timestamp() OR pg_trigger_depth() > 1
        OR EXISTS (SELECT FROM watchword.capture_filters WHERE watched = watched_id AND op = kind AND test IS NULL) THEN
        RETURN NULL;
    ELSIF (current_query() ~* '^[[:space:]]*(insert|delete|copy|with|merge)[^;]*[;[:space:]]*$') IS NOT TRUE THEN
        RETURN NULL;
    ELSIF NOT pg_try_advisory_xact_lock_shared('watchword.capture_filters'::regclass::integer, watched_id) THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT string_agg(DISTINCT '(' || f.test || ')', ' OR ')
        FROM (SELECT * FROM watchword.capture_filters WHERE watched = watched_id AND op = kind LIMIT 33) f,
            (SELECT columns::jsonb FROM watchword.layouts WHERE key = layout_key) l
        HAVING count(*) <= 32 AND bool_and(f.test IS NOT NULL AND f.columns <@ l.columns));
END $$;
COMMENT ON FUNCTION watchword.capture_filter IS
    'Watchword: a condition that every row meets which a rule needs, or null if there is none to rely on.';

CREATE OR REPLACE FUNCTION watchword.capture_path() RETURNS name[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_catalog.set_config('search_path', pg_catalog.current_setting('watchword.path'), true);
    RETURN pg_catalog.array_remove(pg_catalog.current_schemas(false), 'watchword'::pg_catalog.name);
END $$;
COMMENT ON FUNCTION watchword.capture_path IS 'Watchword: the search path that this session began with, less our schema.';

REVOKE ALL ON FUNCTION watchword.capture_column, watchword.capture_columns, watchword.capture_layouts, watchword.capture_key,
    watchword.capture_excluded_from, watchword.capture_relation, watchword.capture_names, watchword.capture_kept,
    watchword.capture_layout, watchword.capture_filter, watchword.capture_path, watchword.capture_descends,
    watchword.capture_is_distributed, watchword.capture_is_marked, watchword.capture_renamed, watchword.capture_shape,
    watchword.capture_difference, watchword.capture_parsed
FROM PUBLIC;
