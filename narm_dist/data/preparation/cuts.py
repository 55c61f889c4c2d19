"""Chooses the points in time at which a log is split, from small summaries of its buckets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

DEFAULT_SHARE = 0.05
DEFAULT_MOST_TARGETS = 100_000
NEVER = np.iinfo(np.int64).max
ALWAYS = np.iinfo(np.int64).min

_POINTS = 8192
_STRAY_SHARE = 0.05  # at most this share of a log can be stray,
_STRAY_RATE = 0.05  # and only where it arrives at under this share of the usual rate


@dataclass(frozen=True)
class Timeline:
    """Distinct positions, newest first, and how many things lie at or after each."""

    positions: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, positions: np.ndarray) -> "Timeline":
        """Exact for the newest few hundred, and within 0.2% of the count beyond."""
        if not len(positions):
            return cls.merge([])
        ranks = np.unique(np.geomspace(1, len(positions), _POINTS).round().astype(np.int64))
        ascending = np.sort(positions)
        points = np.unique(ascending[-ranks])[::-1]
        return cls(points, len(positions) - np.searchsorted(ascending, points))

    @classmethod
    def merge(cls, parts: Sequence["Timeline"]) -> "Timeline":
        nothing = np.empty(0, np.int64)
        points, index = np.unique(
            np.concatenate([nothing, *(p.positions for p in parts)]), return_inverse=True
        )
        weights = np.concatenate([nothing, *(np.diff(p.counts, prepend=0) for p in parts)])
        return cls(points[::-1], np.bincount(index, weights, len(points))[::-1].cumsum().astype(np.int64))

    @property
    def total(self) -> int:
        return int(self.counts[-1]) if len(self.counts) else 0

    def since(self, position: int) -> "Timeline":
        kept = self.positions >= position
        return Timeline(self.positions[kept], self.counts[kept])

    def strays(self) -> int:
        """How many of the newest positions are a trickle after the log's real end, as from wrong clocks.

        The end is where the count most outruns a small share of the usual rate.
        """
        newest, oldest = np.searchsorted(self.counts, np.array([_STRAY_SHARE, 1 - _STRAY_SHARE]) * self.total)
        if newest == oldest:
            return 0
        ahead = self.positions[: newest + 1].astype(float) - float(self.positions[newest])
        rate = self.total / (int(self.positions[newest]) - int(self.positions[oldest]))
        later = np.concatenate([[0], self.counts[:newest]])
        return int(np.argmin(later + _STRAY_RATE * rate * ahead))

    def nearest(self, count: float) -> int:
        return int(self.positions[np.argmin(np.abs(self.counts - count))])

    def hold_out(self, share: float | None, timed: bool) -> int:
        """The first position held out. Equal positions stay together, and something always remains."""
        wanted = (
            self.total * share if share is not None else min(self.total * DEFAULT_SHARE, DEFAULT_MOST_TARGETS)
        )
        if wanted < 1 or len(self.positions) < 2:
            return NEVER
        strays = self.strays() if timed else 0
        extra = self.counts[strays - 1] if strays else 0
        return Timeline(self.positions[:-1], self.counts[:-1]).nearest(wanted + extra)

    def last(self, nanoseconds: int) -> int:
        """The first position of the closing stretch of that length."""
        return max(int(self.positions[self.strays()]) - nanoseconds + 1, ALWAYS)
