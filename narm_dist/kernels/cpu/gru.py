"""The GRU's recurrence. A thread walks six windows of similar length together, to reuse each weight it loads."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32, sigmoid, tanh
from narm_dist.kernels.cpu.launch import launch, parallel, routine, threads
from narm_dist.kernels.cpu.products import ROWS, add_product, padded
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
    thirds = projected.unflatten(1, (3, -1)), padded(weight.T), bias.view(3, -1)
    launch(_forward, *thirds, windows.starts, windows.lengths, first, states, previous, gates, threads())


def backward(
    d_states: Tensor,
    weight: Tensor,
    windows: Windows,
    previous: Tensor,
    gates: Tensor,
    d_projected: Tensor,
    d_recurrent: Tensor,
) -> None:
    results = d_projected.unflatten(1, (3, -1)), d_recurrent.unflatten(1, (3, -1))
    launch(
        _backward,
        d_states,
        padded(weight),
        windows.starts,
        windows.lengths,
        previous,
        gates,
        *results,
        threads(),
    )


@routine
def _cell(x: Array, product: Array, bias: Array, state: Array, new: Array, old: Array, gates: Array) -> None:
    hidden = len(new)
    for gate in range(2):
        for j in range(hidden):
            gates[gate, j] = sigmoid(x[gate, j] + product[gate * hidden + j] + bias[gate, j])
    for j in range(hidden):
        old[j], gates[3, j] = state[j], product[2 * hidden + j] + bias[2, j]
    for j in range(hidden):
        gates[2, j] = tanh(x[2, j] + gates[0, j] * gates[3, j])
    for j in range(hidden):
        new[j] = state[j] = gates[2, j] + gates[1, j] * (old[j] - gates[2, j])


@routine
def _cell_backward(
    d_state: Array, old: Array, gates: Array, d_x: Array, d_product: Array, flat: Array
) -> None:
    """Leaves in `d_state` what reaches the old state directly, and in `flat` a copy of `d_product`."""
    hidden = len(old)
    for j in range(hidden):
        d_x[2, j] = d_state[j] * (f32(1) - gates[1, j]) * (f32(1) - gates[2, j] * gates[2, j])
    for j in range(hidden):
        d_x[1, j] = d_state[j] * (old[j] - gates[2, j]) * gates[1, j] * (f32(1) - gates[1, j])
    for j in range(hidden):
        d_x[0, j] = d_x[2, j] * gates[3, j] * gates[0, j] * (f32(1) - gates[0, j])
    for j in range(hidden):
        d_state[j] *= gates[1, j]
    for gate in range(3):
        for j in range(hidden):
            flat[gate * hidden + j] = d_product[gate, j] = d_x[gate, j] * (
                gates[0, j] if gate == 2 else f32(1)
            )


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
    state, product = np.empty((ROWS, len(weight)), f32), np.empty((ROWS, weight.shape[1]), f32)
    for first in share:
        state.fill(0)
        for lane, given in enumerate(first_states[first : first + ROWS]):
            for j in range(len(given)):
                state[lane, j] = given[j]
        for step in range(lengths[first]):
            product.fill(0)
            if step > 0 or len(first_states):
                add_product(product, state, weight)
            for lane in range(min(ROWS, len(starts) - first)):
                if step < lengths[first + lane]:
                    p = starts[first + lane] + step
                    _cell(x[p], product[lane], bias, state[lane], states[p], previous[p], gates[p])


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
    d_state, flat = np.empty((ROWS, weight.shape[1]), f32), np.empty((ROWS, len(weight)), f32)
    for first in share:
        d_state.fill(0)
        flat.fill(0)
        for step in range(lengths[first] - 1, -1, -1):
            for lane in range(min(ROWS, len(starts) - first)):
                if step < lengths[first + lane]:
                    p = starts[first + lane] + step
                    for j in range(d_states.shape[1]):
                        d_state[lane, j] += d_states[p, j]
                    _cell_backward(d_state[lane], previous[p], gates[p], d_x[p], d_product[p], flat[lane])
            if step > 0:
                add_product(d_state, flat, weight)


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
