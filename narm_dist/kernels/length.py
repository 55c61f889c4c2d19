"""Scaling rows to a given length, in half the passes over memory that autograd makes for `normalize`."""

from typing import Any

import torch
from torch import Tensor

from narm_dist.kernels.cpu import length as cpu

SHORTEST = 1e-12


def with_length(rows: Tensor, length: float) -> Tensor:
    """`length * normalize(rows)`."""
    # Not in predictions, whose operations `portable` records.
    return (InOnePass if rows.is_cpu and torch.is_grad_enabled() else WithLength).apply(rows, length)


class InOnePass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, length: float) -> Tensor:
        scaled, inverse = cpu.scale(rows := rows.contiguous(), length, SHORTEST)
        ctx.saved = rows, inverse, length
        return scaled

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return cpu.scale_backward(gradients[0], *ctx.saved), None


class WithLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, length: float) -> Tensor:
        inverse = torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_(min=SHORTEST).reciprocal_()
        factors = inverse if length == 1 else inverse * length
        ctx.saved = rows, inverse, factors
        return rows * factors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (rows, inverse, factors) = gradients, ctx.saved
        along = torch.linalg.vecdot(gradient, rows)[:, None].mul_(inverse).mul_(inverse)
        return torch.addcmul(gradient, rows, along, value=-1).mul_(factors), None
