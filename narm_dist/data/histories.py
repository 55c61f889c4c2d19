"""From sessions to histories: which earlier clicks each prediction reads."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from narm_dist.data.dataset import Block, Dataset, Split
from narm_dist.errors import NarmError
from narm_dist.records import Histories
from narm_dist.storage import locate

ROWS = numba.types.Array(
    numba.int32, 1, "C", readonly=True
)  # also takes writable arrays, so one compilation serves


class Sessions(NamedTuple):
    """Session s is `clicks[offsets[s] : offsets[s + 1]]`, as table rows."""

    clicks: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_arrow(
        cls, lists: pa.ListArray, rows: Callable[[pa.Array], np.ndarray] = pa.Array.to_numpy
    ) -> "Sessions":
        """`rows` turns the lists' values into table rows, if they are not that already."""
        offsets = lists.offsets.to_numpy()
        return cls(rows(lists.flatten()), (offsets - offsets[0]).astype(np.int32, copy=False))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def depths(self) -> np.ndarray:
        """For each click, how many come before it in its session."""
        return np.arange(len(self.clicks), dtype=np.int32) - np.repeat(self.offsets[:-1], self.lengths)

    def keep(self, mask: np.ndarray) -> "Sessions":
        kept_before = np.concatenate([[0], np.cumsum(mask)]).astype(np.int32)
        return Sessions(self.clicks[mask], kept_before[self.offsets])


def every_prefix(
    sessions: Sessions, history: int, stride: int = 1, order: np.ndarray | None = None
) -> Histories:
    """One history for each target, of at most `history` clicks, taking the sessions in the given order.

    Past that length the start moves forward `stride` clicks at a time, so `stride` targets share a window.
    """
    order = np.arange(len(sessions.offsets) - 1) if order is None else order
    clicks, offsets = (np.ascontiguousarray(field, np.int32) for field in sessions)
    return Histories(*_every_prefix(clicks, offsets, order, history, stride))


@numba.njit((ROWS, ROWS, numba.int64[::1], numba.int64, numba.int64), cache=True, nogil=True)
def _every_prefix(
    clicks: np.ndarray, offsets: np.ndarray, order: np.ndarray, history: int, stride: int
) -> tuple[np.ndarray, ...]:
    ordered, end, span = np.empty_like(clicks), np.empty_like(clicks), np.empty_like(clicks)
    at = targets = 0
    for session in order:
        for depth in range(offsets[session + 1] - offsets[session]):
            ordered[at], end[targets] = clicks[offsets[session] + depth], at
            span[targets] = depth if depth <= history else history - (history - depth) % stride
            at, targets = at + 1, targets + (depth > 0)
    return ordered, end[:targets], span[:targets]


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
        with locate(block.path).open("rb") as file:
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
