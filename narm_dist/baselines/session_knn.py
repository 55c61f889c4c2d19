"""Session kNN (Jannach and Ludewig, RecSys 2017): similar recent sessions vote for their items."""

import numpy as np

from narm_dist.baselines.baseline import ZERO, Ballot, Baseline, compiled, count_votes, vote
from narm_dist.baselines.index import Index
from narm_dist.records import Histories

LIGHTEST = 1e-30  # a vote is never rounded to nothing


class SessionKnn(Baseline):
    """Of the `sample` newest sessions that share an item with the history, the `neighbours` nearest by cosine vote.

    An item of the history weighs `decay` to the power of the clicks since its last one. A vote is the cosine to
    the power `sharpness`. Of equally near sessions the newer is taken.
    """

    reads_sessions = True

    def fill(self, histories: Histories, ballot: Ballot) -> None:
        config = self.config
        settings = config.sample, config.neighbours, float(config.decay), float(config.sharpness)
        _neighbours_vote(histories, self.index, *settings, ballot)


@compiled
def _neighbours_vote(
    histories: Histories,
    index: Index,
    sample: int,
    neighbours: int,
    decay: float,
    sharpness: float,
    ballot: Ballot,
) -> None:
    (clicks, end, span), votes, voted = histories[:3], ballot.votes, ballot.voted
    members, offsets, holders, starts = index.members, index.offsets, index.holders, index.starts
    sessions, spare_sessions = np.empty(sample, np.int32), np.empty(sample, np.int32)
    overlaps, spare_overlaps = np.empty(sample), np.empty(sample)
    for t in range(len(end)):
        found, squared_norm = ZERO, 0.0
        for back in range(span[t]):
            item, weight = clicks[end[t] - 1 - back], decay**back
            if votes[item] == 0:  # the votes mark which items have been met
                votes[item], squared_norm = 1, squared_norm + weight * weight
                theirs = holders[starts[item] : starts[item + 1]]
                found = _merge(sessions[:found], overlaps, theirs, weight, spare_sessions, spare_overlaps)
                sessions, spare_sessions = spare_sessions, sessions
                overlaps, spare_overlaps = spare_overlaps, overlaps
        for item in clicks[end[t] - span[t] : end[t]]:
            votes[item] = 0

        nearness = overlaps  # squared, so that equal cosines of whole numbers are equal floats
        for n in range(found):
            spare_overlaps[n] = nearness[n] = overlaps[n] ** 2 / (
                offsets[sessions[n] + 1] - offsets[sessions[n]]
            )
        least = _nth_largest(spare_overlaps[:found], neighbours - 1) if found > neighbours else -1.0
        ties, count = neighbours, ZERO
        for n in range(found):
            ties -= nearness[n] > least
        for n in range(found):
            ties -= nearness[n] == least
            if nearness[n] > least or (nearness[n] == least and ties >= 0):
                weight = max((nearness[n] / squared_norm) ** (sharpness / 2), LIGHTEST)
                for at in range(offsets[sessions[n]], offsets[sessions[n] + 1]):
                    count = vote(votes, voted, count, members[at], weight)
        count_votes(ballot, count, t)


@compiled
def _merge(
    ours: np.ndarray,
    overlaps: np.ndarray,
    theirs: np.ndarray,
    weight: float,
    out: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Joins two lists of sessions, newest first, until `out` is full. `weight` adds to the overlap of `theirs`."""
    i = j = count = 0
    none = np.iinfo(np.int32).max
    while count < len(out) and (i < len(ours) or j < len(theirs)):
        our, their = ours[i] if i < len(ours) else none, theirs[j] if j < len(theirs) else none
        out[count], sums[count] = (
            min(our, their),
            (overlaps[i] if our <= their else 0) + weight * (their <= our),
        )
        i, j, count = i + (our <= their), j + (their <= our), count + 1
    return count


@compiled
def _nth_largest(values: np.ndarray, n: int) -> float:
    """From 0; reorders `values`. Numba's `partition` takes seconds to compile, and is quadratic on ties."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[n], low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j], i, j = values[j], values[i], i + 1, j - 1
        low, high = i if j < n else low, j if n < i else high
    return values[n]
