"""A file as DuckDB sees it, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from upath import UPath

from narm_dist.data.logs import names
from narm_dist.data.logs.lines import Lines, Rejects
from narm_dist.data.logs.sql import Database, identifier

SAMPLE = 2000


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    type: pa.DataType  # of one value, as the reader returns it
    listed: bool = False  # a row holds a list of such values
    field: str = ""  # its own name, where it lies inside a record
    alias: str = ""  # what that name means, where only the record's name tells: `product id` for `product.id`
    declared: pa.DataType | None = None  # what the values look like, where JSON numbers are read as text
    constant: bool = False  # it comes from a folder's name, and not from the file

    def likelihood(self, role: str) -> int:
        return names.likelihood(role, self.alias or self.field or self.name)


@dataclass
class Table:
    db: Database
    path: UPath
    format: str
    source: str  # a FROM clause that passes over malformed rows
    columns: list[Column]
    lines: Lines | None = None  # to account for those rows, where the reader leaves no trace of them
    last_cell: tuple[Column, str] | None = None  # where the file does not end with a line break
    _samples: dict[Column, list[str]] = field(default_factory=dict)

    def values(self, column: Column) -> str:
        """A query for the column's values as text, called `value`, with lists flattened."""
        flat = f"unnest({column.sql})" if column.listed else column.sql
        return f"FROM (SELECT {flat}::VARCHAR AS value FROM {self.source}) WHERE value <> ''"

    def sample(self, column: Column) -> list[str]:
        if column not in self._samples:
            rows = self.db.execute(f"{self.values(column)} LIMIT {SAMPLE}").fetchall()
            self._samples[column] = [value for (value,) in rows]
        return self._samples[column]

    def first_rows(self, *expressions: str) -> list[tuple[Any, ...]]:
        return self.db.execute(
            f"SELECT {', '.join(expressions)} FROM {self.source} LIMIT {SAMPLE}"
        ).fetchall()

    def rejects(self, rows_read: int, tolerated_share: float) -> Rejects:
        return self.lines.rejects(rows_read, tolerated_share) if self.lines else Rejects()

    def column_named(self, name: str) -> Column | None:
        return next(
            (column for column in self.columns if names.plain(column.name) == names.plain(name)), None
        )

    def column_names(self) -> str:
        return ", ".join(repr(column.name) for column in self.columns[:40])

    def separator_hint(self) -> str:
        """For a message about a missing column, where the rows may have been split in the wrong places."""
        is_doubtful = len(self.columns) == 1 or any("::" in column.name for column in self.columns)
        if self.format != "CSV" or not is_doubtful:
            return ""
        return " If the separator is not a comma, semicolon, tab or pipe, name it with --separator."


def is_list(type: pa.DataType) -> bool:
    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)


def flatten(schema: pa.Schema) -> list[Column]:
    """The fields of records, at any depth and in at most one list, become columns named like `events.aid`."""
    return [leaf for top in schema for leaf in _leaves(Column(top.name, identifier(top.name), top.type))]


def _leaves(column: Column) -> Iterator[Column]:
    type, listed = column.type, column.listed
    if is_list(type) and not listed:
        type, listed = type.value_type, True
    if not pa.types.is_nested(type):
        yield Column(column.name, column.sql, type, listed, column.field, column.alias)
    for inner in type if pa.types.is_struct(type) else ():
        name = identifier(inner.name)
        sql = (
            f"list_transform({column.sql}, lambda record: record.{name})"
            if listed
            else f"({column.sql}).{name}"
        )
        alias = _alias(column.alias or column.field or column.name, inner.name, len(type) == 1)
        yield from _leaves(Column(f"{column.name}.{inner.name}", sql, inner.type, listed, inner.name, alias))


def _alias(record: str, field: str, is_alone: bool) -> str:
    if names.plain(field) == "id":
        return f"{record.removesuffix('s')} id"
    # MongoDB, DynamoDB and Avro wrap a value in a record that names its type, as in {"$oid": …}.
    return record if is_alone and not names.is_usual(field) else ""
