"""Reads logs once and deals their clicks into buckets, each holding whole sessions and fitting in memory.

A bucket is a range of the fixed hash partitions. The number of buckets follows from the number of clicks
alone, so neither the format nor the executor has a say in what ends up where.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from narm_dist.data.logs.clicks import ClickReader
from narm_dist.data.logs.files import LogFile
from narm_dist.data.logs.formats import open_table
from narm_dist.data.logs.ids import has_integer_ids
from narm_dist.data.logs.layout import Shape, choose_layout, named_columns
from narm_dist.data.logs.local_copy import plain_copy
from narm_dist.data.logs.sql import file_literal, first_line
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation.workspace import MapBuckets, Workspace, open_file, run
from narm_dist.errors import NarmError

PARTITIONS = 256
BUCKET_CLICKS = 3_000_000
TASK_BYTES = 1 << 28
_TASK_FILES = 4
_CHUNK_CLICKS = 1 << 18


class FileSummary(NamedTuple):
    path: UPath
    shape: Shape
    chosen: dict[str, str]
    integer_roles: frozenset[str]
    counts: Counter[str]
    rows: int = 0  # that were numbered
    checksum: int = 0  # of its clicks, unless they can be told apart one by one
    event_types: frozenset[str] = (
        frozenset()
    )  # under --keep-event: the wanted ones that occur, and the first others
    rows_stay_apart: bool = False  # whatever their session ids, as where each repeats its neighbour's clicks


@dataclass
class Spill:
    """One task's clicks: chunks in file order, each a run of Arrow messages ordered by partition."""

    path: UPath
    files: list[FileSummary] = field(default_factory=list)
    offsets: list[np.ndarray] = field(default_factory=list)  # per chunk: PARTITIONS + 1 byte positions
    schema: pa.Schema | None = None
    rows: int = 0
    clicks: int = 0
    times: list[int] = field(default_factory=list)  # each chunk's earliest and latest


class Piece(NamedTuple):
    path: UPath
    schema: pa.Schema
    first_row: int
    ranges: np.ndarray  # [n, 2] byte positions


