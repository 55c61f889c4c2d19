"""Recall, MRR and NDCG from the lists that the model would serve."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from narm_dist.data.histories import Sessions, every_prefix, in_parts, join
from narm_dist.evaluation.scorer import Scorer, histories_per_call, most_popular
from narm_dist.kernels.top_k import Best
from narm_dist.records import Histories

Metrics = dict[str, float]


def evaluate(
    scorer: Scorer,
    sessions: Iterable[Sessions],
    cutoffs: Sequence[int],
    between: Callable[[], None] = lambda: None,
) -> Metrics:
    """Predicts every click after a session's first. A collective: each worker passes its own sessions.

    Clicks on items that the model does not know are skipped in a history, and are misses as targets.
    All workers call `between` together after each batch, so that a run can stop during a long evaluation.
    """
    deepest = max(cutoffs)
    listed = deepest + 1  # one more, to see a tie across the cutoff
    by_rank = torch.zeros(listed + 1, dtype=torch.int64)  # place 0 counts the misses
    popular = most_popular(scorer, listed)

    def count(best: Best, targets: np.ndarray) -> None:
        by_rank.add_(
            ranks(best, torch.tensor(targets, device=best.rows.device)).cpu().bincount(minlength=listed + 1)
        )

    def with_known_history() -> Iterator[Histories]:
        for part in sessions:
            known, is_target = (part.clicks >= 0) & (part.clicks < scorer.items), part.depths() > 0
            kept = part.keep(known)
            by_rank[0] += int((is_target & ~known).sum())
            count(popular, kept.clicks[is_target[known] & (kept.depths() == 0)])
            yield from in_parts(every_prefix(kept, scorer.history), histories_per_call(scorer, listed))

    parts, nothing = with_known_history(), join([])
    while any(scorer.group.gather_counts((histories := next(parts, nothing)).size)):
        count(scorer.top_k(histories, listed), histories.targets)
        between()
    return summarise(scorer.group.sum(by_rank).numpy(), cutoffs)


def ranks(best: Best, targets: Tensor) -> Tensor:
    """Each target's rank from 1, behind everything that ties with it; 0 if it is unlisted or has no real score."""
    found = (best.rows == targets[:, None]) & best.scores.isfinite()
    score = torch.where(found, best.scores, -torch.inf).amax(1, keepdim=True)
    return (best.scores >= score).sum(1) * found.any(1)


def summarise(by_rank: np.ndarray, cutoffs: Sequence[int]) -> Metrics:
    """`by_rank[r]` counts the cases of rank r, and `by_rank[0]` the misses."""
    metrics: Metrics = {"cases": int(by_rank.sum())}
    for k in sorted(cutoffs) if metrics["cases"] else []:
        rank, share = np.arange(1, k + 1), by_rank[1 : k + 1] / metrics["cases"]
        for name, gain in {"recall": 1.0, "mrr": 1 / rank, "ndcg": 1 / np.log2(rank + 1)}.items():
            metrics[f"{name}@{k}"] = float((share * gain).sum())
    return metrics
