"""Reading and adding to chosen rows of a matrix."""

from typing import Any

import torch
from torch import Tensor

from narm_dist.kernels.cpu import rows as cpu


def add_rows(matrix: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """`matrix.index_add_(0, places, values)`, which on the CPU pays for an operator call per row."""
    if matrix.is_cpu:
        cpu.add_rows(matrix, places, values.contiguous())
        return matrix
    return matrix.index_add_(0, places, values)


def take_rows(matrix: Tensor, places: Tensor) -> Tensor:
    """`matrix.index_select(0, places)`, with `add_rows` as its backward pass."""
    return TakeRows.apply(matrix, places)


class TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, places: Tensor) -> Tensor:
        ctx.places, ctx.shape = places, matrix.shape
        return matrix.index_select(0, places)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return add_rows(gradients[0].new_zeros(ctx.shape), ctx.places, gradients[0]), None
