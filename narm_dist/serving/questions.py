"""Sessions that a program passes in, checked and put into the columns that a log's sessions have."""

import numbers
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import pyarrow as pa

from narm_dist.config import MAX_K
from narm_dist.errors import NarmError

ItemId = Any  # text or an integer, as in the training log
Moment = (
    float | datetime
)  # seconds from any origin, or a date and time, which is UTC unless it says otherwise
LONGEST_SECONDS = 9e9  # of one session: its nanoseconds must fit in 64 bits


def as_batch(
    sessions: Iterable[Sequence[ItemId]],
    times: Iterable[Sequence[Moment]] | None = None,
    earlier: Iterable[Sequence[Sequence[ItemId]]] | None = None,
) -> pa.RecordBatch:
    items, ids = [texts(session) for session in sessions], pa.list_(pa.string())
    columns = {"items": pa.array(items, ids)}
    if times is not None:
        nanoseconds = [_nanoseconds(own) for own in times]
        if list(map(len, nanoseconds)) != list(map(len, items)):
            raise NarmError("There must be one time for each item of each session.")
        columns["times"] = pa.array(nanoseconds, pa.list_(pa.int64()))
    if earlier is not None:
        past = [
            [texts(session) for session in _listed(own, "earlier is a list of sessions")] for own in earlier
        ]
        if len(past) != len(items):
            raise NarmError("There must be one list of earlier sessions for each session.")
        columns["earlier"] = pa.array(past, pa.list_(ids))
    return pa.record_batch(columns)


def check_k(k: int) -> None:
    if not (isinstance(k, numbers.Integral) and 1 <= k <= MAX_K):
        raise NarmError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")


def texts(items: Sequence[ItemId], subject: str = "A session is") -> list[str]:
    for item in (items := _listed(items, f"{subject} a list of item ids")):
        if not isinstance(item, (str, int, numbers.Integral)):
            raise NarmError(f"An item id is text or a whole number, not {item!r}.")
    try:
        "".join(words := list(map(str, items))).encode()
    except UnicodeEncodeError:
        raise NarmError(f"Item ids must be valid Unicode, and one of {words!a:.200} is not.") from None
    return words


def _listed(values: Iterable[Any], rule: str) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise NarmError(f"{rule}, such as [{values!r}].")
    return list(values)


def _nanoseconds(times: Sequence[Moment]) -> list[int]:
    seconds = list(map(_seconds, _listed(times, "A session's times are a list")))
    since = [second - seconds[0] for second in seconds]
    if not all(before <= after < LONGEST_SECONDS for before, after in pairwise([0, *since])):
        raise NarmError("A session's times must be finite, in seconds, and in the order of its clicks.")
    return [round(1e6 * second) * 1000 for second in since]


def _seconds(moment: Any) -> float:
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not isinstance(moment, numbers.Real):
        raise NarmError(f"A time is a number of seconds or a datetime, not {moment!r}.")
    return float(moment)
