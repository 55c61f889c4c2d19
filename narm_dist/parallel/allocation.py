"""Host memory without the page faults and address misses that take a sixth of a CPU's step."""

import ctypes
import platform

import numpy as np
import torch
from torch import Tensor

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's names for its settings


def keep_freed_memory() -> None:
    """By default glibc hands a step's tensors back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((MMAP_THRESHOLD, 32 << 20), (TRIM_THRESHOLD, 512 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)


def large_empty(device: torch.device, *shape: int) -> Tensor:
    """Of fp32. NumPy asks Linux for huge pages, which torch does not, and they speed up reading rows at random."""
    if device.type != "cpu":
        return torch.empty(shape, device=device)
    return torch.from_numpy(np.empty(shape, np.float32))
