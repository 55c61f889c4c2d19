"""A GRU over ragged windows, giving the state after every click."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from narm_dist.kernels import fast_kernels, opaque
from narm_dist.records import Windows


@opaque
def gru_states(gru: nn.GRU, inputs: Tensor, windows: Windows, first: Tensor | None = None) -> Tensor:
    """[P, D] inputs to [P, H] states. The windows start from zero, or from the [S, H] `first`, a constant."""
    kernels = fast_kernels("gru", inputs)
    if kernels is None or (first is not None and not kernels.TAKES_FIRST_STATES):
        return plain_gru_states(gru, inputs, windows, first)
    device = inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype
    return Recurrence.apply(inputs.to(dtype), *gru.parameters(), windows, first, kernels)


def plain_gru_states(gru: nn.GRU, inputs: Tensor, windows: Windows, first: Tensor | None = None) -> Tensor:
    by_step, counts = in_steps(windows)
    start = None if first is None else first[None, : int(counts[0])].contiguous()
    return gru(nn.utils.rnn.PackedSequence(inputs[by_step], counts), start)[0].data[by_step.argsort()]


def in_steps(windows: Windows) -> tuple[Tensor, Tensor]:
    """The first position of every window, then the second of each that has one, and so on; and how many of each."""
    steps = torch.arange(int(windows.lengths[0]), device=windows.lengths.device)[:, None]
    running = steps < windows.lengths
    return (windows.starts + steps)[running], running.sum(1).cpu()


class Recurrence(torch.autograd.Function):
    """Kernels do the sequential part alone. What can be one large matrix product is left to torch."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight_in: Tensor,
        weight: Tensor,
        bias_in: Tensor,
        bias: Tensor,
        windows: Windows,
        first: Tensor | None,
        kernels: ModuleType,
    ) -> Tensor:
        positions, hidden = len(inputs), weight.shape[1]
        weight_in, weight = weight_in.to(inputs.dtype), weight.to(inputs.dtype)
        projected = nn.functional.linear(inputs, weight_in, bias_in.to(inputs.dtype))
        states, previous = inputs.new_empty(positions, hidden), inputs.new_empty(positions, hidden)
        gates = inputs.new_empty(positions, 4, hidden)  # reset, update, candidate, and the state's part in it
        given = () if first is None else (first.contiguous(),)
        kernels.forward(projected, weight, bias, windows, states, previous, gates, *given)
        ctx.saved = inputs, weight_in, weight, windows, previous, gates, kernels
        return states

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight_in, weight, windows, previous, gates, kernels = ctx.saved
        d_projected, d_recurrent = both = gates.new_empty(2, len(gates), len(weight))
        kernels.backward(
            gradients[0].contiguous(), weight, windows, previous, gates, d_projected, d_recurrent
        )
        d_weights = d_projected.T @ inputs, d_recurrent.T @ previous
        return d_projected @ weight_in, *d_weights, *both.sum(1, dtype=torch.float32), None, None, None
