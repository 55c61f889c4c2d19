"""Host memory without the page faults and address misses that take a sixth of a CPU's step."""

import ctypes
import math
import platform
import threading

import numpy as np
import torch
from torch import Tensor

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's names for its settings
MAPPED_FROM = 32 << 20  # the most that it allows
KEPT_UP_TO = 64 << 20  # of working room, between steps

_kept = threading.local()


def keep_freed_memory() -> None:
    """By default glibc hands a step's tensors back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((MMAP_THRESHOLD, MAPPED_FROM), (TRIM_THRESHOLD, 512 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)


def large_empty(device: torch.device, *shape: int) -> Tensor:
    """Of fp32. NumPy asks Linux for huge pages, which torch does not. They are quicker to get and to read at random."""
    if device.type != "cpu" or 4 * (count := math.prod(shape)) < MAPPED_FROM:
        return torch.empty(shape, device=device)
    room = torch.from_numpy(np.empty(count + 16, np.float32))
    return room[-room.data_ptr() % 64 // 4 :][:count].view(shape)  # on a cache line, as torch's own are


def working_room(*shape: int) -> Tensor:
    """Of fp32 on the host, and valid until this thread asks again.

    glibc hands a block past MAPPED_FROM back after each step, and the system then clears it for the next.
    """
    count, host = math.prod(shape), torch.device("cpu")
    if not MAPPED_FROM <= 4 * count <= KEPT_UP_TO:
        return large_empty(host, *shape)
    if not hasattr(_kept, "room"):
        _kept.room = large_empty(host, KEPT_UP_TO // 4)  # what is never touched takes no memory
    return _kept.room[:count].view(shape)
