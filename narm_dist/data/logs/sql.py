"""DuckDB, set up to stay offline and within its memory, and the quoting that keeps users' text text."""

import glob
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from narm_dist.errors import NarmError
from narm_dist.machine import total_memory, usable_cores

Database = duckdb.DuckDBPyConnection


def affordable(memory_gb: float) -> float:
    """Leaves some of a small machine or container for Python and its libraries."""
    return min(memory_gb, max(0.5, 0.6 * total_memory() / 1e9))


@contextmanager
def connect(
    scratch: Path | None, memory_gb: float, most_threads: int = 64
) -> Iterator[tuple[Database, Path]]:
    """A database and a local folder that both vanish afterwards. The folder lies in `scratch`, if given."""
    memory_gb = affordable(memory_gb)
    with tempfile.TemporaryDirectory(prefix="narm-", dir=scratch) as folder:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "disabled_optimizers": "in_clause",  # it turns IN into a join, which need not keep the rows' order
            "enable_external_file_cache": False,
            "temp_directory": f"{folder}/spill",
            # The limit covers DuckDB's buffers alone. Arrow and Python need the rest.
            "memory_limit": f"{int(memory_gb * 600)}MB",
            "threads": max(1, min(usable_cores(), most_threads, int(memory_gb * 3))),
        }
        with duckdb.connect(config=config) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                yield db, Path(folder)
            except duckdb.OutOfMemoryException as error:
                raise NarmError(
                    f"Out of memory or disk ({first_line(error)}). Raise --memory-gb, or free some disk."
                ) from None


def schema_of(db: Database, source: str) -> pa.Schema:
    return db.sql(f"FROM {source} LIMIT 0").to_arrow_table().schema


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
