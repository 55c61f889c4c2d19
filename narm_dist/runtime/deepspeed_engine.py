"""DeepSpeed around the encoder. The table stays outside: DeepSpeed would copy the first shard over the others."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from narm_dist.parallel.group import Group

COLLECTIVES = ("all_reduce", "reduce", "all_gather", "all_gather_into_tensor")  # that count as exchange time


class DeepSpeedEngine:
    def __init__(self, encoder: nn.Module, optimizer: Optimizer, *, group: Group, zero_stage: int) -> None:
        # DeepSpeed learns its place from the environment, and its device from LOCAL_RANK.
        os.environ.update(
            DS_ACCELERATOR=group.device.type,
            RANK=str(group.rank),
            WORLD_SIZE=str(group.size),
            LOCAL_RANK=str(group.device.index or 0),
        )
        import deepspeed

        deepspeed.ops.__compatible_ops__ = {}  # or it compiles a C++ collective at start, on a CPU
        weights = sum(tensor.numel() for tensor in encoder.parameters())
        bucket = 2 * group.size * (weights // group.size + 1)  # the default takes 2 GB
        settings = {
            "train_micro_batch_size_per_gpu": 1,  # only for its statistics
            "managed_gradient_accumulation": False,  # `step` ends the accumulation, and no loss is rescaled
            "gradient_clipping": 0,  # it would see the encoder only
            "zero_optimization": {
                "stage": zero_stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
            },
            "zero_allow_untested_optimizer": True,
            "timers": {"throughput": {"enabled": False}},  # it waits for the device twice a step
        }
        self.forward = deepspeed.initialize(model=encoder, optimizer=optimizer, config=settings)[0]
        backend = deepspeed.comm.comm.cdb
        for name in COLLECTIVES if group.size > 1 else ():
            timing = group.exchanging.timing(group.device.type == "cuda")
            setattr(backend, name, timing(getattr(backend, name)))
        if group.sockets and group.device.type == "cpu":
            backend.all_reduce = partial(_reduce_over_sockets, group, backend.all_reduce)
        self.averages_over = group.size
        self.copies = 1 if zero_stage else group.size

    def backward(self, loss: Tensor) -> None:
        self.forward.backward(loss)

    def step(self) -> None:
        self.forward.step()


def _reduce_over_sockets(
    workers: Group, usual: Callable[..., Any], tensor: Tensor, op: Any, group: Any, async_op: bool
) -> Any:
    """DeepSpeed's `all_reduce`. Its group always has every worker."""
    if op.name != "SUM" or async_op:
        return usual(tensor, op, group, async_op)
    workers.sum(tensor)
