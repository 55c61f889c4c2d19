"""What the training step needs from a loss, and how one hands its gradients to autograd ready-made."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from narm_dist.records import Batch


class Objective(Protocol):
    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        """This worker's part of the step's loss. `candidates` holds the output vectors of `batch.candidates`."""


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
        unscaled = upstream[0].is_cpu and upstream[0].item() == 1  # asking a GPU would mean waiting for it
        return (
            None,
            None,
            *(gradient if unscaled else gradient.mul_(upstream[0]) for gradient in ctx.gradients()),
        )