@dataclass(frozen=True)
class Log:
    spills: list[Spill]

    @property
    def every_file(self) -> list[FileSummary]:
        return [file for spill in self.spills for file in spill.files]

    @property
    def files(self) -> list[FileSummary]:
        """Those with rows: a bare header says little about its columns."""
        return [file for file in self.every_file if file.counts.total()] or self.every_file

    @property
    def shape(self) -> Shape:
        return self.files[0].shape

    @property
    def counts(self) -> Counter[str]:
        return sum((file.counts for file in self.files), Counter())

    @property
    def time_range(self) -> tuple[int, int] | None:
        times = [time for spill in self.spills for time in spill.times]
        return (min(times), max(times)) if times else None

    def has_integer(self, role: str) -> bool:
        return all(role in file.integer_roles for file in self.files)

    def buckets(self) -> list[list[Piece]]:
        needed = -(-sum(spill.clicks for spill in self.spills) // BUCKET_CLICKS)
        count = min(PARTITIONS, 1 << (needed - 1).bit_length()) if needed else 0
        buckets: list[list[Piece]] = [[] for _ in range(count)]
        first_row = 0
        for spill in self.spills:
            # Sessions without ids are dealt by row number, which a task knows only within its own files.
            turn = first_row if self.shape.key == "row" else 0
            owner = (np.arange(PARTITIONS) + turn) % PARTITIONS * count // PARTITIONS
            for number, pieces in enumerate(buckets if spill.offsets else []):
                edges = np.flatnonzero(np.diff(owner == number, prepend=False, append=False))
                ranges = np.stack(spill.offsets)[:, edges].reshape(-1, 2)
                pieces.append(Piece(spill.path, spill.schema, first_row, ranges))
            first_row += spill.rows
        return buckets


def scan_logs(
    space: Workspace,
    logs: Sequence[Sequence[LogFile]],
    options: PrepareOptions,
    map_buckets: MapBuckets,
    keep_empty: bool = False,
) -> list[Log]:
    tasks: list[tuple[int, list[LogFile]]] = []
    for number, files in reversed(list(enumerate(logs))):  # test files first: small, so they fail early
        room = 0
        for file in files:
            if room <= 0:
                tasks.append((number, []))
                room = TASK_BYTES
            tasks[-1][1].append(file)
            room -= max(file.size, TASK_BYTES // 100)  # opening a file takes time too
    spills = run(map_buckets, _scan, list(enumerate(files for _, files in tasks)), space, options, keep_empty)
    scanned = [
        Log([spill for spill, (n, _) in zip(spills, tasks, strict=True) if n == i]) for i in range(len(logs))
    ]
    for log in scanned:
        check_alike(log.files)
    return scanned


def scan_clicks(
    space: Workspace,
    paths: list[UPath],
    read_from: list[FileSummary],
    first_spill: int,
    map_buckets: MapBuckets,
) -> list[Spill]:
    """Deals Parquet files of clicks as `load_bucket` gives them. Their rows have their numbers already."""
    tasks = [paths[at : at + _TASK_FILES] for at in range(0, len(paths), _TASK_FILES)]
    if not tasks:
        return []
    shape = Log([Spill(space.folder, read_from)]).shape
    spills = run(map_buckets, _scan_clicks, list(enumerate(tasks, first_spill)), space, shape)
    spills[-1].files, spills[-1].rows = read_from, sum(file.rows for file in read_from)
    return spills


def _scan_clicks(space: Workspace, shape: Shape, task: tuple[int, list[UPath]]) -> Spill:
    number, paths = task
    spill = Spill(space.path("spill", number))
    with space.database(most_threads=1) as (db, scratch), open_file(spill.path, "wb") as sink:
        for path in paths:
            source = f"read_parquet({file_literal(plain_copy(path, scratch))}, hive_partitioning = false)"
            try:
                clicks = db.sql(f'SELECT *, hash("{shape.key}") AS key_hash, true AS keep FROM {source}')
                for batch in clicks.to_arrow_reader(_CHUNK_CLICKS):
                    _deal([batch], shape, spill, sink)
            except duckdb.InvalidInputException as error:
                raise NarmError(f"{path} is damaged ({first_line(error)}). Prepare all logs anew.") from None
    return spill


def _summary(path: UPath, reader: ClickReader) -> FileSummary:
    layout = reader.layout
    integers = frozenset(role for role, column in layout.columns.items() if has_integer_ids(column))
    return FileSummary(
        path,
        layout.shape,
        layout.describe(),
        integers,
        reader.counts,
        reader.rows - reader.first_row,
        reader.checksum,
        frozenset(reader.event_types),
        layout.habits.are_prefixes,
    )


def check_alike(files: list[FileSummary]) -> None:
    for file in files:
        if file.shape != files[0].shape:
            shapes = (
                f"{f.path} has one row per {'session' if f.shape.listed else 'click'} "
                f"with {', '.join(sorted(f.shape.roles))}"
                for f in (files[0], file)
            )
            raise NarmError(
                f"{', but '.join(shapes)}. The files of one log need the same columns. "
                "Leave a file out, or ignore a column with a flag like --user none."
            )


def _scan(
    space: Workspace, options: PrepareOptions, keep_empty: bool, task: tuple[int, list[LogFile]]
) -> Spill:
    number, files = task
    spill = Spill(space.path("spill", number))
    waiting: list[pa.RecordBatch] = []
    with space.database(most_threads=4) as (db, scratch), open_file(spill.path, "wb") as sink:
        db.execute("SET streaming_buffer_size = '64MB'")  # lets DuckDB parse ahead while a chunk is dealt
        for file in files:
            with open_table(db, file, scratch, named_columns(options), options.dialect) as table:
                reader = ClickReader(table, choose_layout(table, options), options, spill.rows)
                for batch in reader.batches(keep_empty):
                    first = [other for other in spill.files if other.counts.total()][:1]
                    check_alike([*first, _summary(file.path, reader)])
                    waiting.append(batch)
                    if sum(map(len, waiting)) >= _CHUNK_CLICKS:
                        _deal(waiting, reader.layout.shape, spill, sink)
                spill.files.append(_summary(file.path, reader))
            spill.rows = reader.rows
        if waiting:
            _deal(waiting, Log([spill]).shape, spill, sink)
    return spill


def _deal(waiting: list[pa.RecordBatch], shape: Shape, spill: Spill, sink: pa.NativeFile) -> None:
    chunk = pa.concat_batches(waiting) if len(waiting) > 1 else waiting[0]
    waiting.clear()
    keys = chunk["key_hash"].to_numpy()
    partition = keys.astype(np.uint16) % PARTITIONS
    partition[~chunk["keep"].to_numpy(zero_copy_only=False)] = PARTITIONS
    bounds = [0, *np.bincount(partition, minlength=PARTITIONS)[:PARTITIONS].cumsum()]
    chunk = chunk.drop_columns(["key_hash", "keep"]).take(partition.argsort(kind="stable")[: bounds[-1]])
    offsets = [sink.tell()]
    for start, stop in pairwise(bounds):
        offsets.append(offsets[-1] + (sink.write(chunk[start:stop].serialize()) if stop > start else 0))
    spill.offsets.append(np.array(offsets))
    spill.schema = chunk.schema
    spill.clicks += len(chunk)
    if "time" in shape.roles:
        spill.times += [time for time in pc.min_max(chunk["time"]).as_py().values() if time is not None]


def load_bucket(pieces: list[Piece]) -> pa.Table:
    """A session's clicks come in file order, with `row` counted over the whole log."""
    tables = []
    for piece in pieces:
        with open_file(piece.path, "rb") as file:
            batches = []
            for start, stop in piece.ranges.tolist():
                file.seek(start)
                messages = (
                    pa.ipc.MessageReader.open_stream(file.read_buffer(stop - start)) if stop > start else ()
                )
                batches += [pa.ipc.read_record_batch(message, piece.schema) for message in messages]
        table = pa.Table.from_batches(batches, piece.schema)
        rows = pc.add(table["row"], piece.first_row) if piece.first_row else table["row"]
        tables.append(table.drop_columns("row").append_column("row", rows))
    return pa.concat_tables(tables).combine_chunks()
