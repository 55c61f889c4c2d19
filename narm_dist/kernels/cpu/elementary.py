"""exp, log and sigmoid, for fp32 numbers and for vectors. LLVM can vectorise these, unlike the C library's."""

from typing import Any

import numpy as np

from narm_dist.kernels.cpu.launch import inlined
from narm_dist.kernels.cpu.vectors import FLOATS, LANES, call, lanewise, words_like

f32 = np.float32
EXP_LIMIT = 60  # far beyond what fp32 sums can see, and it keeps slow subnormal numbers out of later products


@lanewise
def larger(builder: Any, first: Any, second: Any) -> Any:
    """Unlike `max`, one instruction with no branch. It gives `second` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


@lanewise
def smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


@lanewise
def unless_same(builder: Any, value: Any, first: Any, second: Any) -> Any:
    """`value`, or 0 where the other two have the same bits."""
    first, second = (builder.bitcast(operand, words_like(value)) for operand in (first, second))
    return builder.select(builder.icmp_signed("==", first, second), value.type(None), value)


def _from_llvm(name: str, builder: Any, x: Any) -> Any:
    return call(builder, f"llvm.{name}.{f'v{LANES}' * (x.type == FLOATS)}f32", x.type, x)


@lanewise
def root(builder: Any, x: Any) -> Any:
    return _from_llvm("sqrt", builder, x)


@lanewise
def _rounded(builder: Any, x: Any) -> Any:
    return _from_llvm("rint", builder, x)


@lanewise
def _two_to(builder: Any, whole: Any) -> Any:
    words = words_like(whole)
    exponent = builder.add(builder.fptosi(whole, words), words(127))
    return builder.bitcast(builder.shl(exponent, words(23)), whole.type)


@inlined
def exp(x: Any) -> Any:
    """2^n * 2^r with |r| <= 1/2, and a fitted polynomial for 2^r. The relative error is under 4e-6."""
    x = smaller(f32(EXP_LIMIT), larger(f32(-EXP_LIMIT), x)) * f32(1.4426950408889634)
    n = _rounded(x)
    r = x - n
    series = f32(0.055508935) + r * (f32(0.009671744) + r * f32(0.001321870))
    series = f32(1) + r * (f32(0.693146855) + r * (f32(0.240222373) + r * series))
    return series * _two_to(n)


@inlined
def log_one_plus(x: np.float32) -> np.float32:
    """For x from 0 to 1, by the series of 2 atanh(z). The relative error is under 2e-6."""
    z = x / (f32(2) + x)
    w = z * z
    return f32(2) * z * (f32(1) + w * (f32(1 / 3) + w * (f32(1 / 5) + w * (f32(1 / 7) + w * f32(1 / 9)))))


@inlined
def sigmoid(x: Any) -> Any:
    return f32(1) / (f32(1) + exp(f32(0) - x))


@inlined
def tanh(x: Any) -> Any:
    return f32(2) * sigmoid(f32(2) * x) - f32(1)
