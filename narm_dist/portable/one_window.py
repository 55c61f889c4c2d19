"""What stands in for the kernels, which torch cannot see into, when there is one window and one history in it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from narm_dist.kernels import attention
from narm_dist.kernels.gru import gru_states
from narm_dist.portable.tracing import Tracer
from narm_dist.records import Windows


class OneWindow(TorchFunctionMode):
    """The window has the first `count` of `size` positions. The kernels' results are 0 at all but its last."""

    def __init__(self, tracer: Tracer, rows: Tensor, count: Tensor) -> None:
        super().__init__()
        self.tracer, depth, at = tracer, torch.arange(len(rows), dtype=torch.int32), count - 1
        self.windows = Windows(torch.zeros_like(count), count, (depth == at) * count, at, rows, depth)
        self.is_last, self.counts = (depth == at).float()[:, None], (depth < count).float()[:, None]
        self.back = (at - depth).clamp(min=0)
        self.forms: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
            gru_states: self.gru_states,
            attention.energies: self.energies,
            attention.pool: self.pool,
            attention.similarities: self.similarities,
        }

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        return self.forms.get(function, function)(*arguments, **options or {})

    def gru_states(self, gru: nn.GRU, inputs: Tensor, windows: Windows, first: None = None) -> Tensor:
        def reordered(weights: Tensor) -> Tensor:
            reset, update, candidate = weights.chunk(3)
            return torch.cat([update, reset, candidate])[None]

        tracer, (on_input, on_state, *biases) = self.tracer, map(reordered, gru.parameters())
        given = map(tracer.read, (inputs[:, None], on_input, on_state, torch.cat(biases, 1), windows.lengths))
        states = tracer.graph("GRU", *given, hidden_size=gru.hidden_size, linear_before_reset=1)
        return tracer.bind(states, torch.zeros(len(inputs), 1, 1, gru.hidden_size)).flatten(1)

    def energies(self, projections: Tensor, vector: Tensor, _: Tensor, history: int) -> Tensor:
        now, earlier = projections.unbind(1)
        return self._pairs((self._last(now) + earlier[self.back]).sigmoid() @ vector[:, None], history)

    def pool(self, weights: Tensor, values: Tensor, _: Tensor) -> Tensor:
        return self.is_last @ ((self._last(weights)[:, : len(values)] * self.counts.T) @ values[self.back])

    def similarities(self, now: Tensor, earlier: Tensor, _: Tensor, history: int) -> Tensor:
        return self._pairs(earlier[self.back] @ self._last(now).T, history)

    def _last(self, values: Tensor) -> Tensor:
        return values[self.windows.at]

    def _pairs(self, column: Tensor, history: int) -> Tensor:
        """From a value for each click, the last one first."""
        return self.is_last @ nn.functional.pad((column * self.counts).T, (0, history - len(column)))
