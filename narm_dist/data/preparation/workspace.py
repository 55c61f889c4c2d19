"""Where a preparation keeps its intermediate files, and how its tasks are run."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from upath import UPath

from narm_dist.data.logs.sql import Database, affordable, connect
from narm_dist.machine import usable_cores

# Like the built-in map, into a list. The functions exchange data through files and return small summaries.
MapBuckets = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_TASK_GB = 0.7


def in_threads(memory_gb: float) -> MapBuckets:
    """NumPy, Arrow and DuckDB all release the GIL, so threads keep the cores busy."""
    threads = max(1, min(usable_cores(), int(affordable(memory_gb) / _TASK_GB)))

    def map_buckets(function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        if min(threads, len(tasks)) <= 1:
            return [function(task) for task in tasks]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, tasks))

    return map_buckets


@dataclass(frozen=True)
class Workspace:
    """A folder that every task can reach. A task writes only its own files, so it can be repeated."""

    folder: UPath
    memory_gb: float

    @property
    def local(self) -> Path | None:
        return None if self.folder.protocol else Path(self.folder.path)

    def database(self, most_threads: int = 64) -> AbstractContextManager[tuple[Database, Path]]:
        return connect(self.local, self.memory_gb, most_threads)

    def path(self, stage: str, bucket: int) -> UPath:
        return self.folder / f"{stage}-{bucket}.arrow"

    def write(self, stage: str, bucket: int, table: pa.Table) -> None:
        with (
            open_file(self.path(stage, bucket), "wb") as file,
            pa.ipc.new_stream(file, table.schema) as writer,
        ):
            writer.write_table(table)

    def read(self, stage: str, bucket: int) -> pa.Table:
        with open_file(self.path(stage, bucket), "rb") as file:
            return pa.ipc.open_stream(file).read_all()

    def write_slices(self, stage: str, number: int, table: pa.Table, sizes: Iterable[int]) -> None:
        """Cuts the table into runs of rows that can be read one at a time."""
        whole, start = pa.record_batch([column.combine_chunks() for column in table.columns], table.schema), 0
        with open_file(self.path(stage, number), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            for size in sizes:
                writer.write_batch(whole.slice(start, size))
                start += size

    def read_slices(self, stage: str, number: int, wanted: Iterable[int]) -> list[pa.RecordBatch]:
        with open_file(self.path(stage, number), "rb") as file:
            reader = pa.ipc.open_file(file)
            return [reader.get_batch(index) for index in wanted]

    def discard(self, stage: str, buckets: int) -> None:
        for bucket in range(buckets):
            self.path(stage, bucket).unlink()


@contextmanager
def open_file(path: UPath, mode: str) -> Iterator[pa.NativeFile]:
    if not path.protocol:
        with pa.OSFile(path.path, mode) as file:
            yield file
        return
    # A listing cached by this process may predate a file that another has written since.
    with path.fs.open(path.path, mode, cache_type="none") as remote:
        yield pa.PythonFile(remote, mode=mode[0])


def run(
    map_buckets: MapBuckets, function: Callable[..., Any], tasks: Sequence[Any], *shared: Any
) -> list[Any]:
    """Calls `function(*shared, task)` for each task."""
    return map_buckets(functools.partial(function, *shared), list(tasks))
