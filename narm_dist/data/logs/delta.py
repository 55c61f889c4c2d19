"""The live files of a Delta table, without their deleted rows and with the table's names for their columns."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from upath import UPath

from narm_dist.data.logs.lakehouse import DataFile
from narm_dist.data.logs.local_copy import plain_copy
from narm_dist.data.logs.sql import first_line
from narm_dist.errors import NarmError
from narm_dist.storage import locate

DeltaType = Any  # as in the JSON form of a table's schema


def live_files(folder: UPath) -> list[DataFile]:
    try:
        table = DeltaTable(str(folder), storage_options=_storage_options(folder))
        added = pa.table(table.get_add_actions()).to_pylist()
        masks = pa.table(table.deletion_vectors())
    except DeltaError as error:
        raise NarmError(f"{folder} cannot be read as a Delta table: {first_line(error)}.") from None
    schema = json.loads(table.schema().to_json())
    kept_rows = {
        _path(folder, uri.as_py()): mask.values
        for uri, mask in zip(masks["filepath"], masks["selection_vector"], strict=True)
    }
    files = []
    for action in sorted(added, key=lambda action: (action["modification_time"], action["path"])):
        path = _path(folder, action["path"])
        rows = _Rows(path, schema, action.get("partition") or {}, kept_rows.get(path))
        files.append(DataFile(path, action["size_bytes"], rows))
    return files


def _storage_options(folder: UPath) -> dict[str, str]:
    """deltalake has an S3 client of its own, which reads fewer of the AWS variables."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"} if folder.protocol and endpoint else {}


def _path(folder: UPath, uri: str) -> UPath:
    """A shallow clone names its files in full."""
    path = unquote(uri)
    return locate(path) if "://" in path else folder / path


@dataclass(frozen=True)
class _Rows:
    path: UPath
    schema: DeltaType
    partition: dict[str, Any]  # the columns that the file leaves out, and their values
    kept: pa.BooleanArray | None  # by row; those past its end are kept too

    def __call__(self, scratch: Path) -> Iterator[pa.RecordBatch]:
        file, done = pq.ParquetFile(plain_copy(self.path, scratch)), 0
        no_rows = pa.RecordBatch.from_pylist([], file.schema_arrow)  # so that an empty file has its columns
        own_columns = {field["name"] for field in self.schema["fields"]} - set(self.partition)
        for stored in chain([no_rows], file.iter_batches()):
            records = stored.to_struct_array()
            batch = pa.RecordBatch.from_struct_array(records.view(_renamed(records.type, self.schema)))
            batch = batch.select([name for name in batch.column_names if name in own_columns])
            for name, value in self.partition.items():
                batch = batch.append_column(name, pa.repeat(pa.scalar(value).cast(pa.string()), len(batch)))
            if self.kept is not None:
                listed = self.kept[done : done + len(batch)]
                batch = batch.filter(pa.concat_arrays([listed, pa.repeat(True, len(batch) - len(listed))]))
            done += len(stored)
            yield batch


def _renamed(stored: pa.DataType, described: DeltaType) -> pa.DataType:
    """Under column mapping a file has made-up names. A field that the table has dropped gets a useless one."""
    if pa.types.is_list(stored):
        return pa.list_(stored.value_field.with_type(_renamed(stored.value_type, described["elementType"])))
    if not pa.types.is_struct(stored):
        return stored
    by_stored_name = {
        field["metadata"].get("delta.columnMapping.physicalName", field["name"]): field
        for field in described["fields"]
    }
    fields = []
    for field in stored:
        if known := by_stored_name.get(field.name):
            fields.append(field.with_name(known["name"]).with_type(_renamed(field.type, known["type"])))
        else:
            fields.append(field.with_name(f"dropped column {len(fields)}"))
    return pa.struct(fields)
