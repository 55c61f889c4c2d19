"""Bias, mask, peak, exp and sum in one visit to each row of bf16 scores. The products are left to torch."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import bits_of_float, exp, f32, float_of_bits
from narm_dist.kernels.cpu.launch import inlined, launch, parallel, routine
from narm_dist.kernels.softmax import LOWEST, Sample

Array = np.ndarray
_NO_SAMPLE = Sample(torch.empty(0), torch.empty(0, dtype=torch.int32), torch.empty(0, dtype=torch.int32))


def exponentiate(scores: Tensor, sample: Sample | None) -> tuple[Tensor, Tensor]:
    peaks, sums = torch.empty(2, len(scores))
    launch(_exponentiate, scores.view(torch.int16), *(sample or _NO_SAMPLE), peaks, sums)  # NumPy has no bf16
    return peaks, sums


@inlined
def _load(row: Array, at: int) -> np.float32:
    return float_of_bits(np.int32(row[at] << 16))


@inlined
def _ordered(bits: np.int32) -> np.int32:
    """Makes floats' bits sort as the floats do, and back. An integer maximum vectorises; a float one does not."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@routine
def _row(row: Array, bias: Array, item_rows: Array, target: int) -> tuple[np.float32, np.float32]:
    sampled, lowest = len(bias) > 0, f32(LOWEST)
    highest = _ordered(bits_of_float(lowest))
    for i in range(len(row)):
        logit = _load(row, i)
        if sampled:
            logit += bias[i]
            logit = lowest if item_rows[i] == target else logit
        highest = max(highest, _ordered(bits_of_float(logit)))
    peak, total = float_of_bits(_ordered(highest)), f32(0)
    for i in range(len(row)):
        if sampled:
            power = exp(_load(row, i) + bias[i] - peak)
            power = f32(0) if item_rows[i] == target else power
        else:
            power = exp(_load(row, i) - peak)
        row[i] = np.int32(bits_of_float(power) + 0x8000) >> 16
        total += power
    return peak, total


@parallel
def _exponentiate(
    scores: Array, bias: Array, item_rows: Array, target_rows: Array, peaks: Array, sums: Array
) -> None:
    for t in prange(len(scores)):
        peaks[t], sums[t] = _row(scores[t], bias, item_rows, target_rows[t] if len(bias) else np.int32(-1))
