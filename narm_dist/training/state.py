"""A learner's state as tensors that do not depend on the worker count, the ZeRO stage or the device."""

import torch
from torch import Tensor

from narm_dist.training.learner import Learner
from narm_dist.training.optimizers import MOMENTS


def table_columns(learner: Learner) -> dict[str, Tensor]:
    return {"vectors": learner.table.shard, "accumulators": learner.row_optimizer.accumulators}


def optimizer_state(learner: Learner) -> dict[str, Tensor]:
    """Each moment as one vector in the order of the encoder's weights, which ZeRO splits in. A collective."""
    group, total = learner.group, sum(weights.numel() for weights in learner.encoder.parameters())
    states = [learner.optimizer.state[weights] for weights in learner.optimizer.param_groups[0]["params"]]
    saved = {"step": states[0]["step"]}
    for name in MOMENTS[learner.config.optimizer]:
        own = torch.cat([state[name].flatten() for state in states])
        whole = group.gather(own, group.gather_counts(len(own))) if _is_partitioned(learner) else own
        saved[name] = whole[:total]
    return saved


def served_optimizer_state(learner: Learner) -> dict[str, Tensor]:
    """Without a teacher's part, which comes last. A collective."""
    served = sum(weights.numel() for weights in learner.encoder.served.parameters())
    return {
        name: values if name == "step" else values[:served]
        for name, values in optimizer_state(learner).items()
    }


@torch.no_grad()
def load_encoder(learner: Learner, weights: dict[str, Tensor], saved: dict[str, Tensor]) -> None:
    """Under ZeRO the optimizer has its own flat copy of its part of the weights, so that is set too."""
    group, own = learner.group, learner.optimizer.param_groups[0]["params"]
    learner.encoder.load_state_dict(weights)
    flat = saved | {"weights": torch.cat([tensor.flatten() for tensor in learner.encoder.parameters()])}
    at = sum(group.gather_counts(own[0].numel())[: group.rank]) if _is_partitioned(learner) else 0
    for tensor in own:
        moments = {name: torch.zeros_like(tensor) for name in MOMENTS[learner.config.optimizer]}
        for name, values in (moments | {"weights": tensor}).items():
            stored = flat[name][at : at + tensor.numel()]  # ZeRO pads the last partitions
            values.view(-1)[: len(stored)] = stored
        learner.optimizer.state[tensor] = moments | {"step": saved["step"].to(group.device, copy=True)}
        at += tensor.numel()


def _is_partitioned(learner: Learner) -> bool:
    return learner.engine.copies < learner.group.size
