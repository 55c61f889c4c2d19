"""exp, log, sigmoid and bit casts in forms that LLVM can vectorise. It cannot do that with the C library's exp."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from narm_dist.kernels.cpu.launch import inlined, intrinsic

f32 = np.float32
EXP_LIMIT = 60  # far beyond what fp32 sums can see, and it keeps slow subnormal numbers out of later products


@intrinsic
def float_of_bits(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda _, builder, __, values: builder.bitcast(
        values[0], ir.FloatType()
    )


@intrinsic
def bits_of_float(_: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda _, builder, __, values: builder.bitcast(
        values[0], ir.IntType(32)
    )


@intrinsic
def larger(_: Any, first: Any, second: Any) -> Any:
    """Unlike `max`, one instruction with no branch. It gives `second` if either is NaN."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return types.float32(types.float32, types.float32), generate


@inlined
def exp(x: np.float32) -> np.float32:
    """2^n * 2^r with |r| <= 1/2, and a fitted polynomial for 2^r. The relative error is under 4e-6."""
    x = -larger(f32(-EXP_LIMIT), -larger(f32(-EXP_LIMIT), x)) * f32(1.4426950408889634)
    n = np.rint(x)
    r = x - n
    series = f32(0.055508935) + r * (f32(0.009671744) + r * f32(0.001321870))
    series = f32(1) + r * (f32(0.693146855) + r * (f32(0.240222373) + r * series))
    return series * float_of_bits(np.int32((np.int32(n) + 127) << 23))


@inlined
def log_one_plus(x: np.float32) -> np.float32:
    """For x from 0 to 1, by the series of 2 atanh(z). The relative error is under 2e-6."""
    z = x / (f32(2) + x)
    w = z * z
    return f32(2) * z * (f32(1) + w * (f32(1 / 3) + w * (f32(1 / 5) + w * (f32(1 / 7) + w * f32(1 / 9)))))


@inlined
def sigmoid(x: np.float32) -> np.float32:
    return f32(1) / (f32(1) + exp(-x))


@inlined
def tanh(x: np.float32) -> np.float32:
    return f32(2) * sigmoid(f32(2) * x) - f32(1)
