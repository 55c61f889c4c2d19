"""The GRU's recurrence. A thread walks six windows of similar length together, to reuse each weight it loads.

Inside the kernels every array is H wide: a position has three rows of inputs, and four of gates.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32, sigmoid, tanh
from narm_dist.kernels.cpu.launch import launch, parallel, routine, threads
from narm_dist.kernels.cpu.products import ROWS, multiply, padded
from narm_dist.kernels.cpu.vectors import LANES, aligned_zeros, load, store
from narm_dist.records import Windows

Array = np.ndarray
TAKES_FIRST_STATES = True
_ZERO_STATES = torch.empty(0, 0)


def forward(
    projected: Tensor,
    weight: Tensor,
    bias: Tensor,
    windows: Windows,
    states: Tensor,
    previous: Tensor,
    gates: Tensor,
    first: Tensor = _ZERO_STATES,
) -> None:
    x, bias, gates = (tensor.view(-1, weight.shape[1]) for tensor in (projected, bias, gates))
    launch(_forward, x, padded(weight.T), bias, *windows[:2], first, states, previous, gates, threads())


def backward(
    d_states: Tensor,
    weight: Tensor,
    windows: Windows,
    previous: Tensor,
    gates: Tensor,
    d_projected: Tensor,
    d_recurrent: Tensor,
) -> None:
    by_gate = (tensor.view(-1, weight.shape[1]) for tensor in (gates, d_projected, d_recurrent))
    launch(_backward, d_states, padded(weight), *windows[:2], previous, *by_gate, threads())


@routine
def _forward_share(
    x: Array,
    weight: Array,
    bias: Array,
    starts: Array,
    lengths: Array,
    first_states: Array,
    states: Array,
    previous: Array,
    gates: Array,
    share: range,
) -> None:
    hidden = len(weight)
    state, product = aligned_zeros(ROWS, hidden, f32), aligned_zeros(ROWS, weight.shape[1], f32)
    for first in share:
        state.fill(0)
        product.fill(0)
        for lane in range(min(ROWS, len(first_states) - first)):
            for j in range(0, hidden, LANES):
                store(state, lane, j, load(first_states, first + lane, j))
        for step in range(lengths[first]):
            if step > 0 or len(first_states):
                multiply(product, state, weight, False)
            for lane in range(min(ROWS, len(starts) - first)):
                p = starts[first + lane] + step
                for j in range(0, hidden if step < lengths[first + lane] else 0, LANES):
                    reset = sigmoid(load(x, 3 * p, j) + load(product, lane, j) + load(bias, 0, j))
                    update = sigmoid(
                        load(x, 3 * p + 1, j) + load(product, lane, hidden + j) + load(bias, 1, j)
                    )
                    old, carried = (
                        load(state, lane, j),
                        load(product, lane, 2 * hidden + j) + load(bias, 2, j),
                    )
                    candidate = tanh(load(x, 3 * p + 2, j) + reset * carried)
                    new = candidate + update * (old - candidate)
                    store(state, lane, j, new)
                    store(states, p, j, new)
                    store(previous, p, j, old)
                    for gate, value in enumerate((reset, update, candidate, carried)):
                        store(gates, 4 * p + gate, j, value)


@routine
def _backward_share(
    d_states: Array,
    weight: Array,
    starts: Array,
    lengths: Array,
    previous: Array,
    gates: Array,
    d_x: Array,
    d_product: Array,
    share: range,
) -> None:
    hidden, one = d_states.shape[1], f32(1)
    d_state, latest = aligned_zeros(ROWS, weight.shape[1], f32), aligned_zeros(3 * ROWS, hidden, f32)
    for first in share:
        d_state.fill(0)
        latest.fill(0)
        for step in range(lengths[first] - 1, -1, -1):
            for lane in range(min(ROWS, len(starts) - first)):
                p = starts[first + lane] + step
                for j in range(0, hidden if step < lengths[first + lane] else 0, LANES):
                    reset, update = load(gates, 4 * p, j), load(gates, 4 * p + 1, j)
                    candidate, carried = load(gates, 4 * p + 2, j), load(gates, 4 * p + 3, j)
                    d_new = load(d_state, lane, j) + load(d_states, p, j)
                    d_candidate = d_new * (one - update) * (one - candidate * candidate)
                    d_update = d_new * (load(previous, p, j) - candidate) * update * (one - update)
                    d_reset = d_candidate * carried * reset * (one - reset)
                    store(d_state, lane, j, d_new * update)
                    for gate, value in enumerate((d_reset, d_update, d_candidate)):
                        store(d_x, 3 * p + gate, j, value)
                        store(d_product, 3 * p + gate, j, through := value * reset if gate == 2 else value)
                        store(latest, 3 * lane + gate, j, through)
            if step > 0:
                multiply(d_state, latest.reshape(ROWS, 3 * hidden), weight, True)


@parallel
def _forward(
    x: Array,
    weight: Array,
    bias: Array,
    starts: Array,
    lengths: Array,
    first_states: Array,
    states: Array,
    previous: Array,
    gates: Array,
    shares: int,
) -> None:
    for share in prange(shares):
        firsts = range(ROWS * np.int64(share), len(starts), ROWS * shares)
        _forward_share(x, weight, bias, starts, lengths, first_states, states, previous, gates, firsts)


@parallel
def _backward(
    d_states: Array,
    weight: Array,
    starts: Array,
    lengths: Array,
    previous: Array,
    gates: Array,
    d_x: Array,
    d_product: Array,
    shares: int,
) -> None:
    for share in prange(shares):
        firsts = range(ROWS * np.int64(share), len(starts), ROWS * shares)
        _backward_share(d_states, weight, starts, lengths, previous, gates, d_x, d_product, firsts)
