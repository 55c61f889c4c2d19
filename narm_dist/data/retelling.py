"""The clicks that a model reads in a session's place: after its user's earlier ones, repeated, or left out."""

from typing import NamedTuple

import numpy as np

from narm_dist.data.sessions import Sessions, offsets_of, runs
from narm_dist.records import Reading


class Retold(NamedTuple):
    clicks: np.ndarray
    starts: np.ndarray  # for each session, where its reading starts
    ends: np.ndarray  # for each click of the sessions, where the reading ends at the moment of that click
    opens: np.ndarray | None = None  # as in `Histories`


def retell(sessions: Sessions, reading: Reading, dropped: np.ndarray | None = None) -> Retold:
    """`dropped` marks clicks to leave out. A session's first always stays, so that no history is empty."""
    copies = _copies(sessions, reading)
    if dropped is not None:
        copies = (1 if copies is None else copies) * (~dropped | (sessions.depths() == 0))
    if copies is None:
        ends = np.arange(1, len(sessions.clicks) + 1, dtype=np.int32)
        retold = Retold(sessions.clicks, sessions.offsets, ends)
    else:
        # A reading ends at the latest click's first copy, since how long that click will last is not yet known.
        firsts = offsets_of(copies)
        retold = Retold(sessions.clicks.repeat(copies), firsts[sessions.offsets], firsts[:-1] + (copies > 0))
    return _after_earlier(retold, sessions, reading.earlier_sessions) if reading.earlier_sessions else retold


def _copies(sessions: Sessions, reading: Reading) -> np.ndarray | None:
    """Dwell-time boosting (Bogina and Kuflik, 2017). Without times, every click counts as a short one."""
    if not reading.dwell_seconds or sessions.dwell is None:
        return None
    return np.minimum(sessions.dwell // reading.dwell_seconds + 1, reading.most_copies).astype(np.int32)


def _after_earlier(own: Retold, sessions: Sessions, most: int) -> Retold:
    opens = (Sessions(own.clicks, own.starts).depths() == 0).astype(np.int32)
    if sessions.earlier is None:
        return own._replace(opens=opens)
    past, bounds = sessions.earlier
    first, last = past.offsets[np.maximum(bounds[:-1], bounds[1:] - most)], past.offsets[bounds[1:]]
    places, added = runs(first, last - first), offsets_of(last - first)
    before = own.starts[:-1].repeat(last - first)
    return Retold(
        np.insert(own.clicks, before, past.clicks[places]),
        own.starts + added,
        own.ends + added[1:].repeat(sessions.lengths),
        np.insert(opens, before, past.depths()[places] == 0),
    )
