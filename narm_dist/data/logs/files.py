"""Finds the files that a path, folder, glob or table stands for."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from upath import UPath

from narm_dist.data.dataset import MANIFEST, VOCABULARY
from narm_dist.data.logs.lakehouse import ICEBERG_METADATA, Rows, live_files, table_format
from narm_dist.errors import NarmError
from narm_dist.storage import PathLike, locate, names_in

_LOG_NAME = re.compile(
    r"(^[^.]+|\.(csv|tsv|tab|txt|dat|log|inter|json|jsonl|ndjson|parquet|pq|parq|gz|zst|bz2|xz|lz4|zip))$",
    re.IGNORECASE,
)
# A folder that holds all the names of one of these is a data set, a run or a model.
_OUTPUTS = (
    {MANIFEST, VOCABULARY},
    {MANIFEST, "clicks"},
    {"run.json", "data"},
    {"run.json", "test"},
    {"published.json", "versions"},
    {"model.json"},
)
_TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".gz")  # no table keeps its rows in these
_SPARK_LEFTOVERS = "_temporary"


class LogFile(NamedTuple):
    path: UPath
    size: int
    version: str  # changes whenever the file is written
    rows: Rows | None = None  # for a file of a Delta or Iceberg table, which cannot be read by itself


class Listing(NamedTuple):
    files: list[LogFile]
    skipped: list[str]  # empty, left by a failed job, or in a folder and not named like a log


def find_files(paths: Sequence[PathLike], other_inputs: Collection[UPath] = ()) -> Listing:
    """Each file once, in the order given. Folders and globs leave out `other_inputs`, such as test files."""
    found: dict[UPath, LogFile] = {}
    skipped, others, finder = [], set(map(_real, other_inputs)), _Finder()
    for given in map(locate, paths):
        # A shell may have expanded the glob already.
        if len(paths) > 1 and _SPARK_LEFTOVERS in given.parts:
            skipped.append(str(given))
            continue
        for file in finder.expand(given):
            if file.path != given and _real(file.path) in others:
                continue
            if file.size and (file.path == given or _LOG_NAME.search(file.path.name)):
                found.setdefault(_real(file.path), file)
            else:
                skipped.append(str(file.path))
    if not found:
        raise NarmError(
            f"{', '.join(map(str, paths)) or 'The list of logs'} is empty or holds no log. "
            "Give CSV, TSV, JSON Lines or Parquet files."
        )
    return Listing(list(found.values()), skipped)


class _Finder:
    """Lists each folder and each table once."""

    def __init__(self) -> None:
        self.names = cache(_visible_names)
        self.table = cache(self._table)

    def expand(self, given: UPath) -> Iterator[LogFile]:
        if given.name.endswith(ICEBERG_METADATA) and given.is_file():
            yield from _table_files(given, "iceberg")
            return
        for path in [given] if given.exists() else self._matches(given):
            table = self._table_around(path)
            yield from self._walk(path) if table is None else table.get(path, [])

    def _table_around(self, path: UPath) -> dict[UPath, list[LogFile]] | None:
        if path.suffix.lower() in _TEXT_SUFFIXES and not path.name.endswith(ICEBERG_METADATA):
            return None
        return next((table for table in map(self.table, path.parents) if table is not None), None)

    def _matches(self, pattern: UPath) -> list[UPath]:
        """A wildcard passes over whatever reading a folder would."""
        found = pattern.fs.glob(pattern.path) if glob.has_magic(pattern.path) else []
        if not found:
            raise NarmError(f"{pattern} does not exist, and matches no file. Check the path.")
        wildcards = [part for part in pattern.parts if glob.has_magic(part)]
        spelt_out = set(pattern.parts) - set(wildcards)
        fixed = next(folder for folder in pattern.parents if not glob.has_magic(folder.path))

        def is_wanted(path: UPath) -> bool:
            matched = [path, *path.parents[: len(path.parts) - len(fixed.parts) - 1]]
            return not any(self._is_passed_over(part) for part in matched if part.name not in spelt_out)

        paths = (
            pattern.with_segments(pattern.fs.unstrip_protocol(m) if pattern.protocol else m) for m in found
        )
        return _in_natural_order(filter(is_wanted, paths))

    def _walk(self, path: UPath) -> Iterator[LogFile]:
        if path.is_file():
            yield _describe(path)
        elif not path.is_dir():
            raise NarmError(f"{path} is not a regular file. Save the log to a file first.")
        elif (table := self.table(path)) is not None:
            yield from table[path]
        else:
            for child in _in_natural_order(path.iterdir()):
                if not self._is_passed_over(child):
                    yield from self._walk(child)

    def _is_passed_over(self, path: UPath) -> bool:
        """Spark's rule for hidden names; and our own output, which may lie beside the logs."""
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            return True
        return path.is_dir() and any(marks <= self.names(path) for marks in _OUTPUTS)

    def _table(self, folder: UPath) -> dict[UPath, list[LogFile]] | None:
        """If the folder is a table: its live files, for itself and for each path in it that has any."""
        if (kind := table_format(folder, self.names(folder))) is None:
            return None
        files = _table_files(folder, kind)
        below: dict[UPath, list[LogFile]] = {}
        for file in files:
            for path in (file.path, *file.path.parents):
                below.setdefault(path, []).append(file)
        return below | {folder: files}


def _table_files(table: UPath, kind: str) -> list[LogFile]:
    return [LogFile(file.path, file.size, kind, file.rows) for file in live_files(table, kind)]


def _visible_names(folder: UPath) -> set[str]:
    """A user who may read a folder need not be allowed to list those above it."""
    try:
        return set(names_in(folder))
    except PermissionError:
        return set()


def _in_natural_order(paths: Iterable[UPath]) -> list[UPath]:
    """Numbers in names sort by value, so that day-2 comes before day-10."""

    def natural(path: UPath) -> list[str | int]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", str(path)))]

    return sorted(paths, key=natural)


def _real(path: UPath) -> UPath:
    return path if path.protocol else path.resolve()


def _describe(path: UPath) -> LogFile:
    if not path.protocol:
        status = path.stat()
        return LogFile(path, status.st_size, str(status.st_mtime_ns))
    details = path.fs.info(path.path)
    return LogFile(path, details["size"], str(details.get("ETag") or path.fs.ukey(path.path)))
