"""Adagrad on some rows, in two passes over the gradient."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32, root
from narm_dist.kernels.cpu.launch import launch, parallel
from narm_dist.kernels.cpu.vectors import LANES, add_to, load, store

Array = np.ndarray


def sum_by_place(places: Tensor, values: Tensor, claims: Tensor) -> Tensor:
    """Adds each place's rows into its last, and zeroes the others. Returns the norms."""
    launch(_sum_by_place, places, values, claims, norms := torch.empty(len(values)))
    return norms


def update_rows(shard: Tensor, accumulators: Tensor, *gradient_scale_and_rate: Tensor | float) -> None:
    launch(
        _update_rows if accumulators.dim() == 1 else _update_elements,
        shard,
        accumulators,
        *gradient_scale_and_rate,
    )


@parallel
def _sum_by_place(places: Array, values: Array, claims: Array, norms: Array) -> None:
    for at in range(len(places)):
        claims[places[at]] = at
    for at in range(len(places)):
        last = claims[places[at]]
        for j in range(values.shape[1] if last != at else 0):
            values[last, j] += values[at, j]
        for j in range(values.shape[1] if last != at else 0):
            values[at, j] = 0
    for at in prange(len(places)):
        total = f32(0)
        for j in range(values.shape[1]):
            total += values[at, j] * values[at, j]
        norms[at] = np.sqrt(total)


@parallel
def _update_rows(
    shard: Array, accumulators: Array, places: Array, values: Array, norms: Array, scale: float, rate: float
) -> None:
    for at in prange(len(places)):
        if norms[at] != 0:  # so no two threads write the same row
            place = places[at]
            accumulators[place] += (norms[at] * scale) ** 2 / shard.shape[1]
            factor = f32(rate * scale / np.sqrt(accumulators[place]))
            for j in range(shard.shape[1]):
                shard[place, j] -= factor * values[at, j]


@parallel
def _update_elements(
    shard: Array, accumulators: Array, places: Array, values: Array, norms: Array, scale: float, rate: float
) -> None:
    for at in prange(len(places)):
        for j in range(0, shard.shape[1] if norms[at] != 0 else 0, LANES):
            gradient = load(values, at, j) * scale
            total = load(accumulators, places[at], j) + gradient * gradient
            store(accumulators, places[at], j, total)
            add_to(shard, places[at], j, gradient * -rate / root(total))
