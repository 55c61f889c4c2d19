"""A matrix product for use inside compiled loops, on operands that are already in the cache.

A BLAS call packs its operands and clears its result first, which at our sizes costs as much as the product. Numba
cannot keep a block of sums in vector registers by itself, so that one loop is given to LLVM directly.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from narm_dist.kernels.cpu.launch import intrinsic, routine

# The block of sums fills twelve vector registers, under AVX-512 as under AVX2.
ROWS, COLUMNS = 6, 32 if binding.get_host_cpu_features().get("avx512f") else 16
_VECTOR = ir.VectorType(ir.FloatType(), COLUMNS)


def padded(matrix: Tensor) -> Tensor:
    """A contiguous copy that `add_product` can take on its right."""
    return torch.nn.functional.pad(matrix, (0, -matrix.shape[-1] % COLUMNS)).contiguous()


@intrinsic
def _add_block(_: Any, out: Any, left: Any, right: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (first_row, first_column) = signature.args[:3], arguments[3:]
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(kinds, arguments, strict=False)
        ]

        def address(operand: int, i: Any, j: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[operand], arrays[operand], [i, j])

        def vector_at(operand: int, i: Any) -> Any:
            return builder.bitcast(address(operand, i, first_column), _VECTOR.as_pointer())

        # Rows past the end repeat the last one, and so store the same sums again.
        height, depth = cgutils.unpack_tuple(builder, arrays[1].shape)
        last, rows = (
            builder.sub(height, height.type(1)),
            [builder.add(first_row, height.type(n)) for n in range(ROWS)],
        )
        rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in rows]
        sums = [cgutils.alloca_once_value(builder, builder.load(vector_at(0, i), align=4)) for i in rows]
        everywhere = ir.VectorType(ir.IntType(32), COLUMNS)(None)
        with cgutils.for_range(builder, depth) as loop:
            factors = builder.load(vector_at(2, loop.index), align=4)
            for i, total in zip(rows, sums, strict=True):
                value = builder.insert_element(
                    _VECTOR(None), builder.load(address(1, i, loop.index)), depth.type(0)
                )
                product = builder.fmul(
                    builder.shuffle_vector(value, value, everywhere), factors, flags=["contract"]
                )
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for i, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), vector_at(0, i), align=4)

    return types.none(out, left, right, types.intp, types.intp), generate


@routine
def add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """out += left @ right, in fp32. `out` and `right` are contiguous, and a multiple of COLUMNS wide."""
    for column in range(0, right.shape[1], COLUMNS):
        for row in range(0, len(left), ROWS):
            _add_block(out, left, right, row, column)
