"""Large generated data sets, written straight in the prepared format."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from narm_dist.data.dataset import FORMAT, MANIFEST, VOCABULARY, Dataset
from narm_dist.storage import locate, write_json

BLOCK_SESSIONS, FILE_BLOCKS = 16_384, 64
MEAN_TARGETS = 4  # a session, as in Diginetica


def generate(
    folder: Path, items: int, targets: int, test_targets: int = 0, validation_targets: int = 0
) -> Dataset:
    """Popularity falls as 1 / rank. Half of the clicks are on an item just after the one before, which is learnable."""
    folder.mkdir(parents=True)
    sessions = targets // MEAN_TARGETS
    per_file = BLOCK_SESSIONS * FILE_BLOCKS
    with ThreadPoolExecutor() as pool:
        train = [
            pool.submit(
                _write_sessions,
                folder / f"train-{start}.parquet",
                items,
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
                files[name].append(_write_sessions(path, items, count // MEAN_TARGETS, sessions + seed))
        _write_vocabulary(folder / VOCABULARY, items, targets)
    files["train"] = [future.result() for future in train]
    splits = {name: {"known_items": items, "files": listed} for name, listed in files.items()}
    write_json(
        locate(folder / MANIFEST), {"format": FORMAT, "fingerprint": f"{items}-{targets}", "splits": splits}
    )
    return Dataset.open(folder)


def _write_sessions(path: Path, items: int, count: int, seed: int) -> dict[str, object]:
    generator = np.random.default_rng(seed)
    lengths = 1 + generator.geometric(1 / MEAN_TARGETS, count)
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    drawn = ((items + 1) ** generator.random(offsets[-1])).astype(np.int32) - 1
    place = np.arange(offsets[-1], dtype=np.int32)
    last_jump = np.maximum.accumulate(place * (generator.random(offsets[-1]) < 0.5))
    clicks = (drawn[last_jump] + place - last_jump) % items
    table = pa.table(
        {"items": pa.ListArray.from_arrays(offsets, clicks), "position": seed + np.arange(count)}
    )
    pq.write_table(table, path, BLOCK_SESSIONS, compression="lz4", use_dictionary=False)
    return {
        "path": path.name,
        "targets": np.add.reduceat(lengths - 1, np.arange(0, count, BLOCK_SESSIONS)).tolist(),
    }


def _write_vocabulary(path: Path, items: int, clicks: int) -> None:
    schema = pa.schema({"item_id": pa.int64(), "clicks": pa.int64()})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="lz4") as writer:
        for start in range(0, items, 1 << 20):
            rows = np.arange(start, min(items, start + (1 << 20)))
            writer.write_table(
                pa.table([rows, (clicks / np.log(items) / (rows + 1)).astype(np.int64)], schema=schema)
            )
