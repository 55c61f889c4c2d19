"""From sessions to histories: which earlier clicks each prediction reads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.dataset import Block, Dataset, Split
from narm_dist.errors import NarmError
from narm_dist.records import Histories


class Sessions(NamedTuple):
    """Session s is `clicks[offsets[s] : offsets[s + 1]]`, as table rows."""

    clicks: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_arrow(cls, lists: pa.ListArray) -> "Sessions":
        offsets = lists.offsets.to_numpy()
        return cls(lists.flatten().to_numpy(), offsets - offsets[0])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def depths(self) -> np.ndarray:
        """For each click, how many come before it in its session."""
        return np.arange(len(self.clicks), dtype=np.int32) - np.repeat(self.offsets[:-1], self.lengths)

    def keep(self, mask: np.ndarray) -> "Sessions":
        kept_before = np.concatenate([[0], np.cumsum(mask)]).astype(np.int32)
        return Sessions(self.clicks[mask], kept_before[self.offsets])


def every_prefix(sessions: Sessions, history: int, stride: int = 1) -> Histories:
    """One history for each target, of at most `history` clicks.

    Past that length the start moves forward `stride` clicks at a time, so that `stride` targets share a window.
    """
    depths = sessions.depths()
    end = np.flatnonzero(depths).astype(np.int32)
    span = depths[end]
    long = np.flatnonzero(span > history)
    span[long] = history - (history - span[long]) % stride
    return Histories(sessions.clicks, end, span)


def whole_sessions(sessions: Sessions, history: int) -> Histories:
    """One history for each session that has a click: its latest `history` clicks."""
    filled = sessions.lengths > 0
    return Histories(
        sessions.clicks, sessions.offsets[1:][filled], np.minimum(sessions.lengths[filled], history)
    )


def join(parts: Sequence[Histories]) -> Histories:
    if not parts:
        return Histories(*np.empty((3, 0), np.int32))
    shifts = np.cumsum([0] + [len(part.clicks) for part in parts[:-1]], dtype=np.int32)
    return Histories(
        np.concatenate([part.clicks for part in parts]),
        np.concatenate([part.end + shift for part, shift in zip(parts, shifts, strict=True)]),
        np.concatenate([part.span for part in parts]),
    )


def in_parts(histories: Histories, size: int) -> Iterator[Histories]:
    return (histories.part(start, start + size) for start in range(0, histories.size, size))


def read_block(block: Block) -> pa.ListArray:
    try:
        with UPath(block.path).open("rb") as file:
            table = pq.ParquetFile(file, pre_buffer=False).read_row_group(block.row_group, ["items"], False)
    except (FileNotFoundError, pa.ArrowException) as error:
        raise NarmError(f"{block.path} cannot be read ({error}). Prepare the data set again.") from None
    lists = table["items"].combine_chunks()
    if len(lists.values) - len(lists) != block.targets:
        raise NarmError(f"{block.path} has changed since it was prepared. Prepare the data set again.")
    return lists


def read_split(dataset: Dataset, split: Split, rank: int = 0, workers: int = 1) -> Iterator[Sessions]:
    """One worker's share of the split's sessions, a block at a time."""
    return (Sessions.from_arrow(read_block(block)) for block in dataset.blocks(split)[rank::workers])
