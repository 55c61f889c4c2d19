"""Shapes that suit the matrix units."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def tile_width(width: int) -> int:
    return max(16, triton.next_power_of_2(width))


def padded(matrix: Tensor, rows_multiple: int, dtype: torch.dtype) -> Tensor:
    """A copy in whole, aligned tiles, filled out with zeros, so that kernels need no masks."""
    rows, width = matrix.shape
    tiles = matrix.new_zeros(triton.cdiv(rows, rows_multiple) * rows_multiple, tile_width(width), dtype=dtype)
    tiles[:rows, :width] = matrix
    return tiles


@triton.jit
def dot(left, right, total=None):
    """fp32 operands keep their accuracy, at the price of three tf32 products."""
    return tl.dot(left, right, total, input_precision="tf32x3")


@triton.jit
def load(pointers, mask):
    return tl.load(pointers, mask, other=0.0).to(tl.float32)
