"""The softmax normaliser and its gradients in two sweeps, as in flash attention. No score reaches memory.

The first sweep finds each query's normaliser and its softmax-weighted mean item, which is its gradient.
The second computes the scores again for the items' gradients. Exponents are in base 2, as the hardware's are.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from narm_dist.kernels.cuda.tiles import dot, load, padded, tile_width
from narm_dist.kernels.softmax import Gradients, Softmax, in_chunks

LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-1e30)
PROGRAMS = 1024  # a sweep is split until there are about this many, to fill the card
PAD = 128  # a multiple of every tile's rows


class Tiling(NamedTuple):
    held: int  # rows that a program keeps
    swept: int  # rows that it loads at a time
    warps: int
    stages: int


# By the bytes in a padded row.
TILINGS = {128: Tiling(128, 64, 4, 3), 256: Tiling(128, 64, 8, 3), 512: Tiling(64, 32, 4, 2)}


def softmax_gradients(softmax: Softmax) -> Gradients:
    queries, items, weights, complete, dtype, sample, _ = softmax
    (count, width), item_count = queries.shape, len(items)
    tiling = TILINGS.get(max(min(TILINGS), tile_width(width) * dtype.itemsize))
    if tiling is None:  # too wide for a program's registers
        return in_chunks(softmax)
    query_tiles, item_tiles = padded(queries, PAD, dtype), padded(items, PAD, dtype)

    def sweep(kernel: triton.JITFunction, held: Tensor, swept: Tensor, splits: int, *arrays: Tensor) -> None:
        per_split = triton.cdiv(len(swept) // tiling.swept, splits) * tiling.swept
        kernel[len(held) // tiling.held, splits](
            query_tiles, item_tiles, *(sample or (None,) * 3), *arrays, count, item_count, per_split,
            width, held.shape[1], tiling.held, tiling.swept, num_warps=tiling.warps, num_stages=tiling.stages,
        )  # fmt: skip

    def splits_for(held: Tensor, swept: Tensor) -> int:
        return max(1, min(PROGRAMS * tiling.held // max(len(held), 1), len(swept) // (8 * tiling.swept)))

    splits = splits_for(query_tiles, item_tiles)
    partial, means = queries.new_empty(splits, count), queries.new_empty(splits, count, width)
    sweep(_sweep_items, query_tiles, item_tiles, splits, partial, means)
    normalisers = complete(partial.logsumexp(0) if splits > 1 else partial[0], slice(None))
    offsets = normalisers - weights.log()  # score - offset is the log of the score's gradient
    d_queries = _total(means.mul_((partial - offsets).exp_()[:, :, None]))

    splits = splits_for(item_tiles, query_tiles)
    d_items = items.new_empty(splits, item_count, width)
    sweep(_sweep_queries, item_tiles, query_tiles, splits, offsets, d_items)
    return normalisers, d_queries, lambda: _total(d_items)


def _total(parts: Tensor) -> Tensor:
    return parts.sum(0) if len(parts) > 1 else parts[0]


@triton.jit
def _rows(matrix, at, TILE: tl.constexpr):
    return tl.load(matrix + at[:, None].to(tl.int64) * TILE + tl.arange(0, TILE)[None, :])


@triton.jit
def _store_split(out, values, at, count, WIDTH: tl.constexpr, TILE: tl.constexpr):
    row, j = (tl.program_id(1).to(tl.int64) * count + at)[:, None], tl.arange(0, TILE)[None, :]
    tl.store(out + row * WIDTH + j, values, (at[:, None] < count) & (j < WIDTH))


@triton.jit(do_not_specialize=["count", "item_count", "per_split"])
def _sweep_items(
    queries, items, bias, item_rows, target_rows, partial, means, count, item_count, per_split,
    WIDTH: tl.constexpr, TILE: tl.constexpr, HELD: tl.constexpr, SWEPT: tl.constexpr,
):  # fmt: skip
    t = tl.program_id(0) * HELD + tl.arange(0, HELD)
    query = _rows(queries, t, TILE)
    if bias is not None:
        target = tl.load(target_rows + t, t < count)
    peak, total = tl.full((HELD,), LOWEST, tl.float32), tl.zeros((HELD,), tl.float32)
    mean = tl.zeros((HELD, TILE), tl.float32)
    first = tl.program_id(1) * per_split
    for start in range(first, tl.minimum(first + per_split, item_count), SWEPT):
        i = tl.multiple_of(start, SWEPT) + tl.arange(0, SWEPT)
        item = _rows(items, i, TILE)
        shift = tl.where(i < item_count, 0.0, -float("inf"))
        if bias is not None:
            shift += load(bias + i, i < item_count) * LOG2_E
        logits = dot(query, tl.trans(item)) * LOG2_E + shift[None, :]
        if bias is not None:
            hits = target[:, None] == tl.load(item_rows + i, i < item_count)[None, :]
            logits = tl.where(hits, -float("inf"), logits)
        higher = tl.maximum(peak, tl.max(logits, 1))
        powers, shrink = tl.exp2(logits - higher[:, None]), tl.exp2(peak - higher)
        total = total * shrink + tl.sum(powers, 1)
        mean = dot(powers.to(item.dtype), item, mean * shrink[:, None])
        peak = higher
    total = tl.where(total == 0, 1.0, total)  # nothing to score: the peak is still LOWEST
    tl.store(partial + tl.program_id(1) * count + t, (peak + tl.log2(total)) / LOG2_E, t < count)
    _store_split(means, mean / total[:, None], t, count, WIDTH, TILE)


@triton.jit(do_not_specialize=["count", "item_count", "per_split"])
def _sweep_queries(
    queries, items, bias, item_rows, target_rows, offsets, d_items, count, item_count, per_split,
    WIDTH: tl.constexpr, TILE: tl.constexpr, HELD: tl.constexpr, SWEPT: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0) * HELD + tl.arange(0, HELD)
    item = _rows(items, i, TILE)
    if bias is not None:
        shift, row = load(bias + i, i < item_count) * LOG2_E, tl.load(item_rows + i, i < item_count)
    gradient = tl.zeros((HELD, TILE), tl.float32)
    first = tl.program_id(1) * per_split
    for start in range(first, tl.minimum(first + per_split, count), SWEPT):
        t = tl.multiple_of(start, SWEPT) + tl.arange(0, SWEPT)
        query = _rows(queries, t, TILE)
        offset = tl.load(offsets + t, t < count, other=float("inf")) * LOG2_E
        logits = dot(item, tl.trans(query)) * LOG2_E - offset[None, :]
        if bias is not None:
            hits = row[:, None] == tl.load(target_rows + t, t < count)[None, :]
            logits = tl.where(hits, -float("inf"), logits + shift[:, None])
        gradient = dot(tl.exp2(logits).to(query.dtype), query, gradient)
    _store_split(d_items, gradient, i, item_count, WIDTH, TILE)
