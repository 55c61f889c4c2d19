"""DuckDB, set up to stay offline and within its memory, and the quoting that keeps users' text text."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from narm_dist.errors import NarmError

Database = duckdb.DuckDBPyConnection


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def connect(
    scratch: Path | None, memory_gb: float, most_threads: int = 64
) -> Iterator[tuple[Database, Path]]:
    """A database and a local folder that both vanish afterwards. The folder lies in `scratch`, if given."""
    with tempfile.TemporaryDirectory(prefix="narm-", dir=scratch) as folder:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "disabled_optimizers": "in_clause",  # it turns IN into a join, which need not keep the rows' order
            "enable_external_file_cache": False,
            "temp_directory": f"{folder}/spill",
            # The limit covers DuckDB's buffers alone. Arrow and Python need the rest.
            "memory_limit": f"{int(memory_gb * 600)}MB",
            "threads": max(1, min(cores(), most_threads, int(memory_gb * 3))),
        }
        with duckdb.connect(config=config) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                yield db, Path(folder)
            except duckdb.OutOfMemoryException as error:
                raise NarmError(
                    f"Out of memory or disk ({first_line(error)}). Raise --memory-gb, or free some disk."
                ) from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path | str) -> str:
    """DuckDB's readers take every path as a glob."""
    return literal(glob.escape(str(path)))


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].removeprefix("Invalid Input Error: ").rstrip(". ")


def id_type(db: Database, table: str, column: str, typed_as_integers: bool) -> str:
    """Ids travel as text. They go back to integers if they came as such and every one still is one."""
    for candidate in ("BIGINT", "UBIGINT") if typed_as_integers else ():
        changed = f"TRY_CAST({column} AS {candidate})::VARCHAR IS DISTINCT FROM {column}"
        if not db.execute(f"SELECT 1 FROM {table} WHERE {changed} LIMIT 1").fetchall():
            return candidate
    return "VARCHAR"
