"""Cross-entropy over the whole catalogue, or over a sample of it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from narm_dist.data.popularity import Popularity
from narm_dist.kernels.softmax import Sample, Softmax, softmax_gradients
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import Table
from narm_dist.records import Batch


class FullSoftmax:
    """Exact. Every worker scores all the step's queries against its own shard."""

    def __init__(self, table: Table, outputs: Callable[[Tensor], Tensor], dtype: torch.dtype) -> None:
        self.table, self.outputs, self.dtype = table, outputs, dtype

    def negatives(self, generator: np.random.Generator) -> np.ndarray:
        return np.empty(0, np.int32)

    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        table = self.table
        items, largest_shard = self.outputs(table.whole_shard()), -(-table.items // table.group.size)
        normaliser = ShardedNormaliser.apply(
            queries, items, batch.weights, table.group, largest_shard, self.dtype
        )
        return normaliser - batch.weights @ (queries * candidates).sum(1)


class SampledSoftmax:
    """The target against negatives that the whole step shares.

    Each negative's score is lowered by the log of how often it is expected in the sample (logQ), and one that
    is the target itself is skipped. The normaliser is then an unbiased estimate of the full one.
    """

    def __init__(self, popularity: Popularity, count: int, device: torch.device, dtype: torch.dtype) -> None:
        self.popularity, self.count, self.dtype = popularity, count, dtype
        self.run_ends = torch.tensor(popularity.edges[1:], dtype=torch.int32, device=device)
        self.run_bias = torch.tensor(-np.log(count * popularity.chance), dtype=torch.float32, device=device)

    def negatives(self, generator: np.random.Generator) -> np.ndarray:
        return self.popularity.draw(self.count, generator)

    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        sizes = [len(queries), self.count]
        (targets, negatives), (target_rows, negative_rows) = (
            candidates.split(sizes),
            batch.candidates.split(sizes),
        )
        bias = self.run_bias[torch.searchsorted(self.run_ends, negative_rows, right=True)]
        positives = (queries * targets).sum(1)
        import os

        if os.environ.get("POSQ"):
            positives = positives + self.run_bias[torch.searchsorted(self.run_ends, target_rows, right=True)]
        sample = Sample(bias, negative_rows, target_rows)
        return SampledLoss.apply(queries, negatives, positives, batch.weights, sample, self.dtype)


class KnownGradients(torch.autograd.Function):
    """For a scalar whose forward pass has found the gradients of its leading arguments as well."""

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        known = [gradient.mul_(gradients[0]) for gradient in ctx.gradients]
        ctx.gradients = None  # lets autograd keep these buffers instead of copying them
        return *known, *[None] * (len(ctx.needs_input_grad) - len(known))


class ShardedNormaliser(KnownGradients):
    """The weighted sum of this worker's queries' log normalisers. The items' gradient is for all workers' sums."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        items: Tensor,
        weights: Tensor,
        group: Group,
        largest_shard: int,
        dtype: torch.dtype,
    ) -> Tensor:
        all_queries, all_weights = queries, weights
        if group.size > 1:
            gathered = group.gather(torch.cat([queries, weights[:, None]], 1))
            all_queries, all_weights = gathered[:, :-1], gathered[:, -1]
        normalisers, d_queries, d_items = softmax_gradients(
            Softmax(
                all_queries,
                items,
                all_weights,
                lambda own, _: group.logsumexp(own),
                dtype,
                None,
                largest_shard,
            )
        )
        ctx.gradients = group.scatter_sum(d_queries), d_items
        return weights @ normalisers.view(group.size, -1)[group.rank]


class SampledLoss(KnownGradients):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        negatives: Tensor,
        positives: Tensor,
        weights: Tensor,
        sample: Sample,
        dtype: torch.dtype,
    ) -> Tensor:
        normalisers, d_queries, d_negatives = softmax_gradients(
            Softmax(
                queries, negatives, weights, lambda own, part: own.logaddexp(positives[part]), dtype, sample
            )
        )
        losses = normalisers - positives
        ctx.gradients = d_queries, d_negatives, weights * (-losses).expm1()
        return weights @ losses
