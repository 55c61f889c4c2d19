"""Gets each step onto the device: operation by operation, or as one CUDA graph."""

from collections.abc import Callable

import torch

from narm_dist.kernels import has_triton
from narm_dist.parallel.transfer import arrays_of, pack, unpack, upload
from narm_dist.records import Batch
from narm_dist.training.engine import TorchEngine
from narm_dist.training.learner import Learner

Launch = Callable[[tuple[Batch, ...]], None]


def launcher(learner: Learner) -> Launch:
    """A function that takes a step on batches that are still on the host."""
    device = learner.group.device
    if device.type == "cuda" and isinstance(learner.engine, TorchEngine) and has_triton():
        return GraphedStep(learner.step, device)
    return lambda batches: learner.step(upload(batches, device))


class GraphedStep:
    """The first step of a new shape runs as usual, which compiles its kernels. The second is recorded."""

    def __init__(self, step: Launch, device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device, priority=-1)  # ahead of what a loss runs beside it
        self.sizes: list[int] = []
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batches: tuple[Batch, ...]) -> None:
        sizes = [len(array) for array in arrays_of(batches)]
        if sizes != self.sizes:
            self.sizes, self.graph = sizes, None
            self.buffer = pack(batches).to(self.device, non_blocking=True)
            self.step(unpack(batches, self.buffer))
            return
        self.buffer.copy_(pack(batches), non_blocking=True)
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.step(unpack(batches, self.buffer))
        self.graph.replay()
