"""exp, sigmoid and bit casts in forms that LLVM can vectorise. It cannot do that with the C library's exp."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from narm_dist.kernels.cpu.launch import inlined

f32 = np.float32
EXP_LIMIT = 60  # far beyond what fp32 sums can see, and it keeps slow subnormal numbers out of later products


def _bit_cast(source: types.Type, result: types.Type) -> Any:
    def typer(_: Any, value: Any) -> tuple[Any, Any]:
        return result(source), lambda context, builder, _, args: builder.bitcast(
            args[0], context.get_value_type(result)
        )

    return intrinsic(typer)


float_of_bits = _bit_cast(types.int32, types.float32)
bits_of_float = _bit_cast(types.float32, types.int32)


@inlined
def exp(x: np.float32) -> np.float32:
    """2^n * e^r with |r| <= ln(2) / 2, and Taylor's series for e^r. The relative error is under 4e-6."""
    x = f32(-EXP_LIMIT) if x < f32(-EXP_LIMIT) else x
    x = f32(EXP_LIMIT) if x > f32(EXP_LIMIT) else x
    n = np.floor(x * f32(1.4426950408889634) + f32(0.5))
    r = x - n * f32(0.6931471805599453)
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return series * float_of_bits(np.int32((np.int32(n) + 127) << 23))


@inlined
def sigmoid(x: np.float32) -> np.float32:
    return f32(1) / (f32(1) + exp(-x))


@inlined
def tanh(x: np.float32) -> np.float32:
    return f32(2) * sigmoid(f32(2) * x) - f32(1)
