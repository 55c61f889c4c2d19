"""Recall, MRR and NDCG from the lists that the model would serve."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from narm_dist.data.sessions import Sessions
from narm_dist.evaluation.cases import NO_SESSIONS, Between, case_ranks, in_step
from narm_dist.evaluation.scorer import Scorer

Metrics = dict[str, float]


def evaluate(
    scorer: Scorer, sessions: Iterable[Sessions], cutoffs: Sequence[int], between: Between = lambda: None
) -> Metrics:
    """Predicts every click after a session's first. A collective: each worker passes its own sessions.

    All workers call `between` together after each batch, so that a run can stop during a long evaluation.
    """
    deepest = max(cutoffs)
    by_rank = np.zeros(deepest + 1, np.int64)
    for part in in_step(scorer.group, sessions, NO_SESSIONS):
        by_rank += np.bincount(case_ranks(scorer, part, deepest, lambda _: between()), minlength=deepest + 1)
    return summarise(scorer.group.sum(torch.from_numpy(by_rank)).numpy(), cutoffs)


def gains(cutoffs: Sequence[int]) -> dict[str, np.ndarray]:
    """For each metric, what a case earns at each rank. Rank 0 is a miss."""
    rank = np.arange(1, max(cutoffs) + 1)
    earned = {"recall": np.ones(len(rank)), "mrr": 1 / rank, "ndcg": 1 / np.log2(rank + 1)}
    return {
        f"{name}@{k}": np.append(0, gain * (rank <= k))
        for k in sorted(cutoffs)
        for name, gain in earned.items()
    }


def summarise(by_rank: np.ndarray, cutoffs: Sequence[int]) -> Metrics:
    """`by_rank[r]` counts the cases of rank r, and `by_rank[0]` the misses."""
    cases = int(by_rank.sum())
    return {"cases": cases} | {
        name: float(by_rank @ gain / cases) for name, gain in gains(cutoffs).items() if cases
    }
