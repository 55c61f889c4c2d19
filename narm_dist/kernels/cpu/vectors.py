"""A vector register as a value in Numba code, for the loops that are too short for LLVM to vectorise well.

It holds LANES words of 32 bits. Arithmetic reads them as fp32, and repeats a plain number across them.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from narm_dist.kernels.cpu.launch import inlined, intrinsic

# Of the processor that Numba compiles for: this one, unless NUMBA_CPU_FEATURES says otherwise.
_told: str | None = getattr(config, "CPU_FEATURES", None)
FEATURES = (codegen.get_host_cpu_features() if _told is None else _told).split(",")
LANES = 16 if "+avx512f" in FEATURES else 8
WORD = ir.IntType(32)
FLOATS, WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(WORD, LANES)


class VectorType(types.Type):
    pass


VECTOR = VectorType("vector")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def repeated(builder: Any, value: Any) -> Any:
    """An fp32 or int32 number in every lane."""
    first = builder.insert_element(FLOATS(None), builder.bitcast(value, ir.FloatType()), WORD(0))
    return builder.shuffle_vector(first, first, WORDS(None))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def words_like(value: Any) -> Any:
    return WORDS if value.type == FLOATS else WORD


def lanewise(generate: Callable[..., Any], symbol: Any = None) -> Any:
    """Makes LLVM instructions a Numba function of fp32 numbers, of vectors, or of both. `symbol` is an operator."""

    class Typing(AbstractTemplate):
        key = symbol or generate

        def generic(self, operands: Any, _: Any) -> Any:
            if VECTOR in operands or not symbol:
                kinds = [kind if kind in (VECTOR, types.int32) else types.float32 for kind in operands]
                return signature(VECTOR if VECTOR in operands else types.float32, *kinds)

    def lower(_: Any, builder: Any, kinds: Any, values: Any) -> Any:
        if kinds.return_type == VECTOR:
            values = [value if value.type == FLOATS else repeated(builder, value) for value in values]
        return generate(builder, *values)

    infer_global(Typing.key, types.Function(Typing))
    for kinds in [(VECTOR, types.Any), (types.float32, VECTOR)] if symbol else [(types.VarArg(types.Any),)]:
        lower_builtin(Typing.key, *kinds)(lower)
    return generate


for _name, _key in {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
}.items():
    lanewise(lambda builder, *pair, name=_name: getattr(builder, name)(*pair, flags=["contract"]), _key)


def pointer(context: Any, builder: Any, kind: Any, array: Any, *indices: Any) -> Any:
    return cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, array), indices
    )


def _within(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any]:
    """Where the vector at [i, j] of a matrix lies, and which of its lanes come before the end of that row."""
    width = builder.extract_value(context.make_array(kinds.args[0])(context, builder, values[0]).shape, 1)
    left = builder.bitcast(repeated(builder, builder.trunc(builder.sub(width, values[2]), WORD)), WORDS)
    at = builder.bitcast(pointer(context, builder, kinds.args[0], *values[:3]), FLOATS.as_pointer())
    return at, builder.icmp_signed("<", WORDS(list(range(LANES))), left)


@intrinsic
def load(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """`matrix[i, j : j + LANES]`, with zeros past the end of the row."""

    def generate(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        at, within = _within(context, builder, kinds, values)
        return call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, at, WORD(4), within, FLOATS(None))

    return VECTOR(matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, i: Any, j: Any, vector: Any) -> Any:
    """To `matrix[i, j : j + LANES]`, up to the end of the row."""

    def generate(context: Any, builder: Any, kinds: Any, values: Any) -> None:
        at, within = _within(context, builder, kinds, values)
        # Before AVX-512, a store under a mask is many times slower than a whole one.
        with builder.if_else(builder.extract_element(within, WORD(LANES - 1)), likely=True) as (whole, part):
            with whole:
                builder.store(values[3], at, align=4)
            with part:
                call(
                    builder,
                    f"llvm.masked.store.v{LANES}f32.p0",
                    ir.VoidType(),
                    values[3],
                    at,
                    WORD(4),
                    within,
                )

    return types.none(matrix, types.intp, types.intp, VECTOR), generate


@intrinsic
def zeros(_: Any) -> Any:
    return VECTOR(), lambda *_: FLOATS(None)


@intrinsic
def summed(_: Any, vector: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        total = call(
            builder, f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType(), ir.FloatType()(0), *values
        )
        total.fastmath.add("reassoc")
        return total

    return types.float32(VECTOR), generate


@intrinsic
def lanes_over(_: Any, values: Any, limits: Any) -> Any:
    """A bit for each lane whose value is over its limit, or where either is NaN."""

    def generate(_: Any, builder: Any, __: Any, pair: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered(">", *pair), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(VECTOR, VECTOR), generate


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(*values, cgutils.false_bit)


@inlined
def dot(first: np.ndarray, i: int, second: np.ndarray, k: int) -> np.float32:
    """Of `first[i]` and `second[k]`."""
    total = zeros()
    for j in range(0, first.shape[1], LANES):
        total = total + load(first, i, j) * load(second, k, j)
    return summed(total)


@inlined
def add_to(matrix: np.ndarray, i: int, j: int, vector: Any) -> None:
    store(matrix, i, j, load(matrix, i, j) + vector)


@inlined
def aligned_zeros(height: int, width: int, dtype: Any) -> np.ndarray:
    """A matrix whose vectors each lie within one cache line, if `width` is a multiple of LANES."""
    room = np.zeros(height * width + 16, dtype)
    skipped = -np.int64(room.ctypes.data) % 64 // 4
    return room[skipped : skipped + height * width].reshape(height, width)
