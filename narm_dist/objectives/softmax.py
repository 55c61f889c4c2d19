"""Cross-entropy over the whole catalogue, or over a sample of it.

The kernels find the gradients while the scores are at hand, so both losses hand them to autograd ready-made.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from narm_dist.data.popularity import Popularity
from narm_dist.kernels.softmax import Sample, Softmax, softmax_gradients
from narm_dist.parallel.table import Table
from narm_dist.records import Batch


class FullSoftmax:
    """Exact. Every worker scores all the step's queries against its own shard."""

    def __init__(self, table: Table, outputs: Callable[[Tensor], Tensor], dtype: torch.dtype) -> None:
        self.table, self.outputs, self.dtype = table, outputs, dtype
        self.side_stream = torch.cuda.Stream(table.group.device) if table.shard.is_cuda else None

    def negatives(self, seed: tuple[int, ...]) -> np.ndarray:
        return np.empty(0, np.int32)

    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        table, group, weights = self.table, self.table.group, batch.weights
        with self.aside():
            items = self.outputs(table.whole_shard())
        with torch.no_grad():
            all_queries, all_weights, largest_shard = queries, weights, -(-table.items // group.size)
            if group.size > 1:
                gathered = group.gather(torch.cat([queries, weights[:, None]], 1))
                all_queries, all_weights = gathered[:, :-1], gathered[:, -1]
            normalisers, d_queries, item_gradient = softmax_gradients(
                Softmax(
                    all_queries,
                    items,
                    all_weights,
                    lambda own, _: group.logsumexp(own),
                    self.dtype,
                    None,
                    largest_shard,
                )
            )
            losses = normalisers.view(group.size, -1)[group.rank] - torch.linalg.vecdot(queries, candidates)
            d_positives = -weights[:, None]
            d_queries = group.scatter_sum(d_queries).addcmul_(d_positives, candidates)
        own = Known.apply(weights @ losses, lambda: (d_queries, d_positives * queries), queries, candidates)
        with self.aside():  # the shard's gradient is for every worker's queries
            shared = Known.apply(weights.new_zeros(()), lambda: (item_gradient(),), items)
        return own + shared

    @contextmanager
    def aside(self) -> Iterator[None]:
        """On a GPU, what happens in here runs backward on a second stream, beside the encoder's small kernels."""
        if self.side_stream is None:
            yield
            return
        main = torch.cuda.current_stream()
        self.side_stream.wait_stream(main)
        with torch.cuda.stream(self.side_stream):
            yield
        main.wait_stream(self.side_stream)


class SampledSoftmax:
    """The target against negatives that the whole step shares.

    Each negative's score is lowered by the log of how often it is expected in the sample (logQ), and one that
    is the target itself is skipped. The normaliser is then an unbiased estimate of the full one.
    """

    def __init__(self, popularity: Popularity, count: int, device: torch.device, dtype: torch.dtype) -> None:
        self.popularity, self.count, self.dtype = popularity, count, dtype
        self.run_ends = torch.tensor(popularity.edges[1:], dtype=torch.int32, device=device)
        self.run_bias = torch.tensor(-np.log(count * popularity.chance), dtype=torch.float32, device=device)

    def negatives(self, seed: tuple[int, ...]) -> np.ndarray:
        return self.popularity.draw(self.count, np.random.default_rng(seed))

    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        sizes, weights = [len(queries), self.count], batch.weights
        with torch.no_grad():
            (targets, negatives), (target_rows, rows) = candidates.split(sizes), batch.candidates.split(sizes)
            sample = Sample(
                self.run_bias[torch.searchsorted(self.run_ends, rows, right=True)], rows, target_rows
            )
            positives = torch.linalg.vecdot(queries, targets)
            normalisers, d_queries, item_gradient = softmax_gradients(
                Softmax(
                    queries,
                    negatives,
                    weights,
                    lambda own, part: own.logaddexp(positives[part]),
                    self.dtype,
                    sample,
                )
            )
            losses = normalisers - positives
            d_positives = (weights * (-losses).expm1())[:, None]

        def gradients() -> tuple[Tensor, Tensor]:
            return d_queries.addcmul_(d_positives, targets), torch.cat(
                [d_positives * queries, item_gradient()]
            )

        return Known.apply(weights @ losses, gradients, queries, candidates)


class Known(torch.autograd.Function):
    """A scalar, whose gradients for `inputs` come from a function. They are scaled in place."""

    @staticmethod
    def forward(
        ctx: Any, value: Tensor, gradients: Callable[[], tuple[Tensor, ...]], *inputs: Tensor
    ) -> Tensor:
        ctx.gradients = gradients
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient.mul_(upstream[0]) for gradient in ctx.gradients())
