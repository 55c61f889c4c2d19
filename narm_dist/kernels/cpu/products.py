"""A matrix product for use inside compiled loops, on operands that are already in the cache.

A BLAS call packs its operands and clears its result first, which at our sizes costs as much as the product.

Operands are fp32, or, if HAS_BF16, int32 words that each hold a pair of bf16 numbers. The product of two such
words is the sum of their halves' products, so any pairing along the shared axis will do if both operands have it.
"""

from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import cgutils
from torch import Tensor

from narm_dist.kernels.cpu.launch import inlined, intrinsic, routine
from narm_dist.kernels.cpu.vectors import (
    FEATURES,
    FLOATS,
    LANES,
    WORDS,
    aligned_zeros,
    call,
    lanewise,
    load,
    pointer,
    repeated,
    store,
)

ROWS, COLUMNS = 6, 2 * LANES  # the block of sums fills twelve vector registers
# Processors with AMX put their bf16 speed there, and not into the instruction for pairs.
HAS_BF16 = "+avx512bf16" in FEATURES and "+amx-bf16" not in FEATURES


def padded(matrix: Tensor) -> Tensor:
    """A contiguous copy that a product can take on its right."""
    return torch.nn.functional.pad(matrix, (0, -matrix.shape[-1] % LANES)).contiguous()


@lanewise
def paired(builder: Any, low: Any, high: Any) -> Any:
    """Both vectors rounded to bf16, in one."""
    low, high = (builder.add(builder.bitcast(half, WORDS), WORDS(1 << 15)) for half in (low, high))
    return builder.bitcast(
        builder.or_(builder.lshr(low, WORDS(16)), builder.and_(high, WORDS(-1 << 16))), FLOATS
    )


def _multiply_add(builder: Any, in_pairs: bool, total: Any, *factors: Any) -> Any:
    if not in_pairs:
        return builder.fadd(total, builder.fmul(*factors, flags=["contract"]), flags=["contract"])
    words = (builder.bitcast(factor, WORDS) for factor in factors)
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *words)


def _block(vectors: int) -> Any:
    """ROWS rows of the product, for so many vectors of columns."""

    def generate(context: Any, builder: Any, kinds: Any, values: Any) -> None:
        row, column, adds = values[3:]
        height, depth = cgutils.unpack_tuple(
            builder, context.make_array(kinds.args[1])(context, builder, values[1]).shape
        )

        def element(operand: int, i: Any, j: Any) -> Any:
            return pointer(context, builder, kinds.args[operand], values[operand], i, j)

        def vectors_of(operand: int, i: Any) -> list[Any]:
            columns = (builder.add(column, column.type(n * LANES)) for n in range(vectors))
            return [builder.bitcast(element(operand, i, j), FLOATS.as_pointer()) for j in columns]

        # Rows past the end repeat the last one, and so store the same sums again.
        last, rows = builder.sub(height, height.type(1)), [builder.add(row, row.type(n)) for n in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in rows]
        results = [result for i in rows for result in vectors_of(0, i)]
        sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in results]
        with builder.if_then(adds):
            for total, result in zip(sums, results, strict=True):
                builder.store(builder.load(result, align=4), total)
        with cgutils.for_range(builder, depth) as loop:
            rights = [builder.load(at, align=4) for at in vectors_of(2, loop.index)]
            lefts = (repeated(builder, builder.load(element(1, i, loop.index))) for i in rows)
            for total, factors in zip(
                sums, ((left, right) for left in lefts for right in rights), strict=True
            ):
                in_pairs = kinds.args[1].dtype == types.int32
                builder.store(_multiply_add(builder, in_pairs, builder.load(total), *factors), total)
        for total, result in zip(sums, results, strict=True):
            builder.store(builder.load(total), result, align=4)

    return intrinsic(
        lambda _, out, left, right, row, column, adds: (
            types.none(out, left, right, types.intp, types.intp, types.boolean),
            generate,
        )
    )


_wide_block, _narrow_block = _block(2), _block(1)


@inlined
def multiply(out: np.ndarray, left: np.ndarray, right: np.ndarray, adds: bool) -> None:
    """out = left @ right, or += if it `adds`. `out` is fp32; it and `right` are a multiple of LANES wide."""
    width = right.shape[1]
    for column in range(0, width - LANES, COLUMNS):
        for row in range(0, len(left), ROWS):
            _wide_block(out, left, right, row, column, adds)
    for row in range(0, len(left) if width % COLUMNS else 0, ROWS):
        _narrow_block(out, left, right, row, width - LANES, adds)


@inlined
def is_paired(dtype: Any) -> bool:
    return bool(dtype.kind == "i")


@inlined
def whole_vectors(width: int) -> int:
    return -(-width // LANES) * LANES


@routine
def pack(rows: np.ndarray, out: np.ndarray, down: int, across: int) -> None:
    """Copies `rows`, pairing each element with the one so far down and across, if at all. Missing rows are zeros."""
    for i in range(len(out)):
        for j in range(0, out.shape[1], LANES):
            low = load(rows, i, j if i < len(rows) else rows.shape[1])
            high = load(rows, i + down, j + across if i + down < len(rows) else rows.shape[1])
            store(out, i, j, paired(low, high) if down or across else low)


@routine
def in_panels(rows: np.ndarray, dtype: Any) -> np.ndarray:
    """[panels, depth, COLUMNS]: rows on their side, for the right of a product. Pairs lie `depth` across."""
    count, depth = -(-len(rows) // COLUMNS), -(-rows.shape[1] // (1 + is_paired(dtype)))
    some = aligned_zeros(COLUMNS, whole_vectors(depth), dtype)
    panels = aligned_zeros(count * depth, COLUMNS, dtype).reshape(count, depth, COLUMNS)
    for panel in range(count):
        pack(rows[panel * COLUMNS : (panel + 1) * COLUMNS], some, 0, depth * is_paired(dtype))
        for j in range(depth):
            for t in range(COLUMNS):
                panels[panel, j, t] = some[t, j]
    return panels
