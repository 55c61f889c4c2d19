"""Copies of a data set's sessions in the order or selection that one model needs: by user, or the newest ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from narm_dist import pulse
from narm_dist.config import Config
from narm_dist.data.blocks import read_block
from narm_dist.data.dataset import Block, Dataset, Split
from narm_dist.data.pieces import training_columns
from narm_dist.records import Reading
from narm_dist.storage import read_json, remove, replacing, write_json

FORMAT = 1
MANIFEST = "arranged.json"
SPLITS: tuple[Split, ...] = get_args(Split)
BLOCK_TARGETS = 1 << 16
SAMPLED_TARGETS = 1 << 22  # that place the cut of a selection


class Selection(NamedTuple):
    """The sessions of a split that end last, and that hold this share of its targets."""

    split: Split
    share: float

    def __str__(self) -> str:
        return self.split if self.share >= 1 else f"{self.split}-newest-{self.share:.9g}"


def catch_up_sessions(dataset: Dataset, size: float) -> list[Selection]:
    """The newest sessions before the test, with `size` times the targets of the validation split."""
    beyond = (size - 1) * dataset.targets("validation") / dataset.targets("train")
    return [Selection("validation", min(size, 1)), *[Selection("train", beyond)] * (size > 1)]


def arrange_for(config: Config, dataset: Dataset, folder: UPath) -> Dataset:
    sizes = config.train.catch_up_sizes if dataset.blocks("validation") else []
    closing = [selection for size in sizes for selection in catch_up_sessions(dataset, size)]
    return arrange(dataset, folder, config.model.reading, [Selection("train", config.train.recent), *closing])


def arrange(
    dataset: Dataset,
    folder: UPath,
    reading: Reading,
    selections: Iterable[Selection] = (),
    splits: Sequence[Split] = SPLITS,
) -> Dataset:
    """Writes whatever is needed into `folder`, unless it is there already."""
    partial = sorted({selection for selection in selections if selection.share < 1}, reverse=True)
    needed = {*map(str, partial), *filter(dataset.blocks, splits if reading.earlier_sessions else ())}
    if not needed <= set(as_arranged(dataset, folder).arranged):
        remove(folder / MANIFEST)
        if not folder.protocol:
            folder.mkdir(parents=True, exist_ok=True)
        written = dict(_by_user(dataset, folder, reading, splits)) if reading.earlier_sessions else {}
        latest: dict[Split, str] = {}  # each selection comes out of the one before, which is less to read
        for selection in partial:
            (split, share), name = selection, str(selection)
            blocks = _with_blocks(dataset, folder, written).blocks(latest.get(split, split))
            newest = _newest(blocks, share * dataset.targets(split), [*training_columns(reading), "position"])
            written[name], latest[split] = _write(folder, name, newest), name
        write_json(folder / MANIFEST, {"format": FORMAT, "targets": written})
    return as_arranged(dataset, folder)


def as_arranged(dataset: Dataset, folder: UPath) -> Dataset:
    if not (folder / MANIFEST).exists():
        return dataset
    return _with_blocks(dataset, folder, read_json(folder / MANIFEST, FORMAT)["targets"])


def _with_blocks(dataset: Dataset, folder: UPath, written: dict[str, list[int]]) -> Dataset:
    arranged = {
        name: [Block(str(folder / f"{name}.parquet"), *block) for block in enumerate(targets)]
        for name, targets in written.items()
    }
    return replace(dataset, arranged=arranged)


def _by_user(
    dataset: Dataset, folder: UPath, reading: Reading, splits: Sequence[Split]
) -> Iterator[tuple[str, list[int]]]:
    from narm_dist.data.users import by_user, in_split

    batches = (
        in_split(read_block(block, ["items", "position", "times", "user_id"]), number)
        for number, split in enumerate(SPLITS)
        for block in dataset.blocks(split)
    )
    with by_user(batches) as users:
        for split in filter(dataset.blocks, splits):
            sessions = users.split(SPLITS.index(split), None if split == "train" else reading)
            yield split, _write(folder, split, sessions)


def _newest(blocks: list[Block], targets: float, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """The sessions that end last, with about that many targets. Those that end together stay together."""
    total, samples = sum(block.targets for block in blocks), []
    for block in blocks:
        batch = read_block(block, ["items", "position"])
        samples.append(
            batch["position"].to_numpy().repeat(_targets(batch))[:: -(-total // SAMPLED_TARGETS)].copy()
        )
    cut = np.quantile(np.concatenate(samples), max(1 - targets / total, 0), method="lower")
    for block in blocks:
        batch = read_block(block, columns)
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
