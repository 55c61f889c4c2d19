"""Opens a file as a table. The content tells the format, since names are often wrong or missing."""

import codecs
import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from upath import UPath

from narm_dist.data.logs import names
from narm_dist.data.logs.delimited import open_delimited
from narm_dist.data.logs.files import last_unfinished_line, plain_copy, truncated
from narm_dist.data.logs.sql import Database, file_literal, first_line, identifier, literal
from narm_dist.data.logs.table import Column, Table, flatten, is_list
from narm_dist.errors import NarmError

_JSON = re.compile(
    rb'\s*((//|#|```).*\s*)?(\[\s*)?\{\s*["}]'
)  # a comment above it will count as a malformed row


@contextmanager
def open_table(db: Database, path: UPath, scratch: Path, named: Collection[str]) -> Iterator[Table]:
    """Whatever DuckDB has against the file while it is open becomes a message that names it."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        local = plain_copy(path, Path(folder))
        with local.open("rb") as file:
            start = file.read(4096)
        try:
            if start.startswith(b"PAR1"):
                table = _open_parquet(db, path, local)
            elif _JSON.match(start.removeprefix(codecs.BOM_UTF8)):
                table = _open_json(db, path, local, Path(folder), start)
            else:
                table = open_delimited(db, path, local, Path(folder), named)
            table.columns += _partition_columns(table)
            yield table
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if isinstance(error, duckdb.OutOfMemoryException) or getattr(error, "errno", None):
                raise
            cause = first_line(error).replace(str(local), path.name)
            raise NarmError(f"{path} cannot be read: {cause}. Export it again.") from None


def _schema(db: Database, source: str) -> pa.Schema:
    return db.sql(f"FROM {source} LIMIT 0").to_arrow_table().schema


def _open_parquet(db: Database, path: UPath, local: Path) -> Table:
    with local.open("rb") as file:
        file.seek(-4, 2)
        if file.read() != b"PAR1":
            raise truncated(path, "the Parquet footer is missing")
    source = f"read_parquet({file_literal(local)}, hive_partitioning = false, binary_as_string = true)"
    return Table(db, path, "Parquet", source, flatten(_schema(db, source)))


def _open_json(db: Database, path: UPath, local: Path, scratch: Path, start: bytes) -> Table:
    if start.startswith(codecs.BOM_UTF8):  # which DuckDB would count as part of the first record
        with local.open("rb") as marked, (scratch / "unmarked").open("wb") as copy:
            marked.seek(len(codecs.BOM_UTF8))
            shutil.copyfileobj(marked, copy)
        local = scratch / "unmarked"
    layout = "format = 'array'"
    if not start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
        layout = "format = 'newline_delimited', ignore_errors = true"  # a bad line comes as a row of nulls
        _check_last_record(path, last_unfinished_line(local).strip())
    reader = (
        f"read_json({file_literal(local)}, {layout}, records = true, compression = 'uncompressed', "
        "hive_partitioning = false, case_insensitive_keys = true, maximum_object_size = 67108864"
    )
    try:
        schema = _schema(db, f"{reader}, map_inference_threshold = -1, field_appearance_threshold = 0)")
    except duckdb.BinderException:
        raise NarmError(
            f"{path} is not JSON Lines. Write each record on one line, ended by LF or CRLF."
        ) from None
    # Every value is read as text: a type guessed from the first records would round or lose later ids.
    types = ", ".join(f"{literal(column.name)}: {literal(_as_text(column.type))}" for column in schema)
    columns = [replace(column, type=pa.string(), declared=column.type) for column in flatten(schema)]
    return Table(db, path, "JSON", f"{reader}, columns = {{{types}}})", columns)


def _check_last_record(path: UPath, last: str) -> None:
    if last.startswith("{"):
        try:
            json.loads(last)
        except ValueError:
            raise truncated(path, f"it ends in the middle of the record {last[:80]!r}") from None


def _as_text(type: pa.DataType) -> str:
    if is_list(type):
        return _as_text(type.value_type) + "[]"
    if pa.types.is_struct(type):
        return f"STRUCT({', '.join(f'{identifier(field.name)} VARCHAR' for field in type)})"
    return "VARCHAR"


def _partition_columns(table: Table) -> list[Column]:
    """Partitioned trees keep a column in their folders' names, as in date=2024-05-01/part-0.parquet."""
    own = {names.plain(column.name) for column in table.columns}
    pairs = dict(part.split("=", 1) for part in table.path.parent.parts if "=" in part)
    return [
        Column(name, literal(unquote(value)), pa.string())
        for name, value in pairs.items()
        if names.plain(name) not in own and names.is_usual(name)
    ]
