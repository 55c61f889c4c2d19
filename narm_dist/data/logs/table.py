"""A file as DuckDB sees it, whatever its format."""

from dataclasses import dataclass, field

import pyarrow as pa
from upath import UPath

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
    declared: pa.DataType | None = None  # what the values look like, where JSON numbers are read as text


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

    def rejects(self, rows_read: int, tolerated_share: float) -> Rejects:
        return self.lines.rejects(rows_read, tolerated_share) if self.lines else Rejects()

    def column_names(self) -> str:
        return ", ".join(repr(column.name) for column in self.columns[:40])


def is_list(type: pa.DataType) -> bool:
    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)


def flatten(schema: pa.Schema) -> list[Column]:
    """The fields of a record, or of a list of records, become columns named like `events.aid`."""
    columns = []
    for outer in schema:
        sql, listed = identifier(outer.name), is_list(outer.type)
        value = outer.type.value_type if listed else outer.type
        if not pa.types.is_struct(value):
            columns.append(Column(outer.name, sql, value, listed))
            continue
        for inner in value:
            name = identifier(inner.name)
            part = f"list_transform({sql}, lambda record: record.{name})" if listed else f"({sql}).{name}"
            columns.append(Column(f"{outer.name}.{inner.name}", part, inner.type, listed, inner.name))
    return [column for column in columns if not pa.types.is_nested(column.type)]
