"""Sessions as flat arrays of table rows."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa

from narm_dist.compiling import cached

# Also takes writable arrays, so one compilation serves.
ROWS = numba.types.Array(numba.int32, 1, "C", readonly=True)
ToRows = Callable[[pa.Array], np.ndarray]


class Earlier(NamedTuple):
    """Before session s its user had `sessions` number `offsets[s] : offsets[s + 1]`, oldest first."""

    sessions: "Sessions"
    offsets: np.ndarray


class Sessions(NamedTuple):
    """Session s is `clicks[offsets[s] : offsets[s + 1]]`."""

    clicks: np.ndarray
    offsets: np.ndarray
    dwell: np.ndarray | None = None  # beside `clicks`: seconds until the session's next one, or 0
    earlier: Earlier | None = None

    @classmethod
    def from_arrow(cls, lists: pa.ListArray, rows: ToRows = pa.Array.to_numpy) -> "Sessions":
        """`rows` turns the lists' values into table rows, if they are not that already."""
        return cls(rows(lists.flatten()), _offsets(lists))

    @classmethod
    def from_batch(cls, batch: pa.RecordBatch, rows: ToRows = pa.Array.to_numpy) -> "Sessions":
        """From the column `items`, and `times` and `earlier` where it has them."""
        sessions = cls.from_arrow(batch["items"], rows)
        if "times" in batch.column_names:
            times = batch["times"].flatten().cast(pa.int64()).to_numpy()
            # Unsigned, because the step between two stray times can exceed int64.
            gaps = np.diff(times.view(np.uint64), append=np.uint64(0)) / 1e9
            sessions = sessions._replace(dwell=gaps * ~sessions.closes())
        if "earlier" in batch.column_names:
            lists = batch["earlier"]
            sessions = sessions._replace(
                earlier=Earlier(cls.from_arrow(lists.flatten(), rows), _offsets(lists))
            )
        return sessions

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def depths(self) -> np.ndarray:
        """For each click, how many come before it in its session."""
        return np.arange(len(self.clicks), dtype=np.int32) - np.repeat(self.offsets[:-1], self.lengths)

    def closes(self) -> np.ndarray:
        """For each click, whether it is its session's last."""
        closes = np.zeros(len(self.clicks) + 1, bool)
        closes[self.offsets] = True
        return closes[1:]

    def keep(self, mask: np.ndarray) -> "Sessions":
        dwell = None if self.dwell is None else self.dwell[mask]
        return Sessions(self.clicks[mask], offsets_of(mask)[self.offsets], dwell, self.earlier)

    def is_below(self, limit: int) -> np.ndarray:
        return (self.clicks >= 0) & (self.clicks < limit)

    def below(self, limit: int) -> "Sessions":
        """Without the clicks outside the rows `0:limit`, in earlier sessions too."""
        earlier = self.earlier and self.earlier._replace(sessions=self.earlier.sessions.below(limit))
        return self.keep(self.is_below(limit))._replace(earlier=earlier)

    def renumbered(self, rows: np.ndarray) -> "Sessions":
        earlier = self.earlier and self.earlier._replace(sessions=self.earlier.sessions.renumbered(rows))
        return self._replace(clicks=rows[self.clicks], earlier=earlier)

    def take(self, order: np.ndarray) -> "Sessions":
        """The sessions with these numbers."""
        places, offsets = chosen_runs(self.offsets, order)
        earlier = self.earlier
        if earlier:
            numbers, bounds = chosen_runs(earlier.offsets, order)
            earlier = Earlier(earlier.sessions.take(numbers), bounds)
        dwell = None if self.dwell is None else self.dwell.take(places)
        return Sessions(self.clicks.take(places), offsets, dwell, earlier)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each run starts when they are laid end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def chosen_runs(offsets: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.diff(offsets).take(order)
    return runs(offsets.take(order), lengths), offsets_of(lengths)


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each `range(start, start + length)`, end to end."""
    return _runs(np.ascontiguousarray(starts, np.int32), np.ascontiguousarray(lengths, np.int32))


@cached((ROWS, ROWS))
def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    places, at = np.empty(lengths.sum(), np.intp), 0
    for run in range(len(starts)):
        for step in range(lengths[run]):
            places[at], at = starts[run] + step, at + 1
    return places


def _offsets(lists: pa.ListArray) -> np.ndarray:
    offsets = lists.offsets.to_numpy()
    return (offsets - offsets[0]).astype(np.int32, copy=False)
