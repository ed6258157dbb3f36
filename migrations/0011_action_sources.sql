-- An SQL action uses its source. Those that `apply` stored have no record of that.

INSERT INTO watchword.uses (user_kind, user_name, kind, name)
SELECT 'action', name, 'source', source
FROM watchword.actions,
     -- Another kind may hold \u0000, which jsonb refuses.
     LATERAL (SELECT CASE WHEN starts_with(definition, '{"kind":"sql",')
                          THEN definition::jsonb ->> 'source' END AS source) sql
WHERE source <> 'default'
ON CONFLICT DO NOTHING;
