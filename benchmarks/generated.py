"""Large generated data sets, written straight in the prepared format."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from narm_dist.data.dataset import FORMAT, MANIFEST, VOCABULARY, Dataset
from narm_dist.storage import locate, write_json

BLOCK_TARGETS, FILE_BLOCKS = 1 << 16, 64


class Shop(NamedTuple):
    """Half of the clicks are on an item just after the one before, which is learnable."""

    items: int
    length: int | None = (
        None  # of every session; by default they vary, with 4 targets on average as in Diginetica
    )
    steepness: float = 1  # popularity falls as the rank to minus this power

    @property
    def mean_targets(self) -> int:
        return self.length - 1 if self.length else 4

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """Of all clicks, roughly."""
        power = 1 - self.steepness
        total = ((self.items + 1) ** power - 1) / power if power else np.log(self.items + 1)
        return (rows + 1.0) ** -self.steepness / total

    def sessions(self, count: int, seed: int) -> pa.ListArray:
        generator = np.random.default_rng(seed)
        lengths = np.full(count, self.length) if self.length else 1 + generator.geometric(1 / 4, count)
        offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
        power, points = 1 - self.steepness, generator.random(offsets[-1])
        drawn = (
            (1 + points * ((self.items + 1) ** power - 1)) ** (1 / power)
            if power
            else (self.items + 1) ** points
        ).astype(np.int32) - 1
        place = np.arange(offsets[-1], dtype=np.int32)
        last_jump = np.maximum.accumulate(place * (generator.random(offsets[-1]) < 0.5))
        return pa.ListArray.from_arrays(offsets, (drawn[last_jump] + place - last_jump) % self.items)


def generate(
    folder: Path, shop: Shop | int, targets: int, test_targets: int = 0, validation_targets: int = 0
) -> Dataset:
    """A number stands for the usual shop with so many items."""
    folder.mkdir(parents=True)
    shop = Shop(shop) if isinstance(shop, int) else shop
    sessions, per_file = targets // shop.mean_targets, BLOCK_TARGETS // shop.mean_targets * FILE_BLOCKS
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        train = [
            pool.submit(
                _write_sessions,
                folder / f"train-{start}.parquet",
                shop,
                min(per_file, sessions - start),
                start,
            )
            for start in range(0, sessions, per_file)
        ]
        files: dict[str, list[dict[str, object]]] = {"validation": [], "test": []}
        for seed, (name, count) in enumerate(
            {"test": test_targets, "validation": validation_targets}.items()
        ):
            if count:
                path = folder / f"{name}.parquet"
                files[name].append(_write_sessions(path, shop, count // shop.mean_targets, sessions + seed))
        _write_vocabulary(folder / VOCABULARY, shop, targets)
    files["train"] = [future.result() for future in train]
    splits = {name: {"known_items": shop.items, "files": listed} for name, listed in files.items()}
    write_json(
        locate(folder / MANIFEST), {"format": FORMAT, "fingerprint": f"{shop}-{targets}", "splits": splits}
    )
    return Dataset.open(folder)


def _write_sessions(path: Path, shop: Shop, count: int, seed: int) -> dict[str, object]:
    sessions, block = shop.sessions(count, seed), BLOCK_TARGETS // shop.mean_targets
    table = pa.table({"items": sessions, "position": seed + np.arange(count)})
    pq.write_table(table, path, block, compression="lz4", use_dictionary=False)
    targets = np.add.reduceat(np.diff(sessions.offsets) - 1, np.arange(0, count, block))
    return {"path": path.name, "targets": targets.tolist()}


def _write_vocabulary(path: Path, shop: Shop, clicks: int) -> None:
    schema = pa.schema({"item_id": pa.int64(), "clicks": pa.int64()})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="lz4") as writer:
        for start in range(0, shop.items, 1 << 20):
            rows = np.arange(start, min(shop.items, start + (1 << 20)))
            writer.write_table(pa.table([rows, (clicks * shop.shares(rows)).astype(np.int64)], schema=schema))
