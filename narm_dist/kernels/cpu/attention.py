"""Attention over ragged windows, visiting only the pairs that exist."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32, sigmoid
from narm_dist.kernels.cpu.launch import inlined, launch, parallel

Array = np.ndarray
PART = 64  # positions in one unit of work; fixed, so that sums do not depend on the thread count


def energies(projections: Tensor, vector: Tensor, span: Tensor, out: Tensor) -> None:
    launch(_energies, projections, vector, span, out)


def energies_backward(
    d_out: Tensor, projections: Tensor, vector: Tensor, span: Tensor, d_projections: Tensor
) -> Tensor:
    d_vector = torch.zeros(-(-len(span) // PART), len(vector))
    launch(_energies_backward, d_out, projections, vector, span, d_projections.zero_(), d_vector)
    return d_vector.sum(0)


def pool(weights: Tensor, values: Tensor, span: Tensor, out: Tensor) -> None:
    launch(_pool, weights, values, span, out.zero_())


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


@parallel
def _energies(projections: Array, vector: Array, span: Array, out: Array) -> None:
    for index in prange(len(span)):
        p = np.int64(index)
        for k in range(span[p]):
            total = f32(0)
            for j in range(len(vector)):
                total += vector[j] * sigmoid(projections[p, 0, j] + projections[p - k, 1, j])
            out[p, k] = total


@parallel
def _energies_backward(
    d_out: Array, projections: Array, vector: Array, span: Array, d_projections: Array, d_vector: Array
) -> None:
    for part in prange(len(d_vector)):
        gate = np.empty(len(vector), f32)
        for p in range(_boundary(span, np.int64(part)), _boundary(span, np.int64(part) + 1)):
            for k in range(span[p]):
                d_energy = d_out[p, k]
                for j in range(len(vector)):
                    gate[j] = sigmoid(projections[p, 0, j] + projections[p - k, 1, j])
                for j in range(len(vector)):
                    d_vector[part, j] += d_energy * gate[j]
                    gate[j] *= d_energy * vector[j] * (f32(1) - gate[j])
                for j in range(len(vector)):
                    d_projections[p, 0, j] += gate[j]
                for j in range(len(vector)):
                    d_projections[p - k, 1, j] += gate[j]


@parallel
def _pool(weights: Array, values: Array, span: Array, out: Array) -> None:
    for index in prange(len(span)):
        p = np.int64(index)
        for k in range(span[p]):
            weight = weights[p, k]
            for j in range(values.shape[1]):
                out[p, j] += weight * values[p - k, j]


@parallel
def _pool_backward(
    d_out: Array, weights: Array, values: Array, span: Array, d_weights: Array, d_values: Array
) -> None:
    for part in prange(-(-len(span) // PART)):
        for p in range(_boundary(span, np.int64(part)), _boundary(span, np.int64(part) + 1)):
            for k in range(span[p]):
                weight, total = weights[p, k], f32(0)
                for j in range(values.shape[1]):
                    total += d_out[p, j] * values[p - k, j]
                    d_values[p - k, j] += weight * d_out[p, j]
                d_weights[p, k] = total
