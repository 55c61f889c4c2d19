"""Tables of sessions, and edits to them a click at a time.

The columns are `items`, `session_id` and `position`, and `times` and `user_id` where the log has them.
Until they are stored, `items` holds codes into the bucket's own dictionary of ids.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TIME = pa.timestamp("ns", "UTC")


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
