-- The watched tables that have gained a child since their triggers were last put in place.
SELECT schema_name, table_name FROM watchword.watched w
WHERE ops <> '' AND broken_since IS NULL AND EXISTS (
    SELECT FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
    WHERE i.inhparent = w.relations[1] AND i.inhrelid <> ALL (w.relations::oid[]) AND NOT c.relispartition AND c.relpersistence <> 't'
    OFFSET 0)
