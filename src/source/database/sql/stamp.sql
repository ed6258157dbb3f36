-- $1, $2: schemas (null to search the path) and names. The versions of the rows that say what these
-- tables are, which triggers they have, and what we may do with them.
WITH RECURSIVE family (oid) AS (
    SELECT c.oid
    FROM (SELECT watchword.capture_path() OFFSET 0) path (schemas), unnest($1::text[], $2::text[]) wanted (schema_name, table_name),
        unnest(CASE WHEN schema_name IS NULL THEN schemas ELSE ARRAY[schema_name::name] END) schema,
        LATERAL (
            SELECT oid FROM pg_class
            WHERE relname = table_name::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = schema) OFFSET 0) c
    UNION
    SELECT kin FROM family, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid
        UNION ALL SELECT inhparent FROM pg_inherits WHERE inhrelid = family.oid OFFSET 0) related (kin)
), own AS (
    SELECT string_agg(xmin::text, ' ') AS versions,
        array_agg(atttypid) FILTER (WHERE atttypid >= 16384) AS types,
        array_agg(attcollation) FILTER (WHERE attcollation > 100) AS collations
    FROM pg_attribute WHERE attrelid = ANY (ARRAY(TABLE family)) AND attnum > 0
), types (oid) AS (
    SELECT unnest(types) FROM own
    UNION
    SELECT part FROM types, LATERAL (SELECT * FROM pg_type WHERE oid = types.oid OFFSET 0) t, LATERAL (
        VALUES (t.typbasetype), (t.typelem) UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid OFFSET 0) parts (part)
    WHERE part >= 16384
)
SELECT concat_ws(',', own.versions,
    ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = ANY (ARRAY(TABLE family))),
    ARRAY(SELECT xmin FROM pg_class WHERE oid = ANY (ARRAY(TABLE family))),
    ARRAY(SELECT xmin FROM pg_index WHERE indrelid = ANY (ARRAY(TABLE family))),
    ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = ANY (ARRAY(TABLE family))),
    ARRAY(SELECT xmin FROM pg_constraint WHERE conrelid = ANY (ARRAY(TABLE family))),
    ARRAY(SELECT xmin FROM pg_subscription_rel WHERE srrelid = ANY (ARRAY(TABLE family))),
    ARRAY(SELECT xmin FROM pg_proc WHERE oid = ANY (ARRAY(
        SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'watchword'::regnamespace AND classid = 'pg_proc'::regclass))),
    ARRAY(SELECT xmin FROM pg_collation WHERE oid = ANY (own.collations)),
    ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = ANY (ARRAY(TABLE types))),
    ARRAY(SELECT concat(t.xmin, ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = t.typrelid))
          FROM pg_type t WHERE t.oid = ANY (ARRAY(TABLE types))),
    ARRAY(SELECT xmin FROM pg_namespace), ARRAY(SELECT xmin FROM pg_extension), ARRAY(SELECT xmin FROM pg_auth_members),
    has_function_privilege('public', 'set_config(text, text, boolean)', 'EXECUTE'),
    ARRAY(SELECT xmin FROM watchword.watched), ARRAY(SELECT xmin FROM watchword.capture_details),
    ARRAY(SELECT xmin FROM watchword.capture_updated), ARRAY(SELECT e::text FROM watchword.capture_excluded e))
FROM own
