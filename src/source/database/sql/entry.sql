-- The columns of an entry.
l.seq, l.xid::text::bigint, places[array_position(ids, l.watched)], l.kind, l.op, l.written_at, l.depth, l.nesting,
l.layout, watchword.log_bytes(l.old_rows), watchword.log_bytes(l.new_rows), watchword.log_bytes(l.reason)
