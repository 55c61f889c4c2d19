"""The GRU's recurrence as one launch: a program walks 16 windows of similar length from start to end.

Weights that fit one tile are loaded once. Wider ones are read from the cache at each step.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from narm_dist.kernels.cuda.tiles import dot, load, tile_width
from narm_dist.records import Windows

LANES = 16
TAKES_FIRST_STATES = False


def forward(
    projected: Tensor,
    weight: Tensor,
    bias: Tensor,
    windows: Windows,
    states: Tensor,
    previous: Tensor,
    gates: Tensor,
) -> None:
    _launch(_forward, windows, weight, projected, bias, states, previous, gates)


def backward(
    d_states: Tensor,
    weight: Tensor,
    windows: Windows,
    previous: Tensor,
    gates: Tensor,
    d_projected: Tensor,
    d_recurrent: Tensor,
) -> None:
    carried = torch.empty_like(previous, dtype=torch.float32)
    _launch(_backward, windows, weight, d_states, previous, gates, carried, d_projected, d_recurrent)


def _launch(kernel: triton.JITFunction, windows: Windows, weight: Tensor, *arrays: Tensor) -> None:
    count, hidden = len(windows.starts), weight.shape[1]
    tile = min(tile_width(hidden), 32 if weight.element_size() > 2 else 128 if hidden <= 128 else 64)
    kernel[(triton.cdiv(count, LANES),)](
        windows.starts,
        windows.lengths,
        count,
        weight,
        *arrays,
        hidden,
        tile,
        LANES,
        num_warps=max(2, tile // 16),
        num_stages=1,
    )


@triton.jit
def _lanes(starts, lengths, count, LANES: tl.constexpr):
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)
    start = tl.load(starts + lane, lane < count, other=0).to(tl.int64)
    return start[:, None], tl.load(lengths + lane, lane < count, other=0)[:, None]


@triton.jit
def _weights(weight, row, column, H: tl.constexpr):
    """A tile of each gate's matrix."""
    pointers, inside = weight + row * H + column, (row < H) & (column < H)
    return _thirds(pointers, inside, H * H)


@triton.jit
def _thirds(pointers, mask, stride):
    first, second = tl.load(pointers, mask, other=0.0), tl.load(pointers + stride, mask, other=0.0)
    return first, second, tl.load(pointers + 2 * stride, mask, other=0.0)


@triton.jit(do_not_specialize=["count"])
def _forward(
    starts, lengths, count, weight, projected, bias, states, previous, gates,
    H: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    start, length = _lanes(starts, lengths, count, LANES)
    step, longest, tile = 0, tl.max(length), tl.arange(0, TILE)
    if longest == 0:
        return
    resident = _weights(weight, tile[None, :], tile[:, None], H)
    while step < longest:
        p, running = start + step, step < length
        for column in range(0, H, TILE):
            j = column + tile[None, :]
            here = running & (j < H)
            x_reset, x_update, x_candidate = _thirds(projected + p * 3 * H + j, here, H)
            b_reset, b_update, b_recalled = _thirds(bias + j, j < H, H)
            old = load(states + (p - 1) * H + j, here & (step > 0))
            reset = tl.zeros((LANES, TILE), tl.float32)
            update, recalled = tl.zeros_like(reset), tl.zeros_like(reset)
            for inner in range(0, H, TILE):
                k = inner + tile
                state = tl.load(
                    states + (p - 1) * H + k[None, :], running & (step > 0) & (k[None, :] < H), other=0.0
                )
                w = resident if H <= TILE else _weights(weight, j, k[:, None], H)
                reset, update, recalled = (
                    dot(state, w[0], reset),
                    dot(state, w[1], update),
                    dot(state, w[2], recalled),
                )
            reset, update = tl.sigmoid(reset + b_reset + x_reset), tl.sigmoid(update + b_update + x_update)
            recalled += b_recalled
            candidate = 2 * tl.sigmoid(2 * (x_candidate + reset * recalled)) - 1
            tl.store(states + p * H + j, candidate + update * (old - candidate), here)
            tl.store(previous + p * H + j, old, here)
            _store_thirds(gates + p * 4 * H + j, reset, update, candidate, here, H)
            tl.store(gates + p * 4 * H + 3 * H + j, recalled, here)
        tl.debug_barrier()  # the next step reads what other threads have just stored
        step += 1


@triton.jit(do_not_specialize=["count"])
def _backward(
    starts, lengths, count, weight, d_states, previous, gates, carried, d_projected, d_recurrent,
    H: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    start, length = _lanes(starts, lengths, count, LANES)
    step, tile = tl.max(length) - 1, tl.arange(0, TILE)
    if step < 0:
        return
    resident = _weights(weight, tile[:, None], tile[None, :], H)
    while step >= 0:
        p, followed = start + step, step + 1 < length
        for column in range(0, H, TILE):
            j = column + tile[None, :]
            here = (step < length) & (j < H)
            direct = load(d_states + p * H + j, here) + load(carried + (p + 1) * H + j, followed & (j < H))
            saved = gates + p * 4 * H + j
            reset, update = load(saved, here), load(saved + H, here)
            candidate, recalled = load(saved + 2 * H, here), load(saved + 3 * H, here)
            old = load(previous + p * H + j, here)
            d_state = tl.zeros((LANES, TILE), tl.float32)
            for inner in range(0, H, TILE):
                k = inner + tile
                later = _thirds(d_recurrent + (p + 1) * 3 * H + k[None, :], followed & (k[None, :] < H), H)
                w = resident if H <= TILE else _weights(weight, k[:, None], j, H)
                d_state = dot(later[2], w[2], dot(later[1], w[1], dot(later[0], w[0], d_state)))
            d_state += direct
            d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
            d_update = d_state * (old - candidate) * update * (1 - update)
            d_reset = d_candidate * recalled * reset * (1 - reset)
            tl.store(carried + p * H + j, d_state * update, here)
            _store_thirds(d_projected + p * 3 * H + j, d_reset, d_update, d_candidate, here, H)
            _store_thirds(d_recurrent + p * 3 * H + j, d_reset, d_update, d_candidate * reset, here, H)
        tl.debug_barrier()
        step -= 1


@triton.jit
def _store_thirds(pointers, first, second, third, mask, H: tl.constexpr):
    tl.store(pointers, first, mask)
    tl.store(pointers + H, second, mask)
    tl.store(pointers + 2 * H, third, mask)
