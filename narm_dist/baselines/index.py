"""All that a baseline knows: the order of popularity, and the newest sessions, indexed by item."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narm_dist import pulse
from narm_dist.compiling import cached
from narm_dist.data.blocks import read_block
from narm_dist.data.dataset import Dataset, Split
from narm_dist.data.sessions import Sessions


class Index(NamedTuple):
    """All int32. Session 0 is the newest."""

    popular: np.ndarray  # [items] rows, most clicked first
    place: np.ndarray  # [items] of each row in `popular`
    members: np.ndarray  # session s holds the distinct rows members[offsets[s] : offsets[s + 1]]
    offsets: np.ndarray
    holders: np.ndarray  # row r is in the sessions holders[starts[r] : starts[r + 1]], newest first
    starts: np.ndarray

    @classmethod
    def in_row_order(cls, items: int) -> "Index":
        """With no session. The vocabulary is sorted by clicks in the train split."""
        rows, nothing = np.arange(items, dtype=np.int32), np.empty(0, np.int32)
        return cls(rows, rows, nothing, np.zeros(1, np.int32), nothing, np.zeros(items + 1, np.int32))

    @classmethod
    def of(cls, popular: np.ndarray, sessions: Sessions | None, history: int) -> "Index":
        """`sessions` come newest first. Each keeps the items of its last `history` clicks."""
        popular, place = popular.astype(np.int32), np.empty(len(popular), np.int32)
        place[popular] = np.arange(len(popular))
        if sessions is None or not len(sessions.clicks):
            return cls.in_row_order(len(popular))._replace(popular=popular, place=place)
        clicks, offsets = (np.array(field, np.int32) for field in sessions[:2])
        return cls(popular, place, *_invert(clicks, offsets, len(popular), history))

    @classmethod
    def read(cls, dataset: Dataset, through: Split, most_clicks: int, history: int) -> "Index":
        """One pass over the train split, and the validation split if `through` names it.

        Popularity counts every click. The sessions kept are the newest that fit in `most_clicks`.
        """
        blocks = dataset.blocks("train") + (dataset.blocks("validation") if through != "train" else [])
        clicks = np.zeros(dataset.known_items(through), np.int64)

        def counted() -> Iterator[pa.Table]:
            first = 0
            for block in blocks:
                pulse.beat()
                batch = read_block(block, ["items", *["position"] * bool(most_clicks)])
                lists = batch["items"]
                np.add.at(clicks, lists.flatten().to_numpy(), 1)
                if most_clicks:
                    stored = np.arange(first, first + len(lists))
                    items = lists.cast(pa.large_list(pa.int32()))
                    yield pa.table({"items": items, "position": batch["position"], "stored": stored})
                first += len(lists)

        sessions = _newest(counted(), most_clicks)
        return cls.of(np.argsort(-clicks, kind="stable"), sessions, history)


def _newest(tables: Iterable[pa.Table], most_clicks: int) -> Sessions | None:
    """Holds about twice `most_clicks` at most, however many pass by."""
    held, waiting = list[pa.Table](), 0
    for table in tables:
        held.append(table)
        waiting += _lengths(table).sum()
        if waiting > most_clicks:
            held, waiting = [_pruned(held, most_clicks)], 0
    if not held:
        return None
    table = _pruned(held, most_clicks)
    return Sessions.from_arrow(table.slice(0, _fitting(table, most_clicks))["items"].combine_chunks())


def _pruned(tables: Sequence[pa.Table], most_clicks: int) -> pa.Table:
    """Newest first, as far as the first session that does not fit, which stays to keep older ones out."""
    table = pa.concat_tables(tables)
    order = pc.sort_indices(table, [("position", "descending"), ("stored", "descending")]).to_numpy()
    return table.take(order[: np.searchsorted(_lengths(table)[order].cumsum(), most_clicks, "right") + 1])


def _fitting(table: pa.Table, most_clicks: int) -> int:
    return len(table) - int(_lengths(table).sum() > most_clicks)


def _lengths(table: pa.Table) -> np.ndarray:
    return pc.list_value_length(table["items"]).to_numpy()


@cached
def _invert(clicks: np.ndarray, offsets: np.ndarray, items: int, history: int) -> tuple[np.ndarray, ...]:
    """Drops repeats from `clicks` and `offsets` in place, and lists each item's sessions by a counting sort."""
    last_holder, starts = np.zeros(items, np.int32), np.zeros(items + 2, np.int32)
    kept = first = 0
    for session in range(1, len(offsets)):
        for row in clicks[max(first, offsets[session] - history) : offsets[session]]:
            if last_holder[row] != session:
                last_holder[row], clicks[kept], kept = session, row, kept + 1
                starts[row + 2] += 1
        first, offsets[session] = offsets[session], kept
    for row in range(items):
        starts[row + 2] += starts[row + 1]
    holders = np.empty(kept, np.int32)
    for session in range(len(offsets) - 1):
        for row in clicks[offsets[session] : offsets[session + 1]]:
            holders[starts[row + 1]] = session
            starts[row + 1] += 1
    return clicks[:kept], offsets, holders, starts[:-1]
