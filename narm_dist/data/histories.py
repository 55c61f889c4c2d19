"""From sessions to histories: which earlier clicks each prediction reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np

from narm_dist.compiling import cached
from narm_dist.data.retelling import retell
from narm_dist.data.sessions import ROWS, Sessions
from narm_dist.records import Histories, Reading


def every_prefix(
    sessions: Sessions, reading: Reading, stride: int = 1, dropped: np.ndarray | None = None
) -> Histories:
    """One history for each target, of at most `reading.history` clicks. `retell` explains `dropped`.

    Past that length the start moves forward `stride` clicks at a time, so `stride` targets share a window.
    """
    clicks, starts, ends, opens = retell(sessions, reading, dropped)
    own, offsets, starts, ends = (
        np.ascontiguousarray(array, np.int32) for array in (*sessions[:2], starts, ends)
    )
    end, span, targets = _every_prefix(own, offsets, starts, ends, reading.history, stride)
    return Histories(clicks, end, span, targets, opens)


@cached((ROWS, ROWS, ROWS, ROWS, numba.int64, numba.int64))
def _every_prefix(
    clicks: np.ndarray, offsets: np.ndarray, starts: np.ndarray, ends: np.ndarray, history: int, stride: int
) -> tuple[np.ndarray, ...]:
    end, span, targets, t = np.empty_like(clicks), np.empty_like(clicks), np.empty_like(clicks), 0
    for session in range(len(offsets) - 1):
        for click in range(offsets[session] + 1, offsets[session + 1]):
            end[t], targets[t], depth = ends[click - 1], clicks[click], ends[click - 1] - starts[session]
            span[t], t = depth if depth <= history else history - (history - depth) % stride, t + 1
    return end[:t], span[:t], targets[:t]


def whole_sessions(sessions: Sessions, reading: Reading) -> Histories:
    """One history for each session that has a click: its latest ones."""
    (clicks, starts, ends, opens), filled = retell(sessions, reading), sessions.lengths > 0
    end = ends[sessions.offsets[1:][filled] - 1]
    return Histories(clicks, end, np.minimum(end - starts[:-1][filled], reading.history), opens=opens)


def futures(sessions: Sessions, history: int, stride: int) -> Histories:
    """For each target of `every_prefix`, the clicks that follow it: the prefixes of the session run backwards."""
    count = len(sessions.clicks)
    backwards = Sessions(sessions.clicks[::-1], count - sessions.offsets[::-1])
    prefixes, following = every_prefix(backwards, Reading(history), stride), np.zeros(count, np.int32)
    following[count - 1 - prefixes.end] = prefixes.span
    targets = np.flatnonzero(sessions.depths()).astype(np.int32)
    return Histories(sessions.clicks, targets + 1 + following[targets], following[targets])


def join(parts: Sequence[Histories]) -> Histories:
    """There must be at least one, and all with the same fields."""
    shifts = np.cumsum([0] + [len(part.clicks) for part in parts[:-1]], dtype=np.int32)
    fields: list[Any] = list(zip(*parts, strict=True))
    fields[1] = [end + shift for end, shift in zip(fields[1], shifts, strict=True)]
    *arrays, later = fields
    joined = (None if values[0] is None else np.concatenate(values) for values in arrays)
    return Histories._make([*joined, later[0] and join(later)])


def in_parts(histories: Histories, size: int) -> Iterator[Histories]:
    return (histories.part(start, start + size) for start in range(0, histories.size, size))
