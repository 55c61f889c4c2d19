"""Compiles every Triton kernel for sm_90 as the real callers launch it, with no GPU. Prints their shared memory."""

import json
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from narm_dist.kernels.attention import Energies, Pool
from narm_dist.kernels.cuda import attention, gru, softmax, top_k
from narm_dist.kernels.gru import Recurrence
from narm_dist.kernels.softmax import Sample, Softmax
from narm_dist.kernels.top_k import no_best
from tests.support.tensors import ragged_windows

shared_memory, run = {}, triton.JITFunction.run


def compile_only(kernel, *arguments, **options):
    compiled = run(kernel, *arguments, **options | {"warmup": True})
    shared_memory[kernel.__name__] = max(shared_memory.get(kernel.__name__, 0), compiled.metadata.shared)


triton.JITFunction.run = compile_only
hopper = GPUTarget("cuda", 90, 32)
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: hopper
    )
)
windows = ragged_windows([5, 3], 4, torch.device("cpu"))
for dtype, width in ((torch.bfloat16, 100), (torch.float32, 50)):
    inputs = torch.ones(len(windows.span), 8, dtype=dtype)
    states = Recurrence.apply(inputs, *torch.nn.GRU(8, width).parameters(), windows, None, gru)
    weights = Energies.apply(torch.stack([states] * 2, 1), torch.ones(width), windows.span, 4, attention)
    Pool.apply(weights, states, windows.span, attention).sum().backward()
    rows, vectors = torch.zeros(8, dtype=torch.int32), torch.ones(8, width)
    sample = Sample(torch.ones(8), rows, rows) if dtype == torch.bfloat16 else None
    softmax.softmax_gradients(Softmax(vectors, vectors, torch.ones(8), lambda own, _: own, dtype, sample))[
        2
    ]()
top_k.merge_top_k(no_best(2, 1, torch.device("cpu")), torch.ones(2, 128), torch.ones(1024, 128), range(1024))
print(json.dumps(shared_memory))
