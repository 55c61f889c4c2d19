"""Lays histories out for the encoder, so that those with the same start are read once."""

import numba
import numpy as np

from narm_dist.records import Histories, Windows


def lay_out(histories: Histories, targets: int = 0, positions: int = 0) -> tuple[np.ndarray, Windows]:
    """Returns the row to read at each position, and the windows over them.

    The result is padded to `targets`, and to `positions` if it fits, since a CUDA graph needs fixed shapes.
    Each padding position is a one-click window that no history ends in. There is always at least one position.
    """
    clicks, end, span = (np.ascontiguousarray(field, np.int32) for field in histories)
    rows, *windows = _lay_out(clicks, end, span, max(targets, len(end)), max(positions, 1))
    return rows, Windows(*windows)


_READ_ONLY = numba.types.Array(numba.int32, 1, "C", readonly=True)


@numba.njit((_READ_ONLY, _READ_ONLY, _READ_ONLY, numba.int64, numba.int64), cache=True, nogil=True)
def _lay_out(
    clicks: np.ndarray, end: np.ndarray, span: np.ndarray, targets: int, positions: int
) -> tuple[np.ndarray, ...]:
    at = np.zeros(targets, np.int32)
    used, longest = 0, 1
    for t in range(len(end)):
        extends = t > 0 and end[t] == end[t - 1] + 1 and span[t] == span[t - 1] + 1
        used += 1 if extends else span[t]
        at[t], longest = used - 1, max(longest, span[t])

    size = max(used, positions)
    rows, spans = np.zeros(size, np.int32), np.zeros(size, np.int32)
    length_from = np.zeros(size, np.int32)  # of the window that starts here, if one does
    length_from[used:] = 1
    filled = 0
    for t in range(len(end)):
        for position in range(filled, at[t] + 1):
            rows[position] = clicks[end[t] - 1 - at[t] + position]
        filled = at[t] + 1
        spans[at[t]] = length_from[filled - span[t]] = span[t]

    # A counting sort, longest first. Positions that start no window become empty windows at the end.
    next_place = np.zeros(longest + 2, np.int32)
    for position in range(size):
        next_place[longest + 1 - length_from[position]] += 1
    for index in range(longest):
        next_place[index + 1] += next_place[index]
    starts, lengths = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for position in range(size):
        length = length_from[position]
        starts[next_place[longest - length]], lengths[next_place[longest - length]] = position, length
        next_place[longest - length] += 1
    return rows, starts, lengths, spans, at
