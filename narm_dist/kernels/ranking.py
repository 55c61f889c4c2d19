"""Ranking losses (Hidasi et al., ICLR 2016 and CIKM 2018), with their gradients for the scores."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from narm_dist.kernels import fast_kernels
from narm_dist.kernels.softmax import LOWEST


class Ranking(NamedTuple):
    kind: str
    tanh: bool  # of every score, first
    score_penalty: float  # BPR-max's lambda
    unit: float = 1  # of the scores that are squared


def ranking_losses(ranking: Ranking, positives: Tensor, scores: Tensor, rivals: Tensor) -> Tensor:
    """Of [T] targets, each against those of its [T, K] negatives that `rivals` marks. With none, it is 0."""
    r, r_j = (positives.tanh()[:, None], scores.tanh()) if ranking.tanh else (positives[:, None], scores)
    log_s = (
        (r_j if ranking.kind.endswith("max") else torch.zeros_like(r_j))
        .masked_fill(~rivals, LOWEST)
        .log_softmax(1)
    )
    squares = (r_j / ranking.unit).square()
    if ranking.kind == "bpr":
        losses = -(log_s.exp() * functional.logsigmoid(r - r_j)).sum(1)
    elif ranking.kind == "bpr-max":
        penalty = ranking.score_penalty * (log_s.exp() * squares).sum(1)
        losses = penalty - (log_s + functional.logsigmoid(r - r_j)).logsumexp(1)
    else:
        losses = (log_s.exp() * ((r_j - r).sigmoid() + squares.sigmoid())).sum(1)
    return losses * rivals.any(1)


def ranking_gradients(
    ranking: Ranking, positives: Tensor, scores: Tensor, rivals: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each loss, and its gradients for `positives` and for `scores`, which may be overwritten."""
    if scores.is_cpu and (kernels := fast_kernels("ranking", scores)):
        return kernels.ranking_gradients(ranking, positives, scores, rivals)
    with torch.enable_grad():
        leaves = positives.detach().requires_grad_(), scores.detach().requires_grad_()
        losses = ranking_losses(ranking, *leaves, rivals)
        d_positives, d_scores = torch.autograd.grad(losses.sum(), leaves)
    return losses.detach(), d_positives, d_scores
