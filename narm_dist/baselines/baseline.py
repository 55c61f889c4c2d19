"""What the baselines share: each gives votes to a few items, and popularity settles all the rest."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numba
import numpy as np
import torch

from narm_dist.baselines.index import Index
from narm_dist.compiling import cached
from narm_dist.config import BaselineConfig
from narm_dist.data.histories import in_parts
from narm_dist.kernels.top_k import Best, no_best
from narm_dist.parallel.group import Group
from narm_dist.records import Histories, Reading

compiled = cached()
ZERO = cast(
    int, np.int64(0)
)  # for a literal 0, Numba would compile each function that takes it a second time
SMALLEST_SHARE = 64  # histories that are worth a thread


class Ballot(NamedTuple):
    """Room for one history's votes, and the lists that they turn into."""

    votes: np.ndarray  # [items] all zero between histories
    voted: np.ndarray  # [items + 1] the rows with a vote, in no order
    popular: np.ndarray
    place: np.ndarray
    scores: np.ndarray  # [T, k]
    rows: np.ndarray  # [T, k]


@dataclass(frozen=True)
class Baseline(ABC):
    config: BaselineConfig
    index: Index
    group: Group
    reads_sessions: ClassVar[bool] = False

    @property
    def items(self) -> int:
        return len(self.index.popular)

    @property
    def inputs(self) -> int:
        return self.items

    @property
    def reading(self) -> Reading:
        return Reading(self.config.history)

    @abstractmethod
    def fill(self, histories: Histories, ballot: Ballot) -> None:
        """Writes the list of each history."""

    def top_k(self, histories: Histories, k: int) -> Best:
        best = no_best(histories.size, min(k, self.items), torch.device("cpu"))
        share = max(SMALLEST_SHARE, -(-histories.size // torch.get_num_threads()))

        def work(part: Histories, scores: torch.Tensor, rows: torch.Tensor) -> None:
            room = (
                np.zeros(self.items),
                np.empty(self.items + 1, np.int32),
            )  # only the pages in use are mapped
            ballot = Ballot(*room, self.index.popular, self.index.place, scores.numpy(), rows.numpy())
            clicks, end, span = (np.array(field, np.int32) for field in part[:3])
            self.fill(Histories(clicks, end, span), ballot)

        with ThreadPoolExecutor() as pool:
            each = map if histories.size <= share else pool.map  # a thread is slow to start
            list(each(work, in_parts(histories, share), *(field.split(share) for field in best)))
        return best


@numba.njit(inline="always")
def vote(votes: np.ndarray, voted: np.ndarray, count: int, row: int, weight: float) -> int:
    """Adds a positive weight. Takes and returns the number of rows with a vote."""
    voted[count] = row
    count += votes[row] == 0
    votes[row] += weight
    return count


@compiled
def count_votes(ballot: Ballot, count: int, t: int) -> None:
    """Writes list t, and clears the votes.

    Of equal votes the more popular item leads, by the smallest step in score. Items without a vote follow in
    order of popularity, and score -log(their rank in it).
    """
    votes, voted, popular, place = ballot.votes, ballot.voted, ballot.popular, ballot.place
    scores, rows = ballot.scores[t], ballot.rows[t]
    k, listed = len(rows), 0
    for row in voted[:count]:
        score, at = np.float32(votes[row]), listed
        while at and (
            scores[at - 1] < score or (scores[at - 1] == score and place[rows[at - 1]] > place[row])
        ):
            if at < k:
                scores[at], rows[at] = scores[at - 1], rows[at - 1]
            at -= 1
        if at < k:
            scores[at], rows[at], listed = score, row, min(listed + 1, k)
    rank = 0
    while listed < k:
        if votes[popular[rank]] == 0:
            scores[listed], rows[listed], listed = 0 - np.log(rank + 1), popular[rank], listed + 1
        rank += 1
    for at in range(1, k):
        if scores[at] >= scores[at - 1]:
            scores[at] = np.nextafter(scores[at - 1], np.float32(-np.inf))
    for row in voted[:count]:
        votes[row] = 0
