"""Groups a batch's table rows by the worker that owns them, so that each crosses the network once."""

import numpy as np

from narm_dist.compiling import cached


@cached
def distinct_by_owner(rows: np.ndarray, workers: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the distinct rows' places in their shards, grouped by owner; the number for each owner; and
    where each of `rows` lies in that list."""
    slots = 2
    while slots < 2 * len(rows):
        slots *= 2
    first_at = np.full(slots, -1, np.int32)  # open addressing: a sort takes several times as long
    first = np.empty(len(rows), np.int32)
    counts = np.zeros(workers, np.int64)
    for at in range(len(rows)):
        slot = (np.int64(rows[at]) * 2654435761 >> 16) & (slots - 1)
        while first_at[slot] >= 0 and rows[first_at[slot]] != rows[at]:
            slot = (slot + 1) & (slots - 1)
        if first_at[slot] < 0:
            first_at[slot] = at
            counts[rows[at] % workers] += 1
        first[at] = first_at[slot]

    next_place = np.cumsum(counts) - counts
    places, order = np.empty(counts.sum(), np.int32), np.empty(len(rows), np.int32)
    for at in range(len(rows)):
        if first[at] == at:
            owner = rows[at] % workers
            places[next_place[owner]], order[at] = rows[at] // workers, next_place[owner]
            next_place[owner] += 1
        else:
            order[at] = order[first[at]]
    return places, counts, order
