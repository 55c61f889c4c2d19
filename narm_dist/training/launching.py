"""Gets each step onto the device: operation by operation, or as one CUDA graph."""

from collections.abc import Callable

import torch

from narm_dist.kernels import has_triton
from narm_dist.parallel.transfer import arrays_of, pack, unpack, upload
from narm_dist.records import Batch
from narm_dist.training.engine import TorchEngine
from narm_dist.training.learner import Learner
from narm_dist.training.regimen import Turn

Launch = Callable[[tuple[Batch, ...], Turn], None]


def launcher(learner: Learner) -> Launch:
    """A function that takes a step on batches that are still on the host."""
    device = learner.group.device
    # A GRU that starts from carried states runs in cuDNN, which needs the windows' lengths on the host.
    recordable = isinstance(learner.engine, TorchEngine) and learner.config.batches == "prefixes"
    if device.type == "cuda" and recordable and has_triton():
        return GraphedStep(learner.step, device)
    return lambda batches, turn: learner.step(upload(batches, device), turn)


class GraphedStep:
    """The first step of a new shape or turn runs as usual, which compiles its kernels. The second is recorded."""

    def __init__(self, step: Launch, device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream = torch.cuda.Stream(device, priority=-1)  # ahead of what a loss runs beside it
        self.form: object = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batches: tuple[Batch, ...], turn: Turn) -> None:
        form = turn, [len(array) for array in arrays_of(batches)]
        if form != self.form:
            self.form, self.graph = form, None
            self.buffer = pack(batches).to(self.device, non_blocking=True)
            self.step(unpack(batches, self.buffer), turn)
            return
        self.buffer.copy_(pack(batches), non_blocking=True)
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.step(unpack(batches, self.buffer), turn)
        self.graph.replay()
