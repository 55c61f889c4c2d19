"""Scaling rows to a given length, in half the passes over memory that autograd makes for `normalize`."""

from typing import Any

import torch
from torch import Tensor


def with_length(rows: Tensor, length: float) -> Tensor:
    """`length * normalize(rows)`."""
    return WithLength.apply(rows, length)


class WithLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, length: float) -> Tensor:
        inverse = torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_(min=1e-12).reciprocal_()
        factors = inverse if length == 1 else inverse * length
        ctx.saved = rows, inverse, factors
        return rows * factors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (rows, inverse, factors) = gradients, ctx.saved
        along = torch.linalg.vecdot(gradient, rows)[:, None].mul_(inverse).mul_(inverse)
        return torch.addcmul(gradient, rows, along, value=-1).mul_(factors), None
