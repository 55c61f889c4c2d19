"""Item-kNN: the items whose sets of sessions are nearest, by cosine, to that of the last click."""

import numpy as np

from narm_dist.baselines.baseline import ZERO, Ballot, Baseline, compiled, count_votes, vote
from narm_dist.baselines.index import Index
from narm_dist.records import Histories


class ItemKnn(Baseline):
    """Similarities are found when asked for, so there is no items-by-items matrix. No item is its own neighbour."""

    reads_sessions = True

    def fill(self, histories: Histories, ballot: Ballot) -> None:
        last = histories.clicks[histories.end - 1]
        asked, answer = np.unique(last, return_inverse=True)
        _nearest_items(asked, self.index, float(self.config.shrinkage), ballot)
        ballot.scores[:], ballot.rows[:] = ballot.scores[answer], ballot.rows[answer]


@compiled
def _nearest_items(asked: np.ndarray, index: Index, shrinkage: float, ballot: Ballot) -> None:
    members, offsets, holders, starts = index.members, index.offsets, index.holders, index.starts
    votes, voted = ballot.votes, ballot.voted
    for t, item in enumerate(asked):
        count, own = ZERO, starts[item + 1] - starts[item] + shrinkage
        for session in holders[starts[item] : starts[item + 1]]:
            for at in range(offsets[session], offsets[session + 1]):
                if members[at] != item:
                    count = vote(votes, voted, count, members[at], 1.0)
        for row in voted[:count]:
            votes[row] /= np.sqrt(own * (starts[row + 1] - starts[row] + shrinkage))
        count_votes(ballot, count, t)
