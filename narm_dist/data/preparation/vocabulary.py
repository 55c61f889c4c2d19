"""Merges the buckets' dictionaries, out of core, and tells each bucket what became of its items."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.logs.sql import Database, id_type
from narm_dist.data.preparation.fingerprint import Fingerprint
from narm_dist.data.preparation.stages import SPLITS, UNUSED
from narm_dist.data.preparation.workspace import Workspace, open_file

_BATCH = 1 << 19


class Vocabulary(NamedTuple):
    items_read: int
    known_items: dict[str, int]
    fingerprint: str


def mark_frequent_items(space: Workspace, buckets: int, least_clicks: int) -> None:
    with space.database() as (db, _):
        db.register("entries", _entries(space, "counts", buckets))
        db.execute(f"""CREATE TABLE answers AS
            SELECT item, sum(clicks) >= {least_clicks} AS value FROM entries GROUP BY item""")
        _answer(db, space, "counts", "frequent", buckets)


def number_items(db: Database, space: Workspace, buckets: int, path: UPath, integer_ids: bool) -> Vocabulary:
    """Writes items.parquet and each bucket's row numbers, and leaves a view `vocabulary` in the database."""
    db.register("entries", _entries(space, "usage", buckets))
    db.execute(f"""
        CREATE TABLE ranked AS
            SELECT item, min(split) AS split, sum(clicks)::BIGINT AS clicks FROM entries GROUP BY item
            ORDER BY split, clicks DESC, item;
        CREATE VIEW answers AS SELECT *, rowid::INTEGER AS value FROM ranked;
        CREATE VIEW vocabulary AS FROM answers WHERE split < {UNUSED}""")
    new = dict(db.execute("SELECT split, count(*) FROM ranked GROUP BY split").fetchall())
    known = {name: sum(new.get(n, 0) for n in range(number + 1)) for number, name in enumerate(SPLITS)}

    type = id_type(db, "vocabulary", "item", integer_ids)
    rows = db.sql(f"SELECT item::{type} AS item_id, clicks, item FROM vocabulary").to_arrow_reader(_BATCH)
    content = Fingerprint()
    with (
        open_file(path, "wb") as file,
        pq.ParquetWriter(file, rows.schema.remove(2), use_dictionary=False) as writer,
    ):
        for batch in rows:
            writer.write_batch(batch.drop_columns("item"))
            content.add([batch["item"]])
    _answer(db, space, "usage", "rows", buckets)
    return Vocabulary(sum(new.values()), known, str(content))


def _entries(space: Workspace, stage: str, buckets: int) -> pa.RecordBatchReader:
    """The buckets' tables end to end, one in memory at a time, each row with its place."""

    def batches() -> Iterator[pa.RecordBatch]:
        for bucket in range(buckets):
            table = space.read(stage, bucket)
            table = table.append_column("place", [(bucket << 32) + np.arange(len(table))])
            yield from table.to_batches(1 << 16)

    schema = space.read(stage, 0).schema.append(pa.field("place", pa.int64()))
    return pa.RecordBatchReader.from_batches(schema, batches())


def _answer(db: Database, space: Workspace, question: str, stage: str, buckets: int) -> None:
    """Writes for each bucket the `value` that `answers` holds for each entry of its dictionary.

    One join for all buckets: a join for each would read the whole catalogue once per bucket.
    """
    db.register("entries", _entries(space, question, buckets))
    query = (
        "SELECT (place >> 32)::INTEGER AS bucket, value FROM entries JOIN answers USING (item) ORDER BY place"
    )
    rows = db.sql(query).to_arrow_reader(_BATCH)
    pending = pa.Table.from_batches([], rows.schema)
    batches = iter(rows)
    for bucket in range(buckets):
        while (not len(pending) or pending["bucket"][-1].as_py() <= bucket) and (
            batch := next(batches, None)
        ):
            pending = pa.concat_tables([pending, pa.table(batch)])
        size = int(np.searchsorted(pending["bucket"].to_numpy(), bucket, "right"))
        space.write(stage, bucket, pending[:size].select(["value"]))
        pending = pending[size:]
