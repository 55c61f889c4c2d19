"""Attention over ragged windows, visiting only the pairs that exist.

Inside the kernels, position p has the projections 2p, for when it is the latest click, and 2p + 1.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32, sigmoid
from narm_dist.kernels.cpu.launch import inlined, launch, parallel
from narm_dist.kernels.cpu.vectors import LANES, add_to, dot, load, store, summed, zeros

Array = np.ndarray
PART = 64  # positions in one unit of work; fixed, so that sums do not depend on the thread count


def energies(projections: Tensor, vector: Tensor, span: Tensor, out: Tensor) -> None:
    launch(_energies, projections.flatten(0, 1), vector[None], span, out)


def energies_backward(
    d_out: Tensor, projections: Tensor, vector: Tensor, span: Tensor, d_projections: Tensor
) -> Tensor:
    d_vector = torch.zeros(-(-len(span) // PART), len(vector))
    rows, d_rows = projections.flatten(0, 1), d_projections.zero_().view(-1, len(vector))
    launch(_energies_backward, d_out, rows, vector[None], span, d_rows, d_vector)
    return d_vector.sum(0)


def pool(weights: Tensor, values: Tensor, span: Tensor, out: Tensor) -> None:
    launch(_pool, weights, values, span, out)


def pool_backward(
    d_out: Tensor, weights: Tensor, values: Tensor, span: Tensor, d_weights: Tensor, d_values: Tensor
) -> None:
    launch(_pool_backward, d_out, weights, values, span, d_weights, d_values.zero_())


@inlined
def _boundary(span: Array, part: Any) -> int:
    """The first position from `part * PART` on that no history reaches back across, so parts share no sums."""
    boundary = position = min(part * PART, len(span))
    while position < len(span) and (span[position] == 0 or position - span[position] + 1 < boundary):
        position += 1
        if span[position - 1]:
            boundary = position
    return boundary


@inlined
def _gate(projections: Array, p: int, k: int, j: int) -> Any:
    return sigmoid(load(projections, 2 * p, j) + load(projections, 2 * (p - k) + 1, j))


@parallel
def _energies(projections: Array, vector: Array, span: Array, out: Array) -> None:
    for index in prange(len(span)):
        p = np.int64(index)
        for k in range(span[p]):
            total = zeros()
            for j in range(0, vector.shape[1], LANES):
                total = total + load(vector, 0, j) * _gate(projections, p, k, j)
            out[p, k] = summed(total)


@parallel
def _energies_backward(
    d_out: Array, projections: Array, vector: Array, span: Array, d_projections: Array, d_vector: Array
) -> None:
    for index in prange(len(d_vector)):
        part = np.int64(index)
        for p in range(_boundary(span, part), _boundary(span, part + 1)):
            for j in range(0, vector.shape[1], LANES):
                d_now, d_own, own = zeros(), zeros(), load(vector, 0, j)
                for k in range(span[p]):
                    gate = _gate(projections, p, k, j)
                    weighted = d_out[p, k] * gate
                    d_sum = weighted * own * (f32(1) - gate)
                    d_now, d_own = d_now + d_sum, d_own + weighted
                    add_to(d_projections, 2 * (p - k) + 1, j, d_sum)
                store(d_projections, 2 * p, j, d_now)
                add_to(d_vector, part, j, d_own)


@parallel
def _pool(weights: Array, values: Array, span: Array, out: Array) -> None:
    for index in prange(len(span)):
        p = np.int64(index)
        for j in range(0, values.shape[1], LANES):
            total = zeros()
            for k in range(span[p]):
                total = total + weights[p, k] * load(values, p - k, j)
            store(out, p, j, total)


@parallel
def _pool_backward(
    d_out: Array, weights: Array, values: Array, span: Array, d_weights: Array, d_values: Array
) -> None:
    for part in prange(-(-len(span) // PART)):
        for p in range(_boundary(span, np.int64(part)), _boundary(span, np.int64(part) + 1)):
            for k in range(span[p]):
                d_weights[p, k] = dot(d_out, p, values, p - k)
                for j in range(0, values.shape[1], LANES):
                    add_to(d_values, p - k, j, weights[p, k] * load(d_out, p, j))
