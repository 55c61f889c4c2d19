"""Scaling rows to a length, and its gradient, in one visit to each row."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32, larger
from narm_dist.kernels.cpu.launch import launch, parallel
from narm_dist.kernels.cpu.vectors import LANES, dot, load, store

Array = np.ndarray


def scale(rows: Tensor, length: float, shortest: float) -> tuple[Tensor, Tensor]:
    """The scaled rows, and one over their former lengths."""
    launch(
        _scale,
        rows,
        f32(length),
        f32(shortest),
        out := torch.empty_like(rows),
        inverse := torch.empty(len(rows)),
    )
    return out, inverse


def scale_backward(gradient: Tensor, rows: Tensor, inverse: Tensor, length: float) -> Tensor:
    launch(_scale_backward, gradient.contiguous(), rows, inverse, f32(length), out := torch.empty_like(rows))
    return out


@parallel
def _scale(rows: Array, length: np.float32, shortest: np.float32, out: Array, inverse: Array) -> None:
    for i in prange(len(rows)):
        inverse[i] = own = f32(1) / larger(shortest, np.sqrt(dot(rows, i, rows, i)))
        for j in range(0, rows.shape[1], LANES):
            store(out, i, j, load(rows, i, j) * (own * length))


@parallel
def _scale_backward(gradient: Array, rows: Array, inverse: Array, length: np.float32, out: Array) -> None:
    for i in prange(len(rows)):
        along = dot(gradient, i, rows, i) * inverse[i] * inverse[i]
        for j in range(0, rows.shape[1], LANES):
            store(out, i, j, (load(gradient, i, j) - load(rows, i, j) * along) * (inverse[i] * length))
