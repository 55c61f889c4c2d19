"""A loss that is a function of each query's scores for its target and for the negatives."""

from collections.abc import Callable

import torch
from torch import Tensor

from narm_dist.kernels.softmax import LOWEST
from narm_dist.objectives.objective import Known
from narm_dist.records import Batch

HOST_SCORES, DEVICE_SCORES = 1 << 19, 1 << 26  # held at a time

# From some of the targets, their own [T] scores and the negatives' [T, K]: each one's loss, and its
# gradients for both. It may overwrite the scores.
Part = Callable[[slice, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


def in_parts(part: Part, queries: Tensor, candidates: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the losses."""
    with torch.no_grad():
        d_queries, d_candidates = torch.empty_like(queries), candidates.new_zeros(candidates.shape)
        (targets, negatives), (d_targets, d_negatives) = (
            tensor.tensor_split([len(queries)]) for tensor in (candidates, d_candidates)
        )
        total, size = (
            weights.new_zeros(()),
            max(1, (HOST_SCORES if queries.is_cpu else DEVICE_SCORES) // len(negatives)),
        )
        for own in (slice(start, start + size) for start in range(0, len(queries), size)):
            some, weighted = queries[own], queries[own] * weights[own, None]
            losses, d_positives, d_scores = part(
                own, torch.linalg.vecdot(some, targets[own]), some @ negatives.T
            )
            d_queries[own] = (d_scores @ negatives).addcmul_(d_positives[:, None], targets[own]) * weights[
                own, None
            ]
            d_targets[own] = d_positives[:, None] * weighted
            d_negatives.addmm_(d_scores.T, weighted)
            total += weights[own] @ losses
    return Known.apply(total, lambda: (d_queries, d_candidates), queries, candidates)


def rivals(batch: Batch, own: slice) -> Tensor:
    """[T, K] false where a negative is padding, or the target itself."""
    targets, negatives = batch.candidates.tensor_split([len(batch.weights)])
    return (targets[own, None] != negatives) & (batch.bias > LOWEST / 2)
