"""Chooses a setting that changes only how lists are put together, by trying each value on the same answers."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from narm_dist.data.sessions import Sessions
from narm_dist.evaluation.cases import NO_SESSIONS, Between, in_step, questions, ranks
from narm_dist.evaluation.scorer import Scorer
from narm_dist.kernels.top_k import Best
from narm_dist.records import Histories

# Does the costly work for some histories and a list length, and then gives their lists for any value.
Dial = Callable[[Histories, int], Callable[[float], Best]]


def best_value(
    scorer: Scorer,
    dial: Dial,
    values: Sequence[float],
    sessions: Iterable[Sessions],
    gain: np.ndarray,
    between: Between = lambda: None,
    margin: float = 0.0,
) -> float:
    """The value that earns most, where a case of rank r earns `gain[r]`. A collective.

    The first value stands unless another earns over `1 + margin` times as much.
    """
    listed = len(gain)
    by_rank = np.zeros((len(values), listed + 1), np.int64)
    for part in in_step(scorer.group, sessions, NO_SESSIONS):
        for histories in questions(scorer, part, listed):
            lists = dial(histories, listed)
            for counts, value in zip(by_rank, values, strict=True):
                counts += np.bincount(ranks(lists(value), histories.targets), minlength=listed + 1)
            between()
    earned = scorer.group.sum(torch.from_numpy(by_rank)).numpy()[:, :listed] @ gain
    earned[0] *= 1 + margin
    return values[int(np.argmax(earned))]
