import copy

import pytest
import torch

from narm_dist.kernels.gru import gru_states
from tests.support.tensors import assert_near, exact_copy, ragged_windows, with_gradients

LENGTHS = [2, 9, 3, 2, 14, 4, 2, 2, 5, 3, 7, 2, 3, 4, 6, 2, 2, 3, 8]


def one_window_at_a_time(gru, inputs, windows):
    spans = sorted(zip(windows.starts.tolist(), windows.lengths.tolist(), strict=True))
    return torch.cat([gru(inputs[start : start + length])[0] for start, length in spans if length])


def check(hidden, windows, device, tolerance, mixed=False):
    gru, inputs = (
        torch.nn.GRU(6, hidden).to(device),
        torch.randn(len(windows.span), 6, device=device).requires_grad_(),
    )
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
        states = gru_states(gru, inputs, windows)
    exact_gru, exact_inputs = copy.deepcopy(gru).double().cpu(), exact_copy(inputs)
    expected = one_window_at_a_time(exact_gru, exact_inputs, windows)
    assert_near(
        with_gradients(states, [inputs, *gru.parameters()]),
        with_gradients(expected, [exact_inputs, *exact_gru.parameters()]),
        tolerance,
    )


@pytest.mark.parametrize("hidden", [7, 40])
def test_states_and_gradients_match_a_gru_run_on_each_window(backend, hidden):
    check(hidden, ragged_windows(LENGTHS, 6, backend.device, positions=90), backend.device, 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [100, 200])
def test_bf16_stays_near_float64(hidden):
    device = torch.device("cuda")
    check(hidden, ragged_windows([*LENGTHS, 70] * 10, 50, device), device, 2e-2, mixed=True)


def test_a_nan_input_reaches_later_states_of_its_window_only(backend):
    windows = ragged_windows([4, 4], 6, backend.device)
    inputs = torch.zeros(6, 6, device=backend.device)
    inputs[1] = torch.nan
    states = gru_states(torch.nn.GRU(6, 7).to(backend.device), inputs, windows)
    assert states.isnan().any(1).tolist() == [False, True, True, False, False, False]


def test_windows_can_start_from_given_states(backend):
    windows, gru = (
        ragged_windows(LENGTHS, 6, backend.device, positions=90),
        torch.nn.GRU(6, 7).to(backend.device),
    )
    inputs, first = (torch.randn(90, width, device=backend.device) for width in (6, 7))
    spans = sorted(zip(windows.starts.tolist(), windows.lengths.tolist(), range(90), strict=True))
    expected = torch.cat([gru(inputs[start : start + n], first[at, None])[0] for start, n, at in spans if n])
    weights = list(gru.parameters())
    assert_near(
        with_gradients(gru_states(gru, inputs, windows, first), weights),
        with_gradients(expected, weights),
        1e-3,
    )
