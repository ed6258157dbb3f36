-- The columns of an entry. Rows come as bytes, as one bad byte in an SQL_ASCII database would
-- otherwise fail every read.
l.seq, l.xid::text::bigint, places[array_position(ids, l.watched)], l.kind, l.op, l.written_at, l.depth, l.nesting,
l.layout, convert_to(l.old_rows, current_setting('watchword.encoding')::name),
convert_to(l.new_rows, current_setting('watchword.encoding')::name), l.reason
