import pytest
import torch

from narm_dist.kernels.attention import energies, pool, similarities
from tests.support.tensors import assert_near, exact_copy, ragged_windows, with_gradients

LENGTHS, HISTORY = [2, 9, 3, 30, 2, 14, 4, 2, 25, 5, 3, 7, 2, 41], 12


def pair_by_pair(projections, vector, values, span):
    rows = []
    for p, count in enumerate(span.tolist()):
        row = torch.zeros_like(values[0])
        for earlier in range(p - count + 1, p + 1):
            row = row + vector @ torch.sigmoid(projections[p, 0] + projections[earlier, 1]) * values[earlier]
        rows.append(row)
    return torch.stack(rows)


def check(hidden, device, dtype, tolerance):
    span = ragged_windows(LENGTHS, HISTORY, device, positions=230).span
    projections, values = (
        torch.randn(len(span), 2, hidden).to(device, dtype),
        torch.randn(len(span), hidden).to(device, dtype),
    )
    inputs = [tensor.requires_grad_() for tensor in (projections, torch.randn(hidden, device=device), values)]
    # The 5 shows that `pool` ignores weights beyond the span.
    beyond = 5 * (torch.arange(HISTORY, device=device) >= span[:, None])
    result = pool(energies(*inputs[:2], span, HISTORY) + beyond, values, span)
    exact = list(map(exact_copy, inputs))
    assert_near(with_gradients(result, inputs), with_gradients(pair_by_pair(*exact, span), exact), tolerance)


@pytest.mark.parametrize("hidden", [7, 40])
def test_attention_and_gradients_match_a_loop_over_pairs(backend, hidden):
    check(hidden, backend.device, torch.float32, 1e-4)


def test_similarities_are_dot_products_with_earlier_positions(backend):
    span = ragged_windows(LENGTHS[:3], 5, backend.device, positions=20).span
    now, earlier = torch.randn(2, len(span), 7, device=backend.device)
    expected = [
        [now[p] @ earlier[p - k] if k < count else 0 for k in range(5)] for p, count in enumerate(span)
    ]
    assert_near([similarities(now, earlier, span, 5)], [expected])


@pytest.mark.gpu
def test_bf16_stays_near_float64():
    check(100, torch.device("cuda"), torch.bfloat16, 1e-2)
