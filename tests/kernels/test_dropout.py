import pytest
import torch

from narm_dist.kernels.dropout import dropout


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_drops_the_given_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(1001, 99), share, training=True) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    assert (first == 0).float().mean() == pytest.approx(share, abs=0.005)
    for neighbour in (second, first.roll(1, 0), first.roll(1, 1)):
        assert ((first == 0) & (neighbour == 0)).float().mean() == pytest.approx(share**2, abs=0.005)


def test_the_gradient_goes_through_the_same_mask():
    values, upstream = torch.ones(9, 33, requires_grad=True), torch.randn(33, 9).T
    (kept := dropout(values, 0.5, training=True)).backward(upstream)
    assert torch.equal(values.grad, upstream * kept)


def test_changes_nothing_outside_training():
    assert dropout(torch.ones(9), 0.5, training=False).tolist() == [1] * 9
