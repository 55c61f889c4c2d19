"""The ranking losses and their gradients, a target at a time, while its scores are in the nearest cache."""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import exp, f32, larger, log_one_plus, sigmoid, tanh
from narm_dist.kernels.cpu.launch import inlined, launch, parallel, routine
from narm_dist.kernels.ranking import Ranking
from narm_dist.kernels.softmax import LOWEST

Array = np.ndarray
ONE, TWO = f32(1), f32(2)


class Form(NamedTuple):
    is_bpr: bool
    by_softmax: bool
    squashed: bool
    penalty: np.float32  # the factor on each squared score


def ranking_gradients(
    ranking: Ranking, positives: Tensor, scores: Tensor, rivals: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    losses, d_positives = torch.zeros(2, len(scores))
    form = Form(
        ranking.kind.startswith("bpr"),
        ranking.kind.endswith("max"),
        ranking.tanh,
        f32(ranking.score_penalty / ranking.unit**2 if ranking.kind == "bpr-max" else 1 / ranking.unit**2),
    )
    launch(_gradients, form, positives, scores, rivals, losses, d_positives)
    return losses, d_positives, scores


@routine
def _weigh(by_softmax: bool, scores: Array, rivals: Array, s: Array) -> np.float32:
    """Fills in each rival's share, or zeros if there is none. Returns the log of the softmax's normaliser."""
    peak, total = f32(LOWEST), f32(0)
    for j in range(len(s) if by_softmax else 0):
        peak = larger(scores[j] if rivals[j] else f32(LOWEST), peak)
    for j in range(len(s)):
        s[j] = (exp(scores[j] - peak) if by_softmax else ONE) if rivals[j] else f32(0)
        total += s[j]
    scale = ONE / total if total != 0 else f32(0)
    for j in range(len(s)):
        s[j] *= scale
    return peak + np.log(total)


@inlined
def _softplus(x: np.float32) -> np.float32:
    return larger(f32(0), x) + log_one_plus(exp(-abs(x)))


@routine
def _bpr(r: np.float32, scores: Array, s: Array, d_scores: Array) -> tuple[np.float32, np.float32]:
    loss, pull = f32(0), f32(0)
    for j in range(len(s)):
        d_scores[j] = s[j] * sigmoid(scores[j] - r)
        loss, pull = loss + s[j] * _softplus(scores[j] - r), pull + d_scores[j]
    return loss, -pull


@routine
def _top1(
    by_softmax: bool, penalty: np.float32, r: np.float32, scores: Array, s: Array, d_scores: Array
) -> tuple[np.float32, np.float32]:
    loss, pull, through_s = f32(0), f32(0), f32(by_softmax)
    for j in range(len(s)):
        ahead, large = sigmoid(scores[j] - r), sigmoid(penalty * scores[j] * scores[j])
        slope, term = ahead * (ONE - ahead), ahead + large
        d_scores[j] = s[j] * (slope + TWO * penalty * scores[j] * large * (ONE - large) + through_s * term)
        loss, pull = loss + s[j] * term, pull + s[j] * slope
    for j in range(len(s)):
        d_scores[j] -= through_s * s[j] * loss
    return loss, -pull


@routine
def _bpr_max(
    penalty: np.float32,
    normaliser: np.float32,
    r: np.float32,
    scores: Array,
    rivals: Array,
    s: Array,
    d_scores: Array,
) -> tuple[np.float32, np.float32]:
    """The term exp(r_j) sigmoid(r - r_j) is exp(min(r, r_j)) sigmoid(|r - r_j|), which stays in range."""
    lowered, total, squares, pull = min(r, normaliser), f32(0), f32(0), f32(0)
    for j in range(len(s)):
        d_scores[j] = (
            exp(-larger(-r, -scores[j]) - lowered) * sigmoid(abs(r - scores[j])) if rivals[j] else f32(0)
        )
        total, squares = total + d_scores[j], squares + s[j] * scores[j] * scores[j]
    for j in range(len(s)):
        share, ahead = d_scores[j] / total, sigmoid(scores[j] - r)
        d_scores[j] = s[j] * (ONE + penalty * (scores[j] * (TWO + scores[j]) - squares)) - share * (
            ONE - ahead
        )
        pull += share * ahead
    return normaliser - lowered - np.log(total) + penalty * squares, -pull


@routine
def _row(form: Form, r: np.float32, row: Array, rivals: Array) -> tuple[np.float32, np.float32]:
    """Turns the scores in `row` into their gradients. Returns the loss and the target's gradient."""
    (is_bpr, by_softmax, squashed, penalty), scores, s = form, row.copy(), np.empty_like(row)
    if squashed:
        r = tanh(r)
        for j in range(len(row)):
            scores[j] = tanh(row[j])
    normaliser = _weigh(by_softmax, scores, rivals, s)
    if not is_bpr:
        loss, d_r = _top1(by_softmax, penalty, r, scores, s, row)
    elif by_softmax and normaliser != -np.inf:
        loss, d_r = _bpr_max(penalty, normaliser, r, scores, rivals, s, row)
    else:
        loss, d_r = _bpr(r, scores, s, row)
    for j in range(len(row) if squashed else 0):
        row[j] *= ONE - scores[j] * scores[j]
    return loss, d_r * (ONE - r * r) if squashed else d_r


@parallel
def _gradients(
    form: Form, positives: Array, scores: Array, rivals: Array, losses: Array, d_positives: Array
) -> None:
    is_bpr, by_softmax, squashed, penalty = form  # a parallel loop cannot capture a tuple of several types
    for t in prange(len(scores)):
        own = Form(is_bpr, by_softmax, squashed, penalty)
        losses[t], d_positives[t] = _row(own, positives[t], scores[t], rivals[t])
