"""Delta and Iceberg tables. Their folders keep files that were replaced, so only their metadata says what to read.

Their libraries are extras, and are imported when such a table is met.
"""

import importlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.storage import names_in

ICEBERG_METADATA = ".metadata.json"
# Gives a data file's rows as the table has them, in at least one batch. It may use the given folder for a download.
Rows = Callable[[Path], Iterator[pa.RecordBatch]]


class DataFile(NamedTuple):
    """It never changes, so its path identifies it."""

    path: UPath
    size: int
    rows: Rows


def table_format(folder: UPath, names: Collection[str]) -> str | None:
    """`names` are those in the folder."""
    if "_delta_log" in names:
        return "delta"
    if "metadata" in names and any(name.endswith(ICEBERG_METADATA) for name in names_in(folder / "metadata")):
        return "iceberg"
    if ".hoodie" in names:
        raise NarmError(
            f"{folder} is a Hudi table, whose folder also holds old versions of its rows. "
            "Export it as Parquet, Delta or Iceberg."
        )
    return None


def live_files(table: UPath, kind: str) -> list[DataFile]:
    """Of the table's current version, oldest first."""
    try:
        reader = importlib.import_module(f"{__package__}.{kind}")
    except ModuleNotFoundError as error:
        raise NarmError(
            f"{table} is a table in {kind.capitalize()}'s format, and reading it needs {error.name}. "
            f"Install that with `pip install '.[{kind}]'` in narm-dist's folder."
        ) from None
    return reader.live_files(table)
