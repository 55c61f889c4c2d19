"""The live files of an Iceberg table, each read by PyIceberg, which applies deletes and changes of schema."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.exceptions import ValidationError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import PY_IO_IMPL
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.table.metadata import TableMetadata
from upath import UPath

from narm_dist.data.logs.lakehouse import ICEBERG_METADATA, DataFile
from narm_dist.data.logs.sql import first_line
from narm_dist.errors import NarmError
from narm_dist.storage import locate, names_in


class Files(FsspecFileIO):
    """Has PyIceberg use the file systems that everything else here does, with their settings and retries."""

    def get_fs(self, scheme: str, hostname: str | None = None) -> Any:
        return locate("/" if scheme == "file" else f"{scheme}://bucket").fs


def live_files(table_path: UPath) -> list[DataFile]:
    """`table_path` is the table's folder, or one of its metadata files."""
    metadata = table_path if table_path.name.endswith(ICEBERG_METADATA) else _current_metadata(table_path)
    try:
        table = StaticTable.from_metadata(str(metadata), {PY_IO_IMPL: f"{__name__}.Files"})
        table.io = Files({})  # whichever the table's own properties name
        tasks = list(table.scan().plan_files())
        commits = _commit_numbers(table)
    except (ValidationError, ValueError, NotImplementedError, FileNotFoundError) as error:
        raise NarmError(f"{table_path} cannot be read as an Iceberg table: {first_line(error)}.") from None
    tasks.sort(key=lambda task: (commits[task.file.file_path], task.file.file_path))
    return [
        DataFile(locate(task.file.file_path), task.file.file_size_in_bytes, _Rows(table.metadata, task))
        for task in tasks
    ]


def _current_metadata(folder: UPath) -> UPath:
    """Only a catalog can be sure. Without one, the highest version number is taken."""
    by_version: dict[int, list[str]] = {}
    for name in names_in(folder / "metadata"):
        if name.endswith(ICEBERG_METADATA) and (number := re.match(r"v?(\d+)[-.]", name)):
            by_version.setdefault(int(number[1]), []).append(name)
    newest = by_version[max(by_version)] if by_version else []
    if len(newest) != 1:
        raise NarmError(
            f"{folder} is an Iceberg table, but its metadata files do not show which of them is current. "
            f"Name the *{ICEBERG_METADATA} file that its catalog points to."
        )
    return folder / "metadata" / newest[0]


def _commit_numbers(table: StaticTable) -> dict[str, int]:
    """Of the commit that added each file."""
    snapshot = table.current_snapshot()
    return {
        entry.data_file.file_path: entry.sequence_number or 0
        for manifest in (snapshot.manifests(table.io) if snapshot else [])
        for entry in manifest.fetch_manifest_entry(table.io)
    }


@dataclass(frozen=True)
class _Rows:
    metadata: TableMetadata
    task: FileScanTask

    def __call__(self, scratch: Path) -> Iterator[pa.RecordBatch]:
        scan = ArrowScan(self.metadata, Files({}), self.metadata.schema(), AlwaysTrue())
        batches = scan.to_record_batches([self.task])
        # A file whose rows were all deleted still has its columns.
        yield next(batches, pa.RecordBatch.from_pylist([], self.metadata.schema().as_arrow()))
        yield from batches
