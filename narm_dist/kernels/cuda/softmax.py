"""The softmax normaliser and its gradients in two sweeps, as in flash attention. No score reaches memory.

The first sweep finds each query's normaliser and its softmax-weighted mean item, which is its gradient.
The second computes the scores again for the items' gradients. Exponents are in base 2, as the hardware's are.
"""

import triton
import triton.language as tl
from torch import Tensor

from narm_dist.kernels.cuda.tiles import dot, load, padded, tile_width
from narm_dist.kernels.softmax import Gradients, Softmax, in_chunks

LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-1e30)
PROGRAMS = 768  # a sweep is split until there are about this many, to fill the card
PAD = 128  # a multiple of every tile's rows
HELD = 64  # rows that a program keeps
# By the bytes in a padded row: the rows that each sweep loads at a time, and how many loads it keeps in flight.
TILINGS = {128: (64, 128, 3), 256: (128, 128, 2), 512: (32, 32, 2)}


def softmax_gradients(softmax: Softmax) -> Gradients:
    queries, items, weights, complete, dtype, sample, _ = softmax
    (count, width), item_count, tile = queries.shape, len(items), tile_width(queries.shape[1])
    tiling = TILINGS.get(max(min(TILINGS), tile * dtype.itemsize))
    if tiling is None:  # too wide for a program's registers
        return in_chunks(softmax)
    items_at_a_time, queries_at_a_time, stages = tiling
    query_tiles, item_tiles = padded(queries, PAD, dtype), padded(items, PAD, dtype)

    def sweep(kernel: triton.JITFunction, swept: Tensor, at_a_time: int, vector: Tensor, out: Tensor) -> None:
        splits, held, _ = out.shape
        per_split = triton.cdiv(len(swept) // at_a_time, splits) * at_a_time
        kernel[triton.cdiv(held, HELD), splits](
            query_tiles, item_tiles, *(sample or (None,) * 3), vector, out, count, item_count, per_split,
            width, tile, HELD, at_a_time, num_warps=4, num_stages=stages,
        )  # fmt: skip

    splits = _splits(count, item_count)
    partial, means = queries.new_empty(splits, count), queries.new_empty(splits, count, width)
    sweep(_sweep_items, item_tiles, items_at_a_time, partial, means)
    normalisers = complete(partial.logcumsumexp(0)[-1], slice(None))  # one launch, where logsumexp takes nine
    offsets, d_queries = queries.new_empty(count), queries.new_empty(count, width)
    _join_splits[(triton.cdiv(count, 8),)](
        partial, means, normalisers, weights.contiguous(), offsets, d_queries, count, splits, width, tile, 8
    )

    def item_gradient() -> Tensor:
        parts = items.new_empty(_splits(item_count, count), item_count, width)
        sweep(_sweep_queries, query_tiles, queries_at_a_time, offsets, parts)
        return parts.sum(0) if len(parts) > 1 else parts[0]

    return normalisers, d_queries, item_gradient


def _splits(held: int, swept: int) -> int:
    return max(1, min(PROGRAMS * HELD // max(held, 1), swept // 512))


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


@triton.jit(do_not_specialize=["count", "splits"])
def _join_splits(
    partial, means, normalisers, weights, offsets, d_queries, count, splits,
    WIDTH: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    t, j = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None], tl.arange(0, TILE)[None, :]
    here = (t < count) & (j < WIDTH)
    # A score minus its query's offset is the log of that score's gradient.
    offset = load(normalisers + t, t < count) - tl.log(load(weights + t, t < count))
    gradient = tl.zeros((BLOCK, TILE), tl.float32)
    for split in tl.range(splits, loop_unroll_factor=4):
        row = split * count + t
        gradient += tl.exp(load(partial + row, t < count) - offset) * load(means + row * WIDTH + j, here)
    tl.store(offsets + t, offset, t < count)
    tl.store(d_queries + t * WIDTH + j, gradient, here)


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
