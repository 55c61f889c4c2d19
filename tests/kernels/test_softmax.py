import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.kernels import softmax
from narm_dist.kernels.softmax import Sample, Softmax, softmax_gradients
from tests.support.tensors import assert_near, exact_copy


def check(device, count, item_count, width, sampled, dtype=torch.float32, tolerance=1e-4, spread=1.0):
    queries, items = torch.randn(count, width) * spread / width**0.5, torch.randn(item_count, width)
    weights, outside = torch.rand(count), torch.randn(count)
    weights[1::7] = 0
    rows = torch.randint(9, (item_count + count,), dtype=torch.int32)
    sample = Sample(torch.randn(item_count), rows[:item_count], rows[item_count:]) if sampled else None

    exact = exact_copy(queries), exact_copy(items)
    logits = exact[0] @ exact[1].T
    if sample:
        logits = (logits + sample.bias).masked_fill(
            sample.target_rows[:, None] == sample.item_rows, -torch.inf
        )
    normalisers = torch.cat([logits, outside[:, None]], 1).logsumexp(1)
    expected = normalisers, *torch.autograd.grad((weights * normalisers).sum(), exact)

    queries, items, weights, outside = (tensor.to(device) for tensor in (queries, items, weights, outside))
    sample = sample and Sample(*(field.to(device) for field in sample))
    problem = Softmax(
        queries, items, weights, lambda own, part: own.logaddexp(outside[part]), dtype, sample, item_count + 1
    )
    *results, item_gradient = softmax_gradients(problem)
    assert_near([*results, item_gradient()], expected, tolerance)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("count", "item_count"), [(131, 1103), (1100, 3), (30, 1)])
def test_normalisers_and_gradients_match_the_dense_softmax(backend, monkeypatch, count, item_count, sampled):
    monkeypatch.setattr(softmax, "CHUNK_BYTES", 1000)
    check(backend.device, count, item_count, 10, sampled)


@given(st.integers(1, 100), st.integers(1, 300), st.integers(1, 70), st.booleans(), st.booleans())
def test_the_cpu_kernel_takes_any_shape(count, item_count, width, sampled, in_bf16):
    torch.manual_seed(count)
    dtype, tolerance = (torch.bfloat16, 4e-2) if in_bf16 else (torch.float32, 1e-4)
    check(torch.device("cpu"), count, item_count, width, sampled, dtype, tolerance)


def test_scores_in_the_hundreds_do_not_overflow(backend):
    check(backend.device, 20, 50, 10, sampled=True, spread=200, tolerance=1e-3)


def test_a_shard_may_have_no_items(backend):
    check(backend.device, 5, 0, 10, sampled=False)


@pytest.mark.parametrize(("width", "sampled"), [(50, False), (128, True), (201, False), (300, True)])
def test_bf16_stays_near_float64(backend, width, sampled):
    if backend.name == "interpreter":
        pytest.skip("Triton's interpreter has no bf16")
    check(backend.device, 300, 2500, width, sampled, torch.bfloat16, tolerance=1e-2)
