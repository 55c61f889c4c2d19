"""A file that lists items: one id to a line, or any table that has a column of ids."""

import csv
from pathlib import Path

import duckdb
import pyarrow as pa
from upath import UPath

from narm_dist.data.logs import names
from narm_dist.data.logs.columns import id_column
from narm_dist.data.logs.files import LogFile
from narm_dist.data.logs.formats import open_table
from narm_dist.data.logs.ids import id_sql
from narm_dist.data.logs.local_copy import plain_copy
from narm_dist.data.logs.sql import Database, connect, first_line
from narm_dist.data.logs.table import Column, Table
from narm_dist.data.options import Dialect
from narm_dist.errors import NarmError

_SIGNS_OF_A_TABLE = b",;|\t{\0"


def read_item_list(path: UPath) -> list[str]:
    if not path.is_file():
        raise NarmError(f"{path} is not a file. It should list item ids, one to a line.")
    with connect(None, 1) as (db, scratch):
        local = plain_copy(path, scratch)
        content = local.read_bytes()
        if not any(sign in content for sign in _SIGNS_OF_A_TABLE):
            return _from_lines(db, path, local)
        with open_table(db, LogFile(path, len(content), ""), scratch, ["id"], Dialect()) as table:
            ids = _ids(table, id_column(table, None))
            if (rejects := table.rejects(len(ids), 0)).malformed:
                raise NarmError(f"{path} has a row with the wrong fields ({rejects.example}). Correct it.")
    return list(filter(None, ids))


def _from_lines(db: Database, path: UPath, local: Path) -> list[str]:
    try:
        with local.open(encoding="utf-8-sig", newline="") as file:
            lines = [cell for row in csv.reader(file, strict=True) for cell in row]
    except (UnicodeError, csv.Error) as error:
        raise NarmError(f"{path} cannot be read ({error}). Save it in UTF-8, one id to a line.") from None
    # A header is just one more id that no model knows, but it must not decide how the rest are read.
    headers = [line for line in lines[:1] if names.is_usual(line) or names.plain(line) == "id"]
    typed = dict.fromkeys(text for line in lines[len(headers) :] for text in (line, line.strip()))
    db.register("listed", pa.table({"id": pa.array(list(typed), pa.string())}))
    column = Column("id", "id", pa.string())
    try:
        return headers + list(filter(None, _ids(Table(db, path, "CSV", "listed", [column]), column)))
    except duckdb.InvalidInputException as error:
        raise NarmError(f"{path} cannot be read: {first_line(error)}.") from None


def _ids(table: Table, column: Column) -> list[str | None]:
    query = f"SELECT {id_sql(table, column, 'item', column.sql)} FROM {table.source}"
    return table.db.sql(query).to_arrow_table()[0].to_pylist()
