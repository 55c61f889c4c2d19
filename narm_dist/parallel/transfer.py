"""Moves a record of 4-byte NumPy arrays to the device as one pinned copy that the host does not wait for."""

import numpy as np
import torch
from torch import Tensor

from narm_dist.records import map_arrays

_DTYPES = {np.dtype(np.int32): torch.int32, np.dtype(np.float32): torch.float32}


def upload[Record](record: Record, device: torch.device) -> Record:
    if device.type == "cpu":
        return map_arrays(record, torch.from_numpy)
    return unpack(record, pack(record).to(device, non_blocking=True))


def arrays_of(record: object) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    map_arrays(record, arrays.append)
    return arrays


def pack(record: object) -> Tensor:
    arrays = arrays_of(record)
    packed = torch.empty(sum(map(_room, arrays)), dtype=torch.int32, pin_memory=torch.cuda.is_available())
    flat, at = packed.numpy(), 0
    for array in arrays:
        flat[at : at + len(array)] = array.view(np.int32)
        at += _room(array)
    return packed


def unpack[Record](record: Record, packed: Tensor) -> Record:
    """`record`, with each array replaced by its view of `packed`."""
    parts = iter(packed.split([_room(array) for array in arrays_of(record)]))
    return map_arrays(record, lambda array: next(parts)[: len(array)].view(_DTYPES[array.dtype]))


def _room(array: np.ndarray) -> int:
    """Keeps each array on a 16-byte boundary; Triton compiles a kernel again for any other."""
    return -(-len(array) // 4) * 4
