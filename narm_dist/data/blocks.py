"""Reads a prepared data set, a row group at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.dataset import Block, Dataset, Split
from narm_dist.data.sessions import Sessions
from narm_dist.errors import NarmError
from narm_dist.storage import locate


def read_block(block: Block, columns: Sequence[str] = ("items",)) -> pa.RecordBatch:
    """Those of the columns that the block has."""
    try:
        with locate(block.path).open("rb") as file:
            table = pq.ParquetFile(file, pre_buffer=False).read_row_group(block.row_group, columns, False)
    except (FileNotFoundError, pa.ArrowException) as error:
        raise NarmError(f"{block.path} cannot be read ({error}). Prepare the data set again.") from None
    batch = pa.record_batch([column.combine_chunks() for column in table.columns], table.schema)
    if len(batch["items"].values) - len(batch) != block.targets:
        raise NarmError(f"{block.path} has changed since it was prepared. Prepare the data set again.")
    return batch


def read_parquet(path: UPath, columns: list[str] | None = None) -> pa.Table:
    """A whole Parquet file, such as a vocabulary."""
    try:
        with path.open("rb") as file:
            return pq.ParquetFile(file, page_checksum_verification=True).read(columns)
    except (OSError, pa.ArrowException) as error:
        raise NarmError(f"{path} is missing or damaged ({error}).") from None


def read_ids(path: UPath) -> pa.Array:
    return read_parquet(path, ["item_id"])["item_id"].combine_chunks()


def read_split(
    dataset: Dataset,
    split: Split,
    rank: int = 0,
    workers: int = 1,
    columns: Sequence[str] = ("items",),
    cases: float = math.inf,
) -> Iterator[Sessions]:
    """One worker's share of the split's sessions, a block at a time.

    Of a split with more than `cases` targets it gives a sample of about that many, which is always the same.
    """
    share = cases / max(1, dataset.targets(split))
    for number, block in list(enumerate(dataset.blocks(split)))[rank::workers]:
        sessions = Sessions.from_batch(read_block(block, columns))
        if share < 1:
            order = np.random.default_rng(number).permutation(len(sessions.lengths))
            sessions = sessions.take(order[: math.ceil(share * len(order))])
        yield sessions
