"""Streams a worker's pieces through Ray Data, whose tasks read, shuffle and cut them off the training process.

Each worker runs a pipeline of its own, in the epoch plan's order. Ray Train's split would drop rows, and
would order them by worker count.
"""

import time
from bisect import bisect
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask, TaskPoolStrategy
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.data.block import BlockMetadata

from narm_dist.data.pieces import Piece, load_piece
from narm_dist.errors import NarmError
from narm_dist.records import Histories

TASK_TARGETS = 2_000_000
HEAD_START_TARGETS = 1_000_000
SCHEDULING_SECONDS = 0.05
BUFFER_BYTES = 512 << 20
OWN = Histories._fields.index("future")  # the fields that are arrays


def read_with_ray(pieces: Iterator[Piece], *, tasks: int) -> Generator[Histories, None, None]:
    """The worker reads its first pieces itself, and trains on those while Ray Data takes seconds to start."""
    listed = list(pieces)
    within = bisect(
        list(accumulate(piece.stop - piece.start - piece.taken for piece in listed)), HEAD_START_TARGETS
    )
    first = max(len({piece.stream for piece in listed}), min(within, len(listed) // 2))
    with closing(_streamed(listed[first:], tasks)) as rest, ThreadPoolExecutor(1) as pool:
        starting = pool.submit(list, islice(rest, 1 if listed[first:] else 0))
        yield from map(load_piece, listed[:first])
        yield from starting.result()
        yield from rest


class Pacing(ExecutionCallback):
    """While a block waits for its consumer, Ray Data's scheduler spins in a thread of this process. Every torch
    operation would then have to win Python's lock back from it, which makes a step three times as long."""

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(SCHEDULING_SECONDS)


def _streamed(pieces: list[Piece], tasks: int) -> Generator[Histories, None, None]:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars, context.custom_execution_callback_classes = False, [Pacing]
    # It would take slow training for a stall, after half an hour on one block. The coordinator finds real ones.
    context.execution_no_progress_timeout_s = -1
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=BUFFER_BYTES
    )
    source = PieceSource(pieces)
    # No CPU is reserved: the workers may hold every one, and reading would then never start.
    stream = ray.data.read_datasource(
        source, num_cpus=0, compute=TaskPoolStrategy(size=tasks), override_num_blocks=len(source.groups)
    )
    try:
        for table in stream.iter_batches(batch_size=None, batch_format="pyarrow"):
            for row in range(table.num_rows):
                yield from_row(table, row)
    except ray.exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, NarmError) else error from None


class PieceSource(Datasource):
    def __init__(self, pieces: list[Piece]) -> None:
        super().__init__()
        self.groups, targets = list[list[Piece]](), TASK_TARGETS
        for piece in pieces:
            if targets >= TASK_TARGETS:
                self.groups.append([])
                targets = 0
            self.groups[-1].append(piece)
            targets += piece.stop - piece.start

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        return [
            ReadTask(partial(load_pieces, group), BlockMetadata(len(group), None, None, None))
            for group in self.groups
        ]


def load_pieces(pieces: list[Piece]) -> Iterator[pa.Table]:
    """A row for each piece, and a column for each array that its histories may have."""
    loaded = map(load_piece, pieces)
    rows = ((*histories[:OWN], *(histories.future or [None] * 3)[:3]) for histories in loaded)
    columns = [pa.array(arrays, pa.list_(pa.int32())) for arrays in zip(*rows, strict=True)]
    yield pa.table(columns, names=list(map(str, range(len(columns)))))


def from_row(table: pa.Table, row: int) -> Histories:
    columns = [column[row].values for column in table.columns]
    arrays: list[Any] = [None if column is None else column.to_numpy() for column in columns]
    future = None if arrays[OWN] is None else Histories(*arrays[OWN:])
    return Histories(*arrays[:OWN])._replace(future=future)
