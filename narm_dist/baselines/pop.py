"""POP lists the most clicked items. S-POP puts the session's own most clicked items before them."""

import numpy as np

from narm_dist.baselines.baseline import ZERO, Ballot, Baseline, compiled, count_votes, vote
from narm_dist.records import Histories


class Pop(Baseline):
    def fill(self, histories: Histories, ballot: Ballot) -> None:
        _count_clicks(histories._replace(span=np.zeros_like(histories.span)), ballot)


class SessionPop(Baseline):
    def fill(self, histories: Histories, ballot: Ballot) -> None:
        _count_clicks(histories, ballot)


@compiled
def _count_clicks(histories: Histories, ballot: Ballot) -> None:
    clicks, end, span = histories[:3]
    for t in range(len(end)):
        count = ZERO
        for row in clicks[end[t] - span[t] : end[t]]:
            count = vote(ballot.votes, ballot.voted, count, row, 1.0)
        count_votes(ballot, count, t)
