"""Copies of a data set's sessions in the order or selection that one model needs: by user, or the recent ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from narm_dist import pulse
from narm_dist.data.blocks import read_block
from narm_dist.data.dataset import Block, Dataset, Split
from narm_dist.records import Reading
from narm_dist.storage import read_json, replacing, write_json

FORMAT = 1
MANIFEST = "arranged.json"
SPLITS: tuple[Split, ...] = get_args(Split)
COLUMNS = ("items", "position", "times", "user_id")
BLOCK_TARGETS = 1 << 16
SAMPLED_TARGETS = 1 << 22  # that place the cut of the recent sessions


def arrange(
    dataset: Dataset, folder: UPath, reading: Reading, recent: float = 1, splits: Sequence[Split] = SPLITS
) -> Dataset:
    """Writes whatever is needed into `folder`, unless it is there already."""
    if (reading.earlier_sessions or recent < 1) and not (folder / MANIFEST).exists():
        if not folder.protocol:
            folder.mkdir(exist_ok=True)
        written = dict(_by_user(dataset, folder, reading, splits)) if reading.earlier_sessions else {}
        if recent < 1:
            blocks = _blocks(folder, "train", written["train"]) if written else dataset.blocks("train")
            written["recent"] = _write(folder, "recent", _newest(blocks, recent))
        write_json(folder / MANIFEST, {"format": FORMAT, "targets": written})
    return as_arranged(dataset, folder)


def as_arranged(dataset: Dataset, folder: UPath) -> Dataset:
    if not (folder / MANIFEST).exists():
        return dataset
    written = read_json(folder / MANIFEST, FORMAT)["targets"]
    return replace(dataset, arranged={name: _blocks(folder, name, sizes) for name, sizes in written.items()})


def _blocks(folder: UPath, name: str, targets: list[int]) -> list[Block]:
    return [Block(str(folder / f"{name}.parquet"), *block) for block in enumerate(targets)]


def _by_user(
    dataset: Dataset, folder: UPath, reading: Reading, splits: Sequence[Split]
) -> Iterator[tuple[str, list[int]]]:
    from narm_dist.data.users import by_user, in_split

    batches = (
        in_split(read_block(block, COLUMNS), number)
        for number, split in enumerate(SPLITS)
        for block in dataset.blocks(split)
    )
    with by_user(batches) as users:
        for split in filter(dataset.blocks, splits):
            sessions = users.split(SPLITS.index(split), None if split == "train" else reading)
            yield split, _write(folder, split, sessions)


def _newest(blocks: list[Block], share: float) -> Iterator[pa.RecordBatch]:
    """The sessions that end last and hold that share of the targets."""
    every, samples = -(-sum(block.targets for block in blocks) // SAMPLED_TARGETS), []
    for block in blocks:
        batch = read_block(block, COLUMNS[:2])
        samples.append(batch["position"].to_numpy().repeat(_targets(batch))[::every].copy())
    cut = np.quantile(np.concatenate(samples), 1 - share, method="lower")
    for block in blocks:
        batch = read_block(block, COLUMNS)
        yield batch.filter(pc.greater_equal(batch["position"], cut))


def _targets(batch: pa.RecordBatch) -> np.ndarray:
    return pc.list_value_length(batch["items"]).to_numpy() - 1


def _write(folder: UPath, name: str, batches: Iterable[pa.RecordBatch]) -> list[int]:
    """Returns the targets of each row group."""
    sizes, writer = [], None
    with replacing(folder / f"{name}.parquet") as sink:
        for block in _joined(batches):
            writer = writer or pq.ParquetWriter(sink, block.schema, use_dictionary=False)
            writer.write_batch(block, row_group_size=len(block))
            sizes.append(int(_targets(block).sum()))
        assert writer is not None
        writer.close()
    return sizes


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held, targets = [], 0
    for batch in batches:
        pulse.beat()
        held.append(batch)
        if (targets := targets + _targets(batch).sum()) >= BLOCK_TARGETS:
            yield pa.concat_batches(held)
            held, targets = [], 0
    if targets:
        yield pa.concat_batches(held)
