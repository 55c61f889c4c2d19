"""A scorer that searches the catalogue for a lone session by reading a quarter of its bytes."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from narm_dist.evaluation.hybrid import Hybrid
from narm_dist.evaluation.scorer import NeuralScorer, Scorer
from narm_dist.kernels.cpu.screening import Screen
from narm_dist.kernels.top_k import Best
from narm_dist.parallel.table import Table


class ScreenedTable(Table):
    def __init__(self, network: NeuralScorer) -> None:
        vars(self).update(vars(network.table))
        self.screen = Screen.of(self.shard[: network.items], network.encoder.eval().outputs)

    def top_k(self, queries: Tensor, k: int, outputs: Callable[[Tensor], Tensor], limit: int) -> Best:
        if len(queries) != 1:
            return super().top_k(queries, k, outputs, limit)
        return Best(*map(torch.from_numpy, self.screen.top_k(queries.contiguous().numpy(), k)))


def screened(scorer: Scorer) -> Scorer:
    """It gives the same lists. One without a network, or on a GPU, stays as it is."""
    if isinstance(scorer, Hybrid):
        return replace(scorer, network=screened(scorer.network))
    if not isinstance(scorer, NeuralScorer) or not scorer.table.shard.is_cpu:
        return scorer
    return replace(scorer, table=ScreenedTable(scorer))
