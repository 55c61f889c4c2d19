"""Random values addressed by row and column, so that any worker can make just its own."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.hashing import mix, u64
from narm_dist.kernels.cpu.launch import launch, parallel, serial


def fill_uniform(values: Tensor, rows: range, seed: int, bound: float) -> None:
    """Fills the given rows of a matrix with values between -bound and bound."""
    launch(_fill_uniform, values, rows.start, rows.step, seed, bound)


def dropped(values: Tensor, share: float, seed: int) -> Tensor:
    """Zero for about `share` of the elements, and the rest over 1 - share."""
    launch(_drop, values.contiguous().view(-1), share, seed, (out := torch.empty(values.shape)).view(-1))
    return out


@parallel
def _fill_uniform(values: np.ndarray, first: int, step: int, seed: int, bound: float) -> None:
    width, origin = values.shape[1], mix(u64(seed) + u64(1))
    for at in prange(len(values)):
        counter = origin + u64((first + np.int64(at) * step) * width)
        for j in range(width):
            values[at, j] = np.int32(mix(counter + u64(j)) >> u64(32)) * np.float32(bound / 2**31)


@serial
def _drop(values: np.ndarray, share: float, seed: int, out: np.ndarray) -> None:
    words = np.empty(len(out) // 4 + 1, u64)
    for at in range(len(words)):
        words[at] = mix(u64(seed + at))
    draws, threshold, kept = words.view(np.uint16), np.uint16(share * 65536), np.float32(1 / (1 - share))
    for at in range(len(out)):
        out[at] = values[at] * (kept if draws[at] >= threshold else np.float32(0))
