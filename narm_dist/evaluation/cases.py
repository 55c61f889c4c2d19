"""A case is a click after its session's first. Its rank is its place in the list that the model would serve."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from narm_dist.data.histories import every_prefix, in_parts
from narm_dist.data.sessions import Sessions
from narm_dist.evaluation.scorer import Scorer, histories_per_call, most_popular
from narm_dist.kernels.top_k import Best
from narm_dist.parallel.group import Group
from narm_dist.records import Histories

Between = Callable[[], None]
NO_SESSIONS = Sessions(np.empty(0, np.int32), np.zeros(1, np.int32))


def in_step[Part](group: Group, parts: Iterable[Part], nothing: Part) -> Iterator[Part]:
    """This worker's parts, then `nothing` for as long as another worker has any. A collective."""
    parts = iter(parts)
    while any(group.gather_counts(int((part := next(parts, nothing)) is not nothing))):
        yield part


def questions(scorer: Scorer, sessions: Sessions, k: int) -> Iterator[Histories]:
    """In order, the cases in which the scorer knows the target and some click before it. A collective."""
    histories = every_prefix(sessions.below(scorer.inputs), scorer.reading)
    return in_step(scorer.group, in_parts(histories, histories_per_call(scorer, k)), histories.part(0, 0))


def case_ranks(
    scorer: Scorer, sessions: Sessions, deepest: int, after_each: Callable[[Best], None]
) -> np.ndarray:
    """The rank of each case, or 0 for a miss. A collective; `after_each` is shown every batch of lists.

    Clicks on items that the model does not know are skipped in a history, and are misses as targets.
    """
    listed = deepest + 1  # one more, to see a tie across the cutoff
    known, is_case = sessions.is_below(scorer.inputs), sessions.depths() > 0
    has_history = sessions.keep(known).depths() > 0
    by_click, places = np.zeros(len(known), np.int64), np.flatnonzero(known)
    cold, waiting = places[~has_history & is_case[known]], places[has_history]
    by_click[cold] = ranks(most_popular(scorer, listed), sessions.clicks[cold])
    for histories in questions(scorer, sessions, listed):
        best = scorer.top_k(histories, listed)
        these, waiting = np.split(waiting, [histories.size])
        by_click[these] = ranks(best, histories.targets)
        after_each(best)
    return np.where(by_click <= deepest, by_click, 0)[is_case]


def ranks(best: Best, targets: np.ndarray) -> np.ndarray:
    """Each target's rank from 1, behind everything that ties with it; 0 if it is unlisted or has no real score."""
    found = (best.rows == torch.tensor(targets, device=best.rows.device)[:, None]) & best.scores.isfinite()
    score = torch.where(found, best.scores, -torch.inf).amax(1, keepdim=True)
    return ((~(best.scores < score)).sum(1) * found.any(1)).cpu().numpy()
