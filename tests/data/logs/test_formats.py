import bz2
import csv
import gzip
import io
import json
import lzma
import random
import uuid
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narm_dist.data.preparation import buckets
from narm_dist.errors import NarmError
from tests.data.preparation.shop import (
    HEADER,
    as_csv,
    clicks,
    prepared,
    save,
    sessions_of,
    stored,
    vocabulary,
)

ROWS = clicks()
CLEAN = as_csv(ROWS)
LINES = CLEAN.splitlines()
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


def parquet_with_items(convert, type):
    items = pa.array([convert(item) for _, item, _ in ROWS], type)
    return parquet(pa.Table.from_pylist(RECORDS).set_column(1, "item_id", items))


def zipped(*texts):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"{number}.csv", text)
    return sink.getvalue()


def by_session():
    sessions = {}
    for session, item, time in ROWS:
        sessions.setdefault(session, []).append({"aid": item, "ts": time * 1000, "type": "clicks"})
    return sessions


SAVED_AS = {
    "semicolons": as_csv(ROWS, delimiter=";"),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "pipes": as_csv(ROWS, delimiter="|"),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "space after commas": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 20),
    "no final line end": CLEAN.rstrip(),
    "blank rows": "\n".join(["", *LINES[:9], "", ",,", "  ", *LINES[9:], ",,", "", ""]),
    "title": 'Clicks by item, "March"\nProduct,Shop\n\n' + CLEAN,
    "separator line": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "joined exports": "\n".join([*LINES[:30], LINES[0], *LINES[30:], ""]),
    "header case": as_csv(ROWS, ("Session ID", "ITEM_ID ", "TimeStamp")),
    "recbole": as_csv(ROWS, ("session_id:token", "item_id:token", "timestamp:float"), delimiter="\t"),
    "other columns": as_csv([(t, "a\nb", i, s) for s, i, t in ROWS], ("ts", "note", "product_id", "session")),
    "shuffled": as_csv(random.Random(1).sample(ROWS, len(ROWS))),
    "ids through floats": as_csv([(float(s), float(i), t) for s, i, t in ROWS]),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:500].encode()) + gzip.compress(CLEAN[500:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
    "json lines": json_lines(RECORDS),
    "json lines with bom, gzip": gzip.compress(("\ufeff" + json_lines(RECORDS)).encode()),
    "json without line ends": "".join(map(json.dumps, RECORDS)),
    "json with some line ends": json_lines(RECORDS[:-3]) + "".join(map(json.dumps, RECORDS[-3:])),
    "json with cr": json_lines(RECORDS).replace("\n", "\r"),
    "json indented": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "json records known by their names": json_lines(
        {"context": {"session": {"id": s}}, "ts": t, "properties": {"product": {"id": i, "name": "A hat"}}}
        for s, i, t in ROWS
    ),
    "json from DynamoDB": json_lines({name: {"N": str(value)} for name, value in r.items()} for r in RECORDS),
    "ids through decimals": as_csv([(s, f"{i}.000000000", t) for s, i, t in ROWS]),
    "parquet with decimals": parquet_with_items(Decimal, pa.decimal128(38, 9)),
    "parquet with unmarked text": parquet_with_items(lambda item: str(item).encode(), pa.binary()),
    "json array": json.dumps(RECORDS, indent=1),
    "json record in record": json_lines({"sid": s, "ts": t, "page": {"itemId": i}} for s, i, t in ROWS),
    "otto": json_lines({"session": s, "events": events} for s, events in by_session().items()),
    "parquet": parquet(pa.Table.from_pylist(RECORDS)),
    "parquet with timestamps": parquet(
        pa.Table.from_pylist(
            [r | {"timestamp": datetime.fromtimestamp(r["timestamp"], UTC)} for r in RECORDS]
        )
    ),
    "parquet with lists": parquet(
        pa.Table.from_pylist(
            [
                {"session_id": s, "items": [e["aid"] for e in events], "times": [e["ts"] for e in events]}
                for s, events in by_session().items()
            ]
        )
    ),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepared(save(tmp_path_factory.mktemp("clean") / "log.csv", CLEAN))


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_same_clicks_give_the_same_data_set_however_they_are_saved(form, clean, tmp_path):
    dataset = prepared(save(tmp_path / "log", SAVED_AS[form]))
    assert dataset.fingerprint == clean.fingerprint
    assert dataset.manifest["clicks"] == len(ROWS)
    assert [row["session_id"] for row in stored(dataset, "train")] == [
        row["session_id"] for row in stored(clean, "train")
    ]


@pytest.mark.parametrize("column", range(3))
def test_one_changed_value_changes_the_fingerprint(column, clean, tmp_path):
    row = list(ROWS[100])
    row[column] += 1
    assert (
        prepared(save(tmp_path / "log.csv", as_csv([*ROWS[:100], row, *ROWS[101:]]))).fingerprint
        != clean.fingerprint
    )


IDS = [
    "007",
    "7",
    "7.0",
    "1e3",
    str(2**53),
    str(2**53 + 1),
    "é",
    'say "hi"',
    "a,b",
    " a",
    "NA",
    "it's",
    "[x]",
]


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_ids_come_back_as_they_went_in(form, tmp_path):
    records = [{"session_id": "05", "item_id": item} for item in IDS]
    content = {
        "csv": as_csv([record.values() for record in records], HEADER[:2]),
        "json": json_lines(records),
        "parquet": parquet(pa.Table.from_pylist(records)),
    }[form]
    log = save(tmp_path / "log", content)
    assert sessions_of(log) == [("05", IDS)]
    assert [row["items"] for row in stored(prepared(log), "train")] == [IDS]


@pytest.mark.parametrize("ids", [[2**53, 2**53 + 1, -4], [2**64 - 1, 2**64 - 2]])
def test_integer_ids_stay_integers(ids, tmp_path):
    table = pa.table({"items": pa.array([ids], pa.list_(pa.int64() if min(ids) < 0 else pa.uint64()))})
    assert sorted(vocabulary(prepared(save(tmp_path / "a", parquet(table))))["item_id"]) == sorted(ids)
    assert sorted(
        vocabulary(prepared(save(tmp_path / "b", json_lines([{"items": ids}]))))["item_id"]
    ) == sorted(ids)


@pytest.mark.parametrize("type", [pa.binary(16), pa.binary(), pa.uuid()], ids=str)
def test_uuids_in_bytes_are_the_same_as_in_text(type, tmp_path):
    def named(number):
        return uuid.uuid5(uuid.NAMESPACE_OID, str(number))

    text = save(tmp_path / "text", as_csv([(session, named(item), time) for session, item, time in ROWS]))
    raw = save(tmp_path / "raw", parquet_with_items(lambda item: named(item).bytes, type))
    assert prepared(raw).fingerprint == prepared(text).fingerprint


def test_a_text_id_after_many_json_numbers_is_kept(tmp_path):
    records = [{"session": n // 2, "item": 7} for n in range(50_000)] + [{"session": 0, "item": "007"}]
    assert vocabulary(prepared(save(tmp_path / "log", json_lines(records))))["item_id"] == ["7", "007"]


@pytest.mark.parametrize(
    "content",
    [
        "session_id,item_id\n1.50683E+15,1\n1.50683E+15,2\n",
        parquet(pa.table({"session_id": [1, 1], "item_id": [1.0, 2.0**53]})),
        parquet(pa.table({"session_id": [1, 1], "item_id": pa.array([1, 214536502.0], pa.float32())})),
    ],
    ids=["spreadsheet", "float64", "float32"],
)
def test_ids_that_lost_digits_are_refused(content, tmp_path):
    with pytest.raises(NarmError, match=r"log cannot be read: column '\w+_id' has ids that were rounded"):
        prepared(save(tmp_path / "log", content))


CUT_SHORT = {
    **{form: SAVED_AS[form][:-9] for form in ("gzip", "bzip2", "xz", "zstd", "zip", "parquet", "json lines")},
    "in a row": CLEAN[:-14],
    "in a time": CLEAN[:-2],
    "in a quote": SAVED_AS["all quoted"][:-4],
    "before compression": gzip.compress(CLEAN[:-14].encode()),
}


@pytest.mark.parametrize("form", CUT_SHORT)
def test_a_truncated_file_is_refused(form, tmp_path):
    with pytest.raises(NarmError, match=r"log is truncated or damaged .* Copy or export it again"):
        prepared(save(tmp_path / "log", CUT_SHORT[form]), max_unreadable=1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ((CLEAN + "1,é,1700009999\n").encode("latin-1"), "is not UTF-8 text"),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
        (CLEAN.replace("\n3,", '\n3,"', 1), "has a stray quote"),
        (CLEAN.replace("\n3,", '\n3,"1" ', 1), "has a stray quote"),
        (zipped("a", "b"), "is a workbook or an archive"),
        (SAVED_AS["json without line ends"][:-9], "cannot be read"),
        (SAVED_AS["json array"][:-9], "cannot be read"),
        (SAVED_AS["parquet"][:300] + b"PAR1", "cannot be read"),
        (LINES[0] + "\n", "holds no clicks"),
        ("", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(content, cause, tmp_path):
    with pytest.raises(NarmError, match=f"log {cause}"):
        prepared(save(tmp_path / "log", content), max_unreadable=1)


@pytest.mark.parametrize("form", ["shuffled", "otto", "parquet"])
def test_formats_agree_when_there_are_several_buckets(form, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_CLICKS", 60)
    logs = save(tmp_path / "a", CLEAN), save(tmp_path / "b", SAVED_AS[form])
    assert prepared(logs[0]).fingerprint == prepared(logs[1]).fingerprint
