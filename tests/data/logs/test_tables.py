"""Delta and Iceberg tables, written by their own libraries."""

import json
import os
import pickle
import struct
import sys
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyroaring import BitMap64

import narm_dist
from narm_dist.data.logs.files import find_files
from narm_dist.errors import NarmError
from tests.data.preparation.shop import HEADER, as_csv, clicks, prepared, save

ROWS = clicks()
BOT = [(999, 1, ROWS[0][2] + second) for second in range(5)]


def as_table(rows):
    table = pa.Table.from_pylist([dict(zip(HEADER, row, strict=True)) for row in rows])
    return table.append_column("part", [["a b" if session % 2 else None for session, _, _ in rows]])


@pytest.fixture
def clean(tmp_path):
    return prepared(save(tmp_path / "clean.csv", as_csv(ROWS)))


def assert_same(dataset, clean):
    assert (dataset.fingerprint, dataset.manifest["dropped"]) == (
        clean.fingerprint,
        clean.manifest["dropped"],
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"partition_by": ["part"]},
        {"partition_by": ["item_id"]},
        {"configuration": {"delta.columnMapping.mode": "name"}},
    ],
    ids=["plain", "partitioned", "partitioned by a role", "column mapping"],
)
def test_a_delta_table_is_read_without_what_was_deleted_or_compacted(options, clean, tmp_path):
    write_deltalake(table := tmp_path / "the table", as_table(ROWS[:90] + BOT), **options)
    write_deltalake(table, as_table(ROWS[90:]), mode="append")
    DeltaTable(table).delete("session_id = 999")
    if not options:
        DeltaTable(table).optimize.compact()
    assert_same(prepared(table), clean)


def test_a_glob_or_a_shells_list_of_a_tables_files_leaves_out_the_dead_ones(clean, tmp_path):
    write_deltalake(table := tmp_path / "lake" / "clicks", as_table(BOT))
    write_deltalake(table, as_table(ROWS), mode="overwrite")
    ways = (
        [table.parent],
        [table / "*.parquet"],
        [tmp_path / "lake/**/*.parquet"],
        list(table.glob("*.parquet")),
    )
    for number, logs in enumerate(ways):
        assert_same(narm_dist.prepare(logs, tmp_path / f"data-{number}"), clean)


def test_rows_that_a_deletion_vector_marks_are_left_out(clean, tmp_path):
    """deltalake writes none, so this one follows the Delta protocol by hand."""
    table, rows = tmp_path / "table", [*ROWS[:7], *BOT, *ROWS[7:]]
    write_deltalake(table, as_table(rows), configuration={"delta.enableDeletionVectors": "true"})
    actions = map(json.loads, (table / f"_delta_log/{0:020}.json").read_text().splitlines())
    [added] = (action["add"] for action in actions if "add" in action)
    bitmap = struct.pack("<I", 1681511377) + BitMap64(range(7, 12)).serialize()
    save(
        tmp_path / "marks",
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)),
    )
    vector = {"storageType": "p", "pathOrInlineDv": (tmp_path / "marks").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 5}
    commit = (
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    )
    save(table / f"_delta_log/{1:020}.json", "\n".join(map(json.dumps, commit)))
    assert_same(prepared(table), clean)


def test_a_growing_table_adds_its_new_clicks_once_though_it_is_compacted(clean, tmp_path):
    for rows in (ROWS[:90], ROWS[90:150], ROWS[150:]):
        write_deltalake(tmp_path / "table", as_table(rows), mode="append")
        DeltaTable(tmp_path / "table").optimize.compact()
        grown = narm_dist.prepare(tmp_path / "table", tmp_path / "data")
    assert (grown.fingerprint, grown.manifest["clicks"]) == (clean.fingerprint, len(ROWS))


def iceberg_table(folder, warehouse, **properties):
    catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=warehouse, **properties)
    catalog.create_namespace("shop")
    renamed = as_table(ROWS[:90] + BOT).rename_columns({"item_id": "thing"})
    table = catalog.create_table("shop.clicks", renamed.schema)
    table.append(renamed)
    with table.update_schema() as update:
        update.rename_column("thing", "item_id")
    table.append(as_table(ROWS[90:]))
    table.delete("session_id = 999")
    return table


def test_an_iceberg_table_is_read_as_it_now_is_by_its_folder_or_its_metadata(clean, tmp_path):
    table = iceberg_table(tmp_path, (tmp_path / "lake").as_uri())
    for number, log in enumerate([table.location(), table.metadata_location, tmp_path / "lake"]):
        assert_same(narm_dist.prepare(log, tmp_path / f"data-{number}"), clean)


def test_tables_are_read_from_s3_and_their_files_can_be_sent_to_workers(s3, clean, tmp_path):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    write_deltalake(tmp_path / "delta", as_table(BOT))
    write_deltalake(tmp_path / "delta", as_table(ROWS), mode="overwrite")
    s3.put(str(tmp_path / "delta"), "shop/delta", recursive=True)
    properties = {"s3.endpoint": endpoint, "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    iceberg = iceberg_table(tmp_path, "s3://shop/lake", **properties)
    for number, log in enumerate(["s3://shop/delta", iceberg.location()]):
        assert_same(narm_dist.prepare(log, tmp_path / f"data-{number}"), clean)
        files = pickle.loads(pickle.dumps(find_files([log]).files))
        assert sum(len(batch) for file in files for batch in file.rows(tmp_path)) == len(ROWS)


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    write_deltalake(tmp_path / "table", as_table(ROWS))
    monkeypatch.delitem(sys.modules, "narm_dist.data.logs.delta", raising=False)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(NarmError, match=r"needs deltalake.*pip install '\.\[delta\]'"):
        prepared(tmp_path / "table")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([".hoodie/hoodie.properties"], "is a Hudi table"),
        ([f"_delta_log/{0:020}.json"], "cannot be read as a Delta table"),
        (["metadata/v1.metadata.json"], "cannot be read as an Iceberg table"),
        (["metadata/00002-a.metadata.json", "metadata/00002-b.metadata.json"], "which of them is current"),
    ],
)
def test_a_table_that_cannot_be_understood_is_never_read_as_a_folder(names, message, tmp_path):
    for name in names:
        save(tmp_path / "table" / name, "{")
    pq.write_table(as_table(ROWS), tmp_path / "table/part-0.parquet")
    with pytest.raises(NarmError, match=message):
        prepared(tmp_path / "table")
