import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from narm_dist.kernels.ranking import Ranking, ranking_gradients, ranking_losses
from tests.support.tensors import exact_copy

KINDS = ["bpr", "top1", "bpr-max", "top1-max"]
LN_3 = math.log(3)
# The target scores ln 3, and the negatives 0 and ln 3. So the sigmoids are 3/4 and 1/2, and s is 1/4 and 3/4.
LARGE = 1 / (1 + math.exp(-(LN_3**2)))
BY_HAND = {
    "bpr": -(math.log(3 / 4) + math.log(1 / 2)) / 2,
    "top1": ((1 / 4 + 1 / 2) + (1 / 2 + LARGE)) / 2,
    "bpr-max": -math.log(1 / 4 * 3 / 4 + 3 / 4 * 1 / 2) + 0.5 * 3 / 4 * LN_3**2,
    "top1-max": 1 / 4 * (1 / 4 + 1 / 2) + 3 / 4 * (1 / 2 + LARGE),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_loss_has_the_value_worked_by_hand(kind):
    given = torch.tensor([LN_3]), torch.tensor([[0, 50, LN_3]]), torch.tensor([[True, False, True]])
    for losses in (
        ranking_losses(Ranking(kind, False, 0.5), *given),
        ranking_gradients(Ranking(kind, False, 0.5), *given)[0],
    ):
        assert losses.item() == pytest.approx(BY_HAND[kind], rel=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(st.booleans(), st.integers(1, 70), st.sampled_from([0.1, 3, 100]), st.sampled_from([0.02, 0.9]))
def test_gradients_match_the_definition_for_huge_scores_and_few_rivals_too(
    device, kind, tanh, count, size, share
):
    torch.manual_seed(0)
    ranking, rivals = Ranking(kind, tanh, 0.3, 1 + count % 3), torch.rand(9, count) < share
    given = size * torch.randn(9), size * torch.randn(9, count)
    exact = [exact_copy(tensor) for tensor in given]
    losses = ranking_losses(ranking, *exact, rivals)
    found = ranking_gradients(ranking, *(tensor.to(device) for tensor in (*given, rivals)))
    for actual, expected in zip(found, [losses, *torch.autograd.grad(losses.sum(), exact)], strict=True):
        torch.testing.assert_close(
            actual.double().cpu(), expected.detach(), atol=1e-5 * (1 + size**2), rtol=1e-4
        )
