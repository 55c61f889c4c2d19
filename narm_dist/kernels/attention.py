"""Causal additive attention over ragged windows.

Pair arrays are [P, L]: entry (p, k) relates position p to the click k places before it, and counts only
where k < span[p].
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from narm_dist.kernels import fast_kernels, opaque


@opaque
def energies(projections: Tensor, vector: Tensor, span: Tensor, history: int) -> Tensor:
    """vector · sigmoid(projections[p, 0] + projections[p - k, 1]) from [P, 2, H], in fp32; 0 outside the span."""
    kernels = fast_kernels("attention", projections)
    if kernels is None:
        return plain_energies(projections, vector, span, history)
    return Energies.apply(projections, vector, span, history, kernels)


@opaque
def pool(weights: Tensor, values: Tensor, span: Tensor) -> Tensor:
    """The sum over k of weights[p, k] * values[p - k]."""
    kernels = fast_kernels("attention", values)
    if kernels is None:
        return plain_pool(weights, values, span)
    return Pool.apply(weights, values.contiguous(), span, kernels)


@opaque
@torch.no_grad()
def similarities(now: Tensor, earlier: Tensor, span: Tensor, history: int) -> Tensor:
    """now[p] · earlier[p - k], without gradients; 0 outside the span."""
    kernels = fast_kernels("attention", now)
    if kernels is None:
        return torch.stack([(now * earlier.roll(k, 0)).sum(1) * (k < span) for k in range(history)], 1)
    # This is the gradient of `pool` for its weights.
    (weights, out), earlier = now.new_zeros(2, len(span), history), earlier.contiguous()
    kernels.pool_backward(now.contiguous(), weights, earlier, span, out, torch.empty_like(earlier))
    return out


def looking_back(values: Tensor, history: int) -> Tensor:
    """values[p - k], whatever the span; 0 before the first position."""
    return torch.nn.functional.pad(values, (history - 1, 0)).unfold(0, history, 1).flip(1)


def plain_energies(projections: Tensor, vector: Tensor, span: Tensor, history: int) -> Tensor:
    now, earlier = projections.unbind(1)
    columns = [((now + earlier.roll(k, 0)).sigmoid() * vector).sum(1) * (k < span) for k in range(history)]
    return torch.stack(columns, 1)


def plain_pool(weights: Tensor, values: Tensor, span: Tensor) -> Tensor:
    terms = ((weights[:, k] * (k < span))[:, None] * values.roll(k, 0) for k in range(weights.shape[1]))
    return sum(terms, torch.zeros_like(values))


class Energies(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, projections: Tensor, vector: Tensor, span: Tensor, history: int, kernels: ModuleType
    ) -> Tensor:
        out = vector.new_zeros(len(span), history)
        kernels.energies(projections, vector, span, out)
        ctx.saved = projections, vector, span, kernels
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        projections, vector, span, kernels = ctx.saved
        d_projections = torch.empty_like(projections)
        d_vector = kernels.energies_backward(
            gradients[0].contiguous(), projections, vector, span, d_projections
        )
        return d_projections, d_vector, None, None, None


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor, span: Tensor, kernels: ModuleType) -> Tensor:
        out = torch.empty_like(values)
        kernels.pool(weights, values, span, out)
        ctx.saved = weights, values, span, kernels
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        weights, values, span, kernels = ctx.saved
        d_weights, d_values = torch.zeros_like(weights), torch.empty_like(values)
        kernels.pool_backward(gradients[0].contiguous(), weights, values, span, d_weights, d_values)
        return d_weights, d_values, None, None
