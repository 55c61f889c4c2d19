"""The encoder's optimizers. torch's own import its compiler, which takes seconds, and its Adagrad cannot be
recorded in a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from narm_dist.config import TrainConfig

MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "adagrad": ("sum",)}
Tensors = list[Tensor]


def build_optimizer(config: TrainConfig, encoder: nn.Module, rate: Tensor) -> Optimizer:
    if config.optimizer == "adagrad":
        return Adagrad(encoder.parameters(), {"lr": rate, "start": config.adagrad_start})
    # Where subnets take turns, momentum would go on moving the frozen one.
    return Adam(encoder.parameters(), {"lr": rate, "momentum": 0.9 * (config.subnets == "simultaneous")})


class Rule(Optimizer):
    """For one group of weights, all of which have a gradient."""

    moments: tuple[str, ...]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weights in self.param_groups[0]["params"]:
            weights.grad = None

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        weights = self.param_groups[0]["params"]
        for tensor in (tensor for tensor in weights if not self.state[tensor]):
            moments = {name: torch.zeros_like(tensor) for name in self.moments}
            self.state[tensor] = moments | {"step": tensor.new_zeros(())}
        states = [[self.state[tensor][name] for tensor in weights] for name in (*self.moments, "step")]
        self.update(self.param_groups[0], weights, [tensor.grad for tensor in weights], states)

    def update(
        self, group: dict[str, Any], weights: Tensors, gradients: Tensors, states: list[Tensors]
    ) -> None:
        raise NotImplementedError


class Adam(Rule):
    moments = MOMENTS["adam"]

    def update(
        self, group: dict[str, Any], weights: Tensors, gradients: Tensors, states: list[Tensors]
    ) -> None:
        means, squares, steps = states
        torch._foreach_add_(steps, 1)
        settings = {"beta1": group["momentum"], "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
        torch._fused_adam_(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            lr=group["lr"],
            amsgrad=False,
            maximize=False,
            **settings,
        )


class Adagrad(Rule):
    moments = MOMENTS["adagrad"]

    def update(
        self, group: dict[str, Any], weights: Tensors, gradients: Tensors, states: list[Tensors]
    ) -> None:
        torch._foreach_addcmul_(states[0], gradients, gradients)
        changes = torch._foreach_add(states[0], group["start"])
        torch._foreach_rsqrt_(changes)
        torch._foreach_mul_(changes, -group["lr"])
        torch._foreach_addcmul_(weights, changes, gradients)
