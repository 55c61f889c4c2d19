"""Adagrad on the rows that a step has read. Accumulators are [N], of a row's mean square, or [N, width]."""

from typing import NamedTuple

import torch
from torch import Tensor

from narm_dist.kernels.cpu import row_update as cpu


class RowGradient(NamedTuple):
    # In the shard; None for all of it. Where a place recurs, only one of its rows is not zero.
    places: Tensor | None
    values: Tensor
    norms: Tensor  # of each row


def summed_by_place(places: Tensor, values: Tensor, claims: Tensor) -> RowGradient:
    """May overwrite `values`. `claims` is room for a number for each row of the shard."""
    if not values.is_cpu:
        return plain_summed_by_place(places, values, claims)
    return RowGradient(places, values := values.contiguous(), cpu.sum_by_place(places, values, claims))


def plain_summed_by_place(places: Tensor, values: Tensor, claims: Tensor) -> RowGradient:
    # Each mention of a row claims it, and one wins. Unlike `unique`, this keeps shapes fixed,
    # so the host never waits for the device.
    claims[places] = torch.arange(len(places), dtype=torch.int32, device=places.device)
    summed = torch.zeros_like(values).index_add_(0, claims.index_select(0, places), values)
    return RowGradient(places, summed, torch.linalg.vector_norm(summed, dim=1))


def update_rows(
    shard: Tensor, accumulators: Tensor, gradient: RowGradient, scale: Tensor, rate: Tensor
) -> None:
    """One step with the gradient times `scale`. May overwrite the gradient."""
    if shard.is_cpu and gradient.places is not None:
        cpu.update_rows(shard, accumulators, gradient.places, *gradient[1:], float(scale), float(rate))
    else:
        plain_update_rows(shard, accumulators, gradient, scale, rate)


def plain_update_rows(
    shard: Tensor, accumulators: Tensor, gradient: RowGradient, scale: Tensor, rate: Tensor
) -> None:
    (places, values, norms), (count, width) = gradient, shard.shape
    scaled, share = (norms[:, None] * scale, 1 / width) if accumulators.dim() == 1 else (values * scale, 1)
    sums = accumulators.view(count, scaled.shape[1])
    if places is None:
        roots = sums.addcmul_(scaled, scaled, value=share).rsqrt()
        shard.addcmul_(values, roots.mul_(rate * scale), value=-1)
    else:
        roots = sums.index_add_(0, places, scaled.square_(), alpha=share).index_select(0, places).rsqrt_()
        shard.index_add_(0, places, values.mul_(roots.mul_(-rate * scale)))
