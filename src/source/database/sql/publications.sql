-- Publications that take in our tables by themselves, each with the statement that acknowledges it.
SELECT quote_ident(pubname), format('COMMENT ON PUBLICATION %I IS %L', pubname,
    concat_ws(' ', obj_description(oid, 'pg_publication'), 'Subscribers have the schema watchword.'))
FROM pg_publication
WHERE puballtables AND strpos(coalesce(obj_description(oid, 'pg_publication'), ''), 'schema watchword') = 0
ORDER BY pubname
