-- The functions among the words of $1 that read the session, as Supabase's auth.uid() does, by
-- themselves or through others. A setting that our own session has is the database's.
WITH RECURSIVE reached (root, oid) AS (
    SELECT oid, oid FROM pg_proc WHERE proname = ANY ($1::text[]::name[]) AND pronamespace <> 'pg_catalog'::regnamespace
    UNION
    SELECT root, called.oid
    FROM reached JOIN pg_proc p USING (oid),
        regexp_matches(coalesce(pg_get_function_sqlbody(p.oid), p.prosrc), '(\w+)"?\s*\(', 'g') word, pg_proc called
    WHERE called.proname IN (word[1]::name, lower(word[1])::name) AND called.pronamespace <> 'pg_catalog'::regnamespace
)
SELECT DISTINCT unnest(ARRAY[format('%I', f.proname), format('%s.%I', f.pronamespace::regnamespace, f.proname)])
FROM reached JOIN pg_proc p USING (oid) JOIN pg_proc f ON f.oid = root,
    regexp_matches(coalesce(pg_get_function_sqlbody(p.oid), p.prosrc),
        '\m(?:session_user|current_user|current_role|inet_client_addr)\M|\mcurrent_setting\s*\(\s*''(\w*\.[\w.]*)''', 'gi') found
WHERE CASE WHEN found[1] IS NULL THEN true
    WHEN EXISTS (SELECT FROM pg_extension WHERE found[1] LIKE extname || '.%') THEN false
    ELSE coalesce(current_setting(found[1], true), '') = '' END
