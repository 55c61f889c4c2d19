"""A GRU over ragged windows, giving the state after every click."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from narm_dist.kernels import fast_kernels
from narm_dist.records import Windows


def gru_states(gru: nn.GRU, inputs: Tensor, windows: Windows) -> Tensor:
    """[P, D] inputs to [P, H] states. Each window starts from a zero state."""
    kernels = fast_kernels("gru", inputs)
    if kernels is None:
        return plain_gru_states(gru, inputs, windows)
    device = inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype
    return Recurrence.apply(inputs.to(dtype), *gru.parameters(), windows, kernels)


def plain_gru_states(gru: nn.GRU, inputs: Tensor, windows: Windows) -> Tensor:
    steps = torch.arange(int(windows.lengths[0]), device=inputs.device)[:, None]
    running = steps < windows.lengths
    by_step = (windows.starts + steps)[running]
    states = gru(nn.utils.rnn.PackedSequence(inputs[by_step], running.sum(1).cpu()))[0].data
    return states[by_step.argsort()]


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
        kernels: ModuleType,
    ) -> Tensor:
        positions, hidden = len(inputs), weight.shape[1]
        weight_in, weight = weight_in.to(inputs.dtype), weight.to(inputs.dtype)
        projected = nn.functional.linear(inputs, weight_in, bias_in.to(inputs.dtype))
        states, previous = inputs.new_empty(positions, hidden), inputs.new_empty(positions, hidden)
        gates = inputs.new_empty(positions, 4, hidden)  # reset, update, candidate, and the state's part in it
        kernels.forward(projected, weight, bias, windows, states, previous, gates)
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
        return d_projected @ weight_in, *d_weights, *both.sum(1, dtype=torch.float32), None, None
