"""Turns a bucket of clicks into a table of sessions."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narm_dist.data.logs.layout import DEFAULT_GAP_MINUTES, Shape
from narm_dist.data.preparation.sessions import TIME

MINUTE = 60 * 10**9
_DENSE = 4  # the most slots for each id
# Which rows of lists that have the same session id are one session. `_session_of_rows` explains `nearby`.
JoinRows = Literal["never", "nearby", "always"]


class ClickOrder(NamedTuple):
    """A bucket's clicks, by session or user and then as they happened."""

    places: np.ndarray  # in the bucket
    keys: np.ndarray  # a code for the session or user of each
    times: np.ndarray | None
    key_ids: pa.Array  # what the codes stand for, unless the clicks came in lists

    def without(self, dropped: np.ndarray) -> "ClickOrder":
        """For the bucket as it is once the marked clicks are gone."""
        stays, new_places = ~dropped[self.places], np.cumsum(~dropped) - 1
        times = None if self.times is None else self.times[stays]
        return ClickOrder(new_places[self.places[stays]], self.keys[stays], times, self.key_ids)


class Grouped(NamedTuple):
    sessions: pa.Table
    dictionary: pa.Array
    shared_sessions: int  # those that hold clicks of several users
    targets_lost_at_gaps: int


def encode(ids: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Codes by first appearance, -1 for null, and the ids that they stand for."""
    numbers = _plain_numbers(ids)
    if numbers is not None and (dense := _encode_dense(numbers.to_numpy())):
        return dense[0], pa.array(dense[1]).cast(ids.type)
    encoded = (ids if numbers is None else numbers).dictionary_encode()
    if not encoded.num_chunks:
        return np.empty(0, np.int32), pa.array([], ids.type)
    codes = pa.concat_arrays([chunk.indices for chunk in encoded.chunks])
    return _filled(codes, -1), encoded.chunks[-1].dictionary.cast(ids.type)


def _encode_dense(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Serial numbers can index an array, which is several times faster than hashing. None if they lie too far apart."""
    if not len(numbers) or (span := int(numbers.max()) - int(lowest := numbers.min())) > _DENSE * len(
        numbers
    ):
        return None
    slots, places = numbers - lowest, np.arange(len(numbers), dtype=np.int32)
    by_slot = np.full(span + 1, len(numbers), np.int32)
    np.minimum.at(by_slot, slots, places)
    firsts = np.sort(by_slot[by_slot < len(numbers)])
    by_slot[slots[firsts]] = places[: len(firsts)]
    return by_slot.take(slots), numbers[firsts]


def _plain_numbers(ids: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The ids as integers, which hash twice as fast, if each is written exactly as its integer would be."""
    if not pa.types.is_string(ids.type):
        return ids if pa.types.is_int64(ids.type) and not ids.null_count else None
    for chunk in ids.chunks:
        _, bounds, text = chunk.buffers()
        bounds = np.frombuffer(bounds, np.int32, len(chunk) + 1, 4 * chunk.offset)
        text, sizes = np.frombuffer(text or b"", np.uint8), np.diff(bounds)
        if chunk.null_count or not len(chunk) or sizes.min() < 1 or sizes.max() > 18:
            return None
        own = text[bounds[0] : bounds[-1]]
        if (
            own.min() < ord("0")
            or own.max() > ord("9")
            or np.any((text[bounds[:-1]] == ord("0")) & (sizes > 1))
        ):
            return None
    return ids.cast(pa.int64())


def _filled(values: pa.Array | pa.ChunkedArray, filler: int) -> np.ndarray:
    return (values.fill_null(filler) if values.null_count else values).to_numpy()


def sort_clicks(
    clicks: pa.Table, shape: Shape, join_rows: JoinRows, files_of: Callable[[np.ndarray], np.ndarray] | None
) -> ClickOrder:
    """`files_of` gives the file of each row, if there are several."""
    times = _filled(clicks["time"], 0) if "time" in shape.roles else None
    keys, key_ids = encode(clicks["row" if shape.listed and shape.key != "user" else shape.key])
    if shape.listed and shape.key == "session" and join_rows != "never" and len(clicks):
        keys = _session_of_rows(clicks, keys, times, join_rows, files_of)[keys]
    places, keys, times = _sorted(keys, times, clicks["order"] if "order" in shape.roles else None)
    return ClickOrder(places, keys, times, key_ids)


def _session_of_rows(
    clicks: pa.Table,
    rows: np.ndarray,
    times: np.ndarray | None,
    join_rows: JoinRows,
    files_of: Callable[[np.ndarray], np.ndarray] | None,
) -> np.ndarray:
    """A code for each row of lists. `rows` has each click's row, numbered by first appearance.

    Files of one row per session often number their sessions afresh. So a row joins one in another file only if it
    goes on from it within the usual idle gap. Without times, it joins only the row above it.
    """
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(rows), prepend=-1))
    ids, distinct = encode(clicks["session"].take(firsts))
    if len(distinct) == np.count_nonzero(ids >= 0):
        return np.arange(len(firsts), dtype=np.int32)
    numbers = clicks["row"].to_numpy()[firsts]
    if times is None:
        order = np.lexsort((numbers, ids))
        is_far = np.diff(numbers[order]) > 1
    else:
        start, end = times[firsts], times[firsts]
        np.minimum.at(start, rows, times)
        np.maximum.at(end, rows, times)
        order = np.lexsort((start, ids))
        files = files_of(numbers[order]) if files_of else np.zeros(len(order))
        is_far = (np.diff(files) != 0) & (start[order][1:] - DEFAULT_GAP_MINUTES * MINUTE > end[order][:-1])
    opens = (np.diff(ids[order]) != 0) | (ids[order][1:] < 0)
    if join_rows == "nearby":
        opens |= is_far
    sessions = np.empty(len(order), np.int32)
    sessions[order] = np.cumsum(np.append(False, opens))
    return sessions


def group(clicks: pa.Table, order: ClickOrder, shape: Shape, gap_minutes: float | None) -> Grouped:
    """`position` is each session's first row."""
    places, keys, times, key_ids = order
    opens = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
    uncut = int(np.count_nonzero(opens))
    if gap_minutes and times is not None:
        # Unsigned, because the step between two stray times can exceed int64.
        opens[1:] |= np.diff(times.view(np.uint64)) > round(gap_minutes * MINUTE)
    starts = np.flatnonzero(opens)
    offsets = np.append(starts, len(places)).astype(np.int32)
    items, dictionary = encode(clicks["item"])
    position = clicks["row"].to_numpy()[np.minimum.reduceat(places, starts)]

    if shape.key == "row":
        ids = pa.array(position).cast(pa.string())
    elif shape.listed and shape.key == "session":
        ids = clicks["session"].take(places[starts])
    else:
        ids = key_ids if len(starts) == len(key_ids) and not gap_minutes else key_ids.take(keys[starts])
    if gap_minutes:
        visit = np.arange(len(starts)) - np.searchsorted(keys[starts], keys[starts]) + 1
        ids = pc.binary_join_element_wise(ids, pa.array(visit).cast(pa.string()), "#")
    columns = {
        "items": pa.ListArray.from_arrays(offsets, items[places]),
        "session_id": ids,
        "position": position,
    }
    if times is not None:
        columns["times"] = pa.ListArray.from_arrays(offsets, pa.array(times, TIME))
    shared = 0
    if shape.key == "user":
        columns["user_id"] = key_ids.take(keys[starts])
    elif "user" in shape.roles:
        users, user_ids = encode(clicks["user"])
        columns["user_id"], shared = _owners(users[places], user_ids, starts)
    return Grouped(pa.table(columns), dictionary, shared, len(starts) - uncut)


def _sorted(
    keys: np.ndarray, times: np.ndarray | None, order: pa.ChunkedArray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """By session, time, the order column and the file's order. Gives the permutation, keys and times."""
    rows = _stable_order(keys)
    keys, times = keys[rows], None if times is None else times[rows]
    # Most logs are written as the clicks happen, and need nothing more.
    if order is None and (times is None or not np.any((times[1:] < times[:-1]) & (keys[1:] == keys[:-1]))):
        return rows, keys, times
    ranks = None if order is None else pc.rank(order, tiebreaker="dense").to_numpy()[rows]
    again = np.arange(len(rows))
    for values in (ranks, None if times is None else _ranks(times), keys):
        if values is not None:
            again = again[_stable_order(values[again])]
    return rows[again], keys, None if times is None else times[again]


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of numbers below 2^31, several times faster: NumPy vectorises only the plain sort."""
    packed = np.arange(len(codes), dtype="<i8")
    packed.view("<i4")[1::2] = codes
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def _owners(users: np.ndarray, ids: pa.Array, starts: np.ndarray) -> tuple[pa.Array, int]:
    """Each session's first known user, as people log in midway, and how many sessions have several."""
    known = np.where(users >= 0, np.arange(len(users)), len(users))
    first = np.append(users, np.int32(-1))[np.minimum.reduceat(known, starts)]
    others = (users >= 0) & (users != np.repeat(first, np.diff(starts, append=len(users))))
    return ids.take(pa.array(first, mask=first < 0)), int(np.logical_or.reduceat(others, starts).sum())
