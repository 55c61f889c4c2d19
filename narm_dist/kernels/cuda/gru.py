"""The GRU's recurrence as one launch: a program walks 16 windows of similar length from start to end."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from narm_dist.kernels.cuda.tiles import dot, load, tile_width
from narm_dist.records import Windows

LANES = 16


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
    tile = min(tile_width(hidden), 128 if weight.element_size() == 2 else 32)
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


@triton.jit(do_not_specialize=["count"])
def _forward(
    starts,
    lengths,
    count,
    weight,
    projected,
    bias,
    states,
    previous,
    gates,
    H: tl.constexpr,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
):
    start, length = _lanes(starts, lengths, count, LANES)
    step, longest = 0, tl.max(length)
    while step < longest:
        p, running = start + step, step < length
        for column in range(0, H, TILE):
            j = column + tl.arange(0, TILE)[None, :]
            here = running & (j < H)
            x = projected + p * 3 * H + j
            reset = load(x, here) + load(bias + j, j < H)
            update = load(x + H, here) + load(bias + H + j, j < H)
            candidate = load(x + 2 * H, here)
            recalled = tl.zeros((LANES, TILE), tl.float32) + load(bias + 2 * H + j, j < H)
            old = load(states + (p - 1) * H + j, here & (step > 0))
            if step > 0:
                for inner in range(0, H, TILE):
                    k = inner + tl.arange(0, TILE)
                    state = tl.load(states + (p - 1) * H + k[None, :], running & (k[None, :] < H), other=0.0)
                    w, inside = weight + j * H + k[:, None], (j < H) & (k[:, None] < H)
                    reset = dot(state, tl.load(w, inside, other=0.0), reset)
                    update = dot(state, tl.load(w + H * H, inside, other=0.0), update)
                    recalled = dot(state, tl.load(w + 2 * H * H, inside, other=0.0), recalled)
            reset, update = tl.sigmoid(reset), tl.sigmoid(update)
            candidate = 2 * tl.sigmoid(2 * (candidate + reset * recalled)) - 1
            tl.store(states + p * H + j, candidate + update * (old - candidate), here)
            tl.store(previous + p * H + j, old, here)
            saved = gates + p * 4 * H + j
            tl.store(saved, reset, here)
            tl.store(saved + H, update, here)
            tl.store(saved + 2 * H, candidate, here)
            tl.store(saved + 3 * H, recalled, here)
        tl.debug_barrier()  # the next step reads what other threads have just stored
        step += 1


@triton.jit(do_not_specialize=["count"])
def _backward(
    starts,
    lengths,
    count,
    weight,
    d_states,
    previous,
    gates,
    carried,
    d_projected,
    d_recurrent,
    H: tl.constexpr,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
):
    start, length = _lanes(starts, lengths, count, LANES)
    last = tl.max(length) - 1
    step = last
    while step >= 0:
        p, followed = start + step, step + 1 < length
        for column in range(0, H, TILE):
            j = column + tl.arange(0, TILE)[None, :]
            here = (step < length) & (j < H)
            d_state = load(d_states + p * H + j, here) + load(carried + (p + 1) * H + j, followed & (j < H))
            saved = gates + p * 4 * H + j
            reset, update = load(saved, here), load(saved + H, here)
            candidate, recalled = load(saved + 2 * H, here), load(saved + 3 * H, here)
            old = load(previous + p * H + j, here)
            if step < last:
                for inner in range(0, 3 * H, TILE):
                    k = inner + tl.arange(0, TILE)
                    later = d_recurrent + (p + 1) * 3 * H + k[None, :]
                    later = tl.load(later, followed & (k[None, :] < 3 * H), other=0.0)
                    w = tl.load(weight + k[:, None] * H + j, (k[:, None] < 3 * H) & (j < H), other=0.0)
                    d_state = dot(later, w, d_state)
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
