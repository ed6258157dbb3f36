-- A rule's watches say whether it has triggers on several tables of one source.
UPDATE watchword.rules SET watches = (
    SELECT coalesce(jsonb_agg(w || CASE WHEN tables > 1 THEN '{"is_one_of_several": true}'::jsonb ELSE '{}' END ORDER BY n), '[]')
    FROM (
        SELECT w, n, count(*) FILTER (WHERE NOT w ? 'is_polled') OVER (PARTITION BY w ->> 'source') AS tables
        FROM jsonb_array_elements(watches) WITH ORDINALITY t (w, n)
    ) counted
);

-- They also say what it asks of the sessions that write. Capturing a fact too many does no harm.
UPDATE watchword.rules r SET watches = (
    SELECT coalesce(jsonb_agg(w || jsonb_build_object('writer', asked.facts) ORDER BY n), '[]')
    FROM jsonb_array_elements(watches) WITH ORDINALITY t (w, n)
)
FROM (
    SELECT id, jsonb_agg(DISTINCT lower(coalesce(found[2], replace(lower(found[1]), 'role', 'user')))) AS facts
    FROM watchword.rules, regexp_matches(exact,
        '\m(session_user|current_user|current_role)\M|current_setting\s*\(\s*''(application_name|[a-z0-9_$]*\.[a-z0-9_$.]*)''', 'gi') found
    GROUP BY id
) asked
WHERE asked.id = r.id;
