"""`read_sessions`: a log's sessions as they are, for recommending and evaluating."""

import logging
import tempfile
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.logs.clicks import UNREADABLE
from narm_dist.data.logs.files import find_files
from narm_dist.data.logs.sql import file_literal, id_type
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import sessions as tables
from narm_dist.data.preparation.buckets import Piece, Shape, load_bucket, scan_logs
from narm_dist.data.preparation.request import storage_errors
from narm_dist.data.preparation.workspace import Workspace, in_threads, run
from narm_dist.storage import PathLike

_BATCH = 1 << 15


def read_sessions(logs: Sequence[PathLike], options: PrepareOptions) -> Iterator[pa.RecordBatch]:
    """`session_id`, and `items` as text in click order: one row per session, in order of first appearance.

    `times` and `user_id` come too, as in a stored split, if the log has them. Short and empty sessions are
    kept. The whole log is checked before the first batch comes.
    """
    map_buckets = in_threads(options.memory_gb)
    with storage_errors(), tempfile.TemporaryDirectory(prefix="narm-") as folder:
        space = Workspace(UPath(folder), options.memory_gb)
        [log] = scan_logs(space, [find_files(logs).files], options, map_buckets, keep_empty=True)
        if unreadable := {reason: log.counts[reason] for reason in UNREADABLE if log.counts[reason]}:
            logging.getLogger(__name__).warning("Passed over unreadable rows: %s", unreadable)
        paths = run(map_buckets, _write_sessions, list(enumerate(log.buckets())), space, log.shape)
        if not paths:
            return
        numbers = log.has_integer("session") or "session" not in log.shape.roles
        with space.database() as (db, _):
            db.execute(
                f"CREATE VIEW sessions AS FROM read_parquet([{', '.join(paths)}], hive_partitioning = false)"
            )
            type = id_type(db, "sessions", "session_id", numbers)
            columns = f"session_id::{type} AS session_id, * EXCLUDE (session_id, position)"
            for batch in db.sql(f"SELECT {columns} FROM sessions ORDER BY position").to_arrow_reader(_BATCH):
                yield _with_times(batch, pa.list_(tables.TIME))


def _write_sessions(space: Workspace, shape: Shape, bucket: tuple[int, list[Piece]]) -> str:
    number, pieces = bucket
    sessions, dictionary, _ = tables.group(load_bucket(pieces), shape)
    sessions = tables.keep_clicks(sessions, tables.flat(sessions, "items") >= 0)
    items = tables.as_lists(dictionary.take(tables.flat(sessions, "items")), tables.lengths(sessions))
    sessions = _with_times(tables.replace_column(sessions, "items", items), pa.list_(pa.int64()))
    path = space.folder / f"sessions-{number}.parquet"
    pq.write_table(sessions, path.path, row_group_size=_BATCH)
    return file_literal(path.path)


def _with_times(sessions: pa.Table | pa.RecordBatch, type: pa.DataType) -> pa.Table | pa.RecordBatch:
    """Times pass through DuckDB as integers, since it would round zoned ones to microseconds."""
    return sessions.cast(pa.schema([f.with_type(type) if f.name == "times" else f for f in sessions.schema]))
