"""The table's optimizer: Adagrad with one accumulator a row, touching only the rows that were read."""

from typing import NamedTuple

import torch
from torch import Tensor

from narm_dist.kernels.rows import add_rows
from narm_dist.parallel.table import Table


class RowGradient(NamedTuple):
    # In the shard; None for all of it. Where a place recurs, only one of its rows is not zero.
    places: Tensor | None
    values: Tensor
    norms: Tensor  # of each row


class RowAdagrad:
    def __init__(self, table: Table, start: float) -> None:
        self.table = table
        self.accumulators = table.shard.new_full((len(table.shard),), start)
        self._claims = table.shard.new_empty(len(table.shard), dtype=torch.int32)

    def collect(self) -> RowGradient:
        """Sums the gradients of everything read from the table since the last call."""
        table = self.table
        places = _join([places for places, _ in table.read_rows])
        values = _join([_gradient(vectors) for _, vectors in table.read_rows])
        whole, table.read_rows, table.read_shard = table.read_shard, [], None
        if whole is not None:
            summed = add_rows(_gradient(whole), places, values)
        else:
            # Each mention of a row claims it, and one wins. Unlike `unique`, this keeps shapes fixed,
            # so the host never waits for the device.
            self._claims[places] = torch.arange(len(places), dtype=torch.int32, device=places.device)
            summed = add_rows(torch.zeros_like(values), self._claims.index_select(0, places), values)
        norms = torch.linalg.vector_norm(summed, dim=1)
        return RowGradient(places if whole is None else None, summed, norms)

    def update(self, gradient: RowGradient, scale: Tensor, rate: Tensor) -> None:
        """Takes one step with the gradient times `scale`."""
        (places, values, norms), table = gradient, self.table
        norms = norms * scale
        if places is None:
            roots = self.accumulators.addcmul_(norms, norms, value=1 / table.width).rsqrt()
            table.shard.addcmul_(values, roots.mul_(rate * scale)[:, None], value=-1)
        else:
            self.accumulators.index_add_(0, places, norms.square_(), alpha=1 / table.width)
            roots = self.accumulators.index_select(0, places).rsqrt_()
            add_rows(table.shard, places, values.mul_(roots.mul_(-rate * scale)[:, None]))


def _gradient(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def _join(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)
