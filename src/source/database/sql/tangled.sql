-- The tables whose `entries` are not to be taken as they were logged. arranged.sql says how they are.
SELECT unnest(array_agg(DISTINCT watched)) AS watched FROM entries WHERE kind NOT IN ('u', 'f') AND reason IS NOT NULL
GROUP BY xid, split_part(reason, ' ', 1) HAVING min(watched) <> max(watched) OR min(op::integer) <> max(op::integer)
UNION ALL
SELECT watched FROM entries WHERE kind IN ('m', 'd') OR op = 'I'
GROUP BY xid, watched HAVING bool_or(op = 'D') AND bool_or(op = 'I')
UNION ALL
SELECT watched FROM watchword.log_attaching($2::text::pg_snapshot, (SELECT ids FROM tables)) WHERE (SELECT ids FROM tables) IS NOT NULL
