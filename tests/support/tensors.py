"""Ragged inputs, and comparisons with a float64 definition."""

import numpy as np
import torch

from narm_dist.data.histories import every_prefix
from narm_dist.data.sessions import Sessions
from narm_dist.data.windows import lay_out
from narm_dist.parallel.transfer import upload
from narm_dist.records import Histories, Reading


def sessions_of(lists):
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    return Sessions(np.array([click for clicks in lists for click in clicks], np.int32), offsets)


def histories_as_lists(histories):
    return [
        histories.clicks[end - span : end].tolist()
        for end, span in zip(histories.end, histories.span, strict=True)
    ]


def ragged_windows(lengths, history, device, positions=0):
    """With context-only positions wherever a session is longer than `history`, and in between, as under dwell time."""
    histories = every_prefix(
        sessions_of([[0] * length for length in lengths]), Reading(history), (history + 1) // 2
    )
    asked = np.arange(histories.size) % 3 != 1
    histories = Histories(histories.clicks, histories.end[asked], histories.span[asked])
    return upload(lay_out(histories, positions=positions), device)


def relative_error(actual, expected):
    actual, expected = (torch.as_tensor(tensor).detach().double().cpu() for tensor in (actual, expected))
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-12))


def assert_near(actual, expected, tolerance=1e-4):
    for index, (one, other) in enumerate(zip(actual, expected, strict=True)):
        assert relative_error(one, other) < tolerance, f"result {index}"


def with_gradients(result, inputs):
    """The result, and the gradients of a fixed random mix of its elements."""
    mix = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result)
    return [result, *torch.autograd.grad((result * mix).sum(), inputs)]


def exact_copy(tensor):
    return tensor.detach().double().cpu().requires_grad_()
