"""Pairs each A with its key's next B within two seconds: `pairs.py EVENTS RUNS`.

It prints `run MATCHES NANOSECONDS` for each run.
"""

import struct
import sys
import tempfile
import time
from pathlib import Path

import duckdb

LOAD = """
    CREATE TABLE events AS
    FROM read_csv($path, header = false, columns = {millis: 'BIGINT', key: 'INT', kind: 'INT'})
"""
PAIRS = """
    SELECT count(*)
    FROM (FROM events WHERE kind = 0) a
    ASOF JOIN (FROM events WHERE kind = 1) b ON a.key = b.key AND a.millis < b.millis
    WHERE b.millis - a.millis <= 2000
"""

database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
# Each event is two big-endian 32-bit numbers.
events = struct.iter_unpack(">II", Path(sys.argv[1]).read_bytes())
with tempfile.NamedTemporaryFile("w") as file:
    file.writelines(f"{millis},{key},{kind}\n" for millis, (key, kind) in enumerate(events, 1))
    file.flush()
    database.execute(LOAD, {"path": file.name})

database.execute("SET enable_progress_bar = false")
for _ in range(int(sys.argv[2])):
    began = time.perf_counter_ns()
    (matches,) = database.execute(PAIRS).fetchone()
    print("run", matches, time.perf_counter_ns() - began, flush=True)
