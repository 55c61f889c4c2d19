"""The workers of one run, and the collectives between them. A lone worker's collectives cost nothing."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from narm_dist.parallel.sockets import Sockets
from narm_dist.parallel.stopwatch import Stopwatch


@dataclass(frozen=True)
class Group:
    device: torch.device
    rank: int = 0
    size: int = 1
    on_device: Any = None  # the process group for tensors on `device`
    on_host: Any = None  # a gloo group, so that ids and counts travel without waiting for the device
    sockets: Sockets | None = None  # carry tensors on the host instead, if all workers are on one machine
    routing: "Group | None" = None  # the same workers again, for the thread that routes the next batches
    saving: "Group | None" = None  # and for the thread that finishes a checkpoint
    exchanging: Stopwatch = field(default_factory=Stopwatch, compare=False)  # the time spent in collectives

    @classmethod
    def of_all_processes(cls, device: torch.device, folder: str | None = None) -> "Group":
        """Workers that are all on one machine pass a private `folder` to meet in."""
        on_host = dist.group.WORLD if device.type == "cpu" else dist.new_group(backend="gloo")
        group = cls(device, dist.get_rank(), dist.get_world_size(), dist.group.WORLD, on_host)

        def sockets(name: str) -> Sockets | None:
            barrier = partial(group.sum, torch.zeros(1))
            return Sockets.join(f"{folder}/{name}", group.rank, group.size, barrier) if folder else None

        routing, saving = (
            replace(group, on_host=dist.new_group(backend="gloo"), sockets=own, exchanging=Stopwatch())
            for own in (sockets("routing"), None)
        )
        return replace(group, sockets=sockets("step"), routing=routing, saving=saving)

    def _carrier(self, tensor: Tensor) -> Any:
        return self.on_host if tensor.is_cpu else self.on_device

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1 and self.sockets and tensor.is_cpu:
            padded = torch.nn.functional.pad(tensor.flatten(), (0, -tensor.numel() % self.size))
            tensor.copy_(self.gather(self.scatter_sum(padded))[: tensor.numel()].view_as(tensor))
        elif self.size > 1:
            with self.exchanging.timing(tensor.is_cuda):
                dist.all_reduce(tensor, group=self._carrier(tensor))
        return tensor

    def exchange(self, tensor: Tensor, send: list[int], receive: list[int]) -> Tensor:
        """Sends `send[w]` rows to worker w, and returns the `receive[w]` rows from each, joined."""
        if self.size == 1:
            return tensor
        tensor, received = tensor.detach().contiguous(), tensor.new_empty(sum(receive), *tensor.shape[1:])
        with self.exchanging.timing(tensor.is_cuda):
            if self.sockets and tensor.is_cpu:
                outgoing, incoming = tensor.split(send), received.split(receive)
                incoming[self.rank].copy_(outgoing[self.rank])
                self.sockets.exchange(outgoing, incoming)
            else:
                dist.all_to_all_single(received, tensor, receive, send, group=self._carrier(tensor))
        return received

    def gather(self, tensor: Tensor, sizes: list[int] | None = None) -> Tensor:
        """Every worker's rows, joined in rank order. Pass `sizes` unless all have as many as this one."""
        if self.size == 1:
            return tensor
        same = [len(tensor)] * self.size
        return self.exchange(torch.cat([tensor] * self.size), same, sizes or same)

    def gather_counts(self, count: int) -> list[int]:
        return self.gather(torch.tensor([count])).tolist()

    def gather_values[Value](self, value: Value) -> list[Value]:
        """Every worker's small Python value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.on_host)
        return values

    def scatter_sum(self, tensor: Tensor) -> Tensor:
        """The sum over workers of this worker's equal part of the rows: the transpose of `gather`."""
        if self.size == 1:
            return tensor
        parts = [len(tensor) // self.size] * self.size
        return self.exchange(tensor, parts, parts).unflatten(0, (self.size, -1)).sum(0)

    def norm(self, own: Tensor) -> Tensor:
        """Of a vector whose parts on the workers have the given norms."""
        # One round of messages, where gloo's sum takes several.
        return own if self.size == 1 else torch.linalg.vector_norm(self.gather(own[None]))

    def logsumexp(self, tensor: Tensor) -> Tensor:
        """Elementwise, over workers."""
        return tensor if self.size == 1 else self.gather(tensor[None]).logsumexp(0)


class Exchange(torch.autograd.Function):
    """`Group.exchange`, with gradients sent back the way the rows came."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group, send: list[int], receive: list[int]) -> Tensor:
        ctx.group, ctx.reverse = group, (receive, send)
        return group.exchange(tensor, send, receive)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.group.exchange(gradients[0], *ctx.reverse), None, None, None
