"""Writes the session files that training and evaluation read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.preparation.fingerprint import Fingerprint
from narm_dist.data.preparation.sessions import as_lists, flat, lengths, replace_column
from narm_dist.data.preparation.workspace import Workspace, open_file

ROW_GROUP_TARGETS = 65_536
_FILE_TARGETS = 1_000_000


class FilePlan(NamedTuple):
    split: str
    name: str
    buckets: list[int]


class StoredFile(NamedTuple):
    targets: list[int]  # in each row group
    sessions: int
    times: list[int]  # the earliest and the latest, if there are any
    fingerprint: str


def plan_files(split: str, targets: Sequence[int]) -> list[FilePlan]:
    """A small split is spread thinly over all buckets, and is gathered so that its row groups are full."""
    files: list[list[int]] = []
    room, left = 0, sum(targets)
    for bucket, count in enumerate(targets):
        if count:
            if room <= 0 and (not files or left >= ROW_GROUP_TARGETS):
                files.append([])
                room = _FILE_TARGETS
            files[-1].append(bucket)
            room, left = room - count, left - count
    return [FilePlan(split, f"{split}-{n:05}.parquet", buckets) for n, buckets in enumerate(files)]


def store(space: Workspace, folder: UPath, plan: FilePlan) -> StoredFile:
    sessions = pa.concat_tables([_numbered(space, plan.split, bucket) for bucket in plan.buckets])
    order = _time_order(sessions)
    sessions = sessions.combine_chunks().take(order if plan.split == "test" else order[_shuffle(len(order))])

    reached = (lengths(sessions) - 1).cumsum()
    shares = np.linspace(0, reached[-1], max(1, round(reached[-1] / ROW_GROUP_TARGETS)) + 1)[1:]
    stops = np.unique(np.searchsorted(reached, shares) + 1)
    # Plain integers decode fastest, and a dictionary gains little over LZ4 on a large catalogue.
    timed = "times" in sessions.column_names
    encodings = {"times.list.element": "DELTA_BINARY_PACKED"} if timed else None
    with (
        open_file(folder / plan.name, "wb") as file,
        pq.ParquetWriter(
            file,
            sessions.schema,
            compression="lz4",
            use_dictionary=False,
            column_encoding=encodings,
            write_statistics=["position"],
        ) as writer,
    ):
        for start, stop in zip([0, *stops[:-1]], stops, strict=True):
            writer.write_table(sessions[start:stop])

    times = flat(sessions, "times") if timed else None
    return StoredFile(
        np.diff(reached[stops - 1], prepend=0).tolist(),
        len(sessions),
        [] if times is None else [int(times.min()), int(times.max())],
        # Without times a position is a row number, which blank rows and the log's shape change.
        str(Fingerprint().add(sessions.drop_columns("position").columns)),
    )


def _numbered(space: Workspace, split: str, bucket: int) -> pa.Table:
    sessions = space.read(split, bucket)
    rows = space.read("rows", bucket)["value"].to_numpy()
    return replace_column(sessions, "items", as_lists(rows[flat(sessions, "items")], lengths(sessions)))


def _time_order(sessions: pa.Table) -> np.ndarray:
    """Ties go by id and not by row, so that shuffling a log's rows changes nothing."""
    positions = sessions["position"].to_numpy()
    order = np.argsort(positions)
    same = np.diff(positions[order]) == 0
    tied = np.append(same, False) | np.append(False, same)
    rows = np.sort(order[tied])  # only these need the slow sort that compares text
    keys = sessions.select(["position", "session_id"]).take(rows)
    order[tied] = rows[pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])]
    return order


def _shuffle(count: int) -> np.ndarray:
    """A fixed permutation, by SplitMix64: NumPy's generators may change between releases."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(mixed ^ (mixed >> np.uint64(31)))
