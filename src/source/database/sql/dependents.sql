-- What is not ours and would go with our schema: objects that depend on one in it, and tables or
-- views in it without the comment that all of ours have.
WITH ours (class, object) AS (
    SELECT 'pg_class'::regclass, oid FROM pg_class WHERE relnamespace = 'watchword'::regnamespace
    UNION ALL SELECT 'pg_proc'::regclass, oid FROM pg_proc WHERE pronamespace = 'watchword'::regnamespace
    UNION ALL SELECT 'pg_type'::regclass, oid FROM pg_type WHERE typnamespace = 'watchword'::regnamespace
)
SELECT regexp_replace(pg_describe_object(d.classid, d.objid, d.objsubid), '^rule _RETURN on ', '')
FROM ours JOIN pg_depend d ON (d.refclassid, d.refobjid) = (ours.class, ours.object) AND d.deptype = 'n',
    pg_identify_object_as_address(d.classid, d.objid, d.objsubid) a
WHERE split_part(a.object_names[1], '.', 1) <> 'watchword'
    AND NOT (d.classid = 'pg_trigger'::regclass AND starts_with(a.object_names[3], '!watchword_'))
UNION
SELECT pg_describe_object('pg_class'::regclass, oid, 0) FROM pg_class
WHERE relnamespace = 'watchword'::regnamespace AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
    AND obj_description(oid, 'pg_class') IS NULL
ORDER BY 1
