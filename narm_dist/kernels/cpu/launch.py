"""Compiles Numba kernels, and runs them on tensors with as many threads as torch uses."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import torch
from numba import extending

from narm_dist.compiling import cached
from narm_dist.machine import core_limit

# Everything in `fastmath` except the assumption that there is no NaN: a diverged run must be noticed.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
routine = numba.njit(**_OPTIONS)
inlined = numba.njit(forceinline=True, **_OPTIONS)
serial = cached(**_OPTIONS)
parallel = cached(parallel=True, **_OPTIONS)
intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as a caller's argument

# Numba shares torch's OpenMP pool and resets its size on starting.
_threads = torch.get_num_threads()
if limit := core_limit():  # torch counts the machine's cores, even in a container
    _threads = min(_threads, limit)
_MOST_THREADS = numba.get_num_threads()
torch.set_num_threads(_threads)
_told = threading.local()  # Numba has a count for each thread, and is slow to set it


def threads() -> int:
    return min(torch.get_num_threads(), _MOST_THREADS)


def launch(kernel: Callable[..., Any], *arguments: Any) -> None:
    if getattr(_told, "threads", None) != (count := threads()):
        numba.set_num_threads(count)
        _told.threads = count
    with torch.no_grad():
        arrays = [value.numpy() if isinstance(value, torch.Tensor) else value for value in arguments]
    kernel(*arrays)
