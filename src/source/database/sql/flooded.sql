-- The places of the tables that fill a good part of a page, by the first entries beyond a cursor.
-- $1, $2: the cursor's epoch and snapshot. $3, $4: the tables. $5, $6: a page's entries and bytes.
SELECT t.place
FROM (
    SELECT watched FROM (SELECT * FROM watchword.log_unread($1, $2::text::pg_snapshot) LIMIT $5::bigint) first
    GROUP BY watched
    HAVING count(*) > $5 / 10
        OR sum(coalesce(octet_length(old_rows), 0) + coalesce(octet_length(new_rows), 0)) > $6::bigint / 10
) l
JOIN watchword.watched w ON w.id = l.watched
JOIN unnest($3::text[], $4::text[]) WITH ORDINALITY t (schema_name, table_name, place) USING (schema_name, table_name)
