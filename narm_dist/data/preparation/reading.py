"""`read_sessions`: a log's sessions as they are, for recommending and evaluating."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.logs.clicks import UNREADABLE
from narm_dist.data.logs.files import find_files
from narm_dist.data.logs.sql import file_literal, id_type
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import sessions as tables
from narm_dist.data.preparation.buckets import Log, scan_logs
from narm_dist.data.preparation.request import storage_errors
from narm_dist.data.preparation.stages import Bucket, SessionRules, are_gaps_too_costly, sessions_in
from narm_dist.data.preparation.workspace import MapBuckets, Workspace, in_threads, run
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
        paths = _session_files(log, options, space, map_buckets)
        if not paths:
            return
        numbers = log.has_integer(log.shape.key) or log.shape.key == "row"
        with space.database() as (db, _):
            db.execute(
                f"CREATE VIEW sessions AS FROM read_parquet([{', '.join(paths)}], hive_partitioning = false)"
            )
            type = id_type(db, "sessions", "session_id", numbers)
            columns = f"session_id::{type} AS session_id, * EXCLUDE (session_id, position)"
            for batch in db.sql(f"SELECT {columns} FROM sessions ORDER BY position").to_arrow_reader(_BATCH):
                yield _with_times(batch, pa.list_(tables.TIME))


class _Written(NamedTuple):
    path: str  # as SQL
    targets: int
    targets_lost_at_gaps: int


def _session_files(log: Log, options: PrepareOptions, space: Workspace, map_buckets: MapBuckets) -> list[str]:
    def write(rules: SessionRules) -> list[_Written]:
        buckets = [Bucket(number, pieces, rules, False) for number, pieces in enumerate(log.buckets())]
        return run(map_buckets, _write_sessions, buckets, space)

    written = write(rules := SessionRules.of(log, options))
    left, lost = sum(file.targets for file in written), sum(file.targets_lost_at_gaps for file in written)
    if are_gaps_too_costly(options, left, lost):
        written = write(rules._replace(gap_minutes=None))
    return [file.path for file in written]


def _write_sessions(space: Workspace, bucket: Bucket) -> _Written:
    (sessions, dictionary, _, lost), _ = sessions_in(bucket)
    targets = int(tables.lengths(sessions).sum()) - len(sessions)
    sessions = tables.keep_clicks(sessions, tables.flat(sessions, "items") >= 0)
    items = tables.as_lists(dictionary.take(tables.flat(sessions, "items")), tables.lengths(sessions))
    sessions = _with_times(tables.replace_column(sessions, "items", items), pa.list_(pa.int64()))
    path = space.folder / f"sessions-{bucket.number}.parquet"
    pq.write_table(sessions, path.path, row_group_size=_BATCH)
    return _Written(file_literal(path.path), targets, lost)


def _with_times(sessions: pa.Table | pa.RecordBatch, type: pa.DataType) -> pa.Table | pa.RecordBatch:
    """Times pass through DuckDB as integers, since it would round zoned ones to microseconds."""
    return sessions.cast(pa.schema([f.with_type(type) if f.name == "times" else f for f in sessions.schema]))
