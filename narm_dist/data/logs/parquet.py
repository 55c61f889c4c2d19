"""Parquet, with its columns of bytes as text."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.logs.local_copy import truncated
from narm_dist.data.logs.sql import Database, file_literal, schema_of
from narm_dist.data.logs.table import SAMPLE, Column, Table, flatten


def open_parquet(db: Database, path: UPath, local: Path) -> Table:
    with local.open("rb") as file:
        file.seek(-4, 2)
        if file.read() != b"PAR1":
            raise truncated(path, "the Parquet footer is missing")
    source = f"read_parquet({file_literal(local)}, hive_partitioning = false)"
    table = Table(db, path, "Parquet", source, flatten(schema_of(db, source)))
    table.columns = [_as_text(table, column) for column in table.columns]
    return table


def write_rows(batches: Iterator[pa.RecordBatch], scratch: Path) -> Path:
    """A quick local copy, which DuckDB can sample and scan as often as it needs to. There must be a batch."""
    first, copy = next(batches), scratch / "rows"
    with pq.ParquetWriter(copy, first.schema, compression="none", write_statistics=False) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch.cast(first.schema))
    return copy


def _as_text(table: Table, column: Column) -> Column:
    """Bytes are text that an old writer left unmarked, or UUIDs, or else are written in hexadecimal."""
    if pa.types.is_string(column.type):  # DuckDB's UUID also reaches Arrow as a string
        return replace(column, sql=f"({column.sql}::VARCHAR{'[]' if column.listed else ''})")
    if not pa.types.is_binary(column.type):
        return column
    sample, value = _sample_bytes(table, column), "value" if column.listed else column.sql
    text = f"lower(hex({value}))"
    if all(map(_is_text, sample)):
        text = f"coalesce(TRY(decode({value})), {text})"
    elif all(len(some) == 16 for some in sample):
        text = f"coalesce(TRY({value}::UUID::VARCHAR), {text})"
    sql = f"list_transform({column.sql}, lambda value: {text})" if column.listed else text
    return replace(column, sql=sql, type=pa.string())


def _sample_bytes(table: Table, column: Column) -> list[bytes]:
    flat = f"unnest({column.sql})" if column.listed else column.sql
    query = f"FROM (SELECT {flat} AS value FROM {table.source}) WHERE value IS NOT NULL LIMIT {SAMPLE}"
    return [value for (value,) in table.db.execute(query).fetchall()]


def _is_text(value: bytes) -> bool:
    return b"\0" not in value and "\ufffd" not in value.decode(errors="replace")
