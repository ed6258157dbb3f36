-- The entries of `batch` on the tables in `orders`, as rules are to take them. Only windows and a full
-- join are used, as no plan for those takes more than a sort.
WITH attaching AS MATERIALIZED (
    SELECT * FROM watchword.log_attaching($2::text::pg_snapshot, (SELECT ids FROM orders LIMIT 1))
), neighbours AS (
    -- An update that moves a row to another partition is logged as `m`, and then as an insert.
    SELECT *, kind = 'm' AND lead(kind = 'r' AND op = 'I') OVER own AS moves_out,
        CASE WHEN kind = 'r' AND op = 'I' AND lag(kind) OVER own = 'm' THEN lag(seq) OVER own END AS moved_from,
        bool_or(kind = 'd') OVER whole AND bool_or(op = 'I') OVER whole AS may_return,
        min(layout COLLATE "C") OVER whole = max(layout COLLATE "C") OVER whole AS has_one_layout
    FROM batch, LATERAL (SELECT CASE WHEN kind NOT IN ('u', 'f') THEN split_part(reason, ' ', 1) COLLATE "C" END AS statement) named
    WHERE (SELECT count(*) FROM orders) > 0 AND watched = ANY ((SELECT ids FROM orders LIMIT 1)::integer[])
    WINDOW own AS (PARTITION BY xid, watched, nesting, statement ORDER BY seq), whole AS (PARTITION BY xid, watched)
), heads AS (
    SELECT xid, seq, slot, written_at, watched, nesting, statement, kind, split_part(reason, ' ', 2) AS own_statement, moved_from,
        CASE WHEN moved_from IS NULL THEN op ELSE 'U' END AS op,
        CASE WHEN may_return AND (kind = 'd' OR kind = 'r' AND op = 'I' AND moved_from IS NULL) THEN sha256(convert_to(
            CASE WHEN has_one_layout THEN concat(old_rows, new_rows) ELSE watchword.log_sorted(concat(old_rows, new_rows), layout) END,
            getdatabaseencoding())) END AS fingerprint
    FROM neighbours WHERE moves_out IS NOT TRUE
), balances AS (
    -- A row that is deleted and inserted again has only moved. Equal rows pair up as brackets do.
    SELECT *, sum(CASE op WHEN 'D' THEN 1 ELSE -1 END) OVER (PARTITION BY xid, watched, fingerprint ORDER BY seq) AS balance FROM heads
), unpaired AS (
    SELECT *, kind IN ('r', 'd') AND (xid, watched, op) IN (TABLE attaching) AS is_carried,
        min(seq) OVER (PARTITION BY xid, watched, op, kind) AS first
    FROM (
        SELECT *, CASE op
            WHEN 'D' THEN balance > min(balance) OVER (PARTITION BY xid, watched, fingerprint ORDER BY seq DESC)
            ELSE balance >= least(0, min(balance) OVER (
                PARTITION BY xid, watched, fingerprint ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))
            END AS is_paired
        FROM balances
    ) paired WHERE fingerprint IS NULL OR NOT is_paired
), kept AS MATERIALIZED (
    -- Of the rows that went by way of an attached table, one entry stays to say so.
    SELECT * FROM unpaired WHERE NOT is_carried OR seq = first
), statements AS MATERIALIZED (
    SELECT *, row_number() OVER (statement ORDER BY seq) AS place,
        min(watched) OVER statement <> max(watched) OVER statement AS has_several_tables,
        -- Rows that triggers wrote may follow from one another, so they keep their order within a table.
        CASE WHEN nullif(min(own_statement COLLATE "C") OVER one_table, '-') = max(own_statement COLLATE "C") OVER one_table
            AND min(nesting) OVER one_table = max(nesting) OVER one_table THEN strpos('UDI', op::text) END AS op_rank
    FROM kept WHERE statement IS NOT NULL
    WINDOW statement AS (PARTITION BY xid, statement), one_table AS (PARTITION BY xid, statement, watched)
), sorted AS (
    SELECT s.*, CASE WHEN has_several_tables AND (SELECT count(*) FROM orders) > 1 THEN o.number END AS audience,
        row_number() OVER (PARTITION BY xid, statement, o.number ORDER BY array_position(o.ids, watched), op_rank, seq) AS new_place
    FROM statements s JOIN orders o ON has_several_tables OR o.number = 0
), arranged AS (
    -- A statement's entries swap their numbers and times, so that a cursor can stop among them.
    SELECT s.xid, s.seq, s.slot, s.op, s.moved_from, s.is_carried, s.audience, p.seq AS new_seq, p.written_at
    FROM sorted s FULL JOIN statements p ON (p.xid, p.statement, p.place) = (s.xid, s.statement, s.new_place)
    UNION ALL
    SELECT xid, seq, slot, op, moved_from, is_carried, NULL, seq, written_at FROM kept WHERE statement IS NULL
    OFFSET 0
)
SELECT a.xid, a.new_seq, a.written_at, l.watched, l.depth, l.nesting, CASE WHEN a.is_carried THEN 'a' ELSE l.kind END, a.op, l.layout,
    coalesce(m.old_rows, l.old_rows), l.new_rows, l.reason, m.layout, a.audience
FROM arranged a
CROSS JOIN LATERAL (SELECT * FROM watchword.log WHERE (xid, seq, slot, epoch) = (a.xid, a.seq, a.slot, $1) OFFSET 0) l
LEFT JOIN LATERAL (
    SELECT * FROM watchword.log WHERE a.moved_from IS NOT NULL AND (xid, seq, epoch) = (a.xid, a.moved_from, $1) OFFSET 0) m ON true
WHERE a.new_seq > $6
