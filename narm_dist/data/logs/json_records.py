"""JSON: one record to a line, an array of records, or records that follow each other in any other way."""

import codecs
import json
import mmap
import re
import shutil
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
from upath import UPath

from narm_dist.data.logs.local_copy import last_unfinished_line, truncated
from narm_dist.data.logs.sql import Database, file_literal, identifier, literal, schema_of
from narm_dist.data.logs.table import Table, flatten, is_list
from narm_dist.errors import NarmError

_START = re.compile(rb'\s*((//|#|```).*\s*)?(\[\s*)?\{\s*["}]')  # a comment will count as a malformed row
# Within a string the last quote would be escaped, so this is one record's end and the next one's start.
_TWO_ON_A_LINE = re.compile(rb'\}[ \t\r]*\{[ \t]*"\w')
_INDENTED = re.compile(rb"\s*\{[ \t]*[\r\n]")
_HEAD = 1 << 20


def is_json(start: bytes) -> bool:
    return bool(_START.match(start.removeprefix(codecs.BOM_UTF8)))


def open_json(db: Database, path: UPath, local: Path, scratch: Path) -> Table:
    local = _without_bom(local, scratch)
    reader = (
        f"read_json({file_literal(local)}, {_layout(path, local)}, records = true, compression = 'uncompressed', "
        "hive_partitioning = false, case_insensitive_keys = true, maximum_object_size = 67108864"
    )
    try:
        schema = schema_of(db, f"{reader}, map_inference_threshold = -1, field_appearance_threshold = 0)")
    except duckdb.BinderException:
        raise NarmError(
            f"{path} has no JSON record that can be read. End its lines with LF or CRLF, and if it is not UTF-8, "
            "name its --encoding."
        ) from None
    # Every value is read as text: a type guessed from the first records would round or lose later ids.
    types = ", ".join(f"{literal(column.name)}: {literal(_as_text(column.type))}" for column in schema)
    columns = [replace(column, type=pa.string(), declared=column.type) for column in flatten(schema)]
    return Table(db, path, "JSON", f"{reader}, columns = {{{types}}})", columns)


def _without_bom(local: Path, scratch: Path) -> Path:
    """DuckDB would count it as part of the first record."""
    with local.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            return local
        with (scratch / "unmarked").open("wb") as copy:
            shutil.copyfileobj(file, copy)
    return scratch / "unmarked"


def _layout(path: UPath, local: Path) -> str:
    """Only where lines are records can a bad one be passed over. It then comes as a row of nulls."""
    with local.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        head = content[:_HEAD]
        if head.lstrip().startswith(b"["):
            return "format = 'array'"
        if _INDENTED.match(head) or _TWO_ON_A_LINE.search(head) or _has_joined_records(content):
            return "format = 'unstructured'"
    _check_last_record(path, last_unfinished_line(local).strip())
    return "format = 'newline_delimited', ignore_errors = true"


def _has_joined_records(content: mmap.mmap) -> bool:
    """Anywhere in the file, as when two were joined. `find` is many times faster than the pattern."""
    at = content.find(b'}{"')
    while at >= 0 and not _TWO_ON_A_LINE.match(content[at : at + 4]):
        at = content.find(b'}{"', at + 1)
    return at >= 0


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
        return f"STRUCT({', '.join(f'{identifier(field.name)} {_as_text(field.type)}' for field in type)})"
    return "VARCHAR"
