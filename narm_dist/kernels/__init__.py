"""The operations that take the time. Each module here holds a plain torch definition, and picks a faster
kernel from `cpu/` (Numba) or `cuda/` (Triton) where one applies. Tests hold the kernels to the definitions."""

import importlib
import importlib.util
from functools import cache
from types import ModuleType

from torch import Tensor
from torch.overrides import wrap_torch_function

# For an operation whose kernels torch cannot see into. It lets `portable.one_window` put another form in its place.
opaque = wrap_torch_function(lambda *arguments: arguments)


def fast_kernels(operation: str, tensor: Tensor) -> ModuleType | None:
    """The module that runs `operation` on this tensor's device, if there is one."""
    return _kernels(operation, tensor.device.type)


def has_triton() -> bool:
    """torch's CUDA builds for Linux bring it."""
    return importlib.util.find_spec("triton") is not None


@cache
def _kernels(operation: str, device: str) -> ModuleType | None:
    if device == "cpu" or (device == "cuda" and has_triton()):
        return importlib.import_module(f"{__name__}.{device}.{operation}")
    return None
