"""Bias, mask, peak, exp and sum in one visit to each row of scores."""

from typing import Any

import numpy as np
import torch
from numba import prange, types
from numba.extending import overload
from torch import Tensor

from narm_dist.kernels.cpu.elementary import bits_of_float, exp, f32, float_of_bits
from narm_dist.kernels.cpu.launch import inlined, launch, parallel, routine
from narm_dist.kernels.softmax import Gradients, Sample, Softmax, in_chunks

Array = np.ndarray
_NO_SAMPLE = Sample(torch.empty(0), torch.empty(0, dtype=torch.int32), torch.empty(0, dtype=torch.int32))


def softmax_gradients(softmax: Softmax) -> Gradients:
    return in_chunks(softmax, exponentiate)


def exponentiate(scores: Tensor, sample: Sample | None) -> tuple[Tensor, Tensor]:
    peaks, sums = torch.empty(2, len(scores))
    stored = scores.view(torch.int16) if scores.dtype == torch.bfloat16 else scores  # NumPy has no bf16
    launch(_exponentiate, stored, *(sample or _NO_SAMPLE), peaks, sums)
    return peaks, sums


def _load(row: Array, at: int) -> np.float32:
    raise NotImplementedError("only compiled code can call this")


def _store(row: Array, at: int, value: np.float32) -> None:
    raise NotImplementedError("only compiled code can call this")


@overload(_load, strict=False)
def _load_of(row: Any, at: Any) -> Any:
    if row.dtype == types.float32:
        return lambda row, at: row[at]
    return lambda row, at: float_of_bits(np.int32(row[at] << 16))


@overload(_store, strict=False)
def _store_of(row: Any, at: Any, value: Any) -> Any:
    def store_fp32(row: Array, at: int, value: np.float32) -> None:
        row[at] = value

    def store_bf16(row: Array, at: int, value: np.float32) -> None:
        row[at] = np.int32(bits_of_float(value) + 0x8000) >> 16

    return store_fp32 if row.dtype == types.float32 else store_bf16


@inlined
def _ordered(bits: np.int32) -> np.int32:
    """Makes floats' bits sort as the floats do, and back. An integer maximum vectorises; a float one does not."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@routine
def _row(row: Array, bias: Array, item_rows: Array, target: int) -> tuple[np.float32, np.float32]:
    sampled, lowest = len(bias) > 0, f32(-1e30)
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
        _store(row, i, power)
        total += power
    return peak, total


@parallel
def _exponentiate(
    scores: Array, bias: Array, item_rows: Array, target_rows: Array, peaks: Array, sums: Array
) -> None:
    for t in prange(len(scores)):
        peaks[t], sums[t] = _row(scores[t], bias, item_rows, target_rows[t] if len(bias) else np.int32(-1))
