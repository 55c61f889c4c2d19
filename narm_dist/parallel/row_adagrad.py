"""The table's optimizer: Adagrad by row or by element, touching only the rows that were read."""

import torch
from torch import Tensor

from narm_dist.kernels.allocation import large_empty
from narm_dist.kernels.row_update import RowGradient, summed_by_place, update_rows
from narm_dist.kernels.rows import add_rows
from narm_dist.parallel.table import Table


class RowAdagrad:
    def __init__(self, table: Table, start: float, by_element: bool = False) -> None:
        self.table = table
        self.accumulators = large_empty(table.group.device, *table.shard.shape[: 1 + by_element]).fill_(start)
        self._claims = large_empty(table.group.device, len(table.shard)).view(torch.int32)

    def collect(self) -> RowGradient:
        """Sums the gradients of everything read from the table since the last call."""
        table = self.table
        places = _join([places for places, _ in table.read_rows])
        values = _join([_gradient(vectors) for _, vectors in table.read_rows])
        whole, table.read_rows, table.read_shard = table.read_shard, [], None
        if whole is None:
            return summed_by_place(places, values, self._claims)
        summed = add_rows(_gradient(whole), places, values)
        return RowGradient(None, summed, torch.linalg.vector_norm(summed, dim=1))

    def update(self, gradient: RowGradient, scale: Tensor, rate: Tensor) -> None:
        """Takes one step with the gradient times `scale`."""
        update_rows(self.table.shard, self.accumulators, gradient, scale, rate)


def _gradient(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def _join(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)
