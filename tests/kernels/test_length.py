import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.kernels.length import InOnePass, WithLength
from tests.support.tensors import assert_near, exact_copy


@pytest.mark.parametrize("form", [InOnePass, WithLength])
@given(st.integers(1, 9), st.integers(2, 70))
def test_rows_and_gradients_match_normalize_on_a_slice_of_columns(form, count, width):
    torch.manual_seed(width)
    matrix, upstream = torch.randn(count, width + 3, requires_grad=True), torch.randn(count, width)
    exact = exact_copy(matrix)
    ours, expected = form.apply(matrix[:, 1:-2], 12), 12 * torch.nn.functional.normalize(exact[:, 1:-2])
    gradients = (
        torch.autograd.grad(ours, matrix, upstream),
        torch.autograd.grad(expected, exact, upstream.double()),
    )
    assert_near([ours, *gradients[0]], [expected, *gradients[1]], 1e-5)


@pytest.mark.parametrize("form", [InOnePass, WithLength])
def test_a_row_of_zeros_stays_zero(form):
    assert not form.apply(torch.zeros(2, 5), 12).any()
