"""Lays histories out for the encoder, so that those with the same start are read once."""

from typing import Any

import numba
import numpy as np

from narm_dist.compiling import cached
from narm_dist.data.sessions import ROWS
from narm_dist.records import Future, Histories, Windows


def lay_out(histories: Histories, targets: int = 0, positions: int = 0) -> Windows:
    """The result is padded to `targets`, and to `positions` if it fits, since a CUDA graph needs fixed shapes.

    Each padding position is a one-click window that no history ends in. There is always at least one position.
    """

    def over(values: np.ndarray) -> Windows:
        clicks, end, span = (np.ascontiguousarray(array, np.int32) for array in (values, *histories[1:3]))
        return Windows(*_lay_out(clicks, end, span, max(targets, len(end)), max(positions, 1)))

    windows = over(histories.clicks)
    return windows if histories.opens is None else windows._replace(opens=over(histories.opens).rows)


def lay_out_backwards(futures: Histories, targets: int = 0, positions: int = 0) -> Future:
    """Each run of clicks from its last to its first. Some runs may be empty."""
    filled = np.flatnonzero(futures.span)[::-1]
    end, span = futures.end[filled], futures.span[filled]
    windows = lay_out(Histories(futures.clicks[::-1], len(futures.clicks) - end + span, span), 0, positions)
    at = np.zeros(max(targets, futures.size), np.int32)
    exists = np.zeros(len(at), np.float32)
    at[filled], exists[filled] = windows.at, 1
    return Future(windows._replace(at=at), exists)


@cached((ROWS, ROWS, ROWS, numba.int64, numba.int64))
def _lay_out(
    clicks: np.ndarray, end: np.ndarray, span: np.ndarray, targets: int, positions: int
) -> tuple[Any, ...]:
    # Where a window opens cannot be predicted, so these loops do arithmetic on it instead of branching.
    at = np.zeros(targets, np.int32)
    used, longest, last_start, last_span = 0, 1, -1, 0
    for t in range(len(end)):
        extends = (end[t] - span[t] == last_start) & (span[t] >= last_span)
        used += span[t] - extends * last_span
        at[t], longest, last_start, last_span = used - 1, max(longest, span[t]), end[t] - span[t], span[t]

    size = max(used, positions)
    rows, spans, depth = np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(size, np.int32)
    opens, runs = np.empty(size + 1, np.int32), np.empty(size + 1, np.int32)
    window, filled = -1, 0
    for t in range(len(end)):
        last, first = at[t], at[t] + 1 - span[t]
        window += first == filled
        opens[window], runs[window], spans[last], rows[last] = first, span[t], span[t], clicks[end[t] - 1]
        for position in range(filled, last):  # clicks that are context only
            rows[position], depth[position] = clicks[end[t] - 1 - last + position], position - first
        depth[last], filled = last - first, last + 1

    # A counting sort, longest first. The padding follows, and then empty windows.
    next_place = np.zeros(longest + 1, np.int32)
    for index in range(window + 1):
        next_place[longest + 1 - runs[index]] += 1
    next_place[:] = next_place.cumsum()
    starts, lengths = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for index in range(window + 1):
        place = next_place[longest - runs[index]]
        starts[place], lengths[place], next_place[longest - runs[index]] = (
            opens[index],
            runs[index],
            place + 1,
        )
    for index in range(size - used):
        starts[window + 1 + index], lengths[window + 1 + index] = used + index, 1
    return starts, lengths, spans, at, rows, depth
