"""Opens a file as a table. The content tells the format, since names are often wrong or missing."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from narm_dist.data.logs import names
from narm_dist.data.logs.delimited import open_delimited
from narm_dist.data.logs.files import LogFile
from narm_dist.data.logs.ids import HIVE_NULL
from narm_dist.data.logs.json_records import is_json, open_json
from narm_dist.data.logs.local_copy import plain_copy, utf8_copy
from narm_dist.data.logs.parquet import open_parquet, write_rows
from narm_dist.data.logs.sql import Database, first_line, literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.data.options import Dialect
from narm_dist.errors import NarmError


@contextmanager
def open_table(
    db: Database, file: LogFile, scratch: Path, named: Collection[str], dialect: Dialect
) -> Iterator[Table]:
    """Whatever DuckDB has against the file while it is open becomes a message that names it.

    `named` holds the columns that flags name, since those too mark a line as the header.
    """
    path = file.path
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = local = Path(name)
        try:
            local = write_rows(file.rows(folder), folder) if file.rows else plain_copy(path, folder)
            if _start(local).startswith(b"PAR1"):
                table = open_parquet(db, path, local)
            else:
                local = utf8_copy(path, local, dialect.encoding, folder) if dialect.encoding else local
                if is_json(_start(local)):
                    table = open_json(db, path, local, folder)
                else:
                    table = open_delimited(db, path, local, folder, named, dialect)
            table.columns += _partition_columns(table)
            yield table
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if isinstance(error, duckdb.OutOfMemoryException | PermissionError) or getattr(
                error, "errno", None
            ):
                raise
            cause = first_line(error).replace(str(local), path.name)
            cure = "If it is not UTF-8, name its --encoding" if "UTF-8" in cause else "Export it again"
            raise NarmError(f"{path} cannot be read: {cause}. {cure}.") from None


def _start(local: Path) -> bytes:
    with local.open("rb") as file:
        return file.read(4096)


def _partition_columns(table: Table) -> list[Column]:
    """Partitioned trees keep a column in their folders' names, as in date=2024-05-01/part-0.parquet."""
    own = {names.plain(column.name) for column in table.columns}
    pairs = dict(part.split("=", 1) for part in table.path.parent.parts if "=" in part)
    return [
        Column(
            name,
            "NULL::VARCHAR" if value == HIVE_NULL else literal(unquote(value)),
            pa.string(),
            constant=True,
        )
        for name, value in pairs.items()
        if names.plain(name) not in own and names.is_usual(name)
    ]
