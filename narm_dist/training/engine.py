"""Backward and step for the encoder's weights. DeepSpeed's version is in `runtime/`."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn
from torch.optim import Optimizer


class Engine(Protocol):
    @property
    def forward(self) -> nn.Module: ...

    @property
    def averages_over(self) -> int:
        """The optimizer is shown the sum of the workers' gradients divided by this."""

    @property
    def copies(self) -> int:
        """How many workers' optimizers are shown each element of that gradient."""

    def backward(self, loss: Tensor) -> None:
        """Adds to the gradients."""

    def step(self) -> None:
        """Calls the optimizer once, and clears the gradients."""


@dataclass(frozen=True)
class TorchEngine:
    """For a lone worker."""

    forward: nn.Module
    optimizer: Optimizer
    averages_over = 1
    copies = 1

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def step(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()
