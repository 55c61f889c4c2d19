"""Losses on literal values. The softmax's and the ranking losses' kernels have tests of their own."""

import math

import numpy as np
import pytest
import torch

from narm_dist.config import load_config
from narm_dist.data.popularity import Popularity
from narm_dist.objectives import build_objective, scores
from narm_dist.objectives.negatives import Sampler
from narm_dist.records import Batch, Future, Windows
from tests.support.tensors import assert_near

ln = math.log
CLICKS = np.array([16, 4, 1])


def loss_of(settings, queries, outputs, targets, negatives, bias, target_bias=None, has_future=None):
    """The mean over the targets, through the objective that a learner would build."""
    rows, windows = torch.tensor(targets + negatives, dtype=torch.int32), Windows(*[None] * 6)
    weights, windows = (
        torch.full([len(targets)], 1 / len(targets)),
        windows._replace(future=Future(None, has_future)),
    )
    batch = Batch(windows, None, rows, weights, None, torch.as_tensor(bias).float(), target_bias)
    objective = build_objective(load_config().loss.model_copy(update=settings), 0, None, torch.float32)
    return objective(queries, outputs[rows], batch)


def test_cross_entropy_with_in_batch_negatives_takes_off_gru4recs_logq():
    loss = load_config("gru4rec", {"loss.negatives": 7}).loss
    sampler, targets = (
        Sampler(loss, Popularity.from_runs(np.arange(4), CLICKS, 0.5)),
        np.array([0, 1], np.int32),
    )
    rows, bias = sampler.draw((0,), targets, slots=3)
    assert rows[3:].tolist() == [0, 0, 0, 0, 1, 1, 2]  # by the root of the clicks
    outputs, own = torch.tensor([[ln(32)], [ln(12)], [ln(5)]]), torch.from_numpy(sampler.correction(targets))
    found = loss_of({"kind": "sampled"}, torch.ones(2, 1), outputs, [0, 1], rows.tolist(), bias, own)
    # In the batch the items weigh 32/16 and 12/4. In the sample they weigh 32/4, 12/2 and 5/1.
    assert found.item() == pytest.approx(
        -(ln(2 / (2 + 3 + 2 * 6 + 5)) + ln(3 / (3 + 2 + 4 * 8 + 5))) / 2, rel=1e-5
    )


def test_distillation_mixes_the_target_with_the_teacher_where_there_is_a_future():
    outputs = torch.tensor(
        [[ln(3), ln(1)], [ln(1), ln(4)]]
    )  # the student gives 3/4 and 1/4, the teacher 1/5 and 4/5
    found = loss_of(
        {"teacher": 0.2}, torch.ones(2, 2), outputs, [0, 0], [1, 0], [0, 0], None, torch.tensor([1.0, 0])
    )
    taught = 0.8 * -ln(3 / 4) + 0.2 * -(ln(3 / 4) / 5 + 4 * ln(1 / 4) / 5)
    assert found.item() == pytest.approx((taught - ln(3 / 4)) / 2, rel=1e-5)


def test_the_cosine_loss_is_one_minus_the_cosine_and_leaves_the_items_alone():
    queries, outputs = (
        torch.tensor([[3.0, 4]], requires_grad=True),
        torch.tensor([[2.0, 0]], requires_grad=True),
    )
    (found := loss_of({"kind": "cosine"}, queries, outputs, [0], [], [])).backward()
    assert found.item() == pytest.approx(1 - 3 / 5) and outputs.grad is None


@pytest.mark.parametrize(
    "settings", [{"kind": "bpr-max"}, {"kind": "top1", "tanh": True}, {"teacher": 0.3}], ids=str
)
def test_gradients_are_the_slopes_of_the_loss_in_any_number_of_parts(settings, monkeypatch):
    monkeypatch.setattr(scores, "HOST_SCORES", 8)
    torch.manual_seed(0)
    leaves, learning = (
        [torch.randn(size, 4, requires_grad=True) for size in (5, 6)],
        2 if "teacher" in settings else 4,
    )

    def value():
        return loss_of(
            settings, *leaves, [0, 1, 2, 2, 3], [2, 4, 5, 0], [0.5, 0, -1, -1e30], None, torch.ones(5)
        )

    for leaf, gradient in zip(leaves, torch.autograd.grad(value(), leaves), strict=True):
        slopes = torch.zeros_like(leaf)
        for index in np.ndindex(len(leaf), learning):
            for step, sign in ((0.01, 1), (-0.02, -1), (0.01, 0)):
                leaf.data[index] += step
                slopes[index] += sign * value().item() / 0.02
        assert_near([gradient], [slopes], 2e-3)
