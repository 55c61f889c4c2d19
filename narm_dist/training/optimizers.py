"""The encoder's optimizers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from narm_dist.config import TrainConfig

MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "adagrad": ("sum",)}


def build_optimizer(config: TrainConfig, encoder: nn.Module, rate: Tensor) -> Optimizer:
    if config.optimizer == "adagrad":
        return Adagrad(encoder.parameters(), {"lr": rate, "start": config.adagrad_start})
    # Where subnets take turns, momentum would go on moving the frozen one.
    momentum = 0.0 if config.subnets != "simultaneous" else 0.9
    return Adam(encoder.parameters(), lr=rate, betas=(momentum, 0.999), fused=True, capturable=rate.is_cuda)


class Adagrad(Optimizer):
    """torch's own cannot be recorded in a CUDA graph, and ZeRO swaps it for a new one without our hook."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = group["params"]
            for tensor in (tensor for tensor in weights if not self.state[tensor]):
                self.state[tensor] = {"sum": torch.zeros_like(tensor), "step": tensor.new_zeros(())}
            gradients, sums = (
                [tensor.grad for tensor in weights],
                [self.state[tensor]["sum"] for tensor in weights],
            )
            torch._foreach_addcmul_(sums, gradients, gradients)
            changes = torch._foreach_add(sums, group["start"])
            torch._foreach_rsqrt_(changes)
            torch._foreach_mul_(changes, -group["lr"])
            torch._foreach_addcmul_(weights, changes, gradients)
