"""Cross-entropy over the whole catalogue, or over a sample of it.

The kernels find the gradients while the scores are at hand, so both losses hand them to autograd ready-made.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from narm_dist.kernels.softmax import Sample, Softmax, softmax_gradients
from narm_dist.objectives.objective import Known
from narm_dist.parallel.table import Table
from narm_dist.records import Batch


class FullSoftmax:
    """Exact. Every worker scores all the step's queries against its own shard."""

    def __init__(
        self, table: Table, items: int, outputs: Callable[[Tensor], Tensor], dtype: torch.dtype
    ) -> None:
        self.table, self.items, self.outputs, self.dtype = table, items, outputs, dtype
        self.side_stream = torch.cuda.Stream(table.group.device) if table.shard.is_cuda else None

    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        table, group, weights = self.table, self.table.group, batch.weights
        with self.aside():
            items = self.outputs(table.whole_shard(self.items))
        with torch.no_grad():
            all_queries, all_weights, largest_shard = queries, weights, -(-self.items // group.size)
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


def sampled_softmax(dtype: torch.dtype, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
    """The target against negatives that the whole step shares, but for any that is the target itself."""
    sizes, weights = [len(queries), len(batch.bias)], batch.weights
    with torch.no_grad():
        (targets, negatives), (target_rows, rows) = candidates.split(sizes), batch.candidates.split(sizes)
        positives = torch.linalg.vecdot(queries, targets)
        if batch.target_bias is not None:
            positives += batch.target_bias
        normalisers, d_queries, item_gradient = softmax_gradients(
            Softmax(
                queries,
                negatives,
                weights,
                lambda own, part: own.logaddexp(positives[part]),
                dtype,
                Sample(batch.bias, rows, target_rows),
            )
        )
        losses = normalisers - positives
        d_positives = (weights * (-losses).expm1())[:, None]

    def gradients() -> tuple[Tensor, Tensor]:
        return d_queries.addcmul_(d_positives, targets), torch.cat([d_positives * queries, item_gradient()])

    return Known.apply(weights @ losses, gradients, queries, candidates)
