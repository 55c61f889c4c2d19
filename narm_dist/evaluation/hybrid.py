"""A network and a baseline as one Scorer (Jannach and Ludewig, RecSys 2017)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from narm_dist.evaluation.scorer import Scorer
from narm_dist.kernels.top_k import Best
from narm_dist.parallel.group import Group
from narm_dist.records import Histories, Reading

DEPTH = 100  # of each list that takes part. It is fixed, so that a longer answer begins with the shorter one


class Shares(NamedTuple):
    """[T, C] candidates: the network's list, and then the baseline's. Each side's shares add up to one."""

    rows: Tensor
    network: Tensor
    baseline: Tensor
    usable: Tensor  # false for the second mention of a row
    sound: Tensor  # [T, 1] false if the network's scores are not all real


@dataclass(frozen=True)
class Hybrid:
    """`weight` is the baseline's say.

    - weighted: an item scores that mix of its two shares.
    - switching: the baseline answers alone where it is sure: its second item has under `weight` times the
      votes of its first. Elsewhere the network does.
    - cascading: the baseline reorders that part of the network's best `DEPTH`.
    """

    network: Scorer
    baseline: Scorer
    form: str
    weight: float

    @property
    def group(self) -> Group:
        return self.network.group

    @property
    def items(self) -> int:
        return self.network.items

    @property
    def inputs(self) -> int:
        return self.items

    @property
    def reading(self) -> Reading:
        ours = self.network.reading
        return ours._replace(history=max(ours.history, self.baseline.reading.history))

    def top_k(self, histories: Histories, k: int) -> Best:
        return self.dial(histories, k)(self.weight)

    def dial(self, histories: Histories, k: int) -> Callable[[float], Best]:
        """The lists for any `weight`."""
        shares = self.shares(histories, k)
        return lambda weight: mix(shares, self.form, weight, min(k, self.items))

    def shares(self, histories: Histories, k: int) -> Shares:
        """The network's scores are logits, and the baseline's are votes."""

        def ask(scorer: Scorer, depth: int) -> Best:
            best = scorer.top_k(
                histories._replace(span=np.minimum(histories.span, scorer.reading.history)), depth
            )
            # In float64, votes that differ by the smallest step still do so as shares.
            return Best(best.scores.cpu().double(), best.rows.cpu())

        ours, theirs = ask(self.network, max(k, DEPTH)), ask(self.baseline, DEPTH)
        own = ours.rows.shape[1]
        rows = torch.cat([ours.rows, theirs.rows], 1)
        network, baseline = ours.scores.new_zeros(2, *rows.shape)
        network[:, : min(own, DEPTH)] = ours.scores[:, :DEPTH].softmax(1)
        votes = torch.nn.functional.normalize(theirs.scores.clamp(min=0), p=1, eps=1e-37)

        ordered, order = ours.rows.sort(1)
        at = torch.searchsorted(ordered, theirs.rows).clamp_(max=own - 1)
        shared = ordered.gather(1, at) == theirs.rows
        places = torch.where(shared, order.gather(1, at), own + torch.arange(votes.shape[1]))
        usable = torch.cat([torch.ones_like(ours.rows, dtype=torch.bool), ~shared], 1)
        sound = ours.scores.isfinite().all(1, keepdim=True)
        return Shares(rows, network, baseline.scatter_(1, places, votes), usable, sound)


def mix(shares: Shares, form: str, weight: float, k: int) -> Best:
    """Candidates with no say from either side follow in the network's order, and score -(their place in it)."""
    rows, network, baseline, usable, sound = shares
    place = torch.arange(rows.shape[1])
    if form == "weighted":
        scores = (1 - weight) * network + weight * baseline
    elif form == "switching":
        first, second = baseline.topk(2).values.T
        scores = torch.where((second < weight * first)[:, None], baseline, network)
    else:
        reordered = place < min(round(weight * DEPTH), rows.shape[1] // 2)
        scores = torch.where(reordered & (baseline > 0), 1 + baseline, network)
    scores = torch.where(scores > 0, scores, -1.0 - place).masked_fill_(~usable, -torch.inf)
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    return Best(scores[:, :k].masked_fill(~sound, torch.inf), rows.gather(1, order[:, :k]))
