-- A rule's watches say whether it has triggers on several tables of one source.
UPDATE watchword.rules SET watches = (
    SELECT coalesce(jsonb_agg(w || CASE WHEN tables > 1 THEN '{"is_one_of_several": true}'::jsonb ELSE '{}' END ORDER BY n), '[]')
    FROM (
        SELECT w, n, count(*) FILTER (WHERE NOT w ? 'is_polled') OVER (PARTITION BY w ->> 'source') AS tables
        FROM jsonb_array_elements(watches) WITH ORDINALITY t (w, n)
    ) counted
);
