"""Sums up what the buckets know of each item, and tells each bucket the outcome for its own items.

The catalogue is split into shards by a hash of the id. A bucket sends each shard a slice of its dictionary,
and gets a slice of answers back, so no step holds or reads the whole catalogue.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from narm_dist.data.preparation.cuts import ALWAYS
from narm_dist.data.preparation.sessionise import encode
from narm_dist.data.preparation.workspace import Workspace

SHARD_ENTRIES = 2_000_000
_MOST_SHARDS = 256


def entries(items: pa.Array, split: np.ndarray, clicks: np.ndarray, last_click: np.ndarray) -> pa.Table:
    """The first split that has each item, its clicks in train, and its latest time before the test."""
    return pa.table({"item": items, "split": split, "clicks": clicks, "last_click": last_click})


@dataclass(frozen=True)
class Catalogue:
    space: Workspace
    buckets: int
    shards: int

    @classmethod
    def sized(cls, space: Workspace, dictionary_sizes: list[int]) -> "Catalogue":
        return cls(
            space, len(dictionary_sizes), min(_MOST_SHARDS, 1 + sum(dictionary_sizes) // SHARD_ENTRIES)
        )

    def submit(self, bucket: int, entries: pa.Table) -> None:
        """`entries` is the bucket's dictionary, as the function of that name makes it."""
        shard = np.zeros(len(entries), np.uint8)
        if self.shards > 1:
            with self.space.database(most_threads=1) as (db, _):
                db.register("entries", entries)
                query = f"SELECT (hash(item) % {self.shards})::UTINYINT AS shard FROM entries"
                shard = db.sql(query).to_arrow_table()["shard"].to_numpy()
        codes = shard.argsort(kind="stable").astype(np.int32)
        sizes = np.bincount(shard, minlength=self.shards)
        self.space.write_slices("entries", bucket, entries.take(codes).append_column("code", [codes]), sizes)

    def merge(self, shard: int) -> int:
        """Writes the shard's `totals`, one row per item, and returns their number."""
        slices = [self.space.read_slices("entries", bucket, [shard])[0] for bucket in range(self.buckets)]
        given = pa.Table.from_batches(slices)
        rows, items = encode(given["item"])
        last_click = np.full(len(items), ALWAYS)
        clicks, split = np.zeros(len(items), np.int64), np.full(len(items), np.iinfo(np.int8).max, np.int8)
        np.add.at(clicks, rows, given["clicks"].to_numpy())
        np.minimum.at(split, rows, given["split"].to_numpy())
        np.maximum.at(last_click, rows, given["last_click"].to_numpy())
        self.space.write("totals", shard, entries(items, split, clicks, last_click))
        links = pa.table({"code": given["code"], "row": rows})
        self.space.write_slices("links", shard, links, [len(part) for part in slices])
        return len(items)

    def totals(self, shard: int) -> pa.Table:
        return self.space.read("totals", shard)

    def answer(self, shard: int, values: np.ndarray) -> None:
        """`values` runs in step with the shard's totals."""
        slices = self.space.read_slices("links", shard, range(self.buckets))
        links = pa.Table.from_batches(slices)
        answers = pa.table({"code": links["code"], "value": values[links["row"].to_numpy()]})
        self.space.write_slices("answers", shard, answers, [len(part) for part in slices])

    def collect(self, stage: str, bucket: int) -> None:
        """Writes the bucket's answers as one column `value`, in step with its dictionary."""
        slices = [self.space.read_slices("answers", shard, [bucket])[0] for shard in range(self.shards)]
        answers = pa.Table.from_batches(slices)
        given = answers["value"].to_numpy()
        values = np.empty_like(given)
        values[answers["code"].to_numpy()] = given
        self.space.write(stage, bucket, pa.table({"value": values}))
