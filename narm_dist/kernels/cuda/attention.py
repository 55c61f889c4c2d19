"""Attention over ragged windows. A program takes a few positions, and steps back as far as any of them looks.

Backward passes gather from the later positions that looked here, so they need no atomics.
"""

import triton
import triton.language as tl
from torch import Tensor

from narm_dist.kernels.cuda.tiles import load, tile_width


def energies(projections: Tensor, vector: Tensor, span: Tensor, out: Tensor) -> None:
    _launch(_energies, span, out, len(vector), projections, vector)


def energies_backward(
    d_out: Tensor, projections: Tensor, vector: Tensor, span: Tensor, d_projections: Tensor
) -> Tensor:
    d_vector = vector.new_empty(triton.cdiv(len(span), _block(len(vector))), len(vector))
    _launch(_energies_backward, span, d_out, len(vector), projections, vector, d_projections, d_vector)
    return d_vector.sum(0)


def pool(weights: Tensor, values: Tensor, span: Tensor, out: Tensor) -> None:
    _launch(_pool, span, weights, values.shape[1], values, out)


def pool_backward(
    d_out: Tensor, weights: Tensor, values: Tensor, span: Tensor, d_weights: Tensor, d_values: Tensor
) -> None:
    _launch(_pool_backward, span, weights, values.shape[1], values, d_out, d_weights, d_values)


def _block(width: int) -> int:
    return max(1, 512 // tile_width(width))


def _launch(kernel: triton.JITFunction, span: Tensor, pairs: Tensor, width: int, *arrays: Tensor) -> None:
    block, tile = _block(width), tile_width(width)
    kernel[(triton.cdiv(len(span), block),)](
        span, len(span), pairs, pairs.shape[1], *arrays, width, tile, block, num_warps=max(2, tile // 256)
    )


@triton.jit
def _positions(spans, count, H: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr):
    p = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    j = tl.arange(0, TILE)[None, :]
    return p, j, tl.load(spans + p, p < count, other=0), (p < count) & (j < H)


@triton.jit
def _reach(spans, count, history, BLOCK: tl.constexpr):
    """One more than the longest distance from which any position looks back into this block."""
    first, reach = tl.program_id(0) * BLOCK, 0
    for start in range(0, BLOCK + history, 64):
        ahead = start + tl.arange(0, 64)
        span = tl.load(spans + first + ahead, first + ahead < count, other=0)
        reach = tl.maximum(reach, tl.max(tl.where(ahead - span + 1 < BLOCK, tl.minimum(span, ahead + 1), 0)))
    return reach


@triton.jit(do_not_specialize=["count", "history"])
def _energies(
    spans, count, out, history, projections, vector, H: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr
):
    p, j, span, here = _positions(spans, count, H, TILE, BLOCK)
    now, v = load(projections + p * 2 * H + j, here), load(vector + j, j < H)
    for k in range(tl.max(span)):
        earlier = load(projections + (p - k) * 2 * H + H + j, here & (k < span))
        tl.store(out + p * history + k, tl.sum(v * tl.sigmoid(now + earlier), 1, keep_dims=True), k < span)


@triton.jit(do_not_specialize=["count", "history"])
def _energies_backward(
    spans,
    count,
    d_out,
    history,
    projections,
    vector,
    d_projections,
    d_vector,
    H: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    p, j, span, here = _positions(spans, count, H, TILE, BLOCK)
    own = projections + p * 2 * H + j
    as_now, as_earlier, v = load(own, here), load(own + H, here), load(vector + j, j < H)
    d_now = tl.zeros((BLOCK, TILE), tl.float32)
    d_earlier, d_v = tl.zeros_like(d_now), tl.zeros_like(d_now)
    for k in range(tl.max(span)):
        d_energy = load(d_out + p * history + k, k < span)
        gate = tl.sigmoid(as_now + load(own - k * 2 * H + H, here & (k < span)))
        d_v += d_energy * gate
        d_now += d_energy * gate * (1 - gate)
    for k in range(_reach(spans, count, history, BLOCK)):
        seen = k < tl.load(spans + p + k, p + k < count, other=0)
        gate = tl.sigmoid(as_earlier + load(own + k * 2 * H, here & seen))
        d_earlier += load(d_out + (p + k) * history + k, seen) * gate * (1 - gate)
    tl.store(d_projections + p * 2 * H + j, d_now * v, here)
    tl.store(d_projections + p * 2 * H + H + j, d_earlier * v, here)
    tl.store(d_vector + tl.program_id(0).to(tl.int64) * H + j, tl.sum(d_v, 0, keep_dims=True), j < H)


@triton.jit(do_not_specialize=["count", "history"])
def _pool(
    spans, count, weights, history, values, out, H: tl.constexpr, TILE: tl.constexpr, BLOCK: tl.constexpr
):
    p, j, span, here = _positions(spans, count, H, TILE, BLOCK)
    total = tl.zeros((BLOCK, TILE), tl.float32)
    for k in range(tl.max(span)):
        total += load(weights + p * history + k, k < span) * load(values + (p - k) * H + j, here & (k < span))
    tl.store(out + p * H + j, total, here)


@triton.jit(do_not_specialize=["count", "history"])
def _pool_backward(
    spans,
    count,
    weights,
    history,
    values,
    d_out,
    d_weights,
    d_values,
    H: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    p, j, _, here = _positions(spans, count, H, TILE, BLOCK)
    value, total = load(values + p * H + j, here), tl.zeros((BLOCK, TILE), tl.float32)
    for k in range(_reach(spans, count, history, BLOCK)):
        seen, pair = k < tl.load(spans + p + k, p + k < count, other=0), (p + k) * history + k
        d_later = load(d_out + (p + k) * H + j, here & seen)
        total += load(weights + pair, seen) * d_later
        tl.store(d_weights + pair, tl.sum(d_later * value, 1, keep_dims=True), seen)
    tl.store(d_values + p * H + j, total, here)
