-- Describing tables and types. A layout is the JSON form of the engine's `Vec<Column>`.

CREATE FUNCTION watchword.capture_column(column_name text, type_id oid, collation_name text)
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

CREATE FUNCTION watchword.capture_columns(relation oid)
RETURNS jsonb LANGUAGE plpgsql STABLE SET quote_all_identifiers = off AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT watchword.capture_column(attname::text COLLATE "default", atttypid, attcollation::regcollation::text)
        FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum));
END $$;
COMMENT ON FUNCTION watchword.capture_columns IS 'Watchword: the layout of a table or composite type.';

CREATE FUNCTION watchword.capture_key(layout text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT left(encode(sha256(convert_to(layout, getdatabaseencoding())), 'base64'), 16)
$$;
COMMENT ON FUNCTION watchword.capture_key IS 'Watchword: the key of a layout.';

-- The next two are marked immutable so that a trigger's plan holds their results as constants. A plan
-- with a table's oid in it is made again whenever that table changes, and the layout with it.
CREATE FUNCTION watchword.capture_relation(sample anyelement) RETURNS oid LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    -- An old snapshot does not see a new partition in pg_type, but a lookup by name does.
    RETURN coalesce(
        (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(sample)), to_regclass(pg_typeof(sample)::text)::oid);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN NULL;
END $$;
COMMENT ON FUNCTION watchword.capture_relation IS 'Watchword: the table that a row belongs to.';

CREATE FUNCTION watchword.capture_layout(sample anyelement, relation oid, watched_id integer)
RETURNS text LANGUAGE plpgsql IMMUTABLE SET quote_all_identifiers = off AS $$
DECLARE
    names json;
    column_name text;
    type_id oid;
    collation_name text;
    layout jsonb := '[]';
BEGIN
    -- Whoever can name our function could hang it on a table of their own. A row of `watched` that is
    -- unseen or has an xmax is newer than this snapshot, and proves nothing.
    IF EXISTS (
        SELECT FROM watchword.watched w
        WHERE w.id = watched_id AND w.xmax = '0'::xid AND relation <> ALL (w.relations::oid[])
            AND NOT EXISTS (SELECT FROM pg_partition_ancestors(relation) a WHERE a.relid = w.relations[1])
    ) THEN
        RETURN NULL;
    END IF;
    -- Ask the parser, as pg_attribute is out of date under REPEATABLE READ. Every field is null, so
    -- no cast runs.
    EXECUTE 'SELECT row_to_json(r.*) FROM (SELECT (CASE WHEN false THEN $1 END).*) r' INTO names USING sample;
    FOR column_name IN SELECT json_object_keys(names) LOOP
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
COMMENT ON FUNCTION watchword.capture_layout IS
    'Watchword: the key of a row''s layout, the layout itself if it has no key yet, or null for a table that is not watched.';

CREATE FUNCTION watchword.capture_path() RETURNS name[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_catalog.set_config('search_path', pg_catalog.current_setting('watchword.path'), true);
    RETURN pg_catalog.array_remove(pg_catalog.current_schemas(false), 'watchword'::pg_catalog.name);
END $$;
COMMENT ON FUNCTION watchword.capture_path IS 'Watchword: the search path that this session began with, less our schema.';

REVOKE ALL ON FUNCTION watchword.capture_column, watchword.capture_columns, watchword.capture_key,
    watchword.capture_relation, watchword.capture_layout, watchword.capture_path
FROM PUBLIC;
