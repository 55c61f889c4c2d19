"""Gives every item its row, and writes items.parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.logs.sql import Database, id_type
from narm_dist.data.preparation.catalogue import Catalogue
from narm_dist.data.preparation.cuts import ALWAYS
from narm_dist.data.preparation.fingerprint import Fingerprint
from narm_dist.data.preparation.sessions import TIME
from narm_dist.data.preparation.stages import SPLITS, UNUSED
from narm_dist.data.preparation.workspace import open_file

_BATCH = 1 << 19


class Vocabulary(NamedTuple):
    known_items: dict[str, int]
    fingerprint: str


def number_items(db: Database, scratch: Path, catalogue: Catalogue, sizes: list[int]) -> None:
    """Sorts the shards' totals out of core, answers with row numbers, and leaves a view `vocabulary`."""
    starts = np.cumsum([0, *sizes])

    def batches() -> Iterator[pa.RecordBatch]:
        for shard in range(catalogue.shards):
            places = np.arange(starts[shard], starts[shard + 1])
            yield from catalogue.totals(shard).append_column("place", [places]).to_batches(1 << 16)

    schema = catalogue.totals(0).schema.append(pa.field("place", pa.int64()))
    db.register("totals", pa.RecordBatchReader.from_batches(schema, batches()))
    db.execute(f"""
        CREATE TABLE ranked AS FROM totals ORDER BY split, clicks DESC, item;
        CREATE VIEW vocabulary AS SELECT *, rowid AS row FROM ranked WHERE split < {UNUSED}""")
    rows = np.memmap(scratch / "rows", np.int32, "w+", shape=int(starts[-1]))
    done = 0
    for batch in db.sql("SELECT place FROM ranked").to_arrow_reader(_BATCH):
        rows[batch["place"].to_numpy()] = np.arange(done, done + len(batch))
        done += len(batch)
    for shard in range(catalogue.shards):
        catalogue.answer(shard, np.asarray(rows[starts[shard] : starts[shard + 1]]))


def write_vocabulary(db: Database, path: UPath, integer_ids: bool, has_times: bool) -> Vocabulary:
    new = dict(db.execute("SELECT split, count(*) FROM vocabulary GROUP BY split").fetchall())
    known = {name: sum(new.get(n, 0) for n in range(number + 1)) for number, name in enumerate(SPLITS)}
    type = id_type(db, "vocabulary", "item", integer_ids)
    times = f", nullif(last_click, {ALWAYS}) AS last_click" * has_times
    rows = db.sql(f"SELECT item, item::{type} AS item_id, clicks{times} FROM vocabulary").to_arrow_reader(
        _BATCH
    )
    schema = pa.schema([f.with_type(TIME) if f.name == "last_click" else f for f in rows.schema.remove(0)])
    content = Fingerprint()
    with (
        open_file(path, "wb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=False) as writer,
    ):
        for batch in rows:
            writer.write_batch(batch.drop_columns("item").cast(schema))
            content.add([batch["item"]])
    return Vocabulary(known, str(content))
