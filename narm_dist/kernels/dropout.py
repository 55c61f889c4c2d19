"""Dropout. On a CPU torch's own takes an eighth of a training step, nearly all of it drawing the mask."""

from typing import Any

import torch
from torch import Tensor

from narm_dist.kernels.cpu.random import dropped


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    if not (training and share):
        return values
    if not values.is_cpu:
        return torch.nn.functional.dropout(values, share)
    return Dropout.apply(values, share, int(torch.randint(1 << 62, ())))


class Dropout(torch.autograd.Function):
    """Draws the mask again on the way back, which costs less than keeping it."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, share: float, seed: int) -> Tensor:
        ctx.draw = share, seed
        return dropped(values, share, seed)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return dropped(gradients[0], *ctx.draw), None, None
