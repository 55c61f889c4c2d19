"""Turns a bucket of clicks into a table of sessions, and edits such tables a click at a time.

The columns are `items`, `session_id` and `position`, and `times` and `user_id` where the log has them.
Until they are stored, `items` holds codes into the bucket's own dictionary of ids.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narm_dist.data.preparation.buckets import Shape

TIME = pa.timestamp("ns", "UTC")


class Grouped(NamedTuple):
    sessions: pa.Table
    dictionary: pa.Array
    shared_sessions: int  # those that hold clicks of several users


def encode(ids: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Codes by first appearance, -1 for null, and the ids that they stand for."""
    numbers = _plain_numbers(ids)
    encoded = (ids if numbers is None else numbers).dictionary_encode()
    if not encoded.num_chunks:
        return np.empty(0, np.int32), pa.array([], ids.type)
    codes = pa.concat_arrays([chunk.indices for chunk in encoded.chunks])
    return _filled(codes, -1), encoded.chunks[-1].dictionary.cast(ids.type)


def _plain_numbers(ids: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The ids as integers, which hash twice as fast, if each is written exactly as its integer would be."""
    if not pa.types.is_string(ids.type):
        return None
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


def group(clicks: pa.Table, shape: Shape) -> Grouped:
    """`position` is each session's first row."""
    key_role = "row" if shape.listed else "session" if "session" in shape.roles else "user"
    keys, key_ids = encode(clicks[key_role])
    times = _filled(clicks["time"], 0) if "time" in shape.roles else None
    order, keys, times = _sort_clicks(keys, times, clicks["order"] if "order" in shape.roles else None)

    opens = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
    if shape.gap_minutes and times is not None:
        # Unsigned, because the step between two stray times can exceed int64.
        opens[1:] |= np.diff(times.view(np.uint64)) > round(shape.gap_minutes * 60e9)
    starts = np.flatnonzero(opens)
    offsets = np.append(starts, len(order)).astype(np.int32)
    items, dictionary = encode(clicks["item"])
    position = clicks["row"].to_numpy()[np.minimum.reduceat(order, starts)]

    if shape.gap_minutes:
        visit = np.arange(len(starts)) - np.searchsorted(keys[starts], keys[starts]) + 1
        ids = pc.binary_join_element_wise(key_ids.take(keys[starts]), pa.array(visit).cast(pa.string()), "#")
    elif not shape.listed:
        ids = key_ids  # in order already, since sessions are sorted by their code
    elif "session" in shape.roles:
        ids = clicks["session"].take(order[starts])
    else:
        ids = pa.array(position).cast(pa.string())
    columns = {
        "items": pa.ListArray.from_arrays(offsets, items[order]),
        "session_id": ids,
        "position": position,
    }
    if times is not None:
        columns["times"] = pa.ListArray.from_arrays(offsets, pa.array(times, TIME))
    shared = 0
    if "user" in shape.roles:
        users, user_ids = (keys, key_ids) if key_role == "user" else encode(clicks["user"])
        columns["user_id"], shared = _owners(users if key_role == "user" else users[order], user_ids, starts)
    return Grouped(pa.table(columns), dictionary, shared)


def _sort_clicks(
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


def lengths(sessions: pa.Table) -> np.ndarray:
    return pc.list_value_length(sessions["items"]).to_numpy().astype(np.int64)


def flat(sessions: pa.Table, column: str) -> np.ndarray:
    """One value per click. Times are int64 nanoseconds."""
    values = pc.list_flatten(sessions[column])
    return (values.cast(pa.int64()) if column == "times" else values).to_numpy()


def replace_column(sessions: pa.Table, column: str, values: pa.Array | np.ndarray) -> pa.Table:
    return sessions.set_column(sessions.column_names.index(column), column, [values])


def as_lists(values: pa.Array | np.ndarray, counts: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.concatenate([[0], counts.cumsum()]).astype(np.int32), values)


def select(sessions: pa.Table, chosen: np.ndarray) -> pa.Table:
    """Keeping every session is the usual case, and needs no copy."""
    return sessions if chosen.all() else sessions.filter(chosen)


def starts(sessions: pa.Table) -> np.ndarray:
    sizes = lengths(sessions)
    return sizes.cumsum() - sizes


def keep_clicks(sessions: pa.Table, keep: np.ndarray) -> pa.Table:
    counts = np.add.reduceat(keep, starts(sessions), dtype=np.int64)
    for column in {"items", "times"} & set(sessions.column_names):
        values = pc.list_flatten(sessions[column]).filter(keep).combine_chunks()
        sessions = replace_column(sessions, column, as_lists(values, counts))
    return sessions


def placed_by_time(sessions: pa.Table) -> pa.Table:
    """Makes `position` the time of each session's last click."""
    return replace_column(sessions, "position", flat(sessions, "times")[lengths(sessions).cumsum() - 1])
